// RUN: pullback-opt %s --ad-vjp="wrt=0,1,3" --ad-lower | filecheck %s
// RUN: pullback-opt %s --ad-vjp="wrt=0,1,3 mask=false" | filecheck %s
// RUN: pullback-opt %s --ad-vjp --ad-lower | pullback-run - --function f_vjp --input [[1,2]] [[3],[4]] [[0]] [5] [0] [1] | filecheck %s --check-prefix=RESULT

// The adjoint of a named contraction is one, so other compilers give it their kernels.
// CHECK-LABEL: func.func @f_vjp(
// CHECK:         linalg.contract
// CHECK:         linalg.matmul indexing_maps
// CHECK:         linalg.matmul indexing_maps

// RESULT: [15., 20.]
// RESULT: out4: {{.*}}[11.]
func.func @f(%a: tensor<?x?xf64>, %b: tensor<?x?xf64>, %c: tensor<?x?xf64>, %x: tensor<?xf64>, %y: tensor<?xf64>) -> tensor<?xf64> {
  %0 = linalg.matmul ins(%a, %b : tensor<?x?xf64>, tensor<?x?xf64>) outs(%c : tensor<?x?xf64>) -> tensor<?x?xf64>
  %1 = linalg.matvec ins(%0, %x : tensor<?x?xf64>, tensor<?xf64>) outs(%y : tensor<?xf64>) -> tensor<?xf64>
  return %1 : tensor<?xf64>
}
