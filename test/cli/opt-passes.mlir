// Flags run in their order, with one dash or two, on a file or the standard input.
// RUN: pullback-opt %s --cse --canonicalize="max-iterations=2 top-down=true" | filecheck %s
// RUN: pullback-opt -cse -canonicalize < %s | filecheck %s
// RUN: pullback-opt %s --pass-pipeline='builtin.module( func.func(cse, canonicalize{top-down=1}) )' \
// RUN:   -o %t && filecheck %s < %t
// CHECK-LABEL: func.func @f(
// CHECK-NEXT:    %[[Y:.+]] = math.tanh
// CHECK-NEXT:    arith.addf %[[Y]], %[[Y]]
// CHECK-NEXT:    "ad.stop_gradient"

// Ours and upstream's mix, and each has the header that mlir-opt would give it.
// RUN: pullback-opt %s -p 'builtin.module(func.func(cse),ad-lower,symbol-dce)' -o /dev/null \
// RUN:   --mlir-print-ir-before-all --mlir-print-ir-after-all 2>&1 | filecheck %s --check-prefix=DUMP
// DUMP:     IR Dump Before CSE (cse)
// DUMP:     IR Dump After CSE (cse)
// DUMP:     IR Dump Before Lower (ad-lower)
// DUMP:     ad.stop_gradient
// DUMP:     IR Dump After Lower (ad-lower)
// DUMP-NOT: ad.stop_gradient
// DUMP:     IR Dump Before SymbolDCE (symbol-dce)

// One pass of a nest can be picked, and the timing names each.
// RUN: pullback-opt %s -p 'builtin.module(func.func(cse,canonicalize),ad-lower)' -o /dev/null \
// RUN:   --mlir-print-ir-after=canonicalize --mlir-timing 2>&1 | filecheck %s --check-prefix=ONE
// ONE-NOT:  (cse)
// ONE:      IR Dump After Canonicalizer (canonicalize)
// ONE-NOT:  (ad-lower)
// ONE:      Execution time report
// ONE:      %) Parser
// ONE-NEXT: %) cse
// ONE-NEXT: %) canonicalize
// ONE-NEXT: %) ad-lower
// ONE-NEXT: %) Output
// ONE-NEXT: (100.0%) Total

// Locations name the file. A flag for a pass on functions nests itself.
// RUN: pullback-opt %s --affine-loop-tile --mlir-print-op-generic --mlir-print-debuginfo \
// RUN:   --mlir-print-local-scope | filecheck %s --check-prefix=GENERIC
// GENERIC: ^bb0(%{{.+}}: f64 loc("{{.*}}opt-passes.mlir":{{[0-9]+}}:14)
// GENERIC: "math.tanh"{{.*}} loc("{{.*}}opt-passes.mlir":{{[0-9]+}}:8)
func.func @f(%x: f64) -> f64 {
  %a = math.tanh %x : f64
  %b = math.tanh %x : f64
  %unused = math.exp %x : f64
  %c = arith.addf %a, %b : f64
  %d = "ad.stop_gradient"(%c) : (f64) -> f64
  return %d : f64
}
