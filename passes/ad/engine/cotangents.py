"""The running cotangent of a value. Which kind it is, is known at compile time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pullback.dialect.value import Value
from pullback.passes.ad.engine.spaces import (
    add,
    conform,
    derivative_element,
    zero_derivative,
)
from pullback.passes.analysis.shapes import dim, shape
from pullback.passes.builders.arrays import convert, tabulate, total
from pullback.passes.builders.tensors import empty, extract, full
from pullback.passes.ir import types
from pullback.passes.ir.control import branch
from pullback.passes.ir.expr import Expr, as_index, maximum
from pullback.passes.ir.slices import Slice, cast
from pullback.passes.ir.walk import constant_value


@dataclass(frozen=True, eq=False)
class Zero:
    """Nothing was added yet, and nothing is built."""

    primal: Value
    zero: float = 0

    def add(self, term: Expr) -> "Dense":
        return Dense(conform(term, self.primal))

    def pack(self) -> list[Expr]:
        return [zero_derivative(self.primal, self.zero)]

    def unpack(self, values: Iterator[Expr]) -> "Dense":
        return Dense(next(values))


@dataclass(frozen=True, eq=False)
class Dense:
    """The sum so far. In a long loop it is wider than its terms."""

    value: Expr

    def add(self, term: Expr) -> "Dense":
        return Dense(add(self.value, term))

    def pack(self) -> list[Expr]:
        return [self.value]

    def unpack(self, values: Iterator[Expr]) -> "Dense":
        return Dense(next(values))


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows to add to a table: the first `count` entries of two buffers that grow by doubling."""

    indices: Expr
    rows: Expr
    count: Expr

    @classmethod
    def none(cls, table: Value) -> "Rows":
        # A zero that does not fold: `--canonicalize` would fix a loop's buffers at that size.
        capacity = as_index(extract(total(full([1], 0, types.integer(64)), [0])))
        rows = empty([capacity, *shape(table)[1:]], derivative_element(table))
        return cls(empty([capacity], types.integer(64)), rows, as_index(0))

    def add(self, term: Expr) -> "Rows":
        numbers = tabulate([dim(term, 0)], types.integer(64), lambda i: i.astype(types.integer(64)))
        return self.append(numbers, convert(term, self.rows.element))

    def append(self, indices: Expr, rows: Expr) -> "Rows":
        added = as_index(dim(indices, 0))
        if constant_value(self.count) == 0:
            return Rows(cast(indices, self.indices.type), cast(rows, self.rows.type), added)
        count, capacity = self.count + added, as_index(dim(self.indices, 0))

        def grow() -> list[Expr]:
            size = maximum(count, 2 * capacity)
            return [
                _put(old, empty([size, *shape(old)[1:]], old.element), 0) for old in self.used()
            ]

        buffers = branch(count > capacity, grow, lambda: [self.indices, self.rows])
        return Rows(
            _put(indices, buffers[0], self.count), _put(rows, buffers[1], self.count), count
        )

    def used(self) -> list[Expr]:
        return [
            Slice.box([0] * buffer.rank, [self.count, *shape(buffer)[1:]]).extract(buffer)
            for buffer in (self.indices, self.rows)
        ]

    def pack(self) -> list[Expr]:
        return [self.indices, self.rows, self.count]

    def unpack(self, values: Iterator[Expr]) -> "Rows":
        return Rows(next(values), next(values), next(values))


def _put(piece: Expr, buffer: Expr, offset: Expr | int) -> Expr:
    offsets: Sequence[Expr | int] = [offset, *[0] * (piece.rank - 1)]
    return Slice.box(offsets, shape(piece)).insert(piece, buffer)


Cotangent = Zero | Dense | Rows
