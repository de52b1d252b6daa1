// RUN: pullback-opt %s --ad-raise-memory --canonicalize | filecheck %s
// RUN: pullback-opt %s --ad-raise-memory | filecheck %s --check-prefix=NONE
// NONE-NOT: {{memref|affine.for}}

// A view is a slice of its base, which a write through it updates.
// CHECK-LABEL: func.func @through_a_view(
// CHECK-SAME:    %[[A:.+]]: tensor<4x4xf64>, %{{.+}}: f64) -> tensor<4x4xf64>
// CHECK:         tensor.insert{{.*}} into %[[A]]
func.func @through_a_view(%a: memref<4x4xf64>, %x: f64) {
  %c1 = arith.constant 1 : index
  %row = memref.subview %a[2, 0] [1, 4] [1, 1] : memref<4x4xf64> to memref<4xf64, strided<[1], offset: 8>>
  memref.store %x, %row[%c1] : memref<4xf64, strided<[1], offset: 8>>
  return
}

// An argument that is only read gives no result, and a temporary leaves no trace.
// CHECK-LABEL: func.func @with_a_temporary(
// CHECK-SAME:    tensor<2x3xf64>) -> f64
func.func @with_a_temporary(%a: memref<2x3xf64>) -> f64 {
  %zero = arith.constant 0.0 : f64
  %flat = memref.collapse_shape %a [[0, 1]] : memref<2x3xf64> into memref<6xf64>
  %copy = memref.alloc() : memref<6xf64>
  memref.copy %flat, %copy : memref<6xf64> to memref<6xf64>
  %sum = memref.alloca() : memref<f64>
  affine.store %zero, %sum[] : memref<f64>
  affine.for %i = 0 to 6 {
    %x = affine.load %copy[%i] : memref<6xf64>
    %so_far = affine.load %sum[] : memref<f64>
    %next = math.fma %x, %x, %so_far : f64
    affine.store %next, %sum[] : memref<f64>
  }
  memref.dealloc %copy : memref<6xf64>
  %total = affine.load %sum[] : memref<f64>
  return %total : f64
}

// CHECK-LABEL: func.func @linalg_on_buffers(
// CHECK:         %[[C:.+]] = linalg.matmul
// CHECK:         return %[[C]]
func.func @linalg_on_buffers(%a: memref<?x3xf32>, %b: memref<3x3xf32>, %c: memref<?x3xf32>) {
  linalg.matmul ins(%a, %b : memref<?x3xf32>, memref<3x3xf32>) outs(%c : memref<?x3xf32>)
  return
}

// Either argument may be the one that is written.
// CHECK-LABEL: func.func @chosen(
// CHECK-SAME:    -> (tensor<3xf64>, tensor<3xf64>)
func.func @chosen(%first: i1, %a: memref<3xf64>, %b: memref<3xf64>) {
  %either = arith.select %first, %a, %b : memref<3xf64>
  func.call @sine(%either) : (memref<3xf64>) -> ()
  return
}

func.func private @sine(%a: memref<3xf64>) {
  affine.parallel (%i) = (0) to (3) {
    %x = affine.load %a[%i] : memref<3xf64>
    %y = math.sin %x : f64
    affine.store %y, %a[%i] : memref<3xf64>
  }
  return
}

// CHECK-LABEL: func.func @swapped(
// CHECK:         scf.for
func.func @swapped(%a: memref<8xf64>, %b: memref<8xf64>, %steps: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %last:2 = scf.for %t = %c0 to %steps step %c1 iter_args(%old = %a, %new = %b) -> (memref<8xf64>, memref<8xf64>) {
    affine.for %i = 0 to 8 {
      affine.if affine_set<(d0) : (d0 - 1 >= 0)>(%i) {
        %left = affine.load %old[%i - 1] : memref<8xf64>
        %here = affine.load %old[%i] : memref<8xf64>
        %product = arith.mulf %left, %here : f64
        affine.store %product, %new[%i] : memref<8xf64>
      }
    }
    scf.yield %new, %old : memref<8xf64>, memref<8xf64>
  }
  return
}

// CHECK-LABEL: func.func @histogram(
// CHECK:         arith.addf
// CHECK:         tensor.insert
func.func @histogram(%weights: memref<?xf64>, %bins: memref<?xindex>, %sums: memref<3xf64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = memref.dim %weights, %c0 : memref<?xf64>
  scf.parallel (%i) = (%c0) to (%n) step (%c1) {
    %weight = memref.load %weights[%i] : memref<?xf64>
    %bin = memref.load %bins[%i] : memref<?xindex>
    %old = memref.atomic_rmw addf %weight, %sums[%bin] : (f64, memref<3xf64>) -> f64
    scf.reduce
  }
  return
}

// CHECK-LABEL: func.func @branches(
// CHECK:         scf.if
func.func @branches(%a: memref<f64>, %x: f64) {
  %old = memref.load %a[] : memref<f64>
  %less = arith.cmpf olt, %x, %old : f64
  cf.cond_br %less, ^write, ^end
^write:
  %y = llvm.fmul %x, %old : f64
  memref.store %y, %a[] : memref<f64>
  cf.br ^end
^end:
  return
}
