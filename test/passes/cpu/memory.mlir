// RUN: pullback-opt %s --ad-isolate --ad-bufferize -o %t
// RUN: filecheck %s --check-prefix=BUFFERS < %t
// RUN: pullback-opt %t --ad-reuse-carries | filecheck %s --check-prefix=CARRIES
// RUN: pullback-opt %t --ad-deallocate | filecheck %s --check-prefix=FREED
// RUN: pullback-opt %t --ad-reuse-carries --ad-plain-loops --ad-plan-memory \
// RUN:   | filecheck %s --check-prefix=PLANNED

// A result of static shape becomes a trailing argument, and the real arguments are only read.
// BUFFERS:      @pullback_entry_iterate(%[[X:.+]]: memref<8xf64>, %{{.+}}: index, %[[OUT:.+]]: memref<8xf64>)
// BUFFERS-NOT:    outs(%[[X]] :
// BUFFERS:        scf.for {{.*}} -> (memref<8xf64>)
// BUFFERS-NOT:    outs(%[[X]] :
// BUFFERS:        outs(%[[OUT]] :

// The loop keeps its state in one buffer, and so carries none.
// CARRIES:      scf.for
// CARRIES-NOT:    iter_args
// CARRIES:      return

// Without a plan, each iteration asks the heap for a block.
// FREED:      scf.for
// FREED:        call @pullback_recycle
// FREED:      call @pullback_sweep

// With one, no iteration does.
// PLANNED-NOT: linalg.
// PLANNED:     scf.for {{.*}} to %arg1
// PLANNED-NOT:   {{call @pullback_acquire|call @pullback_recycle|memref.alloc|linalg.generic}}
// PLANNED:     return
func.func @iterate(%x: tensor<8xf64>, %n: index) -> tensor<8xf64> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y = scf.for %i = %c0 to %n step %c1 iter_args(%t = %x) -> tensor<8xf64> {
    %empty = tensor.empty() : tensor<8xf64>
    %reversed = linalg.generic {indexing_maps = [affine_map<(k) -> (7 - k)>, affine_map<(k) -> (k)>],
                                iterator_types = ["parallel"]}
        ins(%t : tensor<8xf64>) outs(%empty : tensor<8xf64>) {
    ^bb0(%a: f64, %old: f64):
      %square = arith.mulf %a, %a : f64
      linalg.yield %square : f64
    } -> tensor<8xf64>
    scf.yield %reversed : tensor<8xf64>
  }
  return %y : tensor<8xf64>
}
