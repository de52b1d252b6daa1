"""Reducing the variety of ops that later stages must know."""

from mlir import ir

from pullback.dialect.errors import Unsupported
from pullback.passes.ad.engine.prepare import lower
from pullback.passes.ad.engine.registry import RULES
from pullback.passes.ad.rules.scf_expansions import in_order
from pullback.passes.cpu.host.host_calls import erase_unused_calls
from pullback.passes.cpu.llvm.narrow_floats import accumulate_in_f32
from pullback.passes.declaration import Pass
from pullback.passes.ir.upstream import run_upstream
from pullback.passes.ir.walk import before, replace, walk

_LOWERED = frozenset(
    {
        *("ad.stop_gradient", "arith.scaling_extf", "arith.scaling_truncf", "linalg.softmax"),
        *("math.clampf", "math.sincos", "scf.forall", "scf.parallel"),
        *("tensor.generate", "tensor.rank", "tensor.reshape", "tensor.splat"),
    }
)


class Normalize(Pass, flag="ad-normalize"):
    """Rewrites elementwise ops, softmax, `scf.forall` and the like as linalg and `scf.for`.

    Sums of f16 and bf16 get an f32 accumulator, and unused calls to LAPACK go.
    """

    def run(self, module: ir.Operation) -> None:
        while pending := [op for op in walk(module) if op.name in _LOWERED]:
            for op in reversed(pending):
                with before(op):
                    is_loop = op.name.startswith("scf.")
                    values = in_order(op) if is_loop else lower(op, RULES[op.name])
                if values is None:
                    raise Unsupported.at(
                        op, f"cannot compile '{op.name}' on a tensor of unknown rank"
                    )
                replace(op, values)
        run_upstream(module, "convert-elementwise-to-linalg", "affine-expand-index-ops")
        accumulate_in_f32(module)
        erase_unused_calls(module)
