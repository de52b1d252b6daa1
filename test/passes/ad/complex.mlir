// RUN: pullback-opt %s --ad-vjp | filecheck %s
// RUN: pullback-opt %s --ad-vjp --ad-lower -o %t
// RUN: pullback-run %t --function f_vjp --input [0-4j,1j] 1 | filecheck %s --check-prefix=RESULT

// The adjoint keeps the complex types at its boundary, and computes on real parts inside.
// CHECK-LABEL: func.func @f_vjp(
// CHECK-SAME:    tensor<2xcomplex<f64>>, %{{.+}}: f64) -> (f64, tensor<2xcomplex<f64>>)
// CHECK-NOT:     complex.abs

// The gradient of the magnitude points away from the origin.
// RESULT: out0: f64 = 4
// RESULT: out1: tensor<2xcomplex<f64>> = [0.-1.j, 0.+0.j]
func.func @f(%z: tensor<2xcomplex<f64>>) -> f64 {
  %first = arith.constant 0 : index
  %x = tensor.extract %z[%first] : tensor<2xcomplex<f64>>
  %y = complex.abs %x : complex<f64>
  return %y : f64
}
