!vector = tensor<?xf64>

func.func @branches(%x: !vector, %s: f64, %c: i1, %k: index) -> (!vector, f64) {
  %y = scf.if %c -> !vector {
    %e = math.exp %x : !vector
    %p = arith.mulf %e, %x : !vector
    scf.yield %p : !vector
  } else {
    scf.yield %x : !vector
  }
  %t = scf.index_switch %k -> f64
  case 0 {
    %v = tensor.extract %y[%k] : !vector
    %l = math.log %v : f64
    scf.yield %l : f64
  }
  case 2 {
    %one = arith.constant 1.0 : f64
    scf.yield %one : f64
  }
  default {
    %r = scf.execute_region -> f64 no_inline {
      %q = math.tanh %s : f64
      scf.yield %q : f64
    }
    scf.yield %r : f64
  }
  return %y, %t : !vector, f64
}

func.func @swapped_and_duplicated_carries(%a: !vector, %b: !vector, %s: f64) -> (!vector, !vector, f64) {
  %start = arith.constant -3 : i32
  %stop = arith.constant 6 : i32
  %stride = arith.constant 2 : i32
  %r:4 = scf.for %i = %start to %stop step %stride iter_args(%x = %a, %y = %b, %z = %a, %t = %s)
      -> (!vector, !vector, !vector, f64) : i32 {
    %p = arith.mulf %x, %z : !vector
    %next = math.sin %p : !vector
    %f = arith.sitofp %i : i32 to f64
    %u = math.fma %f, %s, %t : f64
    %v = math.cos %u : f64
    scf.yield %y, %next, %next, %v : !vector, !vector, !vector, f64
  }
  return %r#0, %r#1, %r#3 : !vector, !vector, f64
}

// The bound is an argument, so there may be no trips, and the lanes differ.
func.func @triangular_nest_in_place(%x: !vector, %n: index) -> !vector {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %stop = arith.addi %n, %c1 : index
  %y = scf.for %i = %c0 to %stop step %c1 iter_args(%outer = %x) -> !vector {
    %inner = scf.for %j = %c0 to %i step %c1 iter_args(%middle = %outer) -> !vector {
      %last = scf.for %k = %j to %n step %c1 iter_args(%t = %middle) -> !vector {
        %a = tensor.extract %t[%k] : !vector
        %b = tensor.extract %t[%i] : !vector
        %p = arith.mulf %a, %b : f64
        %c = math.cos %p : f64
        %u = tensor.insert %c into %t[%j] : !vector
        scf.yield %u : !vector
      }
      scf.yield %last : !vector
    }
    scf.yield %inner : !vector
  }
  return %y : !vector
}

func.func @branch_in_a_loop(%x: !vector, %w: !vector) -> !vector {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %x, %c0 : !vector
  %y = scf.for %i = %c0 to %n step %c1 iter_args(%t = %x) -> !vector {
    %a = tensor.extract %t[%i] : !vector
    %b = tensor.extract %w[%i] : !vector
    %less = arith.cmpf olt, %a, %b : f64
    %u = scf.if %less -> !vector {
      %first = tensor.extract %t[%c0] : !vector
      %p = arith.mulf %first, %b : f64
      %written = tensor.insert %p into %t[%i] : !vector
      scf.yield %written : !vector
    } else {
      %s = math.sin %t : !vector
      %q = arith.mulf %s, %w : !vector
      scf.yield %q : !vector
    }
    scf.yield %u : !vector
  }
  return %y : !vector
}

func.func @growing_carry(%seed: tensor<3xf64>) -> !vector {
  %x = tensor.cast %seed : tensor<3xf64> to !vector
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %y = scf.for %i = %c0 to %c3 step %c1 iter_args(%t = %x) -> !vector {
    %s = math.sin %t : !vector
    %longer = tensor.concat dim(0) %s, %x : (!vector, !vector) -> !vector
    scf.yield %longer : !vector
  }
  return %y : !vector
}

// The inner trip count depends on floats, and the test computes what the step uses.
func.func @while_in_a_loop(%x: f64, %rate: f64) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %floor = arith.constant 0.05 : f64
  %y = scf.for %i = %c0 to %c2 step %c1 iter_args(%t = %x) -> f64 {
    %r:2 = scf.while (%u = %t) : (f64) -> (f64, f64) {
      %shrunk = arith.mulf %u, %rate : f64
      %goes_on = arith.cmpf ogt, %shrunk, %floor : f64
      scf.condition(%goes_on) %shrunk, %u : f64, f64
    } do {
    ^bb0(%v: f64, %before: f64):
      %s = math.sin %v : f64
      scf.yield %s : f64
    }
    %next = arith.addf %r#1, %x : f64
    scf.yield %next : f64
  }
  return %y : f64
}

