// mean((tanh(x w1 + b1) w2 + b2 - target)^2)
!hidden = tensor<128x512xf32>
!output = tensor<128x10xf32>

func.func @loss(%w1: tensor<784x512xf32>, %b1: tensor<512xf32>, %w2: tensor<512x10xf32>,
                %b2: tensor<10xf32>, %x: tensor<128x784xf32>, %target: !output) -> tensor<f32> {
  %e1 = tensor.empty() : !hidden
  %bias1 = linalg.broadcast ins(%b1 : tensor<512xf32>) outs(%e1 : !hidden) dimensions = [0]
  %z = linalg.matmul ins(%x, %w1 : tensor<128x784xf32>, tensor<784x512xf32>)
      outs(%bias1 : !hidden) -> !hidden
  %h = math.tanh %z : !hidden
  %e2 = tensor.empty() : !output
  %bias2 = linalg.broadcast ins(%b2 : tensor<10xf32>) outs(%e2 : !output) dimensions = [0]
  %y = linalg.matmul ins(%h, %w2 : !hidden, tensor<512x10xf32>) outs(%bias2 : !output) -> !output
  %error = arith.subf %y, %target : !output
  %square = arith.mulf %error, %error : !output
  %mean = "ad.mean"(%square) : (!output) -> tensor<f32>
  return %mean : tensor<f32>
}
