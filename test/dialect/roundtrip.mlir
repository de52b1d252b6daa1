// Every op, with every attribute, survives text, generic text and bytecode.
// RUN: pullback-opt %s -o %t.mlir && filecheck %s < %t.mlir
// RUN: pullback-opt %t.mlir --mlir-print-op-generic | pullback-opt --emit-bytecode \
// RUN:   | pullback-opt | diff - %t.mlir

func.func private @f(%x: f32, %table: tensor<4x2xf32>) -> f32 {
  return %x : f32
}

// CHECK-LABEL: func.func @requests(
func.func @requests() {
  // CHECK-NEXT: "ad.vjp"() {aux = 1 : i64, of = @f, sparse = array<i64: 1>, wrt = array<i64: 1>}
  %0 = "ad.vjp"() {of = @f, wrt = array<i64: 1>, sparse = array<i64: 1>, aux = 1}
    : () -> ((f32, tensor<4x2xf32>) -> (f32, tensor<?xi64>, tensor<?x2xf32>))
  // CHECK-NEXT: "ad.grad"() {of = @f, sparse = array<i64>, wrt = array<i64: 0>}
  %1 = "ad.grad"() {of = @f, wrt = array<i64: 0>, sparse = array<i64>}
    : () -> ((f32, tensor<4x2xf32>) -> f32)
  // CHECK-NEXT: "ad.jvp"() {of = @f, wrt = array<i64: 0>}
  %2 = "ad.jvp"() {of = @f, wrt = array<i64: 0>} : () -> ((f32, tensor<4x2xf32>, f32) -> (f32, f32))
  // CHECK-NEXT: "ad.vmap"() {in_axes = [unit, -1], of = @f, size = 3 : i64}
  %3 = "ad.vmap"() {of = @f, in_axes = [unit, -1], size = 3}
    : () -> ((f32, tensor<4x2x3xf32>) -> tensor<3xf32>)
  // CHECK-NEXT: "ad.record"() {of = @f}
  %4 = "ad.record"() {of = @f} : () -> ((f32, tensor<4x2xf32>) -> (f32, tensor<?xi64>))
  // CHECK-NEXT: "ad.replay"() {of = @f}
  %5 = "ad.replay"() {of = @f} : () -> ((f32, tensor<4x2xf32>, tensor<?xi64>) -> f32)
  // CHECK-NEXT: "ad.python"() {batching = "expand_dims", callback = 2 : i64, pure = true, type = (f32, index) -> tensor<?xi8>}
  %6 = "ad.python"() {callback = 2, type = (f32, index) -> tensor<?xi8>, pure = true, batching = "expand_dims"}
    : () -> ((f32, index) -> tensor<?xi8>)
  return
}

func.func private @forward(%x: f32) -> (f32, f32) {
  return %x, %x : f32, f32
}

func.func private @rule(%x: f32, %y: f32, %saved: f32, %d: f32) -> f32 {
  return %d : f32
}

// CHECK-LABEL: func.func @controls(
func.func @controls(%x: f32) {
  // CHECK-NEXT: "ad.stop_gradient"(%{{.+}}) {forward = false, reverse = true}
  %0 = "ad.stop_gradient"(%x) {reverse = true, forward = false} : (f32) -> f32
  // CHECK-NEXT: "ad.once_differentiable"(%{{.+}}) {my.note = "kept"}
  %1 = "ad.once_differentiable"(%x) {my.note = "kept"} : (f32) -> f32
  // CHECK-NEXT: "ad.undefined_slope"(%{{.+}}) : (f32) -> f32
  %marked = "ad.undefined_slope"(%x) : (f32) -> f32
  // CHECK-NEXT: arith.constant
  %true = arith.constant true
  // CHECK-NEXT: "ad.kink"(%{{.+}}) : (f32, f32, i1) -> f32
  %kink = "ad.kink"(%x, %x, %true) : (f32, f32, i1) -> f32
  // CHECK-NEXT: "ad.hook"(%{{.+}}) {callback = 0 : i64}
  %2 = "ad.hook"(%x) {callback = 0} : (f32) -> f32
  // CHECK-NEXT: "ad.callback"(%{{.+}}) {callback = 0 : i64} : (f32) -> (f32, i1)
  %3:2 = "ad.callback"(%x) {callback = 0} : (f32) -> (f32, i1)
  // CHECK-NEXT: "ad.custom"() {backward = @rule, forward = @forward, jvp = @rule, saved = 1 : i64}
  %4 = "ad.custom"() {forward = @forward, backward = @rule, jvp = @rule, saved = 1}
    : () -> ((f32) -> (f32, f32))
  // CHECK-NEXT: "ad.checkpoint"() {of = @forward}
  %5 = "ad.checkpoint"() {of = @forward} : () -> ((f32) -> (f32, f32))
  // CHECK-NEXT: "ad.checkpoint_loop"()
  "ad.checkpoint_loop"() : () -> ()
  return
}

