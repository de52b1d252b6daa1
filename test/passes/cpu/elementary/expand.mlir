// RUN: env PULLBACK_TARGET=avx2 pullback-opt %s --ad-expand-elementary | filecheck %s

// Each function is defined once per type, however often it is used. Narrow floats use f32's.
// CHECK-LABEL: func.func @shared(
// CHECK:         call @pullback.exp.8xf32(
// CHECK:         call @pullback.exp.8xf32(
// CHECK:         arith.extf
// CHECK-NEXT:    call @pullback.tanh.f32(
// CHECK-NEXT:    arith.truncf
func.func @shared(%v: vector<8xf32>, %h: f16) -> (vector<8xf32>, f16) {
  %a = math.exp %v : vector<8xf32>
  %b = math.exp %a : vector<8xf32>
  %t = math.tanh %h : f16
  return %b, %t : vector<8xf32>, f16
}

// A small whole power is multiplied out.
// CHECK-LABEL: func.func @cube(
// CHECK-SAME:    %[[X:[a-z0-9]+]]: f64
// CHECK:         %[[SQUARE:.+]] = arith.mulf %[[X]], %[[X]]
// CHECK-NEXT:    %[[CUBE:.+]] = arith.mulf %[[SQUARE]], %[[X]]
// CHECK-NEXT:    return %[[CUBE]]
func.func @cube(%x: f64) -> f64 {
  %three = arith.constant 3 : i32
  %y = math.fpowi %x, %three : f64, i32
  return %y : f64
}

// The definitions have no branches.
// CHECK:     func.func private @pullback.exp.8xf32(
// CHECK-NOT:   scf.if
// CHECK-NOT:   math.exp
