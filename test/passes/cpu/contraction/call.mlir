// RUN: pullback-opt %s --ad-call-contractions | filecheck %s

// The kernel overwrites instead of adding to zeros, and like products share one description.
// CHECK-LABEL: func.func @zeroed(
// CHECK-NOT:     linalg.fill
// CHECK:         call @[[OVERWRITE:[a-z_0-9]+]](
// CHECK-NEXT:    call @[[OVERWRITE]](
func.func @zeroed(%a: memref<32x32xf32>, %b: memref<32x32xf32>, %c: memref<32x32xf32>) {
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%b : memref<32x32xf32>)
  linalg.fill ins(%zero : f32) outs(%c : memref<32x32xf32>)
  linalg.matmul ins(%a, %a : memref<32x32xf32>, memref<32x32xf32>) outs(%b : memref<32x32xf32>)
  linalg.matmul ins(%a, %b : memref<32x32xf32>, memref<32x32xf32>) outs(%c : memref<32x32xf32>)
  return
}

// Zeros that something else has used or changed stay.
// CHECK-LABEL: func.func @touched(
// CHECK:         linalg.fill
// CHECK:         call @contraction
func.func @touched(%a: memref<32x32xf32>, %c: memref<32x32xf32>, %x: f32, %i: index) {
  %zero = arith.constant 0.0 : f32
  %row = memref.subview %c[0, 0] [1, 32] [1, 1] : memref<32x32xf32> to memref<32xf32, strided<[1]>>
  linalg.fill ins(%zero : f32) outs(%c : memref<32x32xf32>)
  memref.store %x, %row[%i] : memref<32xf32, strided<[1]>>
  linalg.matmul ins(%a, %a : memref<32x32xf32>, memref<32x32xf32>) outs(%c : memref<32x32xf32>)
  return
}

// Tiny products and those with a vector stay loop nests.
// CHECK-LABEL: func.func @small(
// CHECK-NEXT:    linalg.matmul
// CHECK-NEXT:    linalg.matvec
func.func @small(%a: memref<4x4xf64>, %b: memref<4x4xf64>, %m: memref<512x512xf64>, %x: memref<512xf64>, %y: memref<512xf64>) {
  linalg.matmul ins(%a, %a : memref<4x4xf64>, memref<4x4xf64>) outs(%b : memref<4x4xf64>)
  linalg.matvec ins(%m, %x : memref<512x512xf64>, memref<512xf64>) outs(%y : memref<512xf64>)
  return
}

// A convolution goes to the same kernel, which the program only declares.
// CHECK-LABEL: func.func @convolution(
// CHECK-NOT:     linalg.conv
// CHECK:         func.func private @pullback_contract_f32(!llvm.ptr){{$}}
func.func @convolution(%x: memref<?x8x10x10xf32>, %w: memref<16x8x3x3xf32>, %y: memref<?x16x8x8xf32>) {
  linalg.conv_2d_nchw_fchw ins(%x, %w : memref<?x8x10x10xf32>, memref<16x8x3x3xf32>) outs(%y : memref<?x16x8x8xf32>)
  return
}
