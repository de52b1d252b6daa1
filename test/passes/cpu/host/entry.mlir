// RUN: pullback-opt %s --ad-interrupts --ad-entry --ad-unwind | filecheck %s
// RUN: pullback-opt %s --ad-interrupts --ad-entry --ad-unwind --ad-convert-to-llvm \
// RUN:   | filecheck %s --check-prefix=LLVM

// The function takes a state and slots, and its failure is a message and an early return.
// CHECK:       llvm.mlir.global {{.+}}entry.mlir:{{.+}}: must go on
// CHECK-LABEL: func.func @f(%{{[^:]+}}: !llvm.ptr, %{{[^:]+}}: !llvm.ptr)
// CHECK-NOT:     cf.assert
// CHECK:           call @pullback.unwind()
// A loop with no bound looks whether the host wants it to stop.
// CHECK:         scf.while
// CHECK:           llvm.load volatile
// CHECK:             call @pullback.attend(

// LLVM-NOT:    @pullback.unwind
// LLVM:        llvm.func @f(
// LLVM-NOT:    @pullback.unwind
func.func @f(%goes_on: i1) {
  cf.assert %goes_on, "must go on"
  scf.while : () -> () {
    scf.condition(%goes_on)
  } do {
    scf.yield
  }
  return
}
