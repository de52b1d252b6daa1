"""The derivatives of factorizations. Each is stated once, as tangents, and then transposed."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from mlir import ir

from pullback.dialect.linear_algebra import QR, SVD, Cholesky, Eigh, OnMatrices
from pullback.passes.ad.engine.batch import Batch
from pullback.passes.ad.engine.families import linearized
from pullback.passes.ad.engine.registry import RULES, Rule, batch, reverse
from pullback.passes.ad.engine.reverse import Reverse
from pullback.passes.ad.rules.ad.linear_algebra.solve import solve
from pullback.passes.ad.rules.ad.linear_algebra.ties import Ties
from pullback.passes.analysis.shapes import same_size
from pullback.passes.builders.matrices import COLUMNS, ROWS, Matrix, combine
from pullback.passes.builders.tensors import zeros_like
from pullback.passes.ir.control import Values
from pullback.passes.ir.expr import Expr, as_index, exprs, like, select


def with_batch_axis(kind: type[OnMatrices]) -> None:
    """Registers the batch rule of an op of one operand: the lanes are one more batch axis."""

    @batch(kind)
    def lanes(ctx: Batch, operation: ir.Operation) -> Values:
        op = kind.read(operation)
        return list(replace(op, matrix=ctx[op.matrix]).emit().results)


def tangents(kind: type[OnMatrices]) -> Callable[[Rule], Rule]:
    """Registers all the rules of an op from `rule(op, d, *results)`, where `d` is a tangent."""

    def decorate(rule: Rule) -> Rule:
        @linearized(kind)
        def on_tensors(operation: ir.Operation, d: Expr) -> Sequence[Expr | None]:
            found: Any = rule(kind.read(operation), Matrix(d), *map(Expr, operation.results))
            return [None if tangent is None else tangent.stored() for tangent in found]

        with_batch_axis(kind)
        return rule

    return decorate


def _symmetric(d: Matrix) -> Matrix:
    """The symmetric matrix with the lower triangle of `d`."""
    return d.where(operator.ge) + d.where(operator.gt).T


def _over(d: Matrix, divisors: Matrix, ties: Ties, tied: Matrix) -> Matrix:
    """`d / divisors` off the diagonal, and zero on it."""
    return ties.quotient(d, divisors.where(Expr.ne, math.inf), tied.where(Expr.ne))


def _completed(basis: Matrix, tangent: Matrix) -> Matrix:
    """Extends the `tangent` of the leading columns of a `basis`, turning the rest the least."""
    rank, width = tangent.size(COLUMNS), basis.size(COLUMNS)
    if same_size(rank, width):
        return tangent
    rest = basis.part(COLUMNS, width - rank, start=rank)
    turned = -basis.part(COLUMNS, rank) @ (tangent.T @ rest)
    whole = Matrix(zeros_like(basis.value), basis.axes).with_part(COLUMNS, tangent)
    return whole.with_part(COLUMNS, turned, start=rank)


@tangents(Cholesky)
def cholesky(op: Cholesky, d: Matrix, result: Expr) -> list[Matrix]:
    factor = Matrix(result)
    whitened = solve(factor, solve(factor, _symmetric(d), "lower").T, "lower")
    lower_half = whitened.by_position(lambda x, i, j: select(i > j, x, select(i < j, 0, x / 2)))
    return [factor @ lower_half]


@tangents(Eigh)
def eigh(op: Eigh, d: Matrix, values: Expr, vectors: Expr) -> list[Matrix]:
    ties, v = Ties.of(op, values), Matrix(vectors)
    moved = _symmetric(d.T if op.upper else d) @ v
    spin = _over(v.T @ moved, ties.values - ties.values.T, ties, ties.pairs)
    return [(v * moved).sum(ROWS), v @ spin]


@tangents(QR)
def qr(op: QR, d: Matrix, basis: Expr, triangle: Expr) -> list[Matrix]:
    r = Matrix(triangle)
    rank = r.size(ROWS)
    q = Matrix(basis).part(COLUMNS, rank)
    moved = solve(r.part(COLUMNS, rank).T, d.part(COLUMNS, rank).T, "upper").T
    inside = q.T @ moved
    below = inside.where(operator.gt)
    spin = below - below.T
    dq = moved + q @ (spin - inside)
    return [
        _completed(Matrix(basis), dq) if op.full else dq,
        (q.T @ d - spin @ r).where(operator.le),
    ]


@tangents(SVD)
def svd(op: SVD, d: Matrix, left: Expr, values: Expr, right: Expr) -> list[Matrix]:
    ties = Ties.of(op, values)
    s, null = ties.values, ties.zeros
    rank, bases = s.size(COLUMNS), (Matrix(left), Matrix(right).T)
    u, v = (basis.part(COLUMNS, rank) for basis in bases)
    moved = d @ v
    inside = u.T @ moved
    together = _over(combine(lambda x, y: (x + y) / 2, inside, inside.T), s - s.T, ties, ties.pairs)
    apart = _over(combine(lambda x, y: (x - y) / 2, inside, inside.T), s + s.T, ties, null * null.T)

    def turned(basis: Matrix, vectors: Matrix, spin: Matrix, outside: Matrix) -> Matrix:
        """The tangent of `basis`, whose leading `vectors` spin in their span, and may leave it."""
        rows, tangent = vectors.size(ROWS), vectors @ spin
        if not same_size(rows, rank):
            has_room = as_index(rows).ne(rank)
            divisors = combine(lambda x: select(has_room, x, like(x, math.inf)), s)
            tangent += ties.quotient(outside, divisors, null)
        return _completed(basis, tangent) if op.full else tangent

    du = turned(bases[0], u, together + apart, moved - u @ inside)
    dv = turned(bases[1], v, together - apart, d.T @ u - v @ inside.T)
    return [du, (u * moved).sum(ROWS), dv.T]


def _refuse_jumps(kind: type[Eigh | SVD]) -> None:
    """Extends a reverse rule. Only a cotangent shows whether tied vectors are told apart."""
    transpose = RULES[kind.name].reverse
    assert transpose is not None

    @reverse(kind)
    def checked(ctx: Reverse, operation: ir.Operation, *cotangents: Expr | None) -> None:
        op, results = kind.read(operation), exprs(operation.results)
        at = int(kind is SVD)
        of_vectors = [c for k, c in enumerate(cotangents) if k != at and c is not None]
        alone = Reverse(ctx.program, [op.matrix], {})
        transpose(alone, operation, *cotangents)
        gradient = alone.take_dense(op.matrix)
        if of_vectors:
            ties, last = Ties.of(op, results[at]), Matrix(results[-1])
            u, v = (Matrix(results[0]), last.T) if kind is SVD else (last, last)
            rank = ties.values.size(COLUMNS)
            bases = u.part(COLUMNS, rank), v.part(COLUMNS, rank)
            gradient = ties.checked(gradient, bases, cotangents[at], of_vectors)
        ctx.add(op.matrix, gradient)


_refuse_jumps(Eigh)
_refuse_jumps(SVD)
