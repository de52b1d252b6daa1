// RUN: pullback-opt %s --split-input-file --verify-diagnostics

// The errors of the ops that LAPACK computes.

// A vector.
func.func @case(%a: tensor<2xf64>) {
  // expected-error @+1 {{expects 'matrix' to be a tensor of f32 or f64 with at least two axes}}
  %0 = "ad.det"(%a) : (tensor<2xf64>) -> tensor<f64>
  return
}

// -----

// A type that LAPACK lacks.
func.func @case(%a: tensor<2x2xf16>) {
  // expected-error @+1 {{got tensor<2x2xf16>}}
  %0 = "ad.cholesky"(%a) : (tensor<2x2xf16>) -> tensor<2x2xf16>
  return
}

// -----

// A matrix for ad.cofactors that is not square.
func.func @case(%a: tensor<2x3xf64>) {
  // expected-error @+1 {{'ad.cofactors' op expects square matrices, got tensor<2x3xf64>}}
  %0 = "ad.cofactors"(%a) : (tensor<2x3xf64>) -> tensor<2x3xf64>
  return
}

// -----

// A matrix for ad.slogdet that is not square.
func.func @case(%a: tensor<2x3xf64>) {
  // expected-error @+1 {{'ad.slogdet' op expects square matrices, got tensor<2x3xf64>}}
  %0:2 = "ad.slogdet"(%a) : (tensor<2x3xf64>) -> (tensor<f64>, tensor<f64>)
  return
}

// -----

// A matrix for ad.eigh that is not square.
func.func @case(%a: tensor<2x3xf64>) {
  // expected-error @+1 {{'ad.eigh' op expects square matrices, got tensor<2x3xf64>}}
  %0:2 = "ad.eigh"(%a) : (tensor<2x3xf64>) -> (tensor<2xf64>, tensor<2x3xf64>)
  return
}

// -----

// Too many rows on the right.
func.func @case(%a: tensor<2x2xf64>, %b: tensor<3x1xf64>) {
  // expected-error @+1 {{cannot solve a tensor<2x2xf64> for a tensor<3x1xf64>}}
  %0 = "ad.solve"(%a, %b) : (tensor<2x2xf64>, tensor<3x1xf64>) -> tensor<3x1xf64>
  return
}

// -----

// An unknown triangle.
func.func @case(%a: tensor<2x2xf64>) {
  // expected-error @+1 {{expects 'triangle' to be lower or upper, got left}}
  %0 = "ad.solve"(%a, %a) {triangle = "left"} : (tensor<2x2xf64>, tensor<2x2xf64>) -> tensor<2x2xf64>
  return
}

// -----

// A square `q` without `full`.
func.func @case(%a: tensor<3x2xf64>) {
  // expected-error @+1 {{expects 'q' to have type tensor<3x2xf64>, got tensor<3x3xf64>}}
  %0:2 = "ad.qr"(%a) : (tensor<3x2xf64>) -> (tensor<3x3xf64>, tensor<2x2xf64>)
  return
}

// -----

// A static rank, though the rows are dynamic.
func.func @case(%a: tensor<?x2xf64>) {
  // expected-error @+1 {{expects 's' to have type tensor<?xf64>, got tensor<2xf64>}}
  %0:3 = "ad.svd"(%a) {full} : (tensor<?x2xf64>) -> (tensor<?x?xf64>, tensor<2xf64>, tensor<2x2xf64>)
  return
}
