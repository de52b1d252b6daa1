// RUN: pullback-opt %s --split-input-file --verify-diagnostics=only-expected

// What exporters leave outside upstream's dialects gets an error with the op and a remedy.

func.func @cumsum(%x: tensor<5xf32>, %sum: tensor<f32>) {
  // expected-error-re @+1 {{'tm_tensor.scan' is not part of upstream MLIR; {{.*}}generic form}}
  %0:2 = tm_tensor.scan dimension(0) inclusive(true) ins(%x : tensor<5xf32>)
  return
}

// -----

func.func @sort(%x: tensor<5xf32>) {
  // expected-error @+1 {{'stablehlo.sort' is not part of upstream MLIR}}
  %0 = "stablehlo.sort"(%x) <{dimension = 0 : i64}> : (tensor<5xf32>) -> tensor<5xf32>
  return
}

// -----

func.func @not_lowered(%x: tensor<5xf32>) {
  // expected-error @+1 {{'stablehlo.tanh' is not part of upstream MLIR; lower it with `iree-opt}}
  %0 = stablehlo.tanh %x : tensor<5xf32>
  return
}

// -----

// expected-error @+1 {{export with output_type="linalg-on-tensors"}}
func.func private @torch_types(!torch.vtensor<[5], f32>)

// -----

func.func @scatter(%x: tensor<5xf32>) {
  // expected-error @+1 {{'ad.scatter_add' if it accumulates, or 'ad.scatter' if it overwrites}}
  %0 = "stablehlo.scatter"(%x) : (tensor<5xf32>) -> tensor<5xf32>
  return
}

// -----

func.func @malformed(%x: tensor<5xf32>) {
  // expected-error @+1 {{'tm_tensor.scan' op expects 3 ranked tensors}}
  %0 = "tm_tensor.scan"(%x) : (tensor<5xf32>) -> tensor<5xf32>
  return
}

// -----

func.func @sort_by_magnitude(%x: tensor<5xf32>) {
  // expected-error @+1 {{'tm_tensor.sort' must compare the two keys directly}}
  %0 = "tm_tensor.sort"(%x) <{dimension = 0 : i64}> ({
  ^bb0(%a: f32, %b: f32):
    %size = math.absf %a : f32
    %less = arith.cmpf ole, %size, %b : f32
    "tm_tensor.yield"(%less) : (i1) -> ()
  }) : (tensor<5xf32>) -> tensor<5xf32>
  return
}
