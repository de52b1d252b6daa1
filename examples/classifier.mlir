// The mean cross-entropy of a 2-32-3 tanh network, for a batch of any size.
!hidden = tensor<?x32xf32>
!scores = tensor<?x3xf32>

func.func @loss(%w1: tensor<2x32xf32>, %b1: tensor<32xf32>, %w2: tensor<32x3xf32>,
                %b2: tensor<3xf32>, %x: tensor<?x2xf32>, %labels: tensor<?xi64>) -> tensor<f32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?x2xf32>

  %e1 = tensor.empty(%n) : !hidden
  %bias1 = linalg.broadcast ins(%b1 : tensor<32xf32>) outs(%e1 : !hidden) dimensions = [0]
  %z = linalg.matmul ins(%x, %w1 : tensor<?x2xf32>, tensor<2x32xf32>) outs(%bias1 : !hidden) -> !hidden
  %h = math.tanh %z : !hidden

  %e2 = tensor.empty(%n) : !scores
  %bias2 = linalg.broadcast ins(%b2 : tensor<3xf32>) outs(%e2 : !scores) dimensions = [0]
  %logits = linalg.matmul ins(%h, %w2 : !hidden, tensor<32x3xf32>) outs(%bias2 : !scores) -> !scores
  %p = linalg.softmax dimension(1) ins(%logits : !scores) outs(%e2 : !scores) -> !scores

  %losses = tensor.generate %n {
  ^bb0(%row: index):
    %label = tensor.extract %labels[%row] : tensor<?xi64>
    %column = arith.index_cast %label : i64 to index
    %likelihood = tensor.extract %p[%row, %column] : !scores
    %log = math.log %likelihood : f32
    %loss = arith.negf %log : f32
    tensor.yield %loss : f32
  } : tensor<?xf32>
  %mean = "ad.mean"(%losses) : (tensor<?xf32>) -> tensor<f32>
  return %mean : tensor<f32>
}
