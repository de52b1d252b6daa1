// RUN: pullback-opt %s --ad-raise-memory | filecheck %s --check-prefix=RAISED
// RUN: pullback-opt %s --ad-vjp="func=scale" --ad-jvp="func=scale" | filecheck %s
// RUN: pullback-run %s --function scale --input [1,2] 3 --check-grad | filecheck %s --check-prefix=RESULT

// A written argument becomes a result, which the loop carries.
// RAISED-LABEL: func.func @scale(
// RAISED-SAME:    tensor<?xf64>, %{{.+}}: f64) -> tensor<?xf64>
// RAISED:         scf.for {{.*}} iter_args
// RAISED:         tensor.insert
// RAISED-NOT:     memref

// The transforms keep the memrefs, and take or give a derivative for the written one.
// CHECK-DAG: func.func @scale_vjp(%{{.+}}: memref<?xf64>, %{{.+}}: f64, %{{.+}}: memref<?xf64>) -> (memref<?xf64>, f64)
// CHECK-DAG: func.func @scale_jvp(%{{.+}}: memref<?xf64>, %{{.+}}: f64, %{{.+}}: memref<?xf64>, %{{.+}}: f64) -> memref<?xf64>

// RESULT: in0: memref<2xf64> = [3., 6.]
func.func @scale(%x: memref<?xf64>, %a: f64) {
  %c0 = arith.constant 0 : index
  %n = memref.dim %x, %c0 : memref<?xf64>
  affine.for %i = 0 to %n {
    %old = affine.load %x[%i] : memref<?xf64>
    %new = llvm.fmul %old, %a : f64
    affine.store %new, %x[%i] : memref<?xf64>
  }
  return
}

// Views, a choice of buffers and linalg all become operations on the tensors behind them.
// RAISED-LABEL: func.func @views(
// RAISED-SAME:    -> (f64, tensor<2x3xf64>)
// RAISED:         tensor.extract_slice
// RAISED-NOT:     memref
func.func @views(%m: memref<2x3xf64>, %flag: i1) -> f64 {
  %c1 = arith.constant 1 : index
  %spare = memref.alloca() : memref<3xf64>
  %row = memref.subview %m[0, 0] [1, 3] [1, 1] : memref<2x3xf64> to memref<3xf64, strided<[1]>>
  linalg.exp ins(%row : memref<3xf64, strided<[1]>>) outs(%spare : memref<3xf64>)
  %own = memref.cast %spare : memref<3xf64> to memref<3xf64, strided<[1]>>
  %either = arith.select %flag, %row, %own : memref<3xf64, strided<[1]>>
  %flat = memref.collapse_shape %m [[0, 1]] : memref<2x3xf64> into memref<6xf64>
  %term = memref.load %flat[%c1] : memref<6xf64>
  %old = memref.atomic_rmw addf %term, %either[%c1] : (f64, memref<3xf64, strided<[1]>>) -> f64
  return %old : f64
}
