"""The last steps: whatever is left becomes loops, then branches, then the LLVM dialect."""

from mlir import ir

from pullback.passes.cpu.expansions import lower_dynamic_expansions
from pullback.passes.cpu.isolate import VARIABLE_PREFIX, is_entry
from pullback.passes.cpu.unwind import return_at_markers
from pullback.passes.declaration import Pass
from pullback.passes.support.functions import Symbols, is_declaration, name_of
from pullback.passes.support.upstream import run_upstream
from pullback.passes.support.walk import body, ops


class PlainLoops(Pass, flag="ad-plain-loops"):
    """Turns every linalg op that is still there into scalar loops."""

    def run(self, module: ir.Operation) -> None:
        run_upstream(module, "convert-linalg-to-loops")


class ConvertToLLVM(Pass, flag="ad-convert-to-llvm"):
    """Converts loops on buffers to the LLVM dialect."""

    def run(self, module: ir.Operation) -> None:
        lower_dynamic_expansions(module)
        run_upstream(
            module,
            "func.func(lower-vector-multi-reduction,convert-vector-to-scf{full-unroll})",
            "convert-math-to-funcs",
            "fold-memref-alias-ops",
            "expand-strided-metadata",
            "lower-affine",
            "math-extend-to-supported-types",
            "arith-emulate-unsupported-floats{source-types=bf16 target-type=f32}",
            "convert-scf-to-cf",
        )
        return_at_markers(module)
        for function in Symbols(module).functions():
            if not is_entry(function) and not is_declaration(function):
                function.attributes["llvm.linkage"] = ir.Attribute.parse("#llvm.linkage<internal>")
        run_upstream(
            module,
            "arith-expand{include-bf16}",
            "convert-vector-to-llvm",
            "convert-math-to-llvm",
            "convert-math-to-libm",
            "convert-vector-to-llvm",
            "finalize-memref-to-llvm",
            "convert-func-to-llvm",
            "convert-arith-to-llvm",
            "convert-index-to-llvm",
            "convert-cf-to-llvm",
            "convert-ub-to-llvm",
            "reconcile-unrealized-casts",
        )
        for op in ops(body(module)):
            # Weak, so that the functions of a module, compiled apart, can share one definition.
            if op.name == "llvm.mlir.global" and name_of(op).startswith(VARIABLE_PREFIX):
                op.attributes["linkage"] = ir.Attribute.parse("#llvm.linkage<weak>")
