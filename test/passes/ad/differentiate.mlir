// RUN: pullback-opt %s --split-input-file --verify-diagnostics --ad-differentiate | filecheck %s

func.func private @f(%x: f64) -> f64 {
  %y = math.sin %x : f64
  return %y : f64
}

// Each request becomes a direct call, and equal requests share a function.
// CHECK-LABEL: func.func @requests(
// CHECK-NOT:     "ad.
// CHECK:         call @f_grad(
// CHECK-NEXT:    call @f_grad(
// CHECK-NEXT:    call @f_vjp(
// CHECK-NEXT:    call @f_jvp(
// CHECK-NEXT:    call @f_vmap(
func.func @requests(%x: f64, %xs: tensor<?xf64>) -> (f64, tensor<?xf64>) {
  %grad = "ad.grad"() {of = @f} : () -> ((f64) -> f64)
  %again = "ad.grad"() {of = @f} : () -> ((f64) -> f64)
  %vjp = "ad.vjp"() {of = @f} : () -> ((f64, f64) -> (f64, f64))
  %jvp = "ad.jvp"() {of = @f} : () -> ((f64, f64) -> (f64, f64))
  %vmap = "ad.vmap"() {of = @f} : () -> ((tensor<?xf64>) -> tensor<?xf64>)
  %a = func.call_indirect %grad(%x) : (f64) -> f64
  %b = func.call_indirect %again(%a) : (f64) -> f64
  %c:2 = func.call_indirect %vjp(%x, %b) : (f64, f64) -> (f64, f64)
  %d:2 = func.call_indirect %jvp(%x, %c#1) : (f64, f64) -> (f64, f64)
  %e = func.call_indirect %vmap(%xs) : (tensor<?xf64>) -> tensor<?xf64>
  return %d#1, %e : f64, tensor<?xf64>
}

// A gradient alone does not compute the value.
// CHECK-LABEL: func.func private @f_grad(
// CHECK-NOT:     math.sin
// CHECK:         return

// -----

func.func @own_gradient(%x: f64) -> f64 {
  // expected-error @+1 {{cannot transform @own_gradient: it asks for a transform of itself}}
  %grad = "ad.grad"() {of = @own_gradient} : () -> ((f64) -> f64)
  %y = func.call_indirect %grad(%x) : (f64) -> f64
  return %y : f64
}
