"""Freeing buffers as upstream does, for the plain pipeline."""

from mlir import ir

from pullback.passes.cpu.booleans import store_booleans_as_bytes
from pullback.passes.cpu.bufferize import expand_copies
from pullback.passes.declaration import Pass
from pullback.passes.support.upstream import run_upstream


class Deallocate(Pass, flag="ad-deallocate"):
    """Frees each buffer by upstream's ownership analysis."""

    def run(self, module: ir.Operation) -> None:
        run_upstream(
            module,
            "func.func(buffer-loop-hoisting)",
            "buffer-deallocation-pipeline",
            "convert-bufferization-to-memref",
        )
        expand_copies(module)
        store_booleans_as_bytes(module)  # in the helper that upstream adds
