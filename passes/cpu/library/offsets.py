"""Where the elements of a contraction's operands are.

The kernel multiplies matrices whose rows, columns and depth may each be several loops, with any
strides. An element is at `row offset + column offset`, and a block's offsets are put in tables.
That one idea covers transposes, einsums, the windows of a convolution and its adjoints.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from mlir import ir

from pullback.passes.builders.native.addresses import Int, word
from pullback.passes.builders.native.calls import call_outlined
from pullback.passes.builders.native.memory import Pointer, Variable, on_stack, record
from pullback.passes.builders.native.statements import as_long_as, loop
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, apply, emit, minimum, select

PADDING = 16  # entries past a table's end that repeat its last: the most lanes in a vector
_STEP = 8  # entries written at once


class Role(IntEnum):
    LEFT = 0
    RIGHT = 1
    OUT = 2


class LoopGroup(NamedTuple):
    """A group of loops in memory: a header, then each loop's size and strides, innermost first."""

    words: Pointer

    @classmethod
    def describe(cls, loops: Sequence[Sequence[Int]], extent: Int, grain: Int) -> "LoopGroup":
        return cls(record([len(loops), extent, grain, *(n for entry in loops for n in entry)]))

    @property
    def rank(self) -> Expr:
        return self.words.get(0)

    @property
    def extent(self) -> Expr:
        """The trips of all its loops together."""
        return self.words.get(1)

    @property
    def grain(self) -> Expr:
        """Ranges cut at multiples of this never add to the same element of the output."""
        return self.words.get(2)

    def size(self, loop: Int) -> Expr:
        return self.words.get(3 + 4 * loop)

    def stride(self, loop: Int, operand: Int) -> Expr:
        return self.words.get(4 + 4 * loop + operand)

    def offset(self, operand: Int, position: Expr) -> Expr:
        rest, total, outermost = Variable(position), Variable(0), self.rank - 1
        for inner in loop(0, outermost):
            quotient = apply("arith.divui", rest.value, self.size(inner))
            total.value += (rest.value - quotient * self.size(inner)) * self.stride(inner, operand)
            rest.value = quotient
        return total.value + rest.value * self.stride(outermost, operand)

    def tabulate(self, operand: Role, start: Expr, count: Expr, table: Pointer) -> None:
        call_outlined("pullback_tabulate", _tabulate, self.words, operand, start, count, table)


def new_table(entries: int) -> Pointer:
    return on_stack(entries + PADDING, word(), alignment=64)


def splat(scalar: Expr, lanes: int) -> Expr:
    return emit("vector.broadcast", ir.VectorType.get([lanes], scalar.type), [scalar])


def _iota(lanes: int) -> Expr:
    steps = emit("vector.step", ir.VectorType.get([lanes], types.index()))
    return steps.astype(word())


def first_lanes(count: Expr, lanes: int) -> Expr:
    return _iota(lanes) < splat(count, lanes)


def any_lane(tests: Expr) -> Expr:
    return emit(
        "vector.reduction", tests.element, [tests], kind=ir.Attribute.parse("#vector.kind<or>")
    )


def are_adjacent(table: Pointer, lanes: int, mask: Expr | None = None) -> Expr:
    """Whether the next entries of a table name the lanes of one vector, or those in `mask`."""
    matches = table.get(0, lanes).eq(splat(table.get(), lanes) + _iota(lanes))
    matches = matches if mask is None else matches | ~mask
    every = ir.Attribute.parse("#vector.kind<and>")
    return emit("vector.reduction", types.boolean(), [matches], kind=every)


def _tabulate(words: Pointer, operand: Expr, start: Expr, count: Expr, table: Pointer) -> None:
    group, done, last = LoopGroup(words), Variable(0), Variable(0)
    size, stride = group.size(0), group.stride(0, operand)
    with as_long_as(lambda: done.value < count):
        position = start + done.value
        first = group.offset(operand, position)
        passed = select(position < size, position, apply("arith.remui", position, size))
        run = minimum(size - passed, count - done.value)
        offsets = Variable(splat(first, _STEP) + splat(stride, _STEP) * _iota(_STEP))
        for i in loop(0, run, _STEP):
            table.put(done.value + i, offsets.value)
            offsets.value += splat(stride * _STEP, _STEP)
        last.value = first + (run - 1) * stride
        done.value += run
    table.put(count, splat(last.value, PADDING))
