// RUN: pullback-opt %s --ad-outline-tasks | filecheck %s

// The loop becomes one call to the pool. Its body gets captures from a context, but not constants.
// CHECK-LABEL: func.func @scale(
// CHECK-NOT:     scf.forall
// CHECK:         llvm.alloca {{.*}} x !llvm.struct<(ptr, f32)>
// CHECK:         constant @task
// CHECK:         call @pullback_parallel(
// CHECK:       func.func private @task(%{{.+}}: !llvm.ptr, %{{.+}}: i64)
// CHECK:         arith.constant 2.0
// CHECK:         memref.store
func.func @scale(%x: memref<8xf32>, %factor: f32) {
  %two = arith.constant 2.0 : f32
  scf.forall (%i) in (8) {
    %v = memref.load %x[%i] : memref<8xf32>
    %w = math.fma %v, %factor, %two : f32
    memref.store %w, %x[%i] : memref<8xf32>
  }
  return
}
