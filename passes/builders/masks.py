"""Building `ad.scale`, and the arithmetic that it stands for."""

import math
from collections.abc import Callable

from mlir import ir

from pullback.dialect.masks import Mask, Scale
from pullback.dialect.value import Value
from pullback.passes.builders.arrays import elementwise
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, emit, is_nan, like, select
from pullback.passes.ir.slices import cast
from pullback.passes.ir.walk import constant_value

DEAD = -0.0  # adding it changes nothing, not even the sign of a live zero


def scale(derivative: Expr, factor: Expr, mask: Mask) -> Expr:
    """`ad.scale`, or plain arithmetic where that is the same."""
    known = constant_value(factor)
    if needs_no_mask(mask, None, known):
        return -derivative if known == -1 else product(derivative, factor, mask)
    return emit(Scale.name, derivative.type, [derivative, factor], **mask.attributes())


def factors(op: ir.Operation) -> tuple[Expr, Expr]:
    """The operands of an `ad.scale`."""
    return Expr(op.operands[0]), Expr(op.operands[1])


def on_elements(
    build: Callable[[Expr, Expr, Mask], Expr], derivative: Value, factor: Value, mask: Mask
) -> Expr:
    """Applies `scale` or `expand`, to the elements of tensors in one linalg op."""
    if not types.is_tensor(derivative.type):
        return build(Expr(derivative), Expr(factor), mask)
    return cast(elementwise(lambda d, x: build(d, x, mask), derivative, factor), derivative.type)


def needs_no_mask(mask: Mask, derivative: float | None, factor: float | None) -> bool:
    """Whether one of these constants, or None for a variable, makes a mask idle."""
    if Mask.SIGNED_RESULT in mask:
        return factor is not None and 0 < factor < math.inf
    return any(known is not None and 0 < abs(known) < math.inf for known in (derivative, factor))


def product(derivative: Expr, factor: Expr, mask: Mask) -> Expr:
    """The IEEE product, which is right unless it is NaN, or a zero whose sign counts."""
    return derivative / factor if Mask.DIVIDE in mask else derivative * factor


def is_dead(signed: Expr) -> Expr:
    width = types.width(signed.type)
    return signed.bitcast(types.integer(width)).eq(1 << (width - 1))


def is_live_zero(signed: Expr) -> Expr:
    return signed.bitcast(types.integer(types.width(signed.type))).eq(0)


def as_dead(derivative: Expr) -> Expr:
    """The same numbers, with every zero dead."""
    return -(like(derivative, 0) - derivative)


def as_live(derivative: Expr) -> Expr:
    return derivative + 0


def dead_factor(factor: Expr, mask: Mask) -> Expr | None:
    """Where a factor is a dead zero, if it can be."""
    if Mask.SIGNED_FACTOR in mask:
        return is_dead(factor)
    return _vanishes(factor, mask) if Mask.DEAD_FACTOR in mask else None


def _vanishes(factor: Expr, mask: Mask) -> Expr:
    return abs(factor).eq(math.inf) if Mask.DIVIDE in mask else factor.eq(0)


def expand(derivative: Expr, factor: Expr, mask: Mask) -> Expr:
    """What an `ad.scale` computes, in upstream ops."""
    result = product(derivative, factor, mask)
    if needs_no_mask(mask, constant_value(derivative), constant_value(factor)):
        return result
    absorbs, dead = _vanishes(factor, mask), dead_factor(factor, mask)
    if Mask.STRICT in mask:
        absorbs &= ~is_nan(derivative) if dead is None else dead | ~is_nan(derivative)
    # It tests the product too, so that differentiating it again leaves other zeros alone.
    result = select((derivative.eq(0) | absorbs) & is_nan(result), 0, result)
    if Mask.SIGNED_RESULT in mask:
        dead = is_dead(derivative) if dead is None else is_dead(derivative) | dead
        result = select(dead, DEAD, as_live(result))
    return result
