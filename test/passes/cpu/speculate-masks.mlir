// RUN: pullback-opt %s --ad-speculate-masks | filecheck %s

// One test of the last product stands in for both masks, and the store waits for it.
// CHECK-LABEL: func.func @chain(
// CHECK:         %[[FIRST:.+]] = arith.mulf
// CHECK-NEXT:    %[[SECOND:.+]] = arith.mulf %[[FIRST]],
// CHECK-NEXT:    arith.cmpf uno, %[[SECOND]], %[[SECOND]]
// CHECK:         %[[CHECKED:.+]]:2 = scf.if
// CHECK:           arith.select
// CHECK:           arith.select
// CHECK:         } else {
// CHECK-NEXT:      scf.yield %[[FIRST]], %[[SECOND]]
// CHECK:         memref.store %[[CHECKED]]#0
func.func @chain(%x: memref<1000xf64>, %y: memref<1000xf64>, %seed: f64) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 1000 : index
  %last = scf.for %i = %c0 to %n step %c1 iter_args(%d = %seed) -> f64 {
    %a = memref.load %x[%i] : memref<1000xf64>
    %d1 = "ad.scale"(%d, %a) : (f64, f64) -> f64
    memref.store %d1, %y[%i] : memref<1000xf64>
    %d2 = "ad.scale"(%d1, %a) : (f64, f64) -> f64
    scf.yield %d2 : f64
  }
  return %last : f64
}

// An op that may swallow a NaN gets the checked value.
// CHECK-LABEL: func.func @swallowed(
// CHECK:         %[[CHECKED:.+]] = scf.if
// CHECK:         arith.maxnumf %[[CHECKED]],
func.func @swallowed(%x: memref<1000xf64>, %y: memref<1000xf64>, %seed: f64) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 1000 : index
  %last = scf.for %i = %c0 to %n step %c1 iter_args(%d = %seed) -> f64 {
    %a = memref.load %x[%i] : memref<1000xf64>
    %d1 = "ad.scale"(%d, %a) : (f64, f64) -> f64
    %top = arith.maxnumf %d1, %a : f64
    scf.yield %top : f64
  }
  return %last : f64
}

// A load of what may have just been stored comes after that store.
// CHECK-LABEL: func.func @reloaded(
// CHECK:         scf.if
// CHECK:         memref.store
// CHECK-NEXT:    memref.load
func.func @reloaded(%x: memref<1000xf64>, %y: memref<1000xf64>, %seed: f64) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 1000 : index
  %last = scf.for %i = %c0 to %n step %c1 iter_args(%d = %seed) -> f64 {
    %a = memref.load %x[%i] : memref<1000xf64>
    %d1 = "ad.scale"(%d, %a) : (f64, f64) -> f64
    memref.store %d1, %y[%i] : memref<1000xf64>
    %first = memref.load %y[%c0] : memref<1000xf64>
    scf.yield %first : f64
  }
  return %last : f64
}

// A short loop is not compiled twice.
// CHECK-LABEL: func.func @cold(
// CHECK-NOT:     scf.if
// CHECK:         return
func.func @cold(%x: memref<1000xf64>, %y: memref<1000xf64>, %seed: f64) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 10 : index
  %last = scf.for %i = %c0 to %n step %c1 iter_args(%d = %seed) -> f64 {
    %a = memref.load %x[%i] : memref<1000xf64>
    %d1 = "ad.scale"(%d, %a) : (f64, f64) -> f64
    scf.yield %d1 : f64
  }
  return %last : f64
}
