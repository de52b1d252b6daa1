// RUN: pullback-opt %s --ad-raise-memory --canonicalize --ad-raise-loops --canonicalize | filecheck %s

// What the inner loop does not change is computed apart, which leaves a plain product.
// CHECK-LABEL: func.func @scaled_product(
// CHECK-NOT:     scf.for
// CHECK:         iterator_types = ["parallel", "parallel"]
// CHECK:         iterator_types = ["parallel", "parallel", "reduction"]
// CHECK-NEXT:    ^bb0
// CHECK-NEXT:    arith.mulf
// CHECK-NEXT:    arith.addf
// CHECK-NEXT:    linalg.yield
func.func @scaled_product(%alpha: f64, %a: memref<9x9xf64>, %b: memref<9x9xf64>, %c: memref<9x9xf64>) {
  affine.for %i = 0 to 9 {
    affine.for %j = 0 to 9 {
      affine.for %k = 0 to 9 {
        %x = affine.load %a[%i, %k] : memref<9x9xf64>
        %y = affine.load %b[%k, %j] : memref<9x9xf64>
        %scaled = arith.mulf %alpha, %x : f64
        %term = arith.mulf %scaled, %y : f64
        %old = affine.load %c[%i, %j] : memref<9x9xf64>
        %new = arith.addf %old, %term : f64
        affine.store %new, %c[%i, %j] : memref<9x9xf64>
      }
    }
  }
  return
}

// Each row depends on the one before, so only the inner loop goes.
// CHECK-LABEL: func.func @history(
// CHECK:         scf.for
// CHECK-NOT:     scf.for
// CHECK:           linalg.generic
func.func @history(%u: memref<5x20xf64>) {
  affine.for %t = 0 to 4 {
    affine.for %i = 1 to 20 {
      %x = affine.load %u[%t, %i - 1] : memref<5x20xf64>
      %y = math.sin %x : f64
      affine.store %y, %u[%t + 1, %i] : memref<5x20xf64>
    }
  }
  return
}

// CHECK-LABEL: func.func @recurrence(
// CHECK-NOT:     linalg.generic
// CHECK:         return
func.func @recurrence(%u: memref<20xf64>) {
  affine.for %i = 1 to 20 {
    %x = affine.load %u[%i - 1] : memref<20xf64>
    %y = math.sin %x : f64
    affine.store %y, %u[%i] : memref<20xf64>
  }
  return
}

// A loop that may be empty touches nothing then, so its slices stand in a branch.
// CHECK-LABEL: func.func @some_of_them(
// CHECK:         scf.if
// CHECK:           tensor.extract_slice
// CHECK:           linalg.generic
func.func @some_of_them(%x: memref<?xf64>, %y: memref<?xf64>, %n: index) {
  affine.for %i = 0 to %n {
    %old = affine.load %x[%i] : memref<?xf64>
    %new = math.exp %old : f64
    affine.store %new, %y[%i] : memref<?xf64>
  }
  return
}

// CHECK-LABEL: func.func @triangle(
// CHECK-NOT:     scf.for
// CHECK:         arith.select
func.func @triangle(%x: memref<20xf64>, %sum: memref<f64>) {
  affine.for %i = 0 to 20 {
    affine.for %j = 0 to affine_map<(d0) -> (d0)>(%i) {
      %a = affine.load %x[%i] : memref<20xf64>
      %b = affine.load %x[%j] : memref<20xf64>
      %term = arith.divf %a, %b : f64
      %old = affine.load %sum[] : memref<f64>
      %new = arith.addf %old, %term : f64
      affine.store %new, %sum[] : memref<f64>
    }
  }
  return
}

// Each element is read before a later trip overwrites it, so all reads may come first.
// CHECK-LABEL: func.func @reads_ahead(
// CHECK-NOT:     scf.for
// CHECK:         return
func.func @reads_ahead(%v: memref<41xf64>) {
  affine.for %i = 0 to 40 {
    %x = affine.load %v[%i + 1] : memref<41xf64>
    %y = math.sqrt %x : f64
    affine.store %y, %v[%i] : memref<41xf64>
  }
  return
}

// The recurrence stays a loop, and the logarithms that it does not need leave it.
// CHECK-LABEL: func.func @likelihood(
// CHECK:         scf.for
// CHECK-NOT:       math.log
// CHECK:           scf.yield
// CHECK:         linalg.generic
// CHECK:           math.log
func.func @likelihood(%data: memref<100xf64>, %start: f64) -> f64 {
  %last:2 = affine.for %i = 0 to 100 iter_args(%state = %start, %sum = %start) -> (f64, f64) {
    %x = affine.load %data[%i] : memref<100xf64>
    %next = arith.mulf %state, %x : f64
    %term = math.log %next : f64
    %total = arith.addf %sum, %term : f64
    affine.yield %next, %total : f64, f64
  }
  return %last#1 : f64
}
