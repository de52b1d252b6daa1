// RUN: pullback-opt %s --ad-normalize --ad-bufferize | filecheck %s --check-prefix=BUFFERS
// RUN: pullback-opt %s --ad-normalize --ad-bufferize --ad-reuse-carries --ad-plain-loops \
// RUN:   --ad-outline --ad-merge-kernels --ad-plan-memory | filecheck %s --check-prefix=PLANNED
// RUN: pullback-opt %s --ad-normalize --ad-bufferize --ad-deallocate \
// RUN:   | filecheck %s --check-prefix=FREED

// The result becomes an argument, and the last op writes straight into it.
// BUFFERS:     func.func @f(%{{.+}}: memref<9000xf64>, %[[OUT:.+]]: memref<9000xf64>)
// BUFFERS:       %[[TEMPORARY:.+]] = memref.alloc
// BUFFERS:       ins(%[[TEMPORARY]] : {{.+}} outs(%[[OUT]] :

// The temporary lies in the arena, and both equal loops call one kernel.
// PLANNED:     func.func @f(
// PLANNED-NOT:   memref.alloc
// PLANNED:       call @[[KERNEL:pullback.kernel.[0-9]+]](
// PLANNED-NEXT:  call @[[KERNEL]](
// PLANNED:     func.func private @[[KERNEL]]({{.+}} {llvm.noalias}, {{.+}} {llvm.noalias})

// The plain pipeline takes it from the heap, and gives it back.
// FREED:         call @pullback_acquire(
// FREED:         call @pullback_release(
#each = {
  indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]
}
!vector = tensor<9000xf64>

func.func @f(%x: !vector) -> !vector {
  %empty = tensor.empty() : !vector
  %y = linalg.generic #each ins(%x : !vector) outs(%empty : !vector) {
  ^bb0(%a: f64, %unused: f64):
    %b = math.sin %a : f64
    linalg.yield %b : f64
  } -> !vector
  %z = linalg.generic #each ins(%y : !vector) outs(%empty : !vector) {
  ^bb0(%a: f64, %unused: f64):
    %b = math.sin %a : f64
    linalg.yield %b : f64
  } -> !vector
  return %z : !vector
}
