// RUN: pullback-opt %s --split-input-file --verify-diagnostics

// The errors of the composites.

// An axis past the last.
func.func @case(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{'ad.mean' op has axis 2, which is out of range for rank 2}}
  %0 = "ad.mean"(%x) {axes = array<i64: 2>} : (tensor<2x3xf32>) -> tensor<f32>
  return
}

// -----

// An axis before the first.
func.func @case(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{has axis -3, which is out of range for rank 2}}
  %0 = "ad.mean"(%x) {axes = array<i64: -3>} : (tensor<2x3xf32>) -> tensor<f32>
  return
}

// -----

// One axis, counted from both ends.
func.func @case(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{names axis 1 twice}}
  %0 = "ad.mean"(%x) {axes = array<i64: 1, -1>} : (tensor<2x3xf32>) -> tensor<f32>
  return
}

// -----

// Kept axes stay in the type.
func.func @case(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{expects 'result' to have type tensor<1x3xf32>}}
  %0 = "ad.mean"(%x) {axes = array<i64: 0>, keepdim} : (tensor<2x3xf32>) -> tensor<3xf32>
  return
}

// -----

// Fewer index tensors than axes.
func.func @case(%x: tensor<2x3xf32>, %i: tensor<5xi64>) {
  // expected-error @+1 {{expects an index tensor per axis and at least one, got 1 for 2 axes}}
  %0 = "ad.gather"(%x, %i) {axes = array<i64: 0, 1>} : (tensor<2x3xf32>, tensor<5xi64>) -> tensor<2x3xf32>
  return
}

// -----

// No index tensor.
func.func @case(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{expects an index tensor per axis and at least one, got 0 for 0 axes}}
  %0 = "ad.gather"(%x) {axes = array<i64>} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

// Float indices.
func.func @case(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{expects 'indices' to be a ranked tensor of i32, i64 or index}}
  %0 = "ad.gather"(%x, %x) {axes = array<i64: 0>} : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

// Index tensors of two shapes.
func.func @case(%x: tensor<2x3xf32>, %i: tensor<5xi64>, %j: tensor<4xi64>) {
  // expected-error @+1 {{expected 'tensor<5xi64>' but got 'tensor<4xi64>'}}
  %0 = "ad.gather"(%x, %i, %j) {axes = array<i64: 0, 1>}
    : (tensor<2x3xf32>, tensor<5xi64>, tensor<4xi64>) -> tensor<5xf32>
  return
}

// -----

// Updates of the wrong shape.
func.func @case(%x: tensor<2x3xf32>, %i: tensor<5xi64>) {
  // expected-error @+1 {{'ad.scatter_add' op expects 'updates' to have type tensor<5x3xf32>, got}}
  %0 = "ad.scatter_add"(%x, %x, %i) {axes = array<i64: 0>}
    : (tensor<2x3xf32>, tensor<2x3xf32>, tensor<5xi64>) -> tensor<2x3xf32>
  return
}

// -----

// Updates of the wrong element type.
func.func @case(%x: tensor<2x3xf32>, %i: tensor<5xi64>, %u: tensor<5x3xf64>) {
  // expected-error @+1 {{'ad.scatter' op expects 'updates' to have type tensor<5x3xf32>, got}}
  %0 = "ad.scatter"(%x, %u, %i) {axes = array<i64: 0>}
    : (tensor<2x3xf32>, tensor<5x3xf64>, tensor<5xi64>) -> tensor<2x3xf32>
  return
}

// -----

// A table that is not a matrix.
func.func @case(%w: tensor<4xf32>, %i: tensor<5xi64>) {
  // expected-error @+1 {{expects 'weight' to have rank 2, got tensor<4xf32>}}
  %0 = "ad.embedding"(%w, %i) : (tensor<4xf32>, tensor<5xi64>) -> tensor<5xf32>
  return
}

// -----

// A norm that is not a float.
func.func @case(%w: tensor<4x2xf32>, %i: tensor<5xi64>) {
  // expected-error @+1 {{expects 'max_norm' to be a float, got 1 : i64}}
  %0 = "ad.embedding"(%w, %i) {max_norm = 1}
    : (tensor<4x2xf32>, tensor<5xi64>) -> tensor<5x2xf32>
  return
}

// -----

// A negative norm.
func.func @case(%w: tensor<4x2xf32>, %i: tensor<5xi64>) {
  // expected-error @+1 {{expects 'max_norm' to be at least 0, got -1.0}}
  %0 = "ad.embedding_renorm"(%w, %i) {max_norm = -1.0}
    : (tensor<4x2xf32>, tensor<5xi64>) -> tensor<5x2xf32>
  return
}

// -----

// A p of zero.
func.func @case(%w: tensor<4x2xf32>, %i: tensor<5xi64>) {
  // expected-error @+1 {{expects 'norm_type' to be positive, got 0.0}}
  %0 = "ad.embedding"(%w, %i) {norm_type = 0.0}
    : (tensor<4x2xf32>, tensor<5xi64>) -> tensor<5x2xf32>
  return
}

// -----

// A padding row outside the table.
func.func @case(%w: tensor<4x2xf32>, %i: tensor<5xi64>) {
  // expected-error @+1 {{has 'padding_idx' -5, which is out of range for 4 rows}}
  %0 = "ad.embedding"(%w, %i) {padding_idx = -5}
    : (tensor<4x2xf32>, tensor<5xi64>) -> tensor<5x2xf32>
  return
}

// -----

// Nothing to sort along.
func.func @case(%x: tensor<f32>) {
  // expected-error @+1 {{expects floats or integers along at least one axis, got tensor<f32>}}
  %0 = "ad.argsort"(%x) : (tensor<f32>) -> tensor<i64>
  return
}

// -----

func.func @kink_of_another_shape(%d: tensor<3xf64>, %holds: i1) {
  // expected-error @+1 {{'ad.kink' op expects 'holds' to have the shape of tensor<3xf64>}}
  %0 = "ad.kink"(%d, %d, %holds) : (tensor<3xf64>, tensor<3xf64>, i1) -> tensor<3xf64>
  return
}

// -----

func.func @kink_of_another_type(%d: f64, %x: f32, %holds: i1) {
  // expected-error @+1 {{'ad.kink' op expects 'primal' to have type f64, got f32}}
  %0 = "ad.kink"(%d, %x, %holds) : (f64, f32, i1) -> f64
  return
}

// -----

func.func @scale_by_another_type(%d: f64, %x: f32) {
  // expected-error @+1 {{'ad.scale' op expects 'factor' to have type f64, got f32}}
  %0 = "ad.scale"(%d, %x) : (f64, f32) -> f64
  return
}

// -----

func.func @scale_of_complex_numbers(%d: complex<f32>) {
  // expected-error @+1 {{a float of at least 32 bits}}
  %0 = "ad.scale"(%d, %d) : (complex<f32>, complex<f32>) -> complex<f32>
  return
}
