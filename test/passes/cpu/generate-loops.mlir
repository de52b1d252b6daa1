// RUN: env PULLBACK_TARGET=avx2 pullback-opt %s --ad-generate-loops | filecheck %s

#cell = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#image = affine_map<(n, c, p) -> (n, c, p)>
#channel = affine_map<(n, c, p) -> (c)>
#each = affine_map<(i) -> (i)>

// Two maps share a loop, and the buffer between them is gone. The tail is two halves that overlap.
// CHECK-LABEL: func.func @siblings(
// CHECK-NOT:     memref.alloc
// CHECK:         scf.for
// CHECK:           %[[E:.+]] = math.exp {{.*}} : vector<16xf32>
// CHECK-NEXT:      math.tanh %[[E]]
// CHECK-NOT:     scf.for
// CHECK-COUNT-2: vector.load {{.*}} vector<4xf32>
// CHECK:         math.exp {{.*}} : vector<8xf32>
func.func @siblings(%x: memref<101xf32>, %y: memref<101xf32>) {
  %t = memref.alloc() : memref<101xf32>
  linalg.exp ins(%x : memref<101xf32>) outs(%t : memref<101xf32>)
  linalg.tanh ins(%t : memref<101xf32>) outs(%y : memref<101xf32>)
  return
}

