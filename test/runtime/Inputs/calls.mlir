func.func @subtract(%a: tensor<?x?xf64>, %b: tensor<?x?xf64>) -> tensor<?x?xf64> {
  %c = arith.subf %a, %b : tensor<?x?xf64>
  return %c : tensor<?x?xf64>
}

// Returns its argument, a constant, and its argument with the first element overwritten.
func.func @keep(%x: tensor<3xf32>, %y: tensor<f32>) -> (tensor<3xf32>, tensor<3xf32>, tensor<3xf32>) {
  %c0 = arith.constant 0 : index
  %constant = arith.constant dense<[7.0, 8.0, 9.0]> : tensor<3xf32>
  %element = tensor.extract %y[] : tensor<f32>
  %changed = tensor.insert %element into %x[%c0] : tensor<3xf32>
  return %x, %constant, %changed : tensor<3xf32>, tensor<3xf32>, tensor<3xf32>
}

func.func @scalars(%a: i8, %b: i64, %c: f32) -> (i8, i64, f32) {
  return %a, %b, %c : i8, i64, f32
}

func.func @largest(%x: tensor<?xi8>, %i: index) -> (tensor<i8>, i8) {
  %zero = arith.constant dense<0> : tensor<i8>
  %largest = linalg.reduce { arith.maxsi } ins(%x : tensor<?xi8>) outs(%zero : tensor<i8>) dimensions = [0]
  %element = tensor.extract %x[%i] : tensor<?xi8>
  return %largest, %element : tensor<i8>, i8
}

// Allocates, multiplies on the pool, and then fails if the index is out of bounds.
func.func @square_at(%a: tensor<?x?xf64>, %i: index) -> f64 {
  %zero = arith.subf %a, %a : tensor<?x?xf64>
  %square = linalg.matmul ins(%a, %a : tensor<?x?xf64>, tensor<?x?xf64>) outs(%zero : tensor<?x?xf64>) -> tensor<?x?xf64>
  %element = tensor.extract %square[%i, %i] : tensor<?x?xf64>
  return %element : f64
}

func.func @counted(%n: index) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1.0 : f64
  %last = scf.for %i = %c0 to %n step %c1 iter_args(%x = %one) -> f64 {
    %next = math.cos %x : f64
    scf.yield %next : f64
  }
  return %last : f64
}

func.func @until(%limit: f64) -> f64 {
  %one = arith.constant 1.0 : f64
  %last = scf.while (%x = %one) : (f64) -> f64 {
    %more = arith.cmpf olt, %x, %limit : f64
    scf.condition(%more) %x : f64
  } do {
  ^bb0(%x: f64):
    %next = math.cos %x : f64
    scf.yield %next : f64
  }
  return %last : f64
}

// One kernel over all pairs, which runs on the pool.
func.func @pairs(%x: tensor<?xf64>) -> tensor<?xf64> {
  %sums = linalg.generic {
    indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i)>],
    iterator_types = ["parallel", "reduction"]
  } ins(%x, %x : tensor<?xf64>, tensor<?xf64>) outs(%x : tensor<?xf64>) {
  ^bb0(%a: f64, %b: f64, %sum: f64):
    %product = arith.mulf %a, %b : f64
    %term = math.tanh %product : f64
    %next = arith.addf %sum, %term : f64
    linalg.yield %next : f64
  } -> tensor<?xf64>
  return %sums : tensor<?xf64>
}
