"""Reducing the variety of ops that later stages must know."""

from mlir import ir

from pullback.dialect.controls import StopGradient
from pullback.dialect.errors import Unsupported
from pullback.dialect.masks import Mask, Scale
from pullback.passes.analysis.effects import Effects
from pullback.passes.builders.masks import factors, on_elements, scale
from pullback.passes.cpu.host.host_calls import routine_calls
from pullback.passes.cpu.llvm.narrow_floats import accumulate_in_f32, round_as_told
from pullback.passes.declaration import Pass
from pullback.passes.ir import types
from pullback.passes.ir.control import Values
from pullback.passes.ir.functions import Symbols
from pullback.passes.ir.rewrite import Pattern, rewrite
from pullback.passes.ir.upstream import run_upstream
from pullback.passes.normalize.composites import COMPOSITES
from pullback.passes.normalize.dce import remove_dead_code
from pullback.passes.normalize.parallel_loops import in_order


def _scale_elements(op: ir.Operation) -> Values | None:
    is_tensor = types.is_tensor(op.result.type)
    return [on_elements(scale, *factors(op), Mask.of(op))] if is_tensor else None


_SIMPLER: dict[str, Pattern] = COMPOSITES | {
    "scf.forall": in_order,
    "scf.parallel": in_order,
    StopGradient.name: lambda op: list(op.operands),
}
_VARIANTS: dict[str, Pattern] = {Scale.name: _scale_elements, "arith.truncf": round_as_told}


def _simplified(op: ir.Operation) -> Values | None:
    if op.name in _VARIANTS:
        return _VARIANTS[op.name](op)
    if (values := _SIMPLER[op.name](op)) is None:
        raise Unsupported.at(
            op, f"cannot compile '{op.name}' on a tensor of unknown rank; give it a ranked type"
        )
    return values


class Normalize(Pass, flag="ad-normalize"):
    """Rewrites elementwise ops, softmax, `scf.forall` and the like as linalg and `scf.for`.

    Sums of f16 and bf16 get an f32 accumulator, and unused calls to LAPACK go.
    """

    def run(self, module: ir.Operation) -> None:
        rewrite(module, _SIMPLER | _VARIANTS, _simplified)
        run_upstream(module, "convert-elementwise-to-linalg", "affine-expand-index-ops")
        accumulate_in_f32(module)
        if routine_calls(symbols := Symbols(module)):  # upstream keeps every external call
            for function in symbols.functions():
                remove_dead_code(function, Effects(symbols))
