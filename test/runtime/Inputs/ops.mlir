#id = affine_map<(i) -> (i)>

func.func @control(%x: tensor<4xf64>, %k: index) -> (tensor<4xf64>, tensor<4xf64>, f64) {
  %empty = tensor.empty() : tensor<4xf64>
  %squares = scf.forall (%i) in (2) shared_outs(%out = %empty) -> tensor<4xf64> {
    %at = affine.apply affine_map<(i) -> (2 * i)>(%i)
    %part = tensor.extract_slice %x[%at] [2] [1] : tensor<4xf64> to tensor<2xf64>
    %square = arith.mulf %part, %part : tensor<2xf64>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %square into %out[%at] [2] [1] : tensor<2xf64> into tensor<4xf64>
    }
  }
  %chosen = scf.index_switch %k -> tensor<4xf64>
  case 0 { scf.yield %x : tensor<4xf64> }
  case 2 { scf.yield %squares : tensor<4xf64> }
  default {
    %negated = arith.negf %x : tensor<4xf64>
    scf.yield %negated : tensor<4xf64>
  }
  %picked = scf.execute_region -> f64 {
    %c0 = arith.constant 0 : index
    %first = arith.cmpi eq, %k, %c0 : index
    cf.cond_br %first, ^constant, ^element
  ^constant:
    %nine = arith.constant 9.0 : f64
    scf.yield %nine : f64
  ^element:
    %v = tensor.extract %chosen[%k] : tensor<4xf64>
    scf.yield %v : f64
  }
  return %squares, %chosen, %picked : tensor<4xf64>, tensor<4xf64>, f64
}

// Doubles a tensor n times, in a loop made of branches.
func.func @branches(%x: tensor<?xf64>, %n: i64) -> tensor<?xf64> {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  cf.br ^test(%c0, %x : i64, tensor<?xf64>)
^test(%i: i64, %y: tensor<?xf64>):
  %more = arith.cmpi slt, %i, %n : i64
  cf.cond_br %more, ^step, ^done
^step:
  %next = arith.addi %i, %c1 : i64
  %twice = arith.addf %y, %y : tensor<?xf64>
  cf.br ^test(%next, %twice : i64, tensor<?xf64>)
^done:
  return %y : tensor<?xf64>
}

func.func @tensors(%x: tensor<2x3xf32>) -> (tensor<3xi64>, tensor<3x2xf32>, tensor<2x4xf32>,
                                             tensor<4x3xf32>, tensor<2x3xf32>, tensor<2xf32>) {
  %counted = tensor.generate {
  ^bb0(%i: index):
    %v = arith.index_cast %i : index to i64
    tensor.yield %v : i64
  } : tensor<3xi64>
  %shape = arith.constant dense<[3, 2]> : tensor<2xi32>
  %reshaped = tensor.reshape %x(%shape) : (tensor<2x3xf32>, tensor<2xi32>) -> tensor<3x2xf32>
  %padded = tensor.pad %x low[0, 1] high[0, 0] {
  ^bb0(%i: index, %j: index):
    %row = arith.index_cast %i : index to i32
    %v = arith.sitofp %row : i32 to f32
    tensor.yield %v : f32
  } : tensor<2x3xf32> to tensor<2x4xf32>
  %joined = tensor.concat dim(0) %x, %x : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<4x3xf32>
  %empty = tensor.empty() : tensor<2x3xf32>
  %softmax = linalg.softmax dimension(1) ins(%x : tensor<2x3xf32>)
      outs(%empty : tensor<2x3xf32>) -> tensor<2x3xf32>
  %weights = arith.constant dense_resource<weights> : tensor<2xf32>
  return %counted, %reshaped, %padded, %joined, %softmax, %weights
      : tensor<3xi64>, tensor<3x2xf32>, tensor<2x4xf32>, tensor<4x3xf32>, tensor<2x3xf32>, tensor<2xf32>
}

func.func @booleans(%a: tensor<3xi1>, %flag: i1) -> (tensor<3xi1>, i1, tensor<3xi1>) {
  %c1 = arith.constant 1 : index
  %mask = arith.constant dense<[true, false, true]> : tensor<3xi1>
  %differs = arith.xori %a, %mask : tensor<3xi1>
  %middle = tensor.extract %differs[%c1] : tensor<3xi1>
  %filled = tensor.splat %middle : tensor<3xi1>
  %marked = tensor.insert %flag into %filled[%c1] : tensor<3xi1>
  return %differs, %middle, %marked : tensor<3xi1>, i1, tensor<3xi1>
}

