// RUN: pullback-opt %s --ad-fuse | filecheck %s

// A chain of maps is computed inside the reduction that reads it.
// CHECK-LABEL: func.func @chain(
// CHECK:         linalg.generic
// CHECK-SAME:      "reduction"
// CHECK:         math.exp
// CHECK-NEXT:    math.tanh
// CHECK-NEXT:    arith.addf
// CHECK-NOT:     linalg.generic
// CHECK:         return
func.func @chain(%x: tensor<100xf32>) -> tensor<f32> {
  %zero = arith.constant dense<0.0> : tensor<f32>
  %e = tensor.empty() : tensor<100xf32>
  %a = linalg.exp ins(%x : tensor<100xf32>) outs(%e : tensor<100xf32>) -> tensor<100xf32>
  %b = linalg.tanh ins(%a : tensor<100xf32>) outs(%e : tensor<100xf32>) -> tensor<100xf32>
  %s = linalg.reduce { arith.addf } ins(%b : tensor<100xf32>) outs(%zero : tensor<f32>) dimensions = [0]
  return %s : tensor<f32>
}

// With two readers, a cheap value is computed by each, and a costly one is stored.
// CHECK-LABEL: func.func @two_readers(
// CHECK:         math.exp
// CHECK-NOT:     math.exp
// CHECK:         arith.negf
// CHECK-NEXT:    arith.addf
// CHECK-NOT:     math.exp
// CHECK:         arith.negf
// CHECK-NEXT:    arith.subf
func.func @two_readers(%x: tensor<100xf32>) -> (tensor<100xf32>, tensor<100xf32>) {
  %e = tensor.empty() : tensor<100xf32>
  %costly = linalg.exp ins(%x : tensor<100xf32>) outs(%e : tensor<100xf32>) -> tensor<100xf32>
  %cheap = linalg.negf ins(%x : tensor<100xf32>) outs(%e : tensor<100xf32>) -> tensor<100xf32>
  %a = linalg.add ins(%costly, %cheap : tensor<100xf32>, tensor<100xf32>) outs(%e : tensor<100xf32>) -> tensor<100xf32>
  %b = linalg.sub ins(%costly, %cheap : tensor<100xf32>, tensor<100xf32>) outs(%e : tensor<100xf32>) -> tensor<100xf32>
  return %a, %b : tensor<100xf32>, tensor<100xf32>
}

// What is broadcast is computed once per element of its own, not once per use.
// CHECK-LABEL: func.func @broadcast(
// CHECK:         math.exp
// CHECK:         } -> tensor<100xf32>
// CHECK-NOT:     math.exp
// CHECK:         } -> tensor<100x50xf32>
func.func @broadcast(%x: tensor<100xf32>) -> tensor<100x50xf32> {
  %e = tensor.empty() : tensor<100xf32>
  %wide = tensor.empty() : tensor<100x50xf32>
  %a = linalg.exp ins(%x : tensor<100xf32>) outs(%e : tensor<100xf32>) -> tensor<100xf32>
  %b = linalg.broadcast ins(%a : tensor<100xf32>) outs(%wide : tensor<100x50xf32>) dimensions = [1]
  return %b : tensor<100x50xf32>
}

// A roll costs no copy: its reader chooses by position.
// CHECK-LABEL: func.func @roll(
// CHECK-NOT:     tensor.concat
// CHECK:         linalg.generic
// CHECK:         scf.if
// CHECK:         math.exp
// CHECK-NOT:     linalg.generic
// CHECK:         return
func.func @roll(%x: tensor<100xf32>) -> tensor<100xf32> {
  %e = tensor.empty() : tensor<100xf32>
  %tail = tensor.extract_slice %x[1] [99] [1] : tensor<100xf32> to tensor<99xf32>
  %head = tensor.extract_slice %x[0] [1] [1] : tensor<100xf32> to tensor<1xf32>
  %rolled = tensor.concat dim(0) %tail, %head : (tensor<99xf32>, tensor<1xf32>) -> tensor<100xf32>
  %y = linalg.exp ins(%rolled : tensor<100xf32>) outs(%e : tensor<100xf32>) -> tensor<100xf32>
  return %y : tensor<100xf32>
}

