!vector = tensor<?xf64>
!matrix = tensor<?x?xf64>
#both = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#column = affine_map<(i, j) -> (j)>
#each = affine_map<(i) -> (i)>
#map = {indexing_maps = [#each, #each], iterator_types = ["parallel"]}
#fold_rows = {indexing_maps = [#both, #row], iterator_types = ["parallel", "reduction"]}

func.func @matmul_into_active_outs(%a: !matrix, %b: !matrix, %c: !matrix) -> !matrix {
  %d = linalg.matmul ins(%a, %b : !matrix, !matrix) outs(%c : !matrix) -> !matrix
  %e = linalg.matmul ins(%d, %d : !matrix, !matrix) outs(%a : !matrix) -> !matrix
  return %e : !matrix
}

func.func @broadcast_transpose_and_scalars(%x: !matrix, %v: !vector, %s: f64, %t: f64) -> !matrix {
  %filled = linalg.fill ins(%s : f64) outs(%x : !matrix) -> !matrix
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (j, i)>, #column, #both],
                       iterator_types = ["parallel", "parallel"]}
      ins(%x, %v : !matrix, !vector) outs(%filled : !matrix) {
  ^bb0(%a: f64, %b: f64, %old: f64):
    %ab = arith.mulf %a, %b : f64
    %shifted = math.fma %old, %t, %ab : f64
    %r = math.tanh %shifted : f64
    linalg.yield %r : f64
  } -> !matrix
  return %y : !matrix
}

