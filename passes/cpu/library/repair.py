"""Honouring the mask of a derivative's product, in the rare tile where it changes something."""

from collections.abc import Callable
from enum import auto

from mlir import ir

from pullback.dialect.masks import Mask
from pullback.passes.builders.masks import DEAD
from pullback.passes.builders.native.addresses import Int, word
from pullback.passes.builders.native.memory import Pointer, Variable, Word, record
from pullback.passes.builders.native.statements import as_long_as, loop, when
from pullback.passes.cpu.library.offsets import any_lane, first_lanes, splat
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, compare, constant, is_nan, like, select


class Side(Word):
    """How the zeros of one factor count. One is dead if `bits & DEAD_IF == DEAD_BITS`."""

    DEAD_IF = 0
    DEAD_BITS = auto()
    IS_STRICT = auto()
    END = auto()


_IS_MASKED, _IS_SIGNED, _LEFT, _RIGHT = 0, 1, 2, 2 + Side.END
_Element = Callable[[Expr, Expr], Expr]  # by row and column


def describe(mask: Mask | None, element: ir.Type, *, derivative_is_left: bool) -> Pointer:
    """A mask as the words that the kernel reads."""
    if mask is None:
        return record([0])
    sign = 1 << (types.width(element) - 1)
    signed, dead, live = [-1, sign], [sign - 1, 0], [0, 1]
    zeros = signed if Mask.SIGNED_FACTOR in mask else dead if Mask.DEAD_FACTOR in mask else live
    sides = [*signed, 0], [*zeros, int(Mask.STRICT in mask)]
    left, right = sides if derivative_is_left else sides[::-1]
    return record([1, int(Mask.SIGNED_RESULT in mask), *left, *right])


def is_in_doubt(mask: Pointer, sums: list[Variable]) -> Expr:
    """Whether a mask might change any of these sums: one is NaN, or a zero whose sign counts."""
    doubt = Variable(constant(False, types.boolean()))
    with when(mask.get(_IS_MASKED).ne(0)):
        model = sums[0].value
        suspect = select(mask.get(_IS_SIGNED).ne(0), like(model, 0), float("inf"))
        are_clear = compare("one", model, suspect)
        for total in sums[1:]:
            are_clear &= compare("one", total.value, suspect)
        doubt.value = any_lane(~are_clear)
    return doubt.value


def is_dead_strip(mask: Pointer, rows: Expr, depth: Expr, read: _Element) -> Expr:
    """Whether some rows of the left factor hold only dead zeros, and those matter."""
    side = mask.at(_LEFT).address
    return _everywhere(mask, rows, depth, lambda i, k: _is_dead(read(i, k), side))


def is_dead_panel(mask: Pointer, columns: Expr, depth: Expr, read: _Element) -> Expr:
    side = mask.at(_RIGHT).address
    return _everywhere(mask, depth, columns, lambda k, j: _is_dead(read(k, j), side))


def _everywhere(mask: Pointer, rows: Expr, columns: Expr, test: _Element) -> Expr:
    """Ordinary data fails at its first element."""
    holds = Variable(constant(False, types.boolean()))
    with when(mask.get(_IS_MASKED).ne(0)):
        holds.value, row = mask.get(_IS_SIGNED).ne(0), Variable(0)
        with as_long_as(lambda: holds.value & (row.value < rows)):
            column = Variable(0)
            with as_long_as(lambda: holds.value & (column.value < columns)):
                holds.value = test(row.value, column.value)
                column.value += 1
            row.value += 1
    return holds.value


def repair_row(
    lanes: int,
    sums: Pointer,
    columns: Expr,
    left: Pointer,
    left_depth: Pointer,
    right: Pointer,
    right_stride: Expr,
    depth: Expr,
    mask: Pointer,
) -> None:
    """Mends one row of a tile's `sums`."""
    ours, theirs = mask.at(_LEFT).address, mask.at(_RIGHT).address

    def factors(k: Int, j: Expr) -> tuple[Expr, Expr]:
        return splat(left.get(left_depth.get(k)), lanes), right.get(k * right_stride + j, lanes)

    def can_skip(k: Expr) -> Expr:
        return _is_dead(left.get(left_depth.get(k)), ours) & (k < depth - 1)

    # A row that is masked out is dead all along, which one look at each element shows.
    first, is_signed = Variable(0), mask.get(_IS_SIGNED).ne(0)
    with when(is_signed & (depth > 0)), as_long_as(lambda: can_skip(first.value)):
        first.value += 1
    for j in loop(0, columns, lanes):
        total, are_used = Variable(sums.get(j, lanes)), first_lanes(columns - j, lanes)
        with when(any_lane(is_nan(total.value) & are_used)):
            total.value = like(total.value, 0)
            for k in loop(first.value, depth):
                a, b = factors(k, j)
                term = a * b
                total.value += select(_absorbs(a, b, ours) | _absorbs(b, a, theirs), 0, term)
        with when(is_signed):
            dead, step = Variable(total.value.eq(0) & are_used), Variable(first.value)
            with as_long_as(lambda: (step.value < depth) & any_lane(dead.value)):  # noqa: B023
                a, b = factors(step.value, j)
                dead.value &= _is_dead(a, ours) | _is_dead(b, theirs)
                step.value += 1
            total.value = select(dead.value, DEAD, total.value)
        sums.put(j, total.value)


def _is_dead(x: Expr, side: Expr) -> Expr:
    bits = x.bitcast(types.integer(types.width(x.type)))

    def read(field: Side) -> Expr:
        value = field.get(side, word()).astype(bits.element)
        return splat(value, types.static_shape(x.type)[0] or 0) if x.rank else value

    return (bits & read(Side.DEAD_IF)).eq(read(Side.DEAD_BITS))


def _absorbs(x: Expr, other: Expr, side: Expr) -> Expr:
    """Whether `x` makes its product with `other` zero, as `builders.masks.expand` has it."""
    strictly = _is_dead(x, side) | ~is_nan(other)
    return x.eq(0) & select(Side.IS_STRICT.get(side).ne(0), strictly, True)
