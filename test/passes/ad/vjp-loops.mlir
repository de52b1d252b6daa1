// RUN: pullback-opt %s --split-input-file --ad-vjp --ad-lower | filecheck %s

// A linear loop saves nothing.
// CHECK-LABEL: func.func @linear_vjp(
// CHECK-NOT:     tensor.empty
func.func @linear(%x: f64, %n: index) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %half = arith.constant 0.5 : f64
  %y = scf.for %i = %c0 to %n step %c1 iter_args(%t = %x) -> f64 {
    %next = arith.mulf %t, %half : f64
    scf.yield %next : f64
  }
  return %y : f64
}

// -----

// The tapes hold the elements that were read, never the tensor that is overwritten.
// CHECK-LABEL: func.func @in_place_vjp(
// CHECK:         tensor.empty() : tensor<999xf64>
// CHECK-NOT:     tensor<999x1000xf64>
func.func @in_place(%x: tensor<1000xf64>) -> tensor<1000xf64> {
  %c1 = arith.constant 1 : index
  %n = arith.constant 1000 : index
  %y = scf.for %i = %c1 to %n step %c1 iter_args(%a = %x) -> tensor<1000xf64> {
    %previous = arith.subi %i, %c1 : index
    %left = tensor.extract %a[%previous] : tensor<1000xf64>
    %own = tensor.extract %a[%i] : tensor<1000xf64>
    %sine = math.sin %left : f64
    %new = arith.mulf %sine, %own : f64
    %next = tensor.insert %new into %a[%i] : tensor<1000xf64>
    scf.yield %next : tensor<1000xf64>
  }
  return %y : tensor<1000xf64>
}

// -----

// What the loop does not change is read again, not saved.
// CHECK-LABEL: func.func @invariant_vjp(
// CHECK-NOT:     tensor<7xf64>
func.func @invariant(%x: tensor<9xf64>) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 7 : index
  %zero = arith.constant 0.0 : f64
  %y = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %zero) -> f64 {
    %v = tensor.extract %x[%i] : tensor<9xf64>
    %next = math.fma %v, %v, %sum : f64
    scf.yield %next : f64
  }
  return %y : f64
}

// -----

// A while loop runs once, and its tape grows.
// CHECK-LABEL: func.func @until_small_vjp(
// CHECK:         scf.while
// CHECK:           scf.if
// CHECK:             tensor.empty
// CHECK:           math.sin
// CHECK-NOT:     math.sin
// CHECK:         scf.for
// CHECK:           math.cos
func.func @until_small(%size: f64, %x: f64) -> f64 {
  %half = arith.constant 0.5 : f64
  %r:2 = scf.while (%s = %size, %t = %x) : (f64, f64) -> (f64, f64) {
    %is_large = arith.cmpf ogt, %s, %half : f64
    scf.condition(%is_large) %s, %t : f64, f64
  } do {
  ^bb0(%s: f64, %t: f64):
    %smaller = arith.mulf %s, %half : f64
    %next = math.sin %t : f64
    scf.yield %smaller, %next : f64, f64
  }
  return %r#1 : f64
}

// -----

// A checkpointed loop of 10,000 steps keeps 100 states, and tapes 100 steps at a time.
// CHECK-LABEL: func.func @checkpointed_vjp(
// CHECK-NOT:     tensor<10000x
// CHECK:         tensor.empty() : tensor<100x4xf64>
// CHECK-NOT:     tensor<10000x
func.func @checkpointed(%x: tensor<4xf64>) -> tensor<4xf64> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 10000 : index
  %y = scf.for %i = %c0 to %n step %c1 iter_args(%t = %x) -> tensor<4xf64> {
    "ad.checkpoint_loop"() : () -> ()
    %next = math.sin %t : tensor<4xf64>
    scf.yield %next : tensor<4xf64>
  }
  return %y : tensor<4xf64>
}
