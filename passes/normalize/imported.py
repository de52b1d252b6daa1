"""Repairs to IR from other tools, which upstream verifies and then gets wrong."""

from mlir import ir

from pullback.dialect.signatures import DYNAMIC
from pullback.passes.analysis.shapes import shape
from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Loop, Values, repeat
from pullback.passes.ir.expr import check
from pullback.passes.ir.rewrite import Pattern, rewrite
from pullback.passes.ir.slices import Slice
from pullback.passes.ir.walk import attribute, constant_value

_SIDES = ("static_low", "static_high")


def repair(module: ir.Operation) -> None:
    rewrite(module, _REPAIRS, lambda op: _REPAIRS[op.name](op))


def _crop_before_padding(op: ir.Operation) -> None:
    """torch-mlir crops with a negative `tensor.pad`, which upstream cannot lower."""
    amounts = [list(attribute(op, side)) for side in _SIDES]
    low, high = ([0 if n == DYNAMIC else max(-n, 0) for n in side] for side in amounts)
    if any(low + high):
        source = op.operands[0]
        sizes = [size - a - b for size, a, b in zip(shape(source), low, high, strict=True)]
        op.operands[0] = Slice.box(low, sizes).extract(source)
        for side, given, cut in zip(_SIDES, amounts, (low, high), strict=True):
            padded = [amount + cropped for amount, cropped in zip(given, cut, strict=True)]
            op.attributes[side] = ir.DenseI64ArrayAttr.get(padded)


def _count_from_zero(op: ir.Operation) -> Values | None:
    """`--canonicalize` miscounts a loop whose span overflows its type, and may delete it."""
    loop = Loop(op)
    start, stop, stride = map(constant_value, loop.bounds)
    width = types.width(loop.start.type)
    if start is None or stop is None:
        may_overflow = width < 64 if start is None else start < 0
    else:
        may_overflow = stop - start >= 2 ** (width - 1)
    if loop.is_unsigned or not may_overflow or (stride is not None and stride <= 0):
        return None
    if stride is None:
        check(loop.stride > 0, "the step of a loop must be positive")
    return repeat(
        loop.trip_count(),
        loop.inits,
        lambda k, carries: Mapping().inline(loop.body, [loop.induction_at(k), *carries]),
    )


_REPAIRS: dict[str, Pattern] = {"tensor.pad": _crop_before_padding, "scf.for": _count_from_zero}
