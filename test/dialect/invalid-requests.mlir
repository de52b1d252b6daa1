// RUN: pullback-opt %s --split-input-file --verify-diagnostics

// The errors of the requests.

// An argument past the last.
func.func private @f(f32, i32, tensor<4x2xf32>) -> f32
func.func @case() {
  // expected-error @+1 {{cannot differentiate for argument 3: @f has 3 argument(s)}}
  %0 = "ad.vjp"() {of = @f, wrt = array<i64: 3>} : () -> (() -> ())
  return
}

// -----

// A negative argument.
func.func private @f(f32, i32, tensor<4x2xf32>) -> f32
func.func @case() {
  // expected-error @+1 {{'ad.jvp' op cannot differentiate for argument -1}}
  %0 = "ad.jvp"() {of = @f, wrt = array<i64: -1>} : () -> (() -> ())
  return
}

// -----

// An integer argument.
func.func private @f(f32, i32, tensor<4x2xf32>) -> f32
func.func @case() {
  // expected-error @+1 {{argument 1 of @f: i32 is not a float or a ranked tensor of floats}}
  %0 = "ad.grad"() {of = @f, wrt = array<i64: 1>} : () -> (() -> ())
  return
}

// -----

// An argument twice.
func.func private @f(f32, i32, tensor<4x2xf32>) -> f32
func.func @case() {
  // expected-error @+1 {{lists argument 0 twice in 'wrt'}}
  %0 = "ad.vjp"() {of = @f, wrt = array<i64: 0, 0>} : () -> (() -> ())
  return
}

// -----

// A sparse gradient that was not asked for.
func.func private @f(f32, i32, tensor<4x2xf32>) -> f32
func.func @case() {
  // expected-error @+1 {{lists argument 2 in 'sparse' but not in 'wrt'}}
  %0 = "ad.vjp"() {of = @f, wrt = array<i64: 0>, sparse = array<i64: 2>} : () -> (() -> ())
  return
}

// -----

// A sparse gradient of a scalar.
func.func private @f(f32, i32, tensor<4x2xf32>) -> f32
func.func @case() {
  // expected-error @+1 {{cannot give argument 0 a sparse gradient: f32 has no rows}}
  %0 = "ad.vjp"() {of = @f, sparse = array<i64: 0>} : () -> (() -> ())
  return
}

// -----

// The gradient of a vector.
func.func private @f(f32) -> tensor<2xf32>
func.func @case() {
  // expected-error @+1 {{expects @f to return one float scalar, got (tensor<2xf32>); use 'ad.vjp'}}
  %0 = "ad.grad"() {of = @f} : () -> (() -> ())
  return
}

// -----

// The gradient of two results.
func.func private @f(f32) -> (f32, f32)
func.func @case() {
  // expected-error @+1 {{expects @f to return one float scalar, got (f32, f32)}}
  %0 = "ad.grad"() {of = @f} : () -> (() -> ())
  return
}

// -----

// The gradient of an integer.
func.func private @f(f32) -> i32
func.func @case() {
  // expected-error @+1 {{expects @f to return one float scalar, got (i32)}}
  %0 = "ad.grad"() {of = @f} : () -> (() -> ())
  return
}

// -----

// The message spells out the right type.
func.func private @f(f32) -> f64
func.func @case() {
  // expected-error @+1 {{expects 'transformed' to have type (f32, f64) -> (f64, f32), got () -> ()}}
  %0 = "ad.vjp"() {of = @f} : () -> (() -> ())
  return
}

// -----

// Too few axes.
func.func private @f(f32, i32, tensor<4x2xf32>) -> f32
func.func @case() {
  // expected-error @+1 {{expects an axis for each of the 3 argument(s) of @f, got 1}}
  %0 = "ad.vmap"() {of = @f, in_axes = [0]} : () -> (() -> ())
  return
}

// -----

// An axis past the rank.
func.func private @f(f32, i32, tensor<4x2xf32>) -> f32
func.func @case() {
  // expected-error @+1 {{cannot put the batch on axis 3 of a value of rank 2}}
  %0 = "ad.vmap"() {of = @f, in_axes = [0, unit, 3]} : () -> (() -> ())
  return
}

// -----

// A negative batch size.
func.func private @f(f32, i32, tensor<4x2xf32>) -> f32
func.func @case() {
  // expected-error @+1 {{expects a batch size of at least 0, got -1}}
  %0 = "ad.vmap"() {of = @f, size = -1} : () -> (() -> ())
  return
}

// -----

// Nothing gives the batch size.
func.func private @f(f32, i32, tensor<4x2xf32>) -> f32
func.func @case() {
  // expected-error @+1 {{needs a batched argument or a 'size'}}
  %0 = "ad.vmap"() {of = @f, in_axes = [unit, unit, unit]} : () -> (() -> ())
  return
}

// -----

// A type with no batched form.
func.func private @f(memref<f32>)
func.func @case() {
  // expected-error @+1 {{cannot batch a value of type memref<f32>}}
  %0 = "ad.vmap"() {of = @f} : () -> (() -> ())
  return
}

// -----

// More auxiliary results than results.
func.func private @f(f32) -> f32
func.func @case() {
  // expected-error @+1 {{has 'aux' 2, but @f has 1 result(s)}}
  %0 = "ad.vjp"() {of = @f, aux = 2} : () -> (() -> ())
  return
}