// A row's sum runs next to its users, in tasks, with only a tile of the temporary in memory.
// CHECK-LABEL: func.func @softmax(
// CHECK-NOT:     memref.alloc()
// CHECK:         scf.forall
// CHECK:           memref.alloca() {{.*}} : memref<1x{{[0-9]}}x1024xf32>
// CHECK:           math.exp
// CHECK:           vector.reduction <add>
// CHECK-NOT:     scf.forall (
// CHECK:           arith.divf
func.func @softmax(%x: memref<512x1024xf32>, %y: memref<512x1024xf32>) {
  %zero = arith.constant 0.0 : f32
  %e = memref.alloc() : memref<512x1024xf32>
  %sums = memref.alloc() : memref<512xf32>
  linalg.exp ins(%x : memref<512x1024xf32>) outs(%e : memref<512x1024xf32>)
  linalg.fill ins(%zero : f32) outs(%sums : memref<512xf32>)
  linalg.reduce { arith.addf } ins(%e : memref<512x1024xf32>) outs(%sums : memref<512xf32>) dimensions = [1]
  linalg.generic {indexing_maps = [#cell, #row, #cell], iterator_types = ["parallel", "parallel"]}
      ins(%e, %sums : memref<512x1024xf32>, memref<512xf32>) outs(%y : memref<512x1024xf32>) {
  ^bb0(%a: f32, %sum: f32, %out: f32):
    %q = arith.divf %a, %sum : f32
    linalg.yield %q : f32
  }
  return
}

// Each task of a full sum has its own total, in f64, and those are added afterwards.
// CHECK-LABEL: func.func @total(
// CHECK:         %[[PARTIALS:.+]] = memref.alloc() {{.*}}xf64>
// CHECK:         scf.forall
// CHECK:           scf.for {{.*}} -> (vector<32xf32>)
// CHECK:           memref.store {{.*}}, %[[PARTIALS]]
// CHECK:         scf.execute_region
// CHECK:           memref.store {{.*}}, %arg1[]
func.func @total(%x: memref<4000000xf32>, %sum: memref<f32>) {
  linalg.reduce { arith.addf } ins(%x : memref<4000000xf32>) outs(%sum : memref<f32>) dimensions = [0]
  return
}

// A column sum keeps its vectors along the rows, in registers while it goes down them.
// CHECK-LABEL: func.func @columns(
// CHECK:         scf.for
// CHECK:           scf.for {{.*}} -> (vector<32xf32>)
// CHECK-NOT:     vector.reduction
// CHECK:           vector.store
func.func @columns(%x: memref<40x128xf32>, %sums: memref<128xf32>) {
  linalg.reduce { arith.addf } ins(%x : memref<40x128xf32>) outs(%sums : memref<128xf32>) dimensions = [0]
  return
}

// Loops over short, contiguous rows are collapsed into one.
// CHECK-LABEL: func.func @short_rows(
// CHECK:         memref.reinterpret_cast {{.*}} to memref<960xf32>
// CHECK:         scf.for
// CHECK-NOT:     scf.for
// CHECK:           math.absf {{.*}} : vector<16xf32>
func.func @short_rows(%x: memref<320x3xf32>, %y: memref<320x3xf32>) {
  linalg.abs ins(%x : memref<320x3xf32>) outs(%y : memref<320x3xf32>)
  return
}

// A choice by position splits the loop, and leaves no branch.
// CHECK-LABEL: func.func @edges(
// CHECK-NOT:     scf.if
// CHECK:         memref.store
// CHECK-NOT:     scf.if
// CHECK:         vector.load
// CHECK-NOT:     scf.if
// CHECK:         return
func.func @edges(%x: memref<128xf32>, %y: memref<129xf32>, %fill: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  linalg.generic {indexing_maps = [#each], iterator_types = ["parallel"]} outs(%y : memref<129xf32>) {
  ^bb0(%out: f32):
    %i = linalg.index 0 : index
    %before = arith.subi %i, %c1 : index
    %is_edge = arith.cmpi slt, %before, %c0 : index
    %v = scf.if %is_edge -> f32 {
      scf.yield %fill : f32
    } else {
      %inner = memref.load %x[%before] : memref<128xf32>
      scf.yield %inner : f32
    }
    linalg.yield %v : f32
  }
  return
}

// A reader of other elements than were just written must wait for the whole loop.
// CHECK-LABEL: func.func @shifted_reader(
// CHECK:         math.exp
// CHECK:         scf.execute_region
// CHECK:         math.tanh
func.func @shifted_reader(%x: memref<64xf32>, %y: memref<64xf32>) {
  %t = memref.alloc() : memref<65xf32>
  %low = memref.subview %t[0] [64] [1] : memref<65xf32> to memref<64xf32, strided<[1]>>
  %high = memref.subview %t[1] [64] [1] : memref<65xf32> to memref<64xf32, strided<[1], offset: 1>>
  linalg.exp ins(%x : memref<64xf32>) outs(%low : memref<64xf32, strided<[1]>>)
  linalg.tanh ins(%high : memref<64xf32, strided<[1], offset: 1>>) outs(%y : memref<64xf32>)
  return
}

// A body with a loop of its own is left for the plain lowering.
// CHECK-LABEL: func.func @unknown_body(
// CHECK:         linalg.generic
func.func @unknown_body(%y: memref<64xf32>, %n: index) {
  linalg.generic {indexing_maps = [#each], iterator_types = ["parallel"]} outs(%y : memref<64xf32>) {
  ^bb0(%out: f32):
    %v = scf.for %i = %n to %n step %n iter_args(%s = %out) -> f32 {
      %t = arith.addf %s, %s : f32
      scf.yield %t : f32
    }
    linalg.yield %v : f32
  }
  return
}

// A sum over all but the channels shares their loop with its reader, so no task needs a copy of it.
// CHECK-LABEL: func.func @channels(
// CHECK-NOT:     memref.alloc()
// CHECK:         scf.forall
// CHECK:           vector.reduction <add>
// CHECK-NOT:     scf.forall (
// CHECK:           arith.subf
func.func @channels(%x: memref<8x64x900xf32>, %sums: memref<64xf32>, %y: memref<8x64x900xf32>) {
  linalg.reduce { arith.addf } ins(%x : memref<8x64x900xf32>) outs(%sums : memref<64xf32>) dimensions = [0, 2]
  linalg.generic {indexing_maps = [#image, #channel, #image], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%x, %sums : memref<8x64x900xf32>, memref<64xf32>) outs(%y : memref<8x64x900xf32>) {
  ^bb0(%a: f32, %sum: f32, %out: f32):
    %d = arith.subf %a, %sum : f32
    linalg.yield %d : f32
  }
  return
}

// A long f32 sum within one task is taken in blocks, which are added in f64.
// CHECK-LABEL: func.func @blocks(
// CHECK:         scf.for {{.*}} -> (vector<32xf64>)
// CHECK:           scf.for {{.*}} -> (vector<32xf32>)
// CHECK:           arith.extf
func.func @blocks(%x: memref<32768xf32>, %sum: memref<f32>) {
  linalg.reduce { arith.addf } ins(%x : memref<32768xf32>) outs(%sum : memref<f32>) dimensions = [0]
  return
}

// A search compares a vector at a time with the best so far, and steps only where that may change.
// CHECK-LABEL: func.func @search(
// CHECK:         arith.cmpf ogt, {{.*}} : vector<8xf32>
// CHECK:         scf.if
// CHECK:           arith.select {{.*}} : f32
func.func @search(%x: memref<4096xf32>, %best: memref<f32>) {
  linalg.reduce ins(%x : memref<4096xf32>) outs(%best : memref<f32>) dimensions = [0]
    (%a: f32, %so_far: f32) {
      %wins = arith.cmpf ogt, %a, %so_far : f32
      %next = arith.select %wins, %a, %so_far : f32
      linalg.yield %next : f32
    }
  return
}

// A small product keeps several rows of its result in registers, and loads each vector once for all.
// CHECK-LABEL: func.func @small_product(
// CHECK:         scf.for {{.*}} -> (vector<16xf32>, vector<16xf32>, vector<16xf32>, vector<16xf32>)
// CHECK:           vector.load
// CHECK-NOT:       vector.load
// CHECK:           scf.yield
func.func @small_product(%a: memref<8x16xf32>, %b: memref<16x16xf32>, %c: memref<8x16xf32>) {
  linalg.matmul ins(%a, %b : memref<8x16xf32>, memref<16x16xf32>) outs(%c : memref<8x16xf32>)
  return
}

// A choice of row becomes a choice of index, and leaves no branch.
// CHECK-LABEL: func.func @rolled_rows(
// CHECK-NOT:     scf.if
// CHECK:         arith.select {{.*}} : index
// CHECK:         math.exp
// CHECK-NOT:     math.exp
// CHECK:         return
func.func @rolled_rows(%x: memref<9x64xf32>, %y: memref<9x64xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  linalg.generic {indexing_maps = [#cell], iterator_types = ["parallel", "parallel"]} outs(%y : memref<9x64xf32>) {
  ^bb0(%out: f32):
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %above = arith.subi %i, %c1 : index
    %wraps = arith.cmpi slt, %above, %c0 : index
    %v = scf.if %wraps -> f32 {
      %a = memref.load %x[%c8, %j] : memref<9x64xf32>
      %e = math.exp %a : f32
      scf.yield %e : f32
    } else {
      %a = memref.load %x[%above, %j] : memref<9x64xf32>
      %e = math.exp %a : f32
      scf.yield %e : f32
    }
    linalg.yield %v : f32
  }
  return
}
