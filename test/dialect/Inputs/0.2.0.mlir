module {
  func.func private @f(%arg0: f32, %arg1: tensor<4x2xf32>) -> f32 {
    return %arg0 : f32
  }
  func.func @requests() {
    %0 = "ad.vjp"() {aux = 1 : i64, of = @f, sparse = array<i64: 1>, wrt = array<i64: 1>} : () -> ((f32, tensor<4x2xf32>) -> (f32, tensor<?xi64>, tensor<?x2xf32>))
    %1 = "ad.grad"() {of = @f, sparse = array<i64>, wrt = array<i64: 0>} : () -> ((f32, tensor<4x2xf32>) -> f32)
    %2 = "ad.jvp"() {of = @f, wrt = array<i64: 0>} : () -> ((f32, tensor<4x2xf32>, f32) -> (f32, f32))
    %3 = "ad.vmap"() {in_axes = [unit, -1], of = @f, size = 3 : i64} : () -> ((f32, tensor<4x2x3xf32>) -> tensor<3xf32>)
    %4 = "ad.record"() {of = @f} : () -> ((f32, tensor<4x2xf32>) -> (f32, tensor<?xi64>))
    %5 = "ad.replay"() {of = @f} : () -> ((f32, tensor<4x2xf32>, tensor<?xi64>) -> f32)
    %6 = "ad.python"() {batching = "expand_dims", callback = 2 : i64, pure = true, type = (f32, index) -> tensor<?xi8>} : () -> ((f32, index) -> tensor<?xi8>)
    return
  }
  func.func private @forward(%arg0: f32) -> (f32, f32) {
    return %arg0, %arg0 : f32, f32
  }
  func.func private @rule(%arg0: f32, %arg1: f32, %arg2: f32, %arg3: f32) -> f32 {
    return %arg3 : f32
  }
  func.func @controls(%arg0: f32) {
    %0 = "ad.stop_gradient"(%arg0) {forward = false, reverse = true} : (f32) -> f32
    %1 = "ad.once_differentiable"(%arg0) {my.note = "kept"} : (f32) -> f32
    %2 = "ad.undefined_slope"(%arg0) : (f32) -> f32
    %true = arith.constant true
    %3 = "ad.kink"(%arg0, %arg0, %true) : (f32, f32, i1) -> f32
    %4 = "ad.hook"(%arg0) {callback = 0 : i64} : (f32) -> f32
    %5:2 = "ad.callback"(%arg0) {callback = 0 : i64} : (f32) -> (f32, i1)
    %6 = "ad.custom"() {backward = @rule, forward = @forward, jvp = @rule, saved = 1 : i64} : () -> ((f32) -> (f32, f32))
    %7 = "ad.checkpoint"() {of = @forward} : () -> ((f32) -> (f32, f32))
    "ad.checkpoint_loop"() : () -> ()
    return
  }
  func.func @composites(%arg0: tensor<?x3xf32>, %arg1: tensor<5xi64>) {
    %0 = "ad.mean"(%arg0) {axes = array<i64: -1>, keepdim = true} : (tensor<?x3xf32>) -> tensor<?x1xf32>
    %1 = "ad.gather"(%arg0, %arg1, %arg1) {axes = array<i64: 0, 1>} : (tensor<?x3xf32>, tensor<5xi64>, tensor<5xi64>) -> tensor<5xf32>
    %2 = "ad.embedding"(%arg0, %arg1) {max_norm = 1.500000e+00 : f64, norm_type = 1.000000e+00 : f64, padding_idx = -1 : i64, scale_grad_by_freq} : (tensor<?x3xf32>, tensor<5xi64>) -> tensor<5x3xf32>
    %3 = "ad.embedding_renorm"(%arg0, %arg1) {max_norm = 1.500000e+00 : f64, norm_type = 1.000000e+00 : f64} : (tensor<?x3xf32>, tensor<5xi64>) -> tensor<?x3xf32>
    %4 = "ad.scatter_add"(%arg0, %2, %arg1) {axes = array<i64: 0>} : (tensor<?x3xf32>, tensor<5x3xf32>, tensor<5xi64>) -> tensor<?x3xf32>
    %5 = "ad.scatter"(%arg0, %2, %arg1) {axes = array<i64: 0>} : (tensor<?x3xf32>, tensor<5x3xf32>, tensor<5xi64>) -> tensor<?x3xf32>
    %6 = "ad.scale"(%arg0, %arg0) {mask = "divide strict"} : (tensor<?x3xf32>, tensor<?x3xf32>) -> tensor<?x3xf32>
    %7 = "ad.argsort"(%arg0) : (tensor<?x3xf32>) -> tensor<?x3xi64>
    return
  }
  func.func @linear_algebra(%arg0: tensor<?x3x3xf64>, %arg1: tensor<4x2xf32>) {
    %0 = "ad.solve"(%arg0, %arg0) {checked = false, transposed, triangle = "upper"} : (tensor<?x3x3xf64>, tensor<?x3x3xf64>) -> tensor<?x3x3xf64>
    %1 = "ad.det"(%arg0) : (tensor<?x3x3xf64>) -> tensor<?xf64>
    %2 = "ad.cofactors"(%arg0) : (tensor<?x3x3xf64>) -> tensor<?x3x3xf64>
    %3:2 = "ad.slogdet"(%arg0) : (tensor<?x3x3xf64>) -> (tensor<?xf64>, tensor<?xf64>)
    %4 = "ad.cholesky"(%arg0) : (tensor<?x3x3xf64>) -> tensor<?x3x3xf64>
    %5:2 = "ad.eigh"(%arg0) {upper} : (tensor<?x3x3xf64>) -> (tensor<?x3xf64>, tensor<?x3x3xf64>)
    %6:2 = "ad.qr"(%arg1) {full} : (tensor<4x2xf32>) -> (tensor<4x4xf32>, tensor<2x2xf32>)
    %7:3 = "ad.svd"(%arg1) : (tensor<4x2xf32>) -> (tensor<4x2xf32>, tensor<2xf32>, tensor<2x2xf32>)
    return
  }
}

