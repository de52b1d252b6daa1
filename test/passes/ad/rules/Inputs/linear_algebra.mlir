!vector = tensor<3xf64>
!matrix = tensor<3x3xf64>
!tall = tensor<4x2xf64>
#same = affine_map<(i, j) -> (i, j)>

// A growing diagonal makes a matrix positive definite.
func.func private @dominant(%x: !matrix) -> !matrix {
  %y = linalg.generic {indexing_maps = [#same], iterator_types = ["parallel", "parallel"]}
      outs(%x : !matrix) {
  ^bb0(%element: f64):
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %on_diagonal = arith.cmpi eq, %i, %j : index
    %row = arith.index_cast %i : index to i64
    %number = arith.sitofp %row : i64 to f64
    %growth = math.exp %number : f64
    %raised = arith.addf %element, %growth : f64
    %chosen = arith.select %on_diagonal, %raised, %element : f64
    linalg.yield %chosen : f64
  } -> !matrix
  return %y : !matrix
}

func.func @solves(%x: !matrix, %b: !matrix) -> !matrix {
  %a = call @dominant(%x) : (!matrix) -> !matrix
  %y = "ad.solve"(%a, %b) {transposed} : (!matrix, !matrix) -> !matrix
  return %y : !matrix
}

func.func @determinants(%a: !matrix) -> (tensor<f64>, tensor<f64>, tensor<f64>) {
  %det = "ad.det"(%a) : (!matrix) -> tensor<f64>
  %sign, %log = "ad.slogdet"(%a) : (!matrix) -> (tensor<f64>, tensor<f64>)
  return %det, %sign, %log : tensor<f64>, tensor<f64>, tensor<f64>
}

// These are singular at every point: the product has rank two.
func.func @cofactors(%u: tensor<3x2xf64>, %v: tensor<2x3xf64>) -> tensor<3x3xf64> {
  %zero = arith.constant dense<0.0> : tensor<3x3xf64>
  %a = linalg.matmul ins(%u, %v : tensor<3x2xf64>, tensor<2x3xf64>)
      outs(%zero : tensor<3x3xf64>) -> tensor<3x3xf64>
  %c = "ad.cofactors"(%a) : (tensor<3x3xf64>) -> tensor<3x3xf64>
  return %c : tensor<3x3xf64>
}

func.func @cholesky(%x: !matrix) -> !matrix {
  %a = call @dominant(%x) : (!matrix) -> !matrix
  %factor = "ad.cholesky"(%a) : (!matrix) -> !matrix
  return %factor : !matrix
}

func.func @eigh(%a: !matrix) -> (!vector, !matrix) {
  %values, %vectors = "ad.eigh"(%a) {upper} : (!matrix) -> (!vector, !matrix)
  return %values, %vectors : !vector, !matrix
}

func.func @thin_qr(%a: !tall) -> (!tall, tensor<2x2xf64>) {
  %q, %r = "ad.qr"(%a) : (!tall) -> (!tall, tensor<2x2xf64>)
  return %q, %r : !tall, tensor<2x2xf64>
}

func.func @thin_svd(%a: !tall) -> (!tall, tensor<2xf64>, tensor<2x2xf64>) {
  %u, %s, %vh = "ad.svd"(%a) : (!tall) -> (!tall, tensor<2xf64>, tensor<2x2xf64>)
  return %u, %s, %vh : !tall, tensor<2xf64>, tensor<2x2xf64>
}
