"""The derivatives of `ad.solve` are more solves with the same matrix."""

import operator
from dataclasses import replace

from mlir import ir

from pullback.dialect.linear_algebra import Solve
from pullback.passes.ad.engine.batch import Batch
from pullback.passes.ad.engine.forward import Forward
from pullback.passes.ad.engine.registry import batch, forward, reverse
from pullback.passes.ad.engine.reverse import Reverse
from pullback.passes.analysis.shapes import shape
from pullback.passes.builders import arrays, tensors
from pullback.passes.builders.matrices import COLUMNS, ROWS, Matrix, identity
from pullback.passes.ir.control import Values
from pullback.passes.ir.expr import Expr


def solve(a: Matrix, b: Matrix, triangle: str | None = None) -> Matrix:
    """`inverse(a) @ b`, unchecked. `triangle` is that of the tensor, even if `a` is a `.T`."""
    transposed = a.axes == (COLUMNS, ROWS)
    return Matrix.of(Solve(a.value, b.stored(), triangle, transposed, checked=False).emit().result)


def inverse(a: Matrix) -> Matrix:
    return solve(a, identity(shape(a.value), a.value.element))


def _oriented(op: Solve, matrix: Matrix) -> Matrix:
    return matrix.T if op.transposed else matrix


def _part_read(op: Solve, matrix: Matrix) -> Matrix:
    if op.triangle is None:
        return matrix
    return matrix.where(operator.ge if op.triangle == "lower" else operator.le)


@forward(Solve)
def tangent(ctx: Forward, operation: ir.Operation) -> list[Expr]:
    op = Solve.read(operation)
    change = Matrix(ctx.dense(op.rhs))
    if (da := ctx.tangent(op.matrix)) is not None:
        change -= _oriented(op, _part_read(op, Matrix(da))) @ Matrix.of(operation.result)
    return [solve(_oriented(op, Matrix.of(op.matrix)), change, op.triangle).value]


@reverse(Solve)
def cotangents(ctx: Reverse, operation: ir.Operation, cotangent: Expr) -> None:
    op = Solve.read(operation)
    pulled = solve(_oriented(op, Matrix.of(op.matrix)).T, Matrix(cotangent), op.triangle)
    ctx.add(op.rhs, pulled.value)
    if ctx.is_active(op.matrix):
        outer = -pulled @ Matrix.of(operation.result).T
        ctx.add(op.matrix, _part_read(op, _oriented(op, outer)).stored())


@batch(Solve)
def lanes(ctx: Batch, operation: ir.Operation) -> Values:
    op = Solve.read(operation)
    if ctx.is_batched(op.matrix):
        return [replace(op, matrix=ctx[op.matrix], rhs=ctx.lanes(op.rhs)).emit().result]
    # Lanes that share a matrix are more right-hand sides.
    last = ctx[op.rhs].rank - 1
    columns = arrays.transpose(ctx[op.rhs], [*range(1, last), 0, last])
    groups = [*([axis] for axis in range(last - 1)), [last - 1, last]]
    solved = replace(op, matrix=ctx[op.matrix], rhs=tensors.collapse(columns, groups)).emit().result
    solved = tensors.expand(solved, groups, shape(columns))
    return [arrays.transpose(solved, [last - 1, *range(last - 1), last])]
