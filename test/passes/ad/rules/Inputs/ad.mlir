!vector = tensor<?xf64>
!matrix = tensor<?x?xf64>
!cube = tensor<?x2x?xf64>

func.func @means(%x: !cube) -> (tensor<f64>, tensor<1x2x1xf64>, !cube) {
  %squared = arith.mulf %x, %x : !cube
  %all = "ad.mean"(%squared) : (!cube) -> tensor<f64>
  %some = "ad.mean"(%squared) {axes = array<i64: -1, 0>, keepdim} : (!cube) -> tensor<1x2x1xf64>
  %none = "ad.mean"(%x) {axes = array<i64>} : (!cube) -> !cube
  return %all, %some, %none : tensor<f64>, tensor<1x2x1xf64>, !cube
}

// Five indices into three positions repeat.
func.func @gather_and_scatters(%x: !cube, %i: tensor<5xi32>, %j: tensor<5xi32>) -> (!cube, !cube) {
  %read = "ad.gather"(%x, %i, %j) {axes = array<i64: -1, 0>}
      : (!cube, tensor<5xi32>, tensor<5xi32>) -> tensor<5x2xf64>
  %changed = math.sin %read : tensor<5x2xf64>
  %added = "ad.scatter_add"(%x, %changed, %j, %j) {axes = array<i64: 0, 2>}
      : (!cube, tensor<5x2xf64>, tensor<5xi32>, tensor<5xi32>) -> !cube
  %written = "ad.scatter"(%x, %changed, %i, %i) {axes = array<i64: 0, 2>}
      : (!cube, tensor<5x2xf64>, tensor<5xi32>, tensor<5xi32>) -> !cube
  return %added, %written : !cube, !cube
}

// With these options, the derivative is the true one.
func.func @lookups(%table: !matrix, %at: tensor<2x2xi64>) -> tensor<2x2x?xf64> {
  %same = "ad.embedding_renorm"(%table, %at) {max_norm = 9.0} : (!matrix, tensor<2x2xi64>) -> !matrix
  %rows = "ad.embedding"(%same, %at) {max_norm = 9.0, norm_type = 1.5}
      : (!matrix, tensor<2x2xi64>) -> tensor<2x2x?xf64>
  %passed = "ad.stop_gradient"(%rows) {reverse = false, forward = false}
      : (tensor<2x2x?xf64>) -> tensor<2x2x?xf64>
  %y = math.exp %passed : tensor<2x2x?xf64>
  return %y : tensor<2x2x?xf64>
}

func.func private @exp(%x: !vector, %n: i32) -> !vector {
  %y = math.exp %x : !vector
  return %y : !vector
}

// The rule calls the custom function again, so the two refer to each other.
func.func private @times_exp(%x: !vector, %n: i32, %y: !vector, %d: !vector) -> !vector {
  %f = "ad.custom"() {forward = @exp, backward = @times_exp, jvp = @times_exp} : () -> ((!vector, i32) -> !vector)
  %again = func.call_indirect %f(%x, %n) : (!vector, i32) -> !vector
  %r = arith.mulf %d, %again : !vector
  return %r : !vector
}

func.func @custom(%x: !vector, %n: i32) -> !vector {
  %f = "ad.custom"() {forward = @exp, backward = @times_exp, jvp = @times_exp} : () -> ((!vector, i32) -> !vector)
  %y = func.call_indirect %f(%x, %n) : (!vector, i32) -> !vector
  %z = math.sin %y : !vector
  return %z : !vector
}

func.func private @block(%x: !vector, %y: !vector) -> (!vector, !vector) {
  %p = arith.mulf %x, %y : !vector
  %t = math.tanh %p : !vector
  return %t, %x : !vector, !vector
}

func.func @checkpointed_call(%x: !vector) -> !vector {
  %f = "ad.checkpoint"() {of = @block} : () -> ((!vector, !vector) -> (!vector, !vector))
  %a:2 = func.call_indirect %f(%x, %x) : (!vector, !vector) -> (!vector, !vector)
  %b:2 = func.call_indirect %f(%a#0, %a#1) : (!vector, !vector) -> (!vector, !vector)
  return %b#0 : !vector
}

func.func @checkpointed_loop(%x: !vector, %w: !vector) -> !vector {
  %start = arith.constant 1 : index
  %stop = arith.constant 22 : index
  %stride = arith.constant 2 : index
  %y = scf.for %i = %start to %stop step %stride iter_args(%t = %x) -> !vector {
    "ad.checkpoint_loop"() : () -> ()
    %s = math.sin %t : !vector
    %next = arith.addf %s, %w : !vector
    scf.yield %next : !vector
  }
  return %y : !vector
}

func.func @sorted(%x: !vector) -> !vector {
  %order = "ad.argsort"(%x) : (!vector) -> tensor<?xi64>
  %y = "ad.gather"(%x, %order) {axes = array<i64: 0>} : (!vector, tensor<?xi64>) -> !vector
  return %y : !vector
}

func.func @scales(%d: !vector, %x: !vector) -> !vector {
  %product = "ad.scale"(%d, %x) : (!vector, !vector) -> !vector
  %quotient = "ad.scale"(%product, %d) {mask = "divide strict"} : (!vector, !vector) -> !vector
  %signed = "ad.scale"(%quotient, %d) {mask = "signed_derivative signed_result"}
      : (!vector, !vector) -> !vector
  return %signed : !vector
}

func.func @beside_a_kink(%d: f64, %x: f64) -> f64 {
  %holds = arith.cmpf uno, %x, %x : f64
  %marked = "ad.kink"(%d, %x, %holds) : (f64, f64, i1) -> f64
  %product = "ad.scale"(%marked, %x) {mask = "before_kink"} : (f64, f64) -> f64
  return %product : f64
}

// With sizes that are known, the lanes of a batch run in lockstep.
func.func private @square(%x: f64) -> f64 {
  %y = arith.mulf %x, %x : f64
  return %y : f64
}

func.func private @square_rule(%x: f64, %y: f64, %d: f64) -> f64 {
  %half = arith.mulf %x, %d : f64
  %whole = arith.addf %half, %half : f64
  return %whole : f64
}

func.func @of_known_size(%x: f64, %table: tensor<3x2xf64>, %keys: tensor<3xf64>) -> (f64, tensor<3x2xf64>) {
  %recomputed = "ad.checkpoint"() {of = @square} : () -> ((f64) -> f64)
  %custom = "ad.custom"() {forward = @square, backward = @square_rule, jvp = @square_rule} : () -> ((f64) -> f64)
  %y = func.call_indirect %custom(%x) : (f64) -> f64
  %a = func.call_indirect %recomputed(%y) : (f64) -> f64
  %order = "ad.argsort"(%keys) : (tensor<3xf64>) -> tensor<3xi64>
  %rows = "ad.embedding"(%table, %order) : (tensor<3x2xf64>, tensor<3xi64>) -> tensor<3x2xf64>
  return %a, %rows : f64, tensor<3x2xf64>
}
