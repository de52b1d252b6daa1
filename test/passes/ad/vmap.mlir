// RUN: pullback-opt %s --ad-vmap="func=apply in-axes=none,0" | filecheck %s
// RUN: pullback-opt %s --ad-vmap="func=apply in-axes=none,1 size=7 name=g" | filecheck %s --check-prefix=SIZED
// RUN: pullback-opt %s --ad-vmap="func=iterate in-axes=0,none" | filecheck %s --check-prefix=SHARED
// RUN: pullback-opt %s --ad-vmap="func=iterate" | filecheck %s --check-prefix=OWN

// A linalg op gains a parallel loop. What all lanes share is computed once.
// CHECK-LABEL: func.func @apply_vmap(
// CHECK-SAME:    tensor<2x3xf32>, %{{.+}}: tensor<?x3xf32>) -> tensor<?x2xf32>
// CHECK:         math.exp %{{.+}} : tensor<2x3xf32>
// CHECK-NOT:     scf.for
// CHECK:         linalg.matmul

// SIZED: func.func @g(%{{.+}}: tensor<2x3xf32>, %{{.+}}: tensor<3x7xf32>) -> tensor<7x2xf32>
func.func @apply(%w: tensor<2x3xf32>, %x: tensor<3xf32>) -> tensor<2xf32> {
  %zero = arith.constant dense<0.0> : tensor<2xf32>
  %positive = math.exp %w : tensor<2x3xf32>
  %y = linalg.matvec ins(%positive, %x : tensor<2x3xf32>, tensor<3xf32>)
      outs(%zero : tensor<2xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// Lanes that share a loop's bounds run it in lockstep.
// SHARED-LABEL: func.func @iterate_vmap(
// SHARED:         scf.for {{.*}} -> (tensor<?xf64>)
// SHARED-NOT:     scf.for

// Otherwise each runs its own.
// OWN-LABEL: func.func @iterate_vmap(
// OWN:         scf.for {{.*}} -> (tensor<?xf64>)
// OWN:           scf.for {{.*}} -> (f64)
func.func @iterate(%x: f64, %n: index) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y = scf.for %i = %c0 to %n step %c1 iter_args(%t = %x) -> f64 {
    %next = math.sin %t : f64
    scf.yield %next : f64
  }
  return %y : f64
}