// Nothing is fused into a contraction, whose start stays a fill.
// CHECK-LABEL: func.func @contraction(
// CHECK:         math.exp
// CHECK:         %[[ZEROS:.+]] = linalg.fill
// CHECK-NEXT:    linalg.matmul {{.*}} outs(%[[ZEROS]] :
func.func @contraction(%x: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %zero = arith.constant 0.0 : f32
  %e = tensor.empty() : tensor<64x64xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%e : tensor<64x64xf32>) -> tensor<64x64xf32>
  %a = linalg.exp ins(%x : tensor<64x64xf32>) outs(%e : tensor<64x64xf32>) -> tensor<64x64xf32>
  %y = linalg.matmul ins(%a, %x : tensor<64x64xf32>, tensor<64x64xf32>) outs(%zeros : tensor<64x64xf32>) -> tensor<64x64xf32>
  return %y : tensor<64x64xf32>
}

// A tiny carry becomes scalars, and what does not change leaves the loop.
// CHECK-LABEL: func.func @tiny_carry(
// CHECK:         math.exp
// CHECK:         scf.for {{.*}} -> (f64, f64) {
// CHECK-NOT:       tensor
// CHECK-COUNT-2:   arith.mulf
// CHECK-NOT:       tensor
// CHECK:           scf.yield
func.func @tiny_carry(%start: tensor<2xf64>, %p: tensor<2xf64>, %n: index) -> tensor<2xf64> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %end = scf.for %i = %c0 to %n step %c1 iter_args(%s = %start) -> tensor<2xf64> {
    %e = tensor.empty() : tensor<2xf64>
    %rate = linalg.exp ins(%p : tensor<2xf64>) outs(%e : tensor<2xf64>) -> tensor<2xf64>
    %next = linalg.mul ins(%s, %rate : tensor<2xf64>, tensor<2xf64>) outs(%e : tensor<2xf64>) -> tensor<2xf64>
    scf.yield %next : tensor<2xf64>
  }
  return %end : tensor<2xf64>
}

// A carry and a row of a tape are both computed where they belong.
// CHECK-LABEL: func.func @in_place(
// CHECK:         scf.for {{.*}} iter_args(%[[STATE:[a-z0-9]+]] = {{.*}}, %[[TAPE:[a-z0-9]+]] =
// CHECK-NOT:       tensor.empty
// CHECK:           %[[ROW:.+]] = tensor.extract_slice %[[TAPE]]
// CHECK-NEXT:      linalg.generic {{.*}} outs(%[[ROW]] :
// CHECK-NOT:       tensor.empty
// CHECK:           linalg.generic {{.*}} outs(%[[STATE]] :
func.func @in_place(%start: tensor<32xf64>) -> (tensor<32xf64>, tensor<9x32xf64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  %blank = tensor.empty() : tensor<9x32xf64>
  %end:2 = scf.for %i = %c0 to %c9 step %c1 iter_args(%s = %start, %tape = %blank) -> (tensor<32xf64>, tensor<9x32xf64>) {
    %e = tensor.empty() : tensor<32xf64>
    %next = linalg.tanh ins(%s : tensor<32xf64>) outs(%e : tensor<32xf64>) -> tensor<32xf64>
    %saved = linalg.exp ins(%s : tensor<32xf64>) outs(%e : tensor<32xf64>) -> tensor<32xf64>
    %longer = tensor.insert_slice %saved into %tape[%i, 0] [1, 32] [1, 1] : tensor<32xf64> into tensor<9x32xf64>
    scf.yield %next, %longer : tensor<32xf64>, tensor<9x32xf64>
  }
  return %end#0, %end#1 : tensor<32xf64>, tensor<9x32xf64>
}

// A slice that is read after its tensor is overwritten is copied first, and the tensor is not.
// CHECK-LABEL: func.func @read_before_write(
// CHECK:         linalg.generic
// CHECK:         } -> tensor<32xf64>
// CHECK:         tensor.insert
// CHECK:         math.exp
func.func @read_before_write(%x: tensor<99x32xf64>, %i: index, %v: f64) -> (tensor<99x32xf64>, tensor<32xf64>) {
  %e = tensor.empty() : tensor<32xf64>
  %row = tensor.extract_slice %x[%i, 0] [1, 32] [1, 1] : tensor<99x32xf64> to tensor<32xf64>
  %y = tensor.insert %v into %x[%i, %i] : tensor<99x32xf64>
  %z = linalg.exp ins(%row : tensor<32xf64>) outs(%e : tensor<32xf64>) -> tensor<32xf64>
  return %y, %z : tensor<99x32xf64>, tensor<32xf64>
}

