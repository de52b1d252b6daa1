// RUN: pullback-opt %s --split-input-file --ad-lower -o %t
// RUN: filecheck %s < %t
// RUN: not grep '"ad[.]' %t

// Controls that pass a value on leave nothing.
// CHECK-LABEL: func.func @controls(
// CHECK-SAME:    %[[X:.+]]: f64)
// CHECK-NEXT:    return %[[X]]
func.func @controls(%x: f64) -> f64 {
  %a = "ad.stop_gradient"(%x) : (f64) -> f64
  %b = "ad.once_differentiable"(%a) : (f64) -> f64
  %c = "ad.hook"(%b) {callback = 0} : (f64) -> f64
  return %c : f64
}

// -----

// A custom function's rules go with it. A checkpoint stays a call, or CSE would undo it.
// CHECK-NOT:   @rule
// CHECK-LABEL: func.func @calls(
// CHECK-NEXT:    call @body(%{{[a-z0-9]+}}) :
// CHECK-NEXT:    call @body({{.*}}) {no_inline}
func.func private @body(%x: f64) -> f64 {
  return %x : f64
}
func.func private @rule(%x: f64, %y: f64, %d: f64) -> f64 {
  return %d : f64
}
func.func @calls(%x: f64) -> f64 {
  %custom = "ad.custom"() {forward = @body, backward = @rule} : () -> ((f64) -> f64)
  %checkpoint = "ad.checkpoint"() {of = @body} : () -> ((f64) -> f64)
  %y = func.call_indirect %custom(%x) : (f64) -> f64
  %z = func.call_indirect %checkpoint(%y) : (f64) -> f64
  return %z : f64
}

// -----

// A callback is a call of a reserved declaration, and stays though nothing reads its results.
// CHECK-LABEL: func.func @callback(
// CHECK:         call @pullback.callback(
// CHECK:       func.func private @pullback.callback({{.*}}pullback.routine = "callback"
func.func @callback(%x: tensor<2xf32>) {
  %seen:2 = "ad.callback"(%x) {callback = 3} : (tensor<2xf32>) -> (tensor<2xf32>, i1)
  return
}

// -----

// A mean divides by the size that it finds at run time.
// CHECK-LABEL: func.func @mean(
// CHECK:         tensor.dim
// CHECK:         iterator_types = ["parallel", "reduction"]
// CHECK:         arith.divf
func.func @mean(%x: tensor<2x?xf32>) -> tensor<2x1xf32> {
  %y = "ad.mean"(%x) {axes = array<i64: -1>, keepdim} : (tensor<2x?xf32>) -> tensor<2x1xf32>
  return %y : tensor<2x1xf32>
}

// -----

// A gather is one generic; a scatter updates a row at a time.
// CHECK-LABEL: func.func @indexing(
// CHECK:         linalg.generic
// CHECK:           tensor.extract
// CHECK:         scf.for
// CHECK:           arith.addf
// CHECK:           tensor.insert_slice {{.*}} : tensor<4xf32> into tensor<9x4xf32>
// CHECK:         scf.for
// CHECK-NOT:       arith.addf
// CHECK:           tensor.insert_slice
!table = tensor<9x4xf32>
!rows = tensor<3x4xf32>
func.func @indexing(%x: !table, %at: tensor<3xi32>) -> !table {
  %rows = "ad.gather"(%x, %at) {axes = array<i64: 0>} : (!table, tensor<3xi32>) -> !rows
  %y = "ad.scatter_add"(%x, %rows, %at) {axes = array<i64: 0>} : (!table, !rows, tensor<3xi32>) -> !table
  %z = "ad.scatter"(%y, %rows, %at) {axes = array<i64: 0>} : (!table, !rows, tensor<3xi32>) -> !table
  return %z : !table
}

// -----

// Only the rows that are looked up are measured and scaled.
// CHECK-LABEL: func.func @lookup(
// CHECK-NOT:     ins(%{{.*}}tensor<1000x4xf32>
// CHECK:         math.sqrt
func.func @lookup(%x: tensor<1000x4xf32>, %at: tensor<3xi32>) -> (tensor<3x4xf32>, tensor<1000x4xf32>) {
  %rows = "ad.embedding"(%x, %at) {max_norm = 1.0} : (tensor<1000x4xf32>, tensor<3xi32>) -> tensor<3x4xf32>
  %table = "ad.embedding_renorm"(%x, %at) {max_norm = 1.0}
      : (tensor<1000x4xf32>, tensor<3xi32>) -> tensor<1000x4xf32>
  return %rows, %table : tensor<3x4xf32>, tensor<1000x4xf32>
}

// -----

// Dead code goes, even a carry that only feeds itself and a result of a live op.
// CHECK-LABEL: func.func @dead(
// CHECK-NOT:     {{math.cos|math.exp}}
// CHECK:         scf.for {{.*}} -> (tensor<3xf64>)
// CHECK-NOT:     {{math.cos|math.exp}}
#each = affine_map<(i) -> (i)>
!vector = tensor<3xf64>
func.func @dead(%x: !vector, %n: index) -> !vector {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%live = %x, %dead = %x) -> (!vector, !vector) {
    "ad.checkpoint_loop"() : () -> ()
    %pair:2 = linalg.generic {indexing_maps = [#each, #each, #each], iterator_types = ["parallel"]}
        ins(%live : !vector) outs(%x, %x : !vector, !vector) {
    ^bb0(%a: f64, %old: f64, %older: f64):
      %s = math.sin %a : f64
      %c = math.cos %a : f64
      linalg.yield %s, %c : f64, f64
    } -> (!vector, !vector)
    %sum = arith.addf %dead, %pair#1 : !vector
    %next = math.exp %sum : !vector
    scf.yield %pair#0, %next : !vector, !vector
  }
  return %r#0 : !vector
}

// -----

// The windows end before the last element, which the op is not given.
// CHECK-LABEL: func.func @windows(
// CHECK:         %[[PART:.+]] = tensor.extract_slice %[[DEST:.+]][0] [6] [1]
// CHECK:         %[[SUMS:.+]] = linalg.generic {{.*}} outs(%[[PART]] : tensor<6xf32>)
// CHECK:         tensor.insert_slice %[[SUMS]] into %[[DEST]][0] [6] [1]
func.func @windows(%x: tensor<3x2xf32>, %dest: tensor<7xf32>) -> tensor<7xf32> {
  %y = linalg.generic {indexing_maps = [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (2 * i + k)>],
                       iterator_types = ["reduction", "reduction"]}
      ins(%x : tensor<3x2xf32>) outs(%dest : tensor<7xf32>) {
  ^bb0(%a: f32, %so_far: f32):
    %sum = arith.addf %so_far, %a : f32
    linalg.yield %sum : f32
  } -> tensor<7xf32>
  return %y : tensor<7xf32>
}
