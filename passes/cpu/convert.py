"""The last steps: whatever is left becomes loops, then branches, then the LLVM dialect."""

import math
from collections.abc import Callable

from mlir import ir

from pullback.passes.cpu.expansions import lower_dynamic_expansions
from pullback.passes.cpu.isolate import VARIABLE_PREFIX, is_entry
from pullback.passes.cpu.narrow_floats import (
    CONVERSIONS,
    convert_through_f32,
    define_bf16_rounding,
    fence_bf16_bits,
)
from pullback.passes.cpu.unwind import return_at_markers
from pullback.passes.declaration import Pass
from pullback.passes.support import types
from pullback.passes.support.expr import Expr, apply, exp
from pullback.passes.support.functions import Symbols, is_declaration, name_of
from pullback.passes.support.upstream import run_upstream
from pullback.passes.support.walk import before, body, by_name, ops, replace

_SOURCES = ("arith.bitcast", "arith.constant", "llvm.load", "memref.load", "vector.load")


class PlainLoops(Pass, flag="ad-plain-loops"):
    """Turns every linalg op that is still there into scalar loops."""

    def run(self, module: ir.Operation) -> None:
        run_upstream(module, "convert-linalg-to-loops")


class ConvertToLLVM(Pass, flag="ad-convert-to-llvm"):
    """Converts loops on buffers to the LLVM dialect."""

    def run(self, module: ir.Operation) -> None:
        found = by_name(module)
        lower_dynamic_expansions(found["memref.expand_shape"])
        sources = (op for name in (*CONVERSIONS, *_SOURCES) for op in found[name])
        has_bf16 = any(isinstance(types.element(op.result.type), ir.BF16Type) for op in sources)
        if has_bf16:
            define_bf16_rounding(Symbols(module))
        convert_through_f32([op for name in CONVERSIONS for op in found[name]])
        for name, expand in _EXPANSIONS.items():
            for op in found[name]:
                with before(op):
                    replace(op, [expand(Expr(op.operands[0]))])
        run_upstream(
            module,
            "func.func(lower-vector-multi-reduction,convert-vector-to-scf{full-unroll})",
            "math-extend-to-supported-types",
            "convert-math-to-funcs",
            "fold-memref-alias-ops",
            "expand-strided-metadata",
            "lower-affine",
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
            "convert-math-to-llvm{approximate-log1p=false}",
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
        if has_bf16:
            fence_bf16_bits(module)
        for op in ops(body(module)):
            # Weak, so that the functions of a module, compiled apart, can share one definition.
            if op.name == "llvm.mlir.global" and name_of(op).startswith(VARIABLE_PREFIX):
                op.attributes["linkage"] = ir.Attribute.parse("#llvm.linkage<weak>")


def _expm1(x: Expr) -> Expr:
    """Upstream's `exp(x) - 1` cancels near zero."""
    wide = x.astype(types.element(types.widened(x.type)))
    return (apply("math.tanh", wide * 0.5) * (exp(wide) + 1)).astype(x.element)


def _is_normal(x: Expr) -> Expr:
    least = {"f16": 2.0**-14, "f64": 2.0**-1022}.get(str(x.element), 2.0**-126)
    return (abs(x) >= least) & (abs(x) < math.inf)


# What upstream lowers badly, or not at all.
_EXPANSIONS: dict[str, Callable[[Expr], Expr]] = {
    "math.expm1": _expm1,
    "math.isinf": lambda x: abs(x).eq(math.inf),
    "math.isnormal": _is_normal,
}
