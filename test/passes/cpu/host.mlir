// RUN: pullback-opt %s --ad-isolate --ad-bufferize --ad-interrupts -o %t
// RUN: filecheck %s --check-prefix=POLL < %t
// RUN: pullback-opt %t --ad-entry | filecheck %s --check-prefix=ENTRY
// RUN: pullback-opt %t --ad-entry --ad-unwind | filecheck %s --check-prefix=UNWIND
// RUN: pullback-opt %t --ad-entry --ad-unwind --ad-convert-to-llvm | filecheck %s --check-prefix=LLVM
// RUN: pullback-opt %s --ad-to-llvm | filecheck %s --check-prefix=LLVM

// A loop of unknown length looks at the host's flag.
// POLL: scf.while
// POLL:   llvm.load volatile

// ENTRY: func.func @pullback_entry_shrink(%{{.+}}: !llvm.ptr, %{{.+}}: !llvm.ptr)

// A failed assertion leaves its place and message in the state, and does not abort.
// UNWIND:     :{{[0-9]+}}:{{[0-9]+}}: the limit must be positive
// UNWIND-NOT: cf.assert

// LLVM:     llvm.func @pullback_entry_shrink(
// LLVM-NOT:   {{arith\.|scf\.|memref\.|func\.|@abort}}
func.func @shrink(%x: f64, %limit: f64) -> f64 {
  %zero = arith.constant 0.0 : f64
  %is_positive = arith.cmpf ogt, %limit, %zero : f64
  cf.assert %is_positive, "the limit must be positive"
  %y = scf.while (%t = %x) : (f64) -> f64 {
    %is_large = arith.cmpf ogt, %t, %limit : f64
    scf.condition(%is_large) %t : f64
  } do {
  ^bb0(%t: f64):
    %square = arith.mulf %t, %t : f64
    scf.yield %square : f64
  }
  return %y : f64
}
