// RUN: pullback-opt %s --ad-isolate --ad-normalize | filecheck %s
// RUN: pullback-opt %s --ad-to-llvm | filecheck %s --check-prefix=LLVM

// Calls are inlined, and the entry gets a name that no C library has.
// CHECK-LABEL: func.func @pullback_entry_exp(
// CHECK-NOT:     call
// An elementwise op on tensors becomes linalg.
// CHECK:         linalg.generic
// CHECK:           math.exp %{{.+}} : f32
// CHECK-NOT:   func.func
// LLVM:        llvm.func @pullback_entry_exp(%{{[^:]+}}: !llvm.ptr, %{{[^:]+}}: !llvm.ptr)
func.func @exp(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = call @inner(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

func.func private @inner(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = math.exp %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
