"""Batches of matrices with Python's operators, so that linear algebra reads as it is written."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.analysis.shapes import dim, same_size
from pullback.passes.builders import arrays, tensors
from pullback.passes.builders.generics import generic, loop_index
from pullback.passes.ir.access import Access
from pullback.passes.ir.expr import Expr, Like, Size, select
from pullback.passes.ir.slices import Slice

ROWS, COLUMNS = 0, 1
Binary = Callable[["Matrix", "Matrix"], "Matrix"]


def _elementwise(build: Callable[[Expr, Expr], Expr]) -> Binary:
    return lambda a, b: combine(build, a, b)


@dataclass(frozen=True, eq=False)
class Matrix:
    """A tensor whose last axes run along the `axes` of a matrix. The ones before are a batch.

    It is constant along an axis that it lacks, so rows, columns and numbers broadcast.
    """

    value: Expr
    axes: tuple[int, ...] = (ROWS, COLUMNS)

    @classmethod
    def of(cls, value: Value, *axes: int) -> "Matrix":
        return cls(Expr(value), axes or (ROWS, COLUMNS))

    __add__ = _elementwise(operator.add)
    __sub__ = _elementwise(operator.sub)
    __mul__ = _elementwise(operator.mul)
    __truediv__ = _elementwise(operator.truediv)

    def __neg__(self) -> "Matrix":
        return combine(operator.neg, self)

    def __matmul__(self, other: "Matrix") -> "Matrix":
        i, j, k = range(self.depth, self.depth + 3)
        sizes = [*self.batch, self.size(ROWS), other.size(COLUMNS)]
        ins = [self.access(i, k), other.access(k, j)]
        out = Access.whole(tensors.full(sizes, 0, self.value.element))
        loops = [*sizes, self.size(COLUMNS)]
        return Matrix(generic(loops, ins, [out], lambda x: [x[2] + x[0] * x[1]])[0])

    @property
    def T(self) -> "Matrix":
        return Matrix(self.value, tuple(1 - axis for axis in self.axes))

    @property
    def depth(self) -> int:
        """The number of batch axes."""
        return self.value.rank - len(self.axes)

    @property
    def batch(self) -> list[Size]:
        return [dim(self.value, axis) for axis in range(self.depth)]

    def size(self, axis: int) -> Size:
        return dim(self.value, self.depth + self.axes.index(axis))

    def access(self, *loops: int) -> Access:
        """The batch moves with the first loops, and the rows and the columns with these."""
        return Access(self.value, [*range(self.depth), *(loops[axis] for axis in self.axes)])

    def stored(self) -> Expr:
        """A tensor with the rows before the columns."""
        return self.value if self.axes != (COLUMNS, ROWS) else combine(lambda x: x, self).value

    def reduce(self, combine: Callable[[Expr, Expr], Expr], start: Like, *axes: int) -> "Matrix":
        """Folds along some axes, or else along all."""
        gone = [k for k, axis in enumerate(self.axes, self.depth) if axis in (axes or self.axes)]
        kept = tuple(axis for axis in self.axes if axis not in (axes or self.axes))
        return Matrix(arrays.reduce(self.value, gone, combine, start), kept)

    def sum(self, *axes: int) -> "Matrix":
        return self.reduce(operator.add, 0, *axes)

    def by_position(self, build: Callable[..., Expr]) -> "Matrix":
        """Replaces each element by `build(element, its position along each of the axes)`."""
        loops = range(self.depth, self.value.rank)
        return combine(lambda x: build(x, *map(loop_index, loops)), self)

    def where(self, keep: Callable[..., Expr], otherwise: float = 0) -> "Matrix":
        """The elements at the positions that `keep` chooses."""
        return self.by_position(lambda x, *at: select(keep(*at), x, otherwise))

    def diagonal(self) -> "Matrix":
        """The diagonal of a square matrix, as a row."""
        sizes, at = [*self.batch, self.size(ROWS)], self.access(self.depth, self.depth).indices
        return Matrix.of(arrays.broadcast(self.value, sizes, at), COLUMNS)

    def part(self, axis: int, count: Size, start: Size = 0) -> "Matrix":
        """Some of the rows, or some of the columns."""
        if same_size(count, self.size(axis)) and same_size(start, 0):
            return self
        return Matrix(self._box(axis, count, start).extract(self.value), self.axes)

    def with_part(self, axis: int, piece: "Matrix", start: Size = 0) -> "Matrix":
        """This matrix, with some of its rows or columns replaced."""
        box = self._box(axis, piece.size(axis), start)
        piece = piece if self.axes == (ROWS, COLUMNS) else piece.T
        return Matrix(box.insert(piece.stored(), self.value), self.axes)

    def _box(self, axis: int, count: Size, start: Size) -> Slice:
        offsets = [start if k == axis else 0 for k in self.axes]
        sizes = [count if k == axis else self.size(k) for k in self.axes]
        return Slice.box([*[0] * self.depth, *offsets], [*self.batch, *sizes])


def combine(
    build: Callable[..., Value], *matrices: Matrix, element: ir.Type | None = None
) -> Matrix:
    """Maps scalar code over matrices that broadcast together."""
    first = matrices[0]
    owners = {axis: matrix for matrix in reversed(matrices) for axis in matrix.axes}
    axes = tuple(sorted(owners))
    sizes = [*first.batch, *(owners[axis].size(axis) for axis in axes)]
    ins = [matrix.access(first.depth, first.depth + len(axes) - 1) for matrix in matrices]
    return Matrix(arrays.compute(sizes, element or first.value.element, ins, build), axes)


def identity(sizes: Sequence[Size], element: ir.Type) -> Matrix:
    """Ones on the diagonals of the last two axes."""
    return Matrix(arrays.tabulate(sizes, element, lambda *at: at[-2].eq(at[-1]).astype(element)))
