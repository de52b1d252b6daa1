// RUN: pullback-opt %s --ad-checks | filecheck %s

// A loop over the tensor's own size needs no check.
// CHECK-LABEL: func.func @proved(
// CHECK-NOT:     cf.assert
func.func @proved(%x: tensor<?xf64>, %zero: f64) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %x, %c0 : tensor<?xf64>
  %sum = scf.for %i = %c0 to %n step %c1 iter_args(%total = %zero) -> f64 {
    %element = tensor.extract %x[%i] : tensor<?xf64>
    %next = arith.addf %total, %element : f64
    scf.yield %next : f64
  }
  return %sum : f64
}

// Any other count is checked once, in front of the loop.
// CHECK-LABEL: func.func @hoisted(
// CHECK:         cf.assert {{.+}} "an index is out of bounds for axis 0
// CHECK-NEXT:    scf.for
// CHECK-NOT:     cf.assert
func.func @hoisted(%x: tensor<?xf64>, %zero: f64, %n: index) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %sum = scf.for %i = %c0 to %n step %c1 iter_args(%total = %zero) -> f64 {
    %element = tensor.extract %x[%i] : tensor<?xf64>
    %next = arith.addf %total, %element : f64
    scf.yield %next : f64
  }
  return %sum : f64
}
