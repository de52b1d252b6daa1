!vector = tensor<?xf64>
!matrix = tensor<?x?xf64>

func.func @element_access(%x: !matrix, %s: f64, %i: index, %j: index) -> (!matrix, f64) {
  %read = tensor.extract %x[%i, %j] : !matrix
  %product = arith.mulf %read, %s : f64
  %y = tensor.insert %product into %x[%j, %i] : !matrix
  return %y, %read : !matrix, f64
}

func.func @strided_slices(%x: tensor<?x7xf64>, %i: index) -> (tensor<?x7xf64>, tensor<3xf64>) {
  %row = tensor.extract_slice %x[%i, 1] [1, 3] [1, 2] : tensor<?x7xf64> to tensor<3xf64>
  %other = tensor.extract_slice %x[0, %i] [1, 3] [1, 1] : tensor<?x7xf64> to tensor<3xf64>
  %product = arith.mulf %row, %other : tensor<3xf64>
  %y = tensor.insert_slice %product into %x[0, %i] [3, 1] [1, 1] : tensor<3xf64> into tensor<?x7xf64>
  return %y, %row : tensor<?x7xf64>, tensor<3xf64>
}

// The size of the slice differs between lanes, and that of the result does not.
func.func @slice_of_data_dependent_size(%x: !vector, %n: index) -> !vector {
  %head = tensor.extract_slice %x[0] [%n] [1] : !vector to !vector
  %changed = math.sin %head : !vector
  %y = tensor.insert_slice %changed into %x[1] [%n] [1] : !vector into !vector
  return %y : !vector
}

func.func @reshapes(%x: tensor<?x4xf64>, %one: tensor<1x1xf64>)
    -> (tensor<?x2xf64>, tensor<f64>, tensor<6x2xf64>, index) {
  %c2 = arith.constant 2 : index
  %c6 = arith.constant 6 : index
  %squared = arith.mulf %x, %x : tensor<?x4xf64>
  %flat = tensor.collapse_shape %squared [[0, 1]] : tensor<?x4xf64> into !vector
  %pairs = tensor.expand_shape %flat [[0, 1]] output_shape [%c6, 2] : !vector into tensor<?x2xf64>
  %scalar = tensor.collapse_shape %one [] : tensor<1x1xf64> into tensor<f64>
  %known = tensor.cast %x : tensor<?x4xf64> to tensor<3x4xf64>
  %sizes = tensor.from_elements %c6, %c2 : tensor<2xindex>
  %reshaped = tensor.reshape %known(%sizes) : (tensor<3x4xf64>, tensor<2xindex>) -> tensor<6x2xf64>
  %rank = tensor.rank %x : tensor<?x4xf64>
  return %pairs, %scalar, %reshaped, %rank : tensor<?x2xf64>, tensor<f64>, tensor<6x2xf64>, index
}

func.func @concat(%x: tensor<?x2xf64>, %y: tensor<1x2xf64>) -> tensor<?x2xf64> {
  %z = tensor.concat dim(0) %x, %y, %x
      : (tensor<?x2xf64>, tensor<1x2xf64>, tensor<?x2xf64>) -> tensor<?x2xf64>
  %w = math.exp %z : tensor<?x2xf64>
  return %w : tensor<?x2xf64>
}

func.func @from_scalars(%a: f64, %b: f64, %x: !vector) -> (tensor<2x2xf64>, !vector, !vector) {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : !vector
  %product = arith.mulf %a, %b : f64
  %square = tensor.from_elements %a, %product, %b, %a : tensor<2x2xf64>
  %same = tensor.splat %product[%n] : !vector
  %generated = tensor.generate %n {
  ^bb0(%i: index):
    %element = tensor.extract %x[%i] : !vector
    %scaled = arith.mulf %element, %a : f64
    tensor.yield %scaled : f64
  } : !vector
  return %square, %same, %generated : tensor<2x2xf64>, !vector, !vector
}

func.func @pad_with_an_active_value(%x: tensor<?x2xf64>, %v: f64) -> tensor<?x5xf64> {
  %padded = tensor.pad %x low[1, 2] high[0, 1] {
  ^bb0(%i: index, %j: index):
    tensor.yield %v : f64
  } : tensor<?x2xf64> to tensor<?x5xf64>
  %y = math.sin %padded : tensor<?x5xf64>
  return %y : tensor<?x5xf64>
}

func.func @pad_with_a_computed_value(%x: tensor<3xf64>, %edge: tensor<6xf64>) -> tensor<6xf64> {
  %padded = tensor.pad %x low[1] high[2] {
  ^bb0(%i: index):
    %v = tensor.extract %edge[%i] : tensor<6xf64>
    %squared = arith.mulf %v, %v : f64
    tensor.yield %squared : f64
  } : tensor<3xf64> to tensor<6xf64>
  return %padded : tensor<6xf64>
}

func.func @upstream_gather_and_scatter(%x: tensor<3x2x3xf64>, %at: tensor<4x2xindex>)
    -> (tensor<4x1x2x1xf64>, tensor<3x2x3xf64>) {
  %read = tensor.gather %x[%at] gather_dims([0, 2])
      : (tensor<3x2x3xf64>, tensor<4x2xindex>) -> tensor<4x1x2x1xf64>
  %distinct = arith.constant dense<[[0, 1], [2, 2], [1, 0], [0, 0]]> : tensor<4x2xindex>
  %changed = math.sin %read : tensor<4x1x2x1xf64>
  %written = tensor.scatter %changed into %x[%distinct] scatter_dims([0, 2]) unique
      : (tensor<4x1x2x1xf64>, tensor<3x2x3xf64>, tensor<4x2xindex>) -> tensor<3x2x3xf64>
  return %read, %written : tensor<4x1x2x1xf64>, tensor<3x2x3xf64>
}

// The rows of the result are further apart than they are long.
func.func @left_columns(%x: tensor<?x?xf64>) -> tensor<?x?xf64> {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %rows = tensor.dim %x, %c0 : tensor<?x?xf64>
  %columns = arith.remui %c2, %rows : index
  %changed = math.sin %x : tensor<?x?xf64>
  %y = tensor.extract_slice %changed[0, 0] [%rows, %columns] [1, 1] : tensor<?x?xf64> to tensor<?x?xf64>
  return %y : tensor<?x?xf64>
}

func.func @negative_padding(%x: tensor<?x3xf64>, %border: f64) -> tensor<?x4xf64> {
  %changed = math.sin %x : tensor<?x3xf64>
  %y = tensor.pad %changed low[1, -1] high[-2, 2] {
  ^bb0(%i: index, %j: index):
    tensor.yield %border : f64
  } : tensor<?x3xf64> to tensor<?x4xf64>
  return %y : tensor<?x4xf64>
}

func.func @pad_of_known_size(%x: tensor<3xf64>) -> tensor<6xf64> {
  %half = arith.constant 0.5 : f64
  %padded = tensor.pad %x low[1] high[2] {
  ^bb0(%i: index):
    tensor.yield %half : f64
  } : tensor<3xf64> to tensor<6xf64>
  %y = math.sin %padded : tensor<6xf64>
  return %y : tensor<6xf64>
}
