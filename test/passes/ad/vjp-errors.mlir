// RUN: pullback-opt %s --split-input-file --verify-diagnostics --allow-unregistered-dialect --ad-vjp

func.func @no_rule(%n: i32, %x: f64) -> f64 {
  // expected-error @+1 {{no reverse rule for 'foo.bar', reached from argument 1; register one}}
  %y = "foo.bar"(%x) : (f64) -> f64
  return %y : f64
}

// -----

// No gradient reaches these.
func.func @not_reached(%n: i32, %x: f64) -> (f64, i1) {
  %constant = "foo.bar"(%n) : (i32) -> f64
  %stopped = "ad.stop_gradient"(%x) : (f64) -> f64
  %also_constant = "foo.bar"(%stopped) : (f64) -> f64
  %only_compared = "foo.bar"(%x) : (f64) -> f64
  %less = arith.cmpf olt, %only_compared, %x : f64
  %y = math.fma %x, %constant, %also_constant : f64
  return %y, %less : f64, i1
}

// -----

func.func @through_bits(%x: f64) -> f64 {
  // expected-error @+1 {{no reverse rule for 'arith.bitcast'}}
  %bits = arith.bitcast %x : f64 to i64
  %y = arith.bitcast %bits : i64 to f64
  %shifted = arith.addi %bits, %bits : i64
  %z = arith.bitcast %shifted : i64 to f64
  return %z : f64
}

// -----

func.func @unknown_rank(%x: tensor<2xf64>) -> tensor<?xf64> {
  // expected-error @+1 {{cannot differentiate a tensor of unknown rank}}
  %any = tensor.cast %x : tensor<2xf64> to tensor<*xf64>
  %square = arith.mulf %any, %any : tensor<*xf64>
  %y = tensor.cast %square : tensor<*xf64> to tensor<?xf64>
  return %y : tensor<?xf64>
}

// -----

func.func @recursive(%x: f64) -> f64 {
  // expected-error @+1 {{cannot differentiate the call to @recursive, which is recursive}}
  %y = func.call @recursive(%x) : (f64) -> f64
  return %y : f64
}

// -----

func.func private @external(f64) -> f64
func.func @declared(%x: f64) -> f64 {
  // expected-error @+1 {{has no body, reached from argument 0; define it, or give it rules with ad.custom}}
  %y = func.call @external(%x) : (f64) -> f64
  return %y : f64
}

// -----

func.func @foreign_branch(%x: f64) -> f64 {
  // expected-error @+1 {{cannot be lifted to scf}}
  "foo.branch"()[^left, ^right] : () -> ()
^left:
  cf.br ^right
^right:
  return %x : f64
}

// -----

func.func @while_with_an_effect(%x: f64) -> f64 {
  // expected-error @+1 {{cannot checkpoint a while loop with side effects}}
  %y = scf.while (%t = %x) : (f64) -> f64 {
    %goes_on = "foo.ask"() : () -> i1
    scf.condition(%goes_on) %t : f64
  } do {
  ^bb0(%t: f64):
    "ad.checkpoint_loop"() : () -> ()
    %next = math.sin %t : f64
    scf.yield %next : f64
  }
  return %y : f64
}

// -----

func.func @once(%x: f64) -> f64 {
  // expected-error @+1 {{marked once_differentiable}}
  %y = "ad.once_differentiable"(%x) : (f64) -> f64
  return %y : f64
}

// -----

func.func private @identity(%x: f64) -> f64 {
  return %x : f64
}
func.func @no_backward(%x: f64) -> f64 {
  %f = "ad.custom"() {forward = @identity} : () -> ((f64) -> f64)
  // expected-error @+1 {{reverse mode needs a 'backward' rule for the custom function @identity}}
  %y = func.call_indirect %f(%x) : (f64) -> f64
  return %y : f64
}

// -----

// expected-error @+1 {{cannot differentiate @unranked_argument for argument 1: tensor<*xf64> is not a float}}
func.func @unranked_argument(%x: f64, %data: tensor<*xf64>) -> f64 {
  return %x : f64
}

// -----

// expected-error @+1 {{cannot differentiate @pointer_argument for argument 0: !llvm.ptr is not a float}}
func.func @pointer_argument(%p: !llvm.ptr, %x: f64) -> f64 {
  %y = llvm.load %p : !llvm.ptr -> f64
  return %y : f64
}

// -----

memref.global @kept : memref<f64>
func.func @stored(%x: f64) -> f64 {
  %cell = memref.get_global @kept : memref<f64>
  memref.store %x, %cell[] : memref<f64>
  // expected-error @+1 {{cannot differentiate through memory}}
  return %x : f64
}

// -----

// expected-error @+1 {{for argument 0, which is a tensor with an encoding}}
func.func @encoded(%x: tensor<4xf64, "tag">) -> tensor<4xf64, "tag"> {
  %y = arith.mulf %x, %x : tensor<4xf64, "tag">
  return %y : tensor<4xf64, "tag">
}