func.func @counted_while(%x: !vector) -> !vector {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c3 = arith.constant 3 : i32
  %r:2 = scf.while (%i = %c0, %t = %x) : (i32, !vector) -> (i32, !vector) {
    %goes_on = arith.cmpi slt, %i, %c3 : i32
    scf.condition(%goes_on) %i, %t : i32, !vector
  } do {
  ^bb0(%i: i32, %t: !vector):
    %next = arith.addi %i, %c1 : i32
    %p = math.powf %t, %x : !vector
    scf.yield %next, %p : i32, !vector
  }
  return %r#1 : !vector
}

func.func @forall(%x: tensor<3x4xf64>, %dest: tensor<3x4xf64>) -> tensor<3x4xf64> {
  %y = scf.forall (%i, %j) = (1, 0) to (3, 4) step (1, 2) shared_outs(%out = %dest) -> tensor<3x4xf64> {
    %at = affine.apply affine_map<(d) -> (d - 1)>(%i)
    %a = tensor.extract_slice %x[%at, %j] [1, 2] [1, 1] : tensor<3x4xf64> to tensor<2xf64>
    %b = tensor.extract_slice %out[%i, %j] [1, 2] [1, 1] : tensor<3x4xf64> to tensor<2xf64>
    %p = arith.mulf %a, %b : tensor<2xf64>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %p into %out[%i, %j] [1, 2] [1, 1] : tensor<2xf64> into tensor<3x4xf64>
    }
  }
  return %y : tensor<3x4xf64>
}

func.func private @cube(%x: f64) -> f64 {
  %square = arith.mulf %x, %x : f64
  %y = arith.mulf %square, %x : f64
  return %y : f64
}

func.func @unstructured_loop_with_calls(%x: f64) -> f64 {
  %limit = arith.constant 0.01 : f64
  cf.br ^test(%x : f64)
^test(%t: f64):
  %goes_on = arith.cmpf ogt, %t, %limit : f64
  cf.cond_br %goes_on, ^step, ^done
^step:
  %next = func.call @cube(%t) : (f64) -> f64
  cf.br ^test(%next : f64)
^done:
  %y = arith.addf %t, %x : f64
  return %y : f64
}

func.func @parallel_reductions(%x: tensor<3x4xf64>, %s: f64) -> (f64, f64) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %r:2 = scf.parallel (%i, %j) = (%c0, %c1) to (%c3, %c3) step (%c1, %c1) init (%s, %s) -> (f64, f64) {
    %v = tensor.extract %x[%i, %j] : tensor<3x4xf64>
    %e = math.exp %v : f64
    scf.reduce(%e, %v : f64, f64) {
    ^bb0(%a: f64, %b: f64):
      %sum = arith.addf %a, %b : f64
      scf.reduce.return %sum : f64
    }, {
    ^bb0(%a: f64, %b: f64):
      %product = arith.mulf %a, %b : f64
      scf.reduce.return %product : f64
    }
  }
  return %r#0, %r#1 : f64, f64
}

// How often each element shrinks depends on the tensor that the loops update.
func.func @updating_while_in_a_nest(%x: !vector) -> !vector {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %x, %c0 : !vector
  %floor = arith.constant 0.1 : f64
  %y = scf.for %i = %c0 to %n step %c1 iter_args(%outer = %x) -> !vector {
    %differs = arith.cmpi ne, %i, %c1 : index
    %next = scf.if %differs -> !vector {
      %shrunk = scf.while (%t = %outer) : (!vector) -> !vector {
        %v = tensor.extract %t[%i] : !vector
        %goes_on = arith.cmpf ogt, %v, %floor : f64
        scf.condition(%goes_on) %t : !vector
      } do {
      ^bb0(%t: !vector):
        %v = tensor.extract %t[%i] : !vector
        %rate = tensor.extract %t[%c1] : !vector
        %p = arith.mulf %v, %rate : f64
        %u = tensor.insert %p into %t[%i] : !vector
        scf.yield %u : !vector
      }
      scf.yield %shrunk : !vector
    } else {
      scf.yield %outer : !vector
    }
    scf.yield %next : !vector
  }
  return %y : !vector
}
