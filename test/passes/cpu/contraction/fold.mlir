// RUN: pullback-opt %s --split-input-file --ad-fold-contractions --mlir-print-local-scope | filecheck %s

// Transposes of a factor and of the product become indices.
// CHECK-LABEL: func.func @transposes(
// CHECK-SAME:    %[[A:[a-z0-9]+]]: tensor<32x64xf32>, %[[B:[a-z0-9]+]]: tensor<48x64xf32>
// CHECK-NOT:     linalg.transpose
// CHECK:         linalg.generic
// CHECK-SAME:      -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d1, d2)>, affine_map<(d0, d1, d2) -> (d1, d0)>
// CHECK-SAME:      ins(%[[A]], %[[B]] :
// CHECK-NOT:     linalg.transpose
func.func @transposes(%a: tensor<32x64xf32>, %b: tensor<48x64xf32>) -> tensor<48x32xf32> {
  %zeros = arith.constant dense<0.0> : tensor<32x48xf32>
  %e = tensor.empty() : tensor<64x48xf32>
  %t = linalg.transpose ins(%b : tensor<48x64xf32>) outs(%e : tensor<64x48xf32>) permutation = [1, 0]
  %c = linalg.matmul ins(%a, %t : tensor<32x64xf32>, tensor<64x48xf32>) outs(%zeros : tensor<32x48xf32>) -> tensor<32x48xf32>
  %f = tensor.empty() : tensor<48x32xf32>
  %r = linalg.transpose ins(%c : tensor<32x48xf32>) outs(%f : tensor<48x32xf32>) permutation = [1, 0]
  return %r : tensor<48x32xf32>
}

// -----

// Vectors times copies of one matrix are one matrix product.
// CHECK-LABEL: func.func @broadcast(
// CHECK-NOT:     linalg.broadcast
// CHECK:         linalg.generic {{.*}} : tensor<16x1x64xf32>, tensor<64x48xf32>)
func.func @broadcast(%a: tensor<16x1x64xf32>, %w: tensor<64x48xf32>, %c: tensor<16x1x48xf32>) -> tensor<16x1x48xf32> {
  %e = tensor.empty() : tensor<16x64x48xf32>
  %b = linalg.broadcast ins(%w : tensor<64x48xf32>) outs(%e : tensor<16x64x48xf32>) dimensions = [0]
  %r = linalg.batch_matmul ins(%a, %b : tensor<16x1x64xf32>, tensor<16x64x48xf32>) outs(%c : tensor<16x1x48xf32>) -> tensor<16x1x48xf32>
  return %r : tensor<16x1x48xf32>
}

// -----

// A sum over the batch joins the depth, so the batch of products is never stored.
// CHECK-LABEL: func.func @batch_sum(
// CHECK-NOT:     tensor<4x64x48xf32>
// CHECK:         iterator_types = ["reduction", "parallel", "parallel", "reduction"]
// CHECK-NOT:     linalg.reduce
func.func @batch_sum(%a: tensor<4x64x16xf32>, %b: tensor<4x16x48xf32>, %c: tensor<64x48xf32>) -> tensor<64x48xf32> {
  %zeros = arith.constant dense<0.0> : tensor<4x64x48xf32>
  %p = linalg.batch_matmul ins(%a, %b : tensor<4x64x16xf32>, tensor<4x16x48xf32>) outs(%zeros : tensor<4x64x48xf32>) -> tensor<4x64x48xf32>
  %r = linalg.reduce { arith.addf } ins(%p : tensor<4x64x48xf32>) outs(%c : tensor<64x48xf32>) dimensions = [0]
  return %r : tensor<64x48xf32>
}

// -----