// CHECK-LABEL: func.func @composites(
func.func @composites(%x: tensor<?x3xf32>, %i: tensor<5xi64>) {
  // CHECK-NEXT: "ad.mean"(%{{.+}}) {axes = array<i64: -1>, keepdim = true}
  %0 = "ad.mean"(%x) {axes = array<i64: -1>, keepdim = true} : (tensor<?x3xf32>) -> tensor<?x1xf32>
  // CHECK-NEXT: "ad.gather"(%{{.+}}) {axes = array<i64: 0, 1>}
  %1 = "ad.gather"(%x, %i, %i) {axes = array<i64: 0, 1>}
    : (tensor<?x3xf32>, tensor<5xi64>, tensor<5xi64>) -> tensor<5xf32>
  // CHECK-NEXT: "ad.embedding"(%{{.+}}) {max_norm = 1.5{{.*}}, norm_type = 1.0{{.*}}, padding_idx = -1 : i64, scale_grad_by_freq}
  %2 = "ad.embedding"(%x, %i) {padding_idx = -1, max_norm = 1.5, norm_type = 1.0, scale_grad_by_freq}
    : (tensor<?x3xf32>, tensor<5xi64>) -> tensor<5x3xf32>
  // CHECK-NEXT: "ad.embedding_renorm"(%{{.+}}) {max_norm = 1.5{{.*}}, norm_type = 1.0
  %3 = "ad.embedding_renorm"(%x, %i) {max_norm = 1.5, norm_type = 1.0}
    : (tensor<?x3xf32>, tensor<5xi64>) -> tensor<?x3xf32>
  // CHECK-NEXT: "ad.scatter_add"(%{{.+}}) {axes = array<i64: 0>}
  %4 = "ad.scatter_add"(%x, %2, %i) {axes = array<i64: 0>}
    : (tensor<?x3xf32>, tensor<5x3xf32>, tensor<5xi64>) -> tensor<?x3xf32>
  // CHECK-NEXT: "ad.scatter"(%{{.+}}) {axes = array<i64: 0>}
  %5 = "ad.scatter"(%x, %2, %i) {axes = array<i64: 0>}
    : (tensor<?x3xf32>, tensor<5x3xf32>, tensor<5xi64>) -> tensor<?x3xf32>
  // CHECK-NEXT: "ad.scale"(%{{.+}}) {mask = "divide strict"}
  %scaled = "ad.scale"(%x, %x) {mask = "divide strict"}
    : (tensor<?x3xf32>, tensor<?x3xf32>) -> tensor<?x3xf32>
  // CHECK-NEXT: "ad.argsort"(
  %6 = "ad.argsort"(%x) : (tensor<?x3xf32>) -> tensor<?x3xi64>
  return
}

!square = tensor<?x3x3xf64>
!tall = tensor<4x2xf32>

// CHECK-LABEL: func.func @linear_algebra(
func.func @linear_algebra(%a: !square, %tall: !tall) {
  // CHECK-NEXT: "ad.solve"(%{{.+}}) {checked = false, transposed, triangle = "upper"}
  %0 = "ad.solve"(%a, %a) {triangle = "upper", transposed, checked = false}
    : (!square, !square) -> !square
  // CHECK-NEXT: "ad.det"(
  %1 = "ad.det"(%a) : (!square) -> tensor<?xf64>
  // CHECK-NEXT: "ad.cofactors"(
  %2 = "ad.cofactors"(%a) : (!square) -> !square
  // CHECK-NEXT: "ad.slogdet"(
  %3:2 = "ad.slogdet"(%a) : (!square) -> (tensor<?xf64>, tensor<?xf64>)
  // CHECK-NEXT: "ad.cholesky"(
  %4 = "ad.cholesky"(%a) : (!square) -> !square
  // CHECK-NEXT: "ad.eigh"(%{{.+}}) {upper}
  %5:2 = "ad.eigh"(%a) {upper} : (!square) -> (tensor<?x3xf64>, !square)
  // CHECK-NEXT: "ad.qr"(%{{.+}}) {full}
  %6:2 = "ad.qr"(%tall) {full} : (!tall) -> (tensor<4x4xf32>, tensor<2x2xf32>)
  // CHECK-NEXT: "ad.svd"(
  %7:3 = "ad.svd"(%tall) : (!tall) -> (!tall, tensor<2xf32>, tensor<2x2xf32>)
  return
}
