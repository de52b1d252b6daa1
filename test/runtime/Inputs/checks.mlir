#id = affine_map<(i) -> (i)>

func.func @extract(%x: tensor<?xf64>, %i: index) -> f64 {
  %y = tensor.extract %x[%i] : tensor<?xf64>
  return %y : f64
}

func.func @insert(%x: tensor<3xf64>, %i: index) -> tensor<3xf64> {
  %zero = arith.constant 0.0 : f64
  %y = tensor.insert %zero into %x[%i] : tensor<3xf64>
  return %y : tensor<3xf64>
}

func.func @slice(%x: tensor<?xf64>, %offset: index, %size: index, %step: index) -> tensor<?xf64> {
  %y = tensor.extract_slice %x[%offset] [%size] [%step] : tensor<?xf64> to tensor<?xf64>
  return %y : tensor<?xf64>
}

func.func @paste(%piece: tensor<?xf64>, %x: tensor<4xf64>, %at: index, %size: index) -> tensor<4xf64> {
  %y = tensor.insert_slice %piece into %x[%at] [%size] [1] : tensor<?xf64> into tensor<4xf64>
  return %y : tensor<4xf64>
}

func.func @rows(%table: tensor<5x?xf64>, %which: tensor<?xi64>) -> tensor<?x?xf64> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %which, %c0 : tensor<?xi64>
  %m = tensor.dim %table, %c1 : tensor<5x?xf64>
  %out = tensor.empty(%n, %m) : tensor<?x?xf64>
  %y = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%which : tensor<?xi64>) outs(%out : tensor<?x?xf64>) {
  ^bb0(%k: i64, %_: f64):
    %row = arith.index_cast %k : i64 to index
    %j = linalg.index 1 : index
    %v = tensor.extract %table[%row, %j] : tensor<5x?xf64>
    linalg.yield %v : f64
  } -> tensor<?x?xf64>
  return %y : tensor<?x?xf64>
}

// x[i + 1] for i below n: the check is made once, in front of the loop.
func.func @shifted_sum(%x: tensor<?xf64>, %n: i32) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f64
  %stop = arith.index_cast %n : i32 to index
  %sum = scf.for %i = %c0 to %stop step %c1 iter_args(%s = %zero) -> f64 {
    %next = arith.addi %i, %c1 : index
    %v = tensor.extract %x[%next] : tensor<?xf64>
    %t = arith.addf %s, %v : f64
    scf.yield %t : f64
  }
  return %sum : f64
}

func.func @add(%a: tensor<?xf64>, %b: tensor<?xf64>) -> tensor<?xf64> {
  %y = arith.addf %a, %b : tensor<?xf64>
  return %y : tensor<?xf64>
}

func.func @matmul(%a: tensor<?x?xf64>, %b: tensor<?x?xf64>, %c: tensor<?x?xf64>) -> tensor<?x?xf64> {
  %y = linalg.matmul ins(%a, %b : tensor<?x?xf64>, tensor<?x?xf64>)
      outs(%c : tensor<?x?xf64>) -> tensor<?x?xf64>
  return %y : tensor<?x?xf64>
}

func.func @convolve(%x: tensor<?xf64>, %w: tensor<?xf64>, %out: tensor<?xf64>) -> tensor<?xf64> {
  %y = linalg.conv_1d ins(%x, %w : tensor<?xf64>, tensor<?xf64>)
      outs(%out : tensor<?xf64>) -> tensor<?xf64>
  return %y : tensor<?xf64>
}

func.func @cycle(%x: tensor<?xf64>) -> tensor<4xf64> {
  %out = tensor.empty() : tensor<4xf64>
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i mod 3)>, #id], iterator_types = ["parallel"]}
      ins(%x : tensor<?xf64>) outs(%out : tensor<4xf64>) {
  ^bb0(%v: f64, %_: f64):
    linalg.yield %v : f64
  } -> tensor<4xf64>
  return %y : tensor<4xf64>
}

func.func @cast(%x: tensor<?xf64>) -> tensor<2xf64> {
  %y = tensor.cast %x : tensor<?xf64> to tensor<2xf64>
  return %y : tensor<2xf64>
}

func.func @reshape(%x: tensor<?xf64>, %shape: tensor<2xi64>) -> tensor<?x?xf64> {
  %y = tensor.reshape %x(%shape) : (tensor<?xf64>, tensor<2xi64>) -> tensor<?x?xf64>
  return %y : tensor<?x?xf64>
}

func.func @concat(%a: tensor<1x?xf64>, %b: tensor<1x?xf64>) -> tensor<2x?xf64> {
  %y = tensor.concat dim(0) %a, %b : (tensor<1x?xf64>, tensor<1x?xf64>) -> tensor<2x?xf64>
  return %y : tensor<2x?xf64>
}

func.func @pad(%x: tensor<1xf64>, %low: index) -> tensor<?xf64> {
  %zero = arith.constant 0.0 : f64
  %y = tensor.pad %x low[%low] high[1] {
  ^bb0(%i: index):
    tensor.yield %zero : f64
  } : tensor<1xf64> to tensor<?xf64>
  return %y : tensor<?xf64>
}

func.func @ones(%n: index, %m: index) -> tensor<?x?xf64> {
  %one = arith.constant 1.0 : f64
  %y = tensor.splat %one[%n, %m] : tensor<?x?xf64>
  return %y : tensor<?x?xf64>
}

func.func @divide(%a: tensor<?xi32>, %b: tensor<?xi32>) -> tensor<?xi32> {
  %y = arith.divsi %a, %b : tensor<?xi32>
  return %y : tensor<?xi32>
}

func.func @remainder(%a: i64, %b: i64) -> i64 {
  %y = arith.remsi %a, %b : i64
  return %y : i64
}

func.func @power(%a: i64, %b: i64) -> i64 {
  %y = math.ipowi %a, %b : i64
  return %y : i64
}

func.func @modulo(%a: index, %b: index) -> index {
  %y = affine.apply affine_map<(i)[n] -> (i mod n)>(%a)[%b]
  return %y : index
}

func.func @count(%step: index) -> index {
  %c0 = arith.constant 0 : index
  %c9 = arith.constant 9 : index
  %last = scf.for %i = %c0 to %c9 step %step iter_args(%_ = %c0) -> index {
    scf.yield %i : index
  }
  return %last : index
}

// The assertion depends on the sum so far, so it stays in the body, and in the pool's tasks.
func.func @positive_sums(%x: tensor<?x?xf64>, %init: tensor<?xf64>) -> tensor<?xf64> {
  %zero = arith.constant 0.0 : f64
  %y = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>],
      iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<?x?xf64>) outs(%init : tensor<?xf64>) {
  ^bb0(%v: f64, %s: f64):
    %t = arith.addf %s, %v : f64
    %ok = arith.cmpf ogt, %t, %zero : f64
    cf.assert %ok, "the sum must stay positive"
    linalg.yield %t : f64
  } -> tensor<?xf64>
  return %y : tensor<?xf64>
}

func.func @huge_temporary(%i: index) -> f64 {
  %one = arith.constant 1.0 : f64
  %c1 = arith.constant 1 : index
  %all = tensor.splat %one : tensor<1000000000000000xf64>
  %two = arith.constant 2.0 : f64
  %more = tensor.insert %two into %all[%i] : tensor<1000000000000000xf64>
  %y = tensor.extract %more[%c1] : tensor<1000000000000000xf64>
  return %y : f64
}
