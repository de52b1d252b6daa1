// An error shows its place in the whole file, the line and a caret. Later parts still run.
// RUN: not pullback-opt %s --split-input-file 2>%t | filecheck %s --check-prefix=OUT
// RUN: filecheck %s --strict-whitespace < %t
// RUN: pullback-opt %s --split-input-file --verify-diagnostics

// expected-note @below {{prior use here}}
func.func @mistyped(%x: f64) -> f32 {
  // CHECK: opt-diagnostics.mlir:12:10: error: use of value '%x' expects different type
  // CHECK-NEXT: {{^}}  return %x : f32
  // CHECK-NEXT: {{^}}         ^
  // expected-error-re @below {{use of value '%{{[a-z]}}' expects different type}}
  return %x : f32
}

// -----

// This typo aborts stock mlir-opt.
func.func @typo(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  // CHECK: opt-diagnostics.mlir:20:{{[0-9]+}}: error: expected '['
  %0 = linalg.transpose ins(%x : tensor<2x2xf32>) outs(%x : tensor<2x2xf32>) permutation = (1, 0)
  // expected-error @above {{expected '['}}
  return %0 : tensor<2x2xf32>
}

// -----

// OUT: func.func @fine
func.func @fine() {
  return
}