// One write to each row of zeros is a map, which keeps the loop's check.
// CHECK-LABEL: func.func @one_hot(
// CHECK-NOT:     scf.for
// CHECK:         linalg.generic
// CHECK:         cf.assert {{.*}}, "bad label"
// CHECK:         arith.select
// CHECK-NOT:     scf.for
// CHECK:         return
func.func @one_hot(%labels: tensor<50xindex>, %v: f32) -> tensor<50x20xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c20 = arith.constant 20 : index
  %c50 = arith.constant 50 : index
  %zeros = arith.constant dense<0.0> : tensor<50x20xf32>
  %y = scf.for %i = %c0 to %c50 step %c1 iter_args(%t = %zeros) -> tensor<50x20xf32> {
    %label = tensor.extract %labels[%i] : tensor<50xindex>
    %fits = arith.cmpi ult, %label, %c20 : index
    cf.assert %fits, "bad label"
    %u = tensor.insert %v into %t[%i, %label] : tensor<50x20xf32>
    scf.yield %u : tensor<50x20xf32>
  }
  return %y : tensor<50x20xf32>
}

// A read that a check protects does not leave its loop.
// CHECK-LABEL: func.func @protected_read(
// CHECK:         scf.for
// CHECK:           cf.assert
// CHECK-NEXT:      tensor.extract
func.func @protected_read(%x: tensor<20xf32>, %k: index, %ok: i1, %start: f32) -> f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y = scf.for %i = %c0 to %k step %c1 iter_args(%s = %start) -> f32 {
    cf.assert %ok, "out of range"
    %v = tensor.extract %x[%k] : tensor<20xf32>
    %t = arith.addf %s, %v : f32
    scf.yield %t : f32
  }
  return %y : f32
}

// The centres, which every point reads, are transposed so that vectors can run across them.
// CHECK-LABEL: func.func @distances(
// CHECK:         %[[COPY:.+]] = linalg.generic {{.*}} ins(%arg1 : tensor<40x8xf32>) outs(%{{.+}} : tensor<8x40xf32>)
// CHECK:         linalg.generic {{.*}} ins({{.*}}%[[COPY]]
func.func @distances(%points: tensor<100x8xf32>, %centres: tensor<40x8xf32>) -> tensor<100x40xf32> {
  %zero = arith.constant dense<0.0> : tensor<100x40xf32>
  %sums = linalg.generic {
      indexing_maps = [affine_map<(i, j, d) -> (i, d)>, affine_map<(i, j, d) -> (j, d)>, affine_map<(i, j, d) -> (i, j)>],
      iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%points, %centres : tensor<100x8xf32>, tensor<40x8xf32>) outs(%zero : tensor<100x40xf32>) {
  ^bb0(%p: f32, %c: f32, %sum: f32):
    %gap = arith.subf %p, %c : f32
    %size = math.absf %gap : f32
    %next = arith.addf %sum, %size : f32
    linalg.yield %next : f32
  } -> tensor<100x40xf32>
  return %sums : tensor<100x40xf32>
}

// However cheap, what is compared with its own maximum is computed once.
// CHECK-LABEL: func.func @compared(
// CHECK:         arith.mulf
// CHECK-NOT:     arith.mulf
// CHECK:         arith.cmpf oeq
func.func @compared(%x: tensor<100xf32>, %start: tensor<f32>) -> tensor<100xi1> {
  %e = tensor.empty() : tensor<100xf32>
  %flags = tensor.empty() : tensor<100xi1>
  %y = linalg.mul ins(%x, %x : tensor<100xf32>, tensor<100xf32>) outs(%e : tensor<100xf32>) -> tensor<100xf32>
  %top = linalg.reduce { arith.maximumf } ins(%y : tensor<100xf32>) outs(%start : tensor<f32>) dimensions = [0]
  %wins = linalg.generic {
      indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>, affine_map<(i) -> (i)>],
      iterator_types = ["parallel"]}
      ins(%y, %top : tensor<100xf32>, tensor<f32>) outs(%flags : tensor<100xi1>) {
  ^bb0(%a: f32, %best: f32, %out: i1):
    %same = arith.cmpf oeq, %a, %best : f32
    linalg.yield %same : i1
  } -> tensor<100xi1>
  return %wins : tensor<100xi1>
}

