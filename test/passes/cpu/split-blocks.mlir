// RUN: sh -c 'echo "func.func @chain(%v0: f64) -> f64 {"; i=0; while [ $i -lt 5000 ]; do \
// RUN:   echo "%v$((i + 1)) = arith.mulf %v$i, %v0 : f64"; i=$((i + 1)); done; \
// RUN:   echo "return %v5000 : f64 }"' | pullback-opt --ad-split-blocks | filecheck %s

// The arithmetic of a very long block moves into several short functions.
// CHECK-LABEL: func.func @chain(
// CHECK-NOT:     arith.mulf
// CHECK:         call @
// CHECK-NOT:     arith.mulf
// CHECK:         call @
// CHECK:       func.func private
// CHECK:         arith.mulf