// A loop splits to see through a reshape, as attention's heads need.
// CHECK-LABEL: func.func @heads(
// CHECK-NOT:     linalg.transpose
// CHECK:         linalg.generic {{.*}} : tensor<2x3x32x32xf32>, tensor<2x32x3x24xf32>) outs({{.*}} : tensor<2x32x3x24xf32>)
// CHECK-NOT:     linalg.transpose
func.func @heads(%p: tensor<6x32x32xf32>, %v: tensor<2x32x3x24xf32>) -> tensor<2x32x3x24xf32> {
  %zeros = arith.constant dense<0.0> : tensor<6x32x24xf32>
  %e = tensor.empty() : tensor<2x3x32x24xf32>
  %t = linalg.transpose ins(%v : tensor<2x32x3x24xf32>) outs(%e : tensor<2x3x32x24xf32>) permutation = [0, 2, 1, 3]
  %b = tensor.collapse_shape %t [[0, 1], [2], [3]] : tensor<2x3x32x24xf32> into tensor<6x32x24xf32>
  %c = linalg.batch_matmul ins(%p, %b : tensor<6x32x32xf32>, tensor<6x32x24xf32>) outs(%zeros : tensor<6x32x24xf32>) -> tensor<6x32x24xf32>
  %w = tensor.expand_shape %c [[0, 1], [2], [3]] output_shape [2, 3, 32, 24] : tensor<6x32x24xf32> into tensor<2x3x32x24xf32>
  %f = tensor.empty() : tensor<2x32x3x24xf32>
  %r = linalg.transpose ins(%w : tensor<2x3x32x24xf32>) outs(%f : tensor<2x32x3x24xf32>) permutation = [0, 2, 1, 3]
  return %r : tensor<2x32x3x24xf32>
}

// -----

// A product that starts from other than zero keeps its layout.
// CHECK-LABEL: func.func @accumulating(
// CHECK:         linalg.transpose
func.func @accumulating(%a: tensor<32x32xf32>, %c: tensor<32x32xf32>) -> tensor<32x32xf32> {
  %p = linalg.matmul ins(%a, %a : tensor<32x32xf32>, tensor<32x32xf32>) outs(%c : tensor<32x32xf32>) -> tensor<32x32xf32>
  %r = linalg.transpose ins(%p : tensor<32x32xf32>) outs(%c : tensor<32x32xf32>) permutation = [1, 0]
  return %r : tensor<32x32xf32>
}

// -----

// Narrow factors are widened once, ahead of the product.
// CHECK-LABEL: func.func @narrow(
// CHECK:         arith.extf
// CHECK:         linalg.generic {{.*}} : tensor<32x32xf32>, tensor<32x32xf32>)
func.func @narrow(%a: tensor<32x32xf16>, %b: tensor<32x32xf32>) -> tensor<32x32xf32> {
  %p = linalg.matmul ins(%a, %b : tensor<32x32xf16>, tensor<32x32xf32>) outs(%b : tensor<32x32xf32>) -> tensor<32x32xf32>
  return %p : tensor<32x32xf32>
}

// -----

// The adjoint of a padded convolution reads windows instead of adding to them, and computes
// only what the slice keeps.
// CHECK-LABEL: func.func @overlapping_windows(
// CHECK:         tensor.pad %{{.+}} low[0, 2] high[0, 2]
// CHECK:         linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3) -> (d2, d1 - d3 * 2 + 4)>
// CHECK-SAME:      outs(%{{.+}} : tensor<8x40xf32>)
// CHECK-NOT:     tensor.extract_slice
func.func @overlapping_windows(%cotangent: tensor<16x40xf32>, %filter: tensor<16x8x3xf32>) -> tensor<8x40xf32> {
  %zeros = arith.constant dense<0.0> : tensor<8x44xf32>
  %padded = linalg.generic {
      indexing_maps = [affine_map<(c, x, f, u) -> (f, x)>, affine_map<(c, x, f, u) -> (f, c, u)>,
                       affine_map<(c, x, f, u) -> (c, x + 2 * u)>],
      iterator_types = ["parallel", "reduction", "reduction", "reduction"]}
      ins(%cotangent, %filter : tensor<16x40xf32>, tensor<16x8x3xf32>) outs(%zeros : tensor<8x44xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %product = arith.mulf %a, %b : f32
    %total = arith.addf %sum, %product : f32
    linalg.yield %total : f32
  } -> tensor<8x44xf32>
  %r = tensor.extract_slice %padded[0, 2] [8, 40] [1, 1] : tensor<8x44xf32> to tensor<8x40xf32>
  return %r : tensor<8x40xf32>
}
