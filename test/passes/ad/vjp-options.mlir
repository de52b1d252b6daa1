// RUN: pullback-opt %s --ad-vjp="func=layer wrt=1 name=g" | filecheck %s --check-prefix=WRT
// RUN: pullback-opt %s --ad-vjp="func=layer wrt=1 mask=false" | filecheck %s --check-prefix=BARE
// RUN: pullback-opt %s --ad-vjp="func=layer wrt=1 split" | filecheck %s --check-prefix=SPLIT
// RUN: pullback-opt %s --ad-vjp="func=chain split" | filecheck %s --check-prefix=CHAIN
// RUN: pullback-opt %s --ad-vjp="func=both aux=1" | filecheck %s --check-prefix=AUX
// RUN: pullback-opt %s --ad-vjp="func=lookup sparse=0" | filecheck %s --check-prefix=SPARSE

// Nothing is emitted for an operand that needs no gradient.
// WRT-LABEL: func.func @g(
// WRT-SAME:    -> (tensor<2x4xf32>, tensor<3x4xf32>)
// WRT-NOT:     -> tensor<2x3xf32>

// BARE-LABEL: func.func @layer_vjp(
// BARE-NOT:     ad.scale

// The residuals are the other factor and the result; neither the weight nor the product.
// SPLIT: func.func @layer_vjp_fwd({{.*}}) -> (tensor<2x4xf32>, tensor<2x4xf32>, tensor<2x3xf32>)
// SPLIT: func.func @layer_vjp_bwd(%{{.+}}: tensor<2x4xf32>, %{{.+}}: tensor<2x3xf32>, %{{.+}}: tensor<2x4xf32>)
// SPLIT-NOT: math.exp
func.func @layer(%x: tensor<2x3xf32>, %w: tensor<3x4xf32>) -> tensor<2x4xf32> {
  %zero = arith.constant dense<0.0> : tensor<2x4xf32>
  %z = linalg.matmul ins(%x, %w : tensor<2x3xf32>, tensor<3x4xf32>)
      outs(%zero : tensor<2x4xf32>) -> tensor<2x4xf32>
  %y = math.exp %z : tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// Cheap values are recomputed from the one that they come from.
// CHAIN: func.func @chain_vjp_fwd(%[[X:.+]]: tensor<9xf32>) -> (tensor<9xf32>, tensor<9xf32>)
// CHAIN:   return %{{.+}}, %[[X]] :
func.func @chain(%x: tensor<9xf32>) -> tensor<9xf32> {
  %square = arith.mulf %x, %x : tensor<9xf32>
  %sum = arith.addf %square, %x : tensor<9xf32>
  %y = arith.mulf %sum, %square : tensor<9xf32>
  return %y : tensor<9xf32>
}

// AUX: func.func @both_vjp(%{{[a-z0-9]+}}: f64, %{{[a-z0-9]+}}: f64) -> (f64, f64, f64)
// AUX-NOT: math.cos
func.func @both(%x: f64) -> (f64, f64) {
  %y = math.sin %x : f64
  return %x, %y : f64, f64
}

// No table of zeros is built.
// SPARSE-LABEL: func.func @lookup_vjp(
// SPARSE-SAME:    -> (tensor<5x8xf32>, tensor<?xi64>, tensor<?x8xf32>)
// SPARSE-NOT:     {{tensor.empty|linalg.fill|arith.constant}}{{.*}}1000x8
func.func @lookup(%table: tensor<1000x8xf32>, %at: tensor<5xi32>) -> tensor<5x8xf32> {
  %rows = "ad.embedding"(%table, %at) : (tensor<1000x8xf32>, tensor<5xi32>) -> tensor<5x8xf32>
  return %rows : tensor<5x8xf32>
}
