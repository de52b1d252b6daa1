// RUN: pullback-opt %s | filecheck %s
// CHECK-NOT: tm_tensor

// RUN: pullback-run %s --function products --input [[1,2,3],[4,5,6]] [2,1] --check-grad | filecheck %s --check-prefix=SCAN
// SCAN:      {{.*}}[ 1., 2., 6.],
// SCAN-NEXT:  [ 4., 20., 120.]]
// SCAN:      {{.*}}[ 2., 2., 4.],
// SCAN-NEXT:  [ 1., 4., 20.]]
// SCAN:      [ 4., 20.]
func.func @products(%x: tensor<?x?xf64>, %first: tensor<?xf64>) -> (tensor<?x?xf64>, tensor<?x?xf64>, tensor<?xf64>) {
  %0:2 = "tm_tensor.scan"(%x, %x, %first) <{dimension = 1 : i64, inclusive = true}> ({
  ^bb0(%so_far: f64, %element: f64):
    %product = arith.mulf %so_far, %element : f64
    "tm_tensor.yield"(%product) : (f64) -> ()
  }) : (tensor<?x?xf64>, tensor<?x?xf64>, tensor<?xf64>) -> (tensor<?x?xf64>, tensor<?xf64>)
  %1:2 = "tm_tensor.scan"(%x, %x, %first) <{dimension = 1 : i64, inclusive = false}> ({
  ^bb0(%so_far: f64, %element: f64):
    %product = arith.mulf %so_far, %element : f64
    "tm_tensor.yield"(%product) : (f64) -> ()
  }) : (tensor<?x?xf64>, tensor<?x?xf64>, tensor<?xf64>) -> (tensor<?x?xf64>, tensor<?xf64>)
  return %0#0, %1#0, %1#1 : tensor<?x?xf64>, tensor<?x?xf64>, tensor<?xf64>
}

// RUN: pullback-run %s --function subtract_rows --input [[[1,2]],[[3,4]]] [[1],[1]] [[1,1],[9,9]] --check-grad | filecheck %s --check-prefix=SCATTER
// SCATTER:      {{.*}}[1., 1.],
// SCATTER-NEXT:  [5., 3.]]
func.func @subtract_rows(%rows: tensor<2x1x2xf64>, %at: tensor<2x1xi64>, %x: tensor<2x2xf64>) -> tensor<2x2xf64> {
  %0 = "tm_tensor.scatter"(%rows, %at, %x) <{dimension_map = array<i64: 0>, unique_indices = false}> ({
  ^bb0(%update: f64, %old: f64):
    %new = arith.subf %old, %update : f64
    "tm_tensor.yield"(%new) : (f64) -> ()
  }) : (tensor<2x1x2xf64>, tensor<2x1xi64>, tensor<2x2xf64>) -> tensor<2x2xf64>
  return %0 : tensor<2x2xf64>
}

// Equal keys keep their order.
// RUN: pullback-run %s --function descending --input [[1,5],[3,4],[3,6]] [[0,0],[1,1],[2,2]] | filecheck %s --check-prefix=SORT
// RUN: pullback-run %s --function descending --input [[1,5],[3,4],[2,6]] [[0,0],[1,1],[2,2]] --check-grad
// SORT:      {{.*}}[3., 6.],
// SORT-NEXT:  [3., 5.],
// SORT-NEXT:  [1., 4.]]
// SORT:      {{.*}}[1, 2],
// SORT-NEXT:  [2, 0],
// SORT-NEXT:  [0, 1]]
func.func @descending(%x: tensor<3x2xf64>, %places: tensor<3x2xi64>) -> (tensor<3x2xf64>, tensor<3x2xi64>) {
  %0:2 = "tm_tensor.sort"(%x, %places) <{dimension = 0 : i64}> ({
  ^bb0(%a: f64, %b: f64, %i: i64, %j: i64):
    %stays = arith.cmpf oge, %a, %b : f64
    "tm_tensor.yield"(%stays) : (i1) -> ()
  }) : (tensor<3x2xf64>, tensor<3x2xi64>) -> (tensor<3x2xf64>, tensor<3x2xi64>)
  return %0#0, %0#1 : tensor<3x2xf64>, tensor<3x2xi64>
}