// A derivative's mask goes once its cotangent turns out to be a constant.
// CHECK-LABEL: func.func @constant_cotangent(
// CHECK-NOT:     ad.scale
// CHECK:         return
func.func @constant_cotangent(%x: tensor<100xf32>) -> tensor<100xf32> {
  %seed = arith.constant dense<0.3> : tensor<100xf32>
  %y = linalg.map ins(%seed, %x : tensor<100xf32>, tensor<100xf32>) outs(%x : tensor<100xf32>)
    (%d: f32, %a: f32, %out: f32) {
      %masked = "ad.scale"(%d, %a) : (f32, f32) -> f32
      linalg.yield %masked : f32
    }
  return %y : tensor<100xf32>
}

// A carry that reads another is written first, so that neither needs a temporary.
// CHECK-LABEL: func.func @ordered_carries(
// CHECK:         iter_args(%[[A:.+]] = %{{.+}}, %[[B:.+]] = %{{.+}}) ->
// CHECK-NEXT:      linalg.generic {{.*}} outs(%[[B]] :
// CHECK:           linalg.generic {{.*}} outs(%[[A]] :
// CHECK-NOT:       linalg.generic
// CHECK:           scf.yield
func.func @ordered_carries(%x: tensor<100xf32>, %y: tensor<100xf32>, %n: index) -> (tensor<100xf32>, tensor<100xf32>) {
  %e = tensor.empty() : tensor<100xf32>
  %r:2 = scf.for %i = %n to %n step %n iter_args(%a = %x, %b = %y) -> (tensor<100xf32>, tensor<100xf32>) {
    %next_a = linalg.exp ins(%a : tensor<100xf32>) outs(%e : tensor<100xf32>) -> tensor<100xf32>
    %next_b = linalg.add ins(%a, %b : tensor<100xf32>, tensor<100xf32>) outs(%e : tensor<100xf32>) -> tensor<100xf32>
    scf.yield %next_a, %next_b : tensor<100xf32>, tensor<100xf32>
  }
  return %r#0, %r#1 : tensor<100xf32>, tensor<100xf32>
}

// A large carry that reads its own neighbours is not copied back.
// CHECK-LABEL: func.func @stencil(
// CHECK:         scf.for
// CHECK:           %[[NEXT:.+]] = linalg.generic
// CHECK-NOT:       linalg.generic
// CHECK:           scf.yield %[[NEXT]]
func.func @stencil(%x: tensor<64x64xf32>, %n: index) -> tensor<64x64xf32> {
  %e = tensor.empty() : tensor<64x64xf32>
  %r = scf.for %i = %n to %n step %n iter_args(%u = %x) -> tensor<64x64xf32> {
    %flipped = linalg.transpose ins(%u : tensor<64x64xf32>) outs(%e : tensor<64x64xf32>) permutation = [1, 0]
    %next = linalg.add ins(%u, %flipped : tensor<64x64xf32>, tensor<64x64xf32>) outs(%e : tensor<64x64xf32>) -> tensor<64x64xf32>
    scf.yield %next : tensor<64x64xf32>
  }
  return %r : tensor<64x64xf32>
}

// An element that no later trip reads is not cleared; one that they do read is.
// CHECK-LABEL: func.func @cleared(
// CHECK:         scf.for
// CHECK:           tensor.extract %arg0
// CHECK-NOT:       tensor.insert
// CHECK:           %[[FIRST:.+]] = tensor.extract %[[KEPT:.+]][
// CHECK-NEXT:      tensor.insert {{.*}} into %[[KEPT]]
func.func @cleared(%x: tensor<100xf32>, %first: index, %n: index) -> f32 {
  %zero = arith.constant 0.0 : f32
  %r:3 = scf.for %i = %first to %n step %n iter_args(%s = %zero, %a = %x, %b = %x) -> (f32, tensor<100xf32>, tensor<100xf32>) {
    %own = tensor.extract %a[%i] : tensor<100xf32>
    %next_a = tensor.insert %zero into %a[%i] : tensor<100xf32>
    %shared = tensor.extract %b[%first] : tensor<100xf32>
    %next_b = tensor.insert %zero into %b[%first] : tensor<100xf32>
    %next_s = math.fma %own, %shared, %s : f32
    scf.yield %next_s, %next_a, %next_b : f32, tensor<100xf32>, tensor<100xf32>
  }
  return %r#0 : f32
}
