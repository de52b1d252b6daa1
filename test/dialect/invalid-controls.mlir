// RUN: pullback-opt %s --split-input-file --verify-diagnostics

// The errors of the controls.

// A control that changes the type.
func.func @case(%x: f32) {
  // expected-error @+1 {{'ad.stop_gradient' op expects 'result' to have type f32, got f64}}
  %0 = "ad.stop_gradient"(%x) : (f32) -> f64
  return
}

// -----

// More saved results than results.
func.func private @f(f32) -> (f32, f64)
func.func private @rule(f32) -> f32
func.func @case() {
  // expected-error @+1 {{cannot save 3 of the 2 result(s) of @f}}
  %0 = "ad.custom"() {forward = @f, saved = 3} : () -> ((f32) -> (f32, f64))
  return
}

// -----

// A reverse rule of the wrong type.
func.func private @f(f32) -> (f32, f64)
func.func private @rule(f32) -> f32
func.func @case() {
  // expected-error @+1 {{expects @rule to have type (f32, f32, f64, f32) -> f32, got (f32) -> f32}}
  %0 = "ad.custom"() {forward = @f, backward = @rule, saved = 1} : () -> ((f32) -> (f32, f64))
  return
}

// -----

// A forward rule of the wrong type.
func.func private @f(f32) -> (f32, f64)
func.func private @rule(f32) -> f32
func.func @case() {
  // expected-error @+1 {{expects @rule to have type (f32, f32, f64, f32) -> (f32, f64), got (f32) -> f32}}
  %0 = "ad.custom"() {forward = @f, jvp = @rule} : () -> ((f32) -> (f32, f64))
  return
}

// -----

// A checkpoint of another type than its function.
func.func private @f(f32) -> f32
func.func @case() {
  // expected-error @+1 {{expects 'function' to have type (f32) -> f32, got () -> ()}}
  %0 = "ad.checkpoint"() {of = @f} : () -> (() -> ())
  return
}

// -----

// Python gets only arrays and numbers.
func.func @case() {
  // expected-error @+1 {{expects numbers and ranked tensors of numbers, got memref<f32>}}
  %0 = "ad.python"() {callback = 0, type = (memref<f32>) -> ()} : () -> ((memref<f32>) -> ())
  return
}

// -----

// Nothing gives the size of the result.
func.func @case() {
  // expected-error @+1 {{expects a last 'index' argument for each dynamic size}}
  %0 = "ad.python"() {callback = 0, type = (f32) -> tensor<?xf32>} : () -> ((f32) -> tensor<?xf32>)
  return
}

// -----

// An unknown way to batch.
func.func @case() {
  // expected-error @+1 {{expects 'batching' to be one of sequential}}
  %0 = "ad.python"() {callback = 0, type = () -> (), batching = "all"} : () -> (() -> ())
  return
}
