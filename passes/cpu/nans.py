"""`--ad-tag-nans`."""

import functools
import math

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.errors import Place
from pullback.passes.builders.native.addresses import pointer, word
from pullback.passes.builders.native.calls import call_c
from pullback.passes.builders.native.memory import c_string
from pullback.passes.cpu.abi.symbols import NEW_NAN
from pullback.passes.declaration import Pass
from pullback.passes.ir import types
from pullback.passes.ir.backward import is_backward
from pullback.passes.ir.control import Values, branch
from pullback.passes.ir.expr import Expr, constant, exprs, is_nan, minimum, select
from pullback.passes.ir.functions import Symbols, as_callee, call
from pullback.passes.ir.walk import after, ancestors, constant_value, walk

_OPERANDS = 3
_NO_NAN = 2**63 - 1


class TagNans(Pass, flag="ad-tag-nans"):
    """Gives each new NaN a number in its payload, which the NaNs that come of it inherit.

    The runtime hands out the numbers, and notes the op and its operands.
    """

    def run(self, module: ir.Operation) -> None:
        symbols, f64 = Symbols(module), types.f64()
        found = [op for op in walk(module) if _may_make_nan(op)]

        def earliest(arguments: list[Expr]) -> Values:
            payloads = (select(is_nan(x), abs(x).bitcast(word()), _NO_NAN) for x in arguments[1:])
            first = functools.reduce(minimum, payloads)
            return branch(
                first.eq(_NO_NAN),
                lambda: [call_c(NEW_NAN, f64, *arguments, symbols=symbols)],
                lambda: [first.bitcast(f64)],
            )

        tag = symbols.define(symbols.fresh("tag_nan"), [pointer(), *[f64] * _OPERANDS], earliest)
        for op in found:
            _tag_result(op, tag)


def _is_nan_constant(value: Expr) -> bool:
    return math.isnan(constant_value(value) or 0)


def _may_make_nan(op: ir.Operation) -> bool:
    if op.name not in traits.ELEMENTWISE or len(op.results) != 1:
        return False
    if op.name == "arith.select" and not any(map(_is_nan_constant, exprs(op.operands))):
        return False
    return isinstance(op.result.type, ir.FloatType) and bool(_floats(op))


def _floats(op: ir.Operation) -> list[Expr]:
    return [x for x in exprs(op.operands) if isinstance(x.type, ir.FloatType)]


def _tag_result(op: ir.Operation, tag: ir.Operation) -> None:
    result, uses = Expr(op.result), list(op.result.uses)
    operands = [x for x in _floats(op) if not _is_nan_constant(x)]
    half = "backward" if any(is_backward(x.location) for x in (op, *ancestors(op))) else "forward"
    is_given = len(operands) < len(_floats(op))
    site = half, "" if is_given else op.name, len(operands), Place.of(op.location) or ""

    def tagged() -> Values:
        wide = [x.astype(types.f64()) for x in operands]
        wide += [constant(0, types.f64())] * (_OPERANDS - len(wide))
        text = c_string("\n".join(map(str, site))).address
        return [call(as_callee(tag), [text, *wide])[0].astype(result.type)]

    with after(op):
        (checked,) = branch(is_nan(result), tagged, lambda: [result])
    for use in uses:
        use.owner.operands[use.operand_number] = checked
