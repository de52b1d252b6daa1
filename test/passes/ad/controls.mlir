// RUN: pullback-opt %s --split-input-file --ad-vjp=func=f --ad-jvp=func=f | filecheck %s

// Each mode has its flag, and the op stays for the next derivative.
// CHECK-LABEL: func.func @f_vjp(
// CHECK:         "ad.stop_gradient"
// CHECK-NOT:     math.cos
// CHECK-LABEL: func.func @f_jvp(
// CHECK:         math.cos
func.func @f(%x: f64) -> f64 {
  %s = math.sin %x : f64
  %y = "ad.stop_gradient"(%s) {forward = false} : (f64) -> f64
  return %y : f64
}

// -----

// CHECK-LABEL: func.func @f_vjp(
// CHECK:         math.cos
// CHECK-LABEL: func.func @f_jvp(
// CHECK-NOT:     math.cos
// CHECK:         return
func.func @f(%x: f64) -> f64 {
  %s = math.sin %x : f64
  %y = "ad.stop_gradient"(%s) {reverse = false} : (f64) -> f64
  return %y : f64
}

// -----

func.func private @round(%x: f64) -> f64 {
  %y = math.round %x : f64
  return %y : f64
}
func.func private @backward(%x: f64, %y: f64, %d: f64) -> f64 {
  %r = math.atan %d : f64
  return %r : f64
}
func.func private @jvp(%x: f64, %y: f64, %d: f64) -> f64 {
  %r = math.erf %d : f64
  return %r : f64
}

// A custom function's rules stand in for its body's.
// CHECK-LABEL: func.func @f_vjp(
// CHECK-SAME:    %{{.+}}: f64, %[[D:.+]]: f64)
// CHECK:         "ad.custom"
// CHECK:         math.atan %[[D]]
// CHECK-LABEL: func.func @f_jvp(
// CHECK:         math.erf
func.func @f(%x: f64) -> f64 {
  %g = "ad.custom"() {forward = @round, backward = @backward, jvp = @jvp} : () -> ((f64) -> f64)
  %y = func.call_indirect %g(%x) : (f64) -> f64
  return %y : f64
}

// -----

// A hook sees the sum over all uses, and only in reverse mode.
// CHECK-LABEL: func.func @f_vjp(
// CHECK:         %[[SUM:.+]] = arith.addf %[[D:arg[0-9]+]], %[[D]]
// CHECK-NEXT:    %[[SEEN:.+]]:2 = "ad.callback"(%[[SUM]]) {callback = 7 : i64}
// CHECK-NEXT:    return %{{.+}}, %[[SEEN]]#0
// CHECK-LABEL: func.func @f_jvp(
// CHECK-NOT:     "ad.callback"
// CHECK:         return
func.func @f(%x: f64) -> f64 {
  %hooked = "ad.hook"(%x) {callback = 7} : (f64) -> f64
  %y = arith.addf %hooked, %hooked : f64
  return %y : f64
}

// -----

func.func private @block(%x: f64) -> f64 {
  %e = math.exp %x : f64
  %y = math.sin %e : f64
  return %y : f64
}

// The forward pass calls a checkpoint, and the backward pass computes its insides again.
// CHECK-LABEL: func.func @f_vjp(
// CHECK:         "ad.checkpoint"() {of = @block}
// CHECK:         call_indirect
// CHECK:         math.exp
// CHECK-LABEL: func.func @f_jvp(
// CHECK:         "ad.checkpoint"() {of = @block_jvp}
func.func @f(%x: f64) -> f64 {
  %g = "ad.checkpoint"() {of = @block} : () -> ((f64) -> f64)
  %y = func.call_indirect %g(%x) : (f64) -> f64
  return %y : f64
}

// -----

// Both modes divide by a row's count and skip the padding row.
// CHECK-LABEL: func.func @f_vjp(
// CHECK:         arith.divf
// CHECK:         arith.select
// CHECK:         "ad.scatter_add"
// CHECK-LABEL: func.func @f_jvp(
// CHECK:         arith.divf
// CHECK:         arith.select
func.func @f(%table: tensor<9x2xf32>, %at: tensor<4xi64>) -> tensor<4x2xf32> {
  %rows = "ad.embedding"(%table, %at) {padding_idx = -1, scale_grad_by_freq}
      : (tensor<9x2xf32>, tensor<4xi64>) -> tensor<4x2xf32>
  return %rows : tensor<4x2xf32>
}
