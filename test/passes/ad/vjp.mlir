// RUN: pullback-opt %s --split-input-file --ad-vjp | filecheck %s

// The adjoint takes a cotangent per float result, and returns a gradient per float argument.
// CHECK-LABEL: func.func @signature_vjp(
// CHECK-SAME:    %{{.+}}: f32, %{{.+}}: i64, %{{.+}}: tensor<?xf64>, %[[D:.+]]: tensor<?xf64>)
// CHECK-SAME:    -> (i64, tensor<?xf64>, f32, tensor<?xf64>)
// CHECK:         %[[ZERO:.+]] = arith.constant 0.0{{.*}} : f32
// CHECK-NEXT:    return %{{.+}}, %{{.+}}, %[[ZERO]], %[[D]] :
func.func @signature(%unused: f32, %n: i64, %x: tensor<?xf64>) -> (i64, tensor<?xf64>) {
  return %n, %x : i64, tensor<?xf64>
}

// -----

// The adjoint of tanh reuses the forward result.
// CHECK-LABEL: func.func @tanh_vjp(
// CHECK:         %[[Y:.+]] = math.tanh
// CHECK-NOT:     math.tanh
// CHECK:         arith.mulf %[[Y]], %[[Y]]
func.func @tanh(%x: f64) -> f64 {
  %y = math.tanh %x : f64
  return %y : f64
}

// -----

// So does the adjoint of a linalg body: it reads the tensor that the primal op wrote.
// CHECK-LABEL: func.func @tanh_in_a_body_vjp(
// CHECK:         %[[Y:.+]] = linalg.generic
// CHECK:           math.tanh
// CHECK:         linalg.generic {{.*}} ins(%{{.+}}, %[[Y]],
// CHECK-NOT:     math.tanh
// CHECK:         return
func.func @tanh_in_a_body(%x: tensor<8xf32>) -> tensor<8xf32> {
  %empty = tensor.empty() : tensor<8xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>],
                       iterator_types = ["parallel"]}
      ins(%x : tensor<8xf32>) outs(%empty : tensor<8xf32>) {
  ^bb0(%a: f32, %old: f32):
    %t = math.tanh %a : f32
    linalg.yield %t : f32
  } -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// -----

// A product masks zero times infinity, unless its factor is a finite constant.
// CHECK-LABEL: func.func @masks_vjp(
// CHECK-COUNT-1: "ad.scale"
// CHECK-NOT:     ad.scale
// CHECK:         return
func.func @masks(%x: f64) -> f64 {
  %two = arith.constant 2.0 : f64
  %power = math.exp %x : f64
  %y = arith.mulf %power, %two : f64
  return %y : f64
}

// -----

// The adjoints of a contraction are contractions, with no transposed copy.
// CHECK-LABEL: func.func @product_vjp(
// CHECK:         linalg.matmul
// CHECK-NOT:     {{arith.select|linalg.transpose}}
// CHECK:         iterator_types = ["parallel", "reduction", "parallel"]
// CHECK-NEXT:    ^bb0
// CHECK-NEXT:      "ad.scale"
// CHECK-NEXT:      arith.addf
// CHECK-NEXT:      linalg.yield
// CHECK:         iterator_types = ["reduction", "parallel", "parallel"]
// CHECK-NOT:     {{arith.select|linalg.transpose}}
func.func @product(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>) -> tensor<2x4xf32> {
  %zero = arith.constant dense<0.0> : tensor<2x4xf32>
  %c = linalg.matmul ins(%a, %b : tensor<2x3xf32>, tensor<3x4xf32>)
      outs(%zero : tensor<2x4xf32>) -> tensor<2x4xf32>
  return %c : tensor<2x4xf32>
}

// -----

// Windows overlap, so a loop that moves one in the output is a reduction.
// CHECK-LABEL: func.func @window_vjp(
// CHECK:         iterator_types = ["reduction", "reduction"]
// CHECK-SAME:    outs(%{{.+}} : tensor<8xf32>)
func.func @window(%x: tensor<8xf32>) -> tensor<6xf32> {
  %zero = arith.constant dense<0.0> : tensor<6xf32>
  %taps = arith.constant dense<[1.0, -2.0, 1.0]> : tensor<3xf32>
  %y = linalg.conv_1d ins(%x, %taps : tensor<8xf32>, tensor<3xf32>)
      outs(%zero : tensor<6xf32>) -> tensor<6xf32>
  return %y : tensor<6xf32>
}

// -----

// A read of a captured tensor is a gather, whose adjoint adds whole rows.
// CHECK-LABEL: func.func @rows_vjp(
// CHECK:         "ad.scatter_add"{{.*}} : (tensor<9x4xf32>, tensor<2x4xf32>, tensor<2xi64>)
func.func @rows(%table: tensor<9x4xf32>, %at: tensor<2xindex>) -> tensor<2x4xf32> {
  %y = tensor.generate {
  ^bb0(%i: index, %j: index):
    %row = tensor.extract %at[%i] : tensor<2xindex>
    %v = tensor.extract %table[%row, %j] : tensor<9x4xf32>
    tensor.yield %v : f32
  } : tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// -----

// A product is never divided by its input, which may be zero.
// CHECK-LABEL: func.func @fold_vjp(
// CHECK:         scf.for
// CHECK-NOT:     arith.divf
func.func @fold(%x: tensor<5xf64>, %init: tensor<f64>) -> tensor<f64> {
  %y = linalg.reduce { arith.mulf } ins(%x : tensor<5xf64>) outs(%init : tensor<f64>) dimensions = [0]
  return %y : tensor<f64>
}

// -----

// Derivatives of f16 values are f32 until they leave the function.
// CHECK-LABEL: func.func @half_vjp(
// CHECK:         %[[SUM:.+]] = arith.addf {{.*}} : f32
// CHECK-NEXT:    %[[GRADIENT:.+]] = arith.truncf %[[SUM]] : f32 to f16
// CHECK-NEXT:    return %{{.+}}, %[[GRADIENT]]
func.func @half(%x: f16) -> f16 {
  %y = arith.mulf %x, %x : f16
  return %y : f16
}

// -----

// A call is inlined, and its callee stays as it was.
// CHECK-LABEL: func.func private @callee(
// CHECK-LABEL: func.func @caller_vjp(
// CHECK-NOT:     call
// CHECK:         math.cos
func.func private @callee(%x: f64) -> f64 {
  %y = math.sin %x : f64
  return %y : f64
}
func.func @caller(%x: f64) -> f64 {
  %y = func.call @callee(%x) : (f64) -> f64
  return %y : f64
}