// Fibonacci on tensors: each carry moves to the other's place.
func.func @rotate(%a: tensor<?xf64>, %b: tensor<?xf64>, %n: index) -> (tensor<?xf64>, tensor<?xf64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y:2 = scf.for %i = %c0 to %n step %c1 iter_args(%p = %a, %q = %b) -> (tensor<?xf64>, tensor<?xf64>) {
    %sum = arith.addf %p, %q : tensor<?xf64>
    scf.yield %q, %sum : tensor<?xf64>, tensor<?xf64>
  }
  return %y#0, %y#1 : tensor<?xf64>, tensor<?xf64>
}

func.func @swap(%a: tensor<2xf64>, %b: tensor<2xf64>, %n: index) -> (tensor<2xf64>, tensor<2xf64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y:2 = scf.for %i = %c0 to %n step %c1 iter_args(%p = %a, %q = %b) -> (tensor<2xf64>, tensor<2xf64>) {
    scf.yield %q, %p : tensor<2xf64>, tensor<2xf64>
  }
  return %y#0, %y#1 : tensor<2xf64>, tensor<2xf64>
}

// An outer loop keeps reading the carry that an inner one grows a copy of.
func.func @grow(%x: tensor<?xf64>, %n: index) -> tensor<?xf64> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %y = scf.for %i = %c0 to %n step %c1 iter_args(%outer = %x) -> tensor<?xf64> {
    %longer = scf.for %j = %c0 to %c2 step %c1 iter_args(%inner = %outer) -> tensor<?xf64> {
      %joined = tensor.concat dim(0) %inner, %outer : (tensor<?xf64>, tensor<?xf64>) -> tensor<?xf64>
      scf.yield %joined : tensor<?xf64>
    }
    %odd = arith.index_cast %i : index to i1
    %next = scf.if %odd -> tensor<?xf64> {
      %negated = arith.negf %longer : tensor<?xf64>
      scf.yield %negated : tensor<?xf64>
    } else {
      scf.yield %longer : tensor<?xf64>
    }
    scf.yield %next : tensor<?xf64>
  }
  return %y : tensor<?xf64>
}

func.func @sum(%x: tensor<?x?xf32>) -> tensor<f32> {
  %zero = arith.constant dense<0.0> : tensor<f32>
  %y = linalg.reduce { arith.addf } ins(%x : tensor<?x?xf32>) outs(%zero : tensor<f32>) dimensions = [0, 1]
  return %y : tensor<f32>
}

func.func @nothing(%x: tensor<0x3xf32>, %w: tensor<0x2xf32>) -> (tensor<0x3xf32>, tensor<3x2xf32>) {
  %y = math.exp %x : tensor<0x3xf32>
  %zero = arith.constant dense<0.0> : tensor<3x2xf32>
  %z = linalg.matmul indexing_maps = [affine_map<(i, j, k) -> (k, i)>, affine_map<(i, j, k) -> (k, j)>,
                                      affine_map<(i, j, k) -> (i, j)>]
      ins(%x, %w : tensor<0x3xf32>, tensor<0x2xf32>) outs(%zero : tensor<3x2xf32>) -> tensor<3x2xf32>
  return %y, %z : tensor<0x3xf32>, tensor<3x2xf32>
}

ml_program.global private mutable @seed(dense<5> : tensor<i64>) : tensor<i64>

func.func @draw() -> (tensor<i64>, tensor<i64>) {
  %old = ml_program.global_load @seed : tensor<i64>
  %new = arith.addi %old, %old : tensor<i64>
  ml_program.global_store @seed = %new : tensor<i64>
  return %old, %new : tensor<i64>, tensor<i64>
}

func.func @peek() -> tensor<i64> {
  %value = ml_program.global_load @seed : tensor<i64>
  return %value : tensor<i64>
}

// Named like functions of libm and libc, and of our own.
func.func @cbrt(%x: f64) -> f64 {
  %y = math.cbrt %x : f64
  %z = func.call @free(%y) {no_inline} : (f64) -> f64
  return %z : f64
}

func.func private @free(%x: f64) -> f64 {
  %y = arith.negf %x : f64
  return %y : f64
}

func.func @pullback_entry_cbrt(%x: f64) -> f64 {
  %f = func.constant @cbrt : (f64) -> f64
  %y = func.call_indirect %f(%x) : (f64) -> f64
  return %y : f64
}

{-#
  dialect_resources: {
    builtin: {
      weights: "0x040000000000803F00000040"
    }
  }
#-}