// What the loops do not visit comes through from `outs`.
func.func @write_a_diagonal(%v: !vector, %x: !matrix) -> !matrix {
  %y = linalg.generic {indexing_maps = [#each, affine_map<(i) -> (i, i)>], iterator_types = ["parallel"]}
      ins(%v : !vector) outs(%x : !matrix) {
  ^bb0(%a: f64, %old: f64):
    %r = math.exp %a : f64
    linalg.yield %r : f64
  } -> !matrix
  return %y : !matrix
}

func.func @map_sum_and_max_in_one(%x: !matrix, %init: !vector) -> (!matrix, !vector, !vector) {
  %r:3 = linalg.generic {indexing_maps = [#both, #both, #row, #row],
                         iterator_types = ["parallel", "reduction"]}
      ins(%x : !matrix) outs(%x, %init, %init : !matrix, !vector, !vector) {
  ^bb0(%a: f64, %old: f64, %sum: f64, %peak: f64):
    %s = math.sin %a : f64
    %less = arith.subf %sum, %s : f64
    %higher = arith.maximumf %peak, %s : f64
    linalg.yield %s, %less, %higher : f64, f64, f64
  } -> (!matrix, !vector, !vector)
  return %r#0, %r#1, %r#2 : !matrix, !vector, !vector
}

func.func @value_and_index(%x: tensor<2x3xf64>) -> (tensor<2xf64>, tensor<2xi64>) {
  %top = arith.constant dense<0x7FF0000000000000> : tensor<2xf64>
  %first = arith.constant dense<0> : tensor<2xi64>
  %squared = arith.mulf %x, %x : tensor<2x3xf64>
  %r:2 = linalg.generic {indexing_maps = [#both, #row, #row], iterator_types = ["parallel", "reduction"]}
      ins(%squared : tensor<2x3xf64>) outs(%top, %first : tensor<2xf64>, tensor<2xi64>) {
  ^bb0(%a: f64, %best: f64, %where: i64):
    %j = linalg.index 1 : index
    %here = arith.index_cast %j : index to i64
    %lower = arith.minimumf %a, %best : f64
    %wins = arith.cmpf olt, %a, %best : f64
    %chosen = arith.select %wins, %here, %where : i64
    linalg.yield %lower, %chosen : f64, i64
  } -> (tensor<2xf64>, tensor<2xi64>)
  return %r#0, %r#1 : tensor<2xf64>, tensor<2xi64>
}

func.func @any_other_combiner(%x: !matrix, %init: !vector, %s: tensor<f64>) -> (!vector, tensor<f64>) {
  %y = linalg.generic #fold_rows ins(%x : !matrix) outs(%init : !vector) {
  ^bb0(%a: f64, %so_far: f64):
    %p = arith.mulf %so_far, %a : f64
    %r = math.cos %p : f64
    linalg.yield %r : f64
  } -> !vector
  %product = linalg.reduce { arith.mulf } ins(%x : !matrix) outs(%s : tensor<f64>) dimensions = [0, 1]
  return %y, %product : !vector, tensor<f64>
}

func.func @last_write_wins(%x: !matrix, %init: !vector) -> !vector {
  %y = linalg.generic #fold_rows ins(%x : !matrix) outs(%init : !vector) {
  ^bb0(%a: f64, %old: f64):
    %r = math.sin %a : f64
    linalg.yield %r : f64
  } -> !vector
  return %y : !vector
}

func.func @grouped_convolution(%x: tensor<?x2x1x6x5xf64>, %w: tensor<2x2x1x2x2xf64>,
                               %bias: tensor<?x2x2x2x3xf64>) -> tensor<?x2x2x2x3xf64> {
  %y = linalg.conv_2d_ngchw_gfchw {strides = dense<[3, 1]> : tensor<2xi64>, dilations = dense<[1, 2]> : tensor<2xi64>}
      ins(%x, %w : tensor<?x2x1x6x5xf64>, tensor<2x2x1x2x2xf64>)
      outs(%bias : tensor<?x2x2x2x3xf64>) -> tensor<?x2x2x2x3xf64>
  return %y : tensor<?x2x2x2x3xf64>
}

func.func @poolings(%x: tensor<?x5x2xf64>, %init: tensor<?x2x2xf64>) -> (tensor<?x2x2xf64>, tensor<?x2x2xf64>) {
  %window = tensor.empty() : tensor<3xf64>
  %squared = arith.mulf %x, %x : tensor<?x5x2xf64>
  %max = linalg.pooling_nwc_max {strides = dense<2> : tensor<1xi64>}
      ins(%squared, %window : tensor<?x5x2xf64>, tensor<3xf64>) outs(%init : tensor<?x2x2xf64>) -> tensor<?x2x2xf64>
  %sum = linalg.pooling_nwc_sum {strides = dense<2> : tensor<1xi64>}
      ins(%x, %window : tensor<?x5x2xf64>, tensor<3xf64>) outs(%init : tensor<?x2x2xf64>) -> tensor<?x2x2xf64>
  return %max, %sum : tensor<?x2x2xf64>, tensor<?x2x2xf64>
}

func.func @gather_rows_in_a_body(%table: !matrix, %at: tensor<?xindex>, %scale: !matrix) -> !matrix {
  %y = linalg.generic {indexing_maps = [#row, #both], iterator_types = ["parallel", "parallel"]}
      ins(%at : tensor<?xindex>) outs(%scale : !matrix) {
  ^bb0(%i: index, %old: f64):
    %j = linalg.index 1 : index
    %a = tensor.extract %table[%i, %j] : !matrix
    %b = tensor.extract %table[%j, %j] : !matrix
    %r = math.fma %a, %b, %old : f64
    linalg.yield %r : f64
  } -> !matrix
  return %y : !matrix
}

func.func @control_flow_in_a_body(%x: !vector, %w: !vector) -> !vector {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y = linalg.generic #map ins(%x : !vector) outs(%x : !vector) {
  ^bb0(%a: f64, %old: f64):
    %i = linalg.index 0 : index
    %later = arith.cmpi ugt, %i, %c0 : index
    %start = scf.if %later -> f64 {
      %before = arith.subi %i, %c1 : index
      %v = tensor.extract %w[%before] : !vector
      %s = math.sin %v : f64
      scf.yield %s : f64
    } else {
      scf.yield %a : f64
    }
    %r = scf.for %k = %c0 to %i step %c1 iter_args(%p = %start) -> f64 {
      %q = arith.mulf %p, %a : f64
      %next = math.cos %q : f64
      scf.yield %next : f64
    }
    linalg.yield %r : f64
  } -> !vector
  return %y : !vector
}

func.func @softmax(%x: !matrix) -> !matrix {
  %y = linalg.softmax dimension(1) ins(%x : !matrix) outs(%x : !matrix) -> !matrix
  return %y : !matrix
}

func.func @pack_and_unpack(%x: tensor<5x4xf64>, %fill: f64) -> (tensor<2x2x2x3xf64>, tensor<5x4xf64>) {
  %tiles = tensor.empty() : tensor<2x2x2x3xf64>
  %packed = linalg.pack %x padding_value(%fill : f64) outer_dims_perm = [1, 0] inner_dims_pos = [1, 0]
      inner_tiles = [2, 3] into %tiles : tensor<5x4xf64> -> tensor<2x2x2x3xf64>
  %changed = math.sin %packed : tensor<2x2x2x3xf64>
  %back = linalg.unpack %changed outer_dims_perm = [1, 0] inner_dims_pos = [1, 0]
      inner_tiles = [2, 3] into %x : tensor<2x2x2x3xf64> -> tensor<5x4xf64>
  return %changed, %back : tensor<2x2x2x3xf64>, tensor<5x4xf64>
}

// Upstream's fusion leaves such an op of one whose results are dead.
func.func @checks_alone(%x: !vector) -> !vector {
  %doubled = arith.addf %x, %x : !vector
  %less = arith.cmpf olt, %doubled, %x : !vector
  linalg.generic {indexing_maps = [#each], iterator_types = ["parallel"]} ins(%less : tensor<?xi1>) {
  ^bb0(%is_less: i1):
    %true = arith.constant true
    %holds = arith.xori %is_less, %true : i1
    cf.assert %holds, "a number is negative"
    linalg.yield
  }
  %y = math.log %x : !vector
  return %y : !vector
}

func.func @named_maps(%x: !matrix, %y: !matrix, %v: !vector, %c: i1) -> (!matrix, !matrix) {
  %a = linalg.map { arith.divf } ins(%x, %y : !matrix, !matrix) outs(%x : !matrix)
  %b = linalg.elementwise kind=#linalg.elementwise_kind<mul> indexing_maps = [#both, #column, #both]
      ins(%a, %v : !matrix, !vector) outs(%x : !matrix) -> !matrix
  %r = linalg.reciprocal ins(%b : !matrix) outs(%x : !matrix) -> !matrix
  %p = linalg.powf ins(%y, %r : !matrix, !matrix) outs(%x : !matrix) -> !matrix
  %m = linalg.max ins(%p, %x : !matrix, !matrix) outs(%x : !matrix) -> !matrix
  %t = linalg.transpose ins(%m : !matrix) outs(%x : !matrix) permutation = [1, 0]
  %s = arith.select %c, %t, %a : !matrix
  return %s, %t : !matrix, !matrix
}

func.func @named_products(%a: tensor<2x3x4xf64>, %b: tensor<2x4x3xf64>, %c: tensor<3x3xf64>,
                          %v: tensor<3xf64>, %s: tensor<f64>) -> tensor<f64> {
  %p = linalg.batch_reduce_matmul ins(%a, %b : tensor<2x3x4xf64>, tensor<2x4x3xf64>)
      outs(%c : tensor<3x3xf64>) -> tensor<3x3xf64>
  %q = linalg.contract indexing_maps = [affine_map<(i, j, k) -> (k, i)>, affine_map<(i, j, k) -> (j, k)>,
                                        affine_map<(i, j, k) -> (i, j)>]
      ins(%p, %c : tensor<3x3xf64>, tensor<3x3xf64>) outs(%c : tensor<3x3xf64>) -> tensor<3x3xf64>
  %w = linalg.vecmat ins(%v, %q : tensor<3xf64>, tensor<3x3xf64>) outs(%v : tensor<3xf64>) -> tensor<3xf64>
  %y = linalg.dot ins(%w, %v : tensor<3xf64>, tensor<3xf64>) outs(%s : tensor<f64>) -> tensor<f64>
  return %y : tensor<f64>
}
