"""Reducing the variety of ops that later stages must know."""

from mlir import ir

from pullback.passes.cpu.host_calls import erase_unused_calls
from pullback.passes.declaration import Pass
from pullback.passes.support.functions import Symbols
from pullback.passes.support.upstream import run_upstream


class Normalize(Pass, flag="ad-normalize"):
    """Rewrites elementwise ops on tensors as linalg, and cleans up."""

    def run(self, module: ir.Operation) -> None:
        run_upstream(module, "convert-elementwise-to-linalg", "canonicalize", "cse")
        while erase_unused_calls(Symbols(module)):
            run_upstream(module, "canonicalize", "symbol-dce")
