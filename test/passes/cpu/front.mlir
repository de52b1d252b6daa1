// RUN: pullback-opt %s --ad-isolate | filecheck %s --check-prefix=ISOLATE
// RUN: pullback-opt %s --ad-isolate --ad-normalize | filecheck %s --check-prefix=NORMALIZE
// RUN: pullback-opt %s --ad-isolate --ad-normalize --ad-checks | filecheck %s --check-prefix=CHECKS

// Calls are inlined, and no name is left that could replace one of libm's.
// ISOLATE-NOT:   @square
// ISOLATE:       func.func @pullback_entry_exp(
// ISOLATE-NEXT:    arith.mulf

// An elementwise op becomes linalg, and a sum of f16 gets an f32 accumulator.
// NORMALIZE-LABEL: @pullback_entry_exp(
// NORMALIZE:         linalg.generic
// NORMALIZE:           arith.mulf {{.*}} : f16
// NORMALIZE:         iterator_types = ["reduction"]
// NORMALIZE:           arith.addf {{.*}} : f32
func.func private @square(%x: tensor<9xf16>) -> tensor<9xf16> {
  %y = arith.mulf %x, %x : tensor<9xf16>
  return %y : tensor<9xf16>
}
func.func @exp(%x: tensor<9xf16>, %init: tensor<f16>) -> tensor<f16> {
  %y = func.call @square(%x) : (tensor<9xf16>) -> tensor<9xf16>
  %sum = linalg.reduce { arith.addf } ins(%y : tensor<9xf16>) outs(%init : tensor<f16>) dimensions = [0]
  return %sum : tensor<f16>
}

// The index into %x is proved in bounds, and the one into %y is checked before the loop.
// CHECKS-LABEL: @pullback_entry_dot(
// CHECKS:         cf.assert {{.*}}tensor<5xf64>
// CHECKS:         scf.for
// CHECKS-NOT:       cf.assert
func.func @dot(%x: tensor<?xf64>, %y: tensor<5xf64>, %init: f64) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %x, %c0 : tensor<?xf64>
  %sum = scf.for %i = %c0 to %n step %c1 iter_args(%so_far = %init) -> f64 {
    %a = tensor.extract %x[%i] : tensor<?xf64>
    %b = tensor.extract %y[%i] : tensor<5xf64>
    %next = math.fma %a, %b, %so_far : f64
    scf.yield %next : f64
  }
  return %sum : f64
}
