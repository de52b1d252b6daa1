// RUN: pullback-opt %s --ad-outline | filecheck %s --check-prefix=OUTLINED
// RUN: pullback-opt %s --ad-outline --ad-merge-kernels | filecheck %s --check-prefix=MERGED

// Each nest becomes a kernel, which knows that its buffers do not overlap.
// OUTLINED-LABEL: func.func @twice(
// OUTLINED-NOT:     scf.for
// OUTLINED:         return
// OUTLINED:       func.func private {{.*}}llvm.noalias
// OUTLINED:       func.func private {{.*}}llvm.noalias

// The two are equal, so one serves both calls.
// MERGED:     call @[[KERNEL:[^(]+]](
// MERGED:     call @[[KERNEL]](
// MERGED:     func.func private @[[KERNEL]](
// MERGED-NOT: func.func
!buffer = memref<4096xf64>
func.func @twice(%x: !buffer) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 4096 : index
  %squares = memref.alloc() : !buffer
  scf.for %i = %c0 to %n step %c1 {
    %v = memref.load %x[%i] : !buffer
    %square = arith.mulf %v, %v : f64
    memref.store %square, %squares[%i] : !buffer
  }
  scf.for %i = %c0 to %n step %c1 {
    %v = memref.load %squares[%i] : !buffer
    %square = arith.mulf %v, %v : f64
    memref.store %square, %x[%i] : !buffer
  }
  return
}
