// RUN: pullback-opt %s --split-input-file --verify-diagnostics=only-expected

// What exporters leave outside upstream's dialects gets an error with the op and a remedy.

func.func @cumsum(%x: tensor<5xf32>, %sum: tensor<f32>) {
  // expected-error-re @+1 {{'tm_tensor.scan' is not part of upstream MLIR; {{.*}}rewrite}}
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
  // expected-error @+1 {{'stablehlo.tanh' is not part of upstream MLIR; lower it with `stablehlo-opt}}
  %0 = stablehlo.tanh %x : tensor<5xf32>
  return
}

// -----

// expected-error @+1 {{export with output_type="linalg-on-tensors"}}
func.func private @torch_types(!torch.vtensor<[5], f32>)
