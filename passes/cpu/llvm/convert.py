"""The last steps: whatever is left becomes loops, then branches, then the LLVM dialect."""

import math
from collections.abc import Callable, Iterator

from mlir import ir

from pullback.dialect import traits
from pullback.passes.cpu.abi.symbols import VARIABLE_PREFIX, is_entry
from pullback.passes.cpu.host.unwind import return_at_markers
from pullback.passes.cpu.llvm.expansions import lower_dynamic_expansions, restore_empty_strides
from pullback.passes.cpu.llvm.narrow_floats import (
    convert_through_f32,
    define_bf16_rounding,
    fence_bf16_bits,
)
from pullback.passes.declaration import Pass
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, apply, exp
from pullback.passes.ir.functions import Symbols, is_declaration, name_of
from pullback.passes.ir.upstream import run_upstream
from pullback.passes.ir.walk import before, body, by_name, ops, replace

_SOURCES = ("arith.bitcast", "arith.constant", "llvm.load", "memref.load", "vector.load")
_INTRINSICS = {
    f"math.{name}"
    for name in (
        *("absf", "absi", "ceil", "copysign", "cos", "ctlz", "exp", "floor", "fma", "log"),
        *("powf", "roundeven", "rsqrt", "sin", "sqrt", "tanh", "trunc"),
    )
}


class PlainLoops(Pass, flag="ad-plain-loops"):
    """Turns every linalg op that is still there into scalar loops."""

    def run(self, module: ir.Operation) -> None:
        run_upstream(module, "convert-linalg-to-loops")


class ConvertToLLVM(Pass, flag="ad-convert-to-llvm"):
    """Converts loops on buffers to the LLVM dialect."""

    def run(self, module: ir.Operation) -> None:
        found = by_name(module)
        restore_empty_strides(found["memref.reinterpret_cast"])
        lower_dynamic_expansions(found["memref.expand_shape"])
        conversions = [
            op for name in found if name in traits.FLOAT_CONVERSION for op in found[name]
        ]
        sources = [*conversions, *(op for name in _SOURCES for op in found[name])]
        has_bf16 = any(isinstance(types.element(op.result.type), ir.BF16Type) for op in sources)
        if has_bf16:
            define_bf16_rounding(Symbols(module))
        convert_through_f32(conversions)
        for name, expand in _EXPANSIONS.items():
            for op in found[name]:
                with before(op):
                    replace(op, [expand(Expr(op.operands[0]))])
        names = {name for name, present in found.items() if present}
        run_upstream(module, *_to_branches(names, has_bf16=has_bf16))
        return_at_markers(module)
        for function in Symbols(module).functions():
            if not is_entry(function) and not is_declaration(function):
                function.attributes["llvm.linkage"] = ir.Attribute.parse("#llvm.linkage<internal>")
        run_upstream(module, *_to_llvm(names))
        if has_bf16:
            fence_bf16_bits(module)
        for op in ops(body(module)):
            # Weak, so that the functions of a module, compiled apart, can share one definition.
            if op.name == "llvm.mlir.global" and name_of(op).startswith(VARIABLE_PREFIX):
                op.attributes["linkage"] = ir.Attribute.parse("#llvm.linkage<weak>")


# A pass costs time even with nothing to do, so these leave out what the ops in `names` never need.
def _to_branches(names: set[str], *, has_bf16: bool) -> Iterator[str]:
    if any(name.startswith(("vector.multi_reduction", "vector.transfer")) for name in names):
        yield "func.func(lower-vector-multi-reduction,convert-vector-to-scf{full-unroll})"
    if any(name in traits.ELEMENTARY for name in names):
        yield "math-extend-to-supported-types"
    if names & {"math.fpowi", "math.ipowi"}:
        yield "convert-math-to-funcs"
    yield from ("fold-memref-alias-ops", "expand-strided-metadata", "lower-affine")
    if has_bf16:
        yield "arith-emulate-unsupported-floats{source-types=bf16 target-type=f32}"
    yield "convert-scf-to-cf"


def _to_llvm(names: set[str]) -> Iterator[str]:
    yield "arith-expand{include-bf16}"
    if any(name in traits.VECTOR for name in names):
        yield "convert-vector-to-llvm"
    yield "convert-math-to-llvm{approximate-log1p=false}"
    if any(name in traits.ELEMENTARY for name in names - _INTRINSICS):
        yield from ("convert-math-to-libm", "convert-vector-to-llvm")  # lane by lane
    yield from ("finalize-memref-to-llvm", "convert-func-to-llvm", "convert-arith-to-llvm")
    if any(name.startswith("index.") for name in names):
        yield "convert-index-to-llvm"
    yield from ("convert-cf-to-llvm", "convert-ub-to-llvm", "reconcile-unrealized-casts")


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
