// RUN: pullback-opt %s --split-input-file --ad-jvp=wrt=0 | filecheck %s

// Only the argument in `wrt` has a tangent, so the product rule has one term.
// CHECK-LABEL: func.func @product_jvp(
// CHECK-SAME:    %{{.+}}: tensor<2x3xf32>, %[[B:.+]]: tensor<3x4xf32>, %[[DA:.+]]: tensor<2x3xf32>)
// CHECK-SAME:    -> (tensor<2x4xf32>, tensor<2x4xf32>)
// CHECK:         linalg.generic {{.*}} ins(%[[B]], %[[DA]] :
// CHECK-NOT:     linalg.generic
func.func @product(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>) -> tensor<2x4xf32> {
  %zero = arith.constant dense<0.0> : tensor<2x4xf32>
  %c = linalg.matmul ins(%a, %b : tensor<2x3xf32>, tensor<3x4xf32>)
      outs(%zero : tensor<2x4xf32>) -> tensor<2x4xf32>
  return %c : tensor<2x4xf32>
}

// -----

// A loop carries tangents beside the primals that have one. It runs once and saves nothing.
// CHECK-LABEL: func.func @loop_jvp(
// CHECK:         scf.while {{.*}} : (f64, f64, f64) -> (f64, f64, f64)
// CHECK-NOT:     {{scf.while|scf.for|tensor.empty}}
func.func @loop(%x: f64, %size: f64) -> f64 {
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
