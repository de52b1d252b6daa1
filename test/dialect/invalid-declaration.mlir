// RUN: pullback-opt %s --split-input-file --verify-diagnostics

// The errors that every op gets from its declaration.

// An unknown op, with the nearest name.
func.func @case(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{did you mean 'ad.mean'?}}
  %0 = "ad.maen"(%x) : (tensor<2x3xf32>) -> tensor<f32>
  return
}

// -----

// An op in custom form.
func.func @case(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{write 'ad.mean' in generic form}}
  %0 = ad.mean %x : tensor<2x3xf32>
  return
}

// -----

// Too many operands.
func.func @case(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{op expects exactly 1 operands, but got 2}}
  %0 = "ad.mean"(%x, %x) : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<f32>
  return
}

// -----

// Too few results.
func.func @case(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{op expects exactly 1 results, but got 0}}
  "ad.mean"(%x) : (tensor<2x3xf32>) -> ()
  return
}

// -----

// A scalar for a tensor.
func.func @case(%x: f32) {
  // expected-error @+1 {{expected base type 'builtin.tensor' but got 'builtin.f32'}}
  %0 = "ad.mean"(%x) : (f32) -> f32
  return
}

// -----

// The wrong element type.
func.func @case(%x: tensor<2xi32>) {
  // expected-error @+1 {{'ad.mean' op expects 'input' to be a ranked tensor of floats, got tensor<2xi32>}}
  %0 = "ad.mean"(%x) : (tensor<2xi32>) -> tensor<i32>
  return
}

// -----

// An integer where floats of any shape would do.
func.func @case(%x: i32) {
  // expected-error @+1 {{expects 'input' to be a float or a ranked tensor of floats, got i32}}
  %0 = "ad.once_differentiable"(%x) : (i32) -> i32
  return
}

// -----

// The wrong result type.
func.func @case(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{'ad.mean' op expects 'result' to have type tensor<f32>, got tensor<2xf32>}}
  %0 = "ad.mean"(%x) : (tensor<2x3xf32>) -> tensor<2xf32>
  return
}

// -----

// A required attribute is absent.
func.func @case() {
  // expected-error @+1 {{attribute "of" is expected but not provided}}
  %0 = "ad.vjp"() : () -> (() -> ())
  return
}

// -----

// A misspelled attribute.
func.func @case(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{has no attribute 'axis'; its attributes are: axes, keepdim}}
  %0 = "ad.mean"(%x) {axis = 0} : (tensor<2x3xf32>) -> tensor<f32>
  return
}

// -----

// An attribute on an op that has none.
func.func @case() {
  // expected-error @+1 {{has no attribute 'every'; its attributes are: none}}
  "ad.checkpoint_loop"() {every = 2} : () -> ()
  return
}

// -----

// Not a list of integers.
func.func @case(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{expects 'axes' to be an array<i64>, got [0]}}
  %0 = "ad.mean"(%x) {axes = [0]} : (tensor<2x3xf32>) -> tensor<f32>
  return
}

// -----

// Not a flag.
func.func @case(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{expects 'keepdim' to be true or false, got 1 : i64}}
  %0 = "ad.mean"(%x) {keepdim = 1} : (tensor<2x3xf32>) -> tensor<f32>
  return
}

// -----

// Not an integer.
func.func private @f(f32, i32, tensor<4x2xf32>) -> f32
func.func @case() {
  // expected-error @+1 {{expects 'size' to be an integer, got 2.0}}
  %0 = "ad.vmap"() {of = @f, size = 2.0} : () -> (() -> ())
  return
}

// -----

// Not a list of axes.
func.func private @f(f32, i32, tensor<4x2xf32>) -> f32
func.func @case() {
  // expected-error @+1 {{expects 'in_axes' to be an array of integers and `unit`}}
  %0 = "ad.vmap"() {of = @f, in_axes = ["none"]} : () -> (() -> ())
  return
}

// -----

// Not a symbol.
func.func private @f(f32, i32, tensor<4x2xf32>) -> f32
func.func @case() {
  // expected-error @+1 {{expects 'of' to be a function symbol, got "f"}}
  %0 = "ad.vjp"() {of = "f"} : () -> (() -> ())
  return
}

// -----

// A symbol that does not exist.
func.func @case() {
  // expected-error @+1 {{names @g, which is not a function of this module}}
  %0 = "ad.vjp"() {of = @g} : () -> (() -> ())
  return
}

// -----

// A symbol that is not a function.
memref.global @g : memref<f32>
func.func @case() {
  // expected-error @+1 {{names @g, which is not a function of this module}}
  %0 = "ad.vjp"() {of = @g} : () -> (() -> ())
  return
}

// -----

// Every error is reported, not only the first.
func.func @case(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{out of range}}
  %0 = "ad.mean"(%x) {axes = array<i64: 2>} : (tensor<2x3xf32>) -> tensor<f32>
  // expected-error @+1 {{twice}}
  %1 = "ad.mean"(%x) {axes = array<i64: 0, 0>} : (tensor<2x3xf32>) -> tensor<f32>
  return
}
