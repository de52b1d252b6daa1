"""Determinants, whose derivatives must not divide by them."""

import math

import numpy as np
from mlir import ir

from pullback.dialect.controls import StopGradient
from pullback.dialect.linear_algebra import SVD, Cofactors, Det, SlogDet
from pullback.passes.ad.engine.prepare import Expansion
from pullback.passes.ad.engine.registry import expansion, lowering
from pullback.passes.ad.rules.ad.linear_algebra.factorizations import tangents, with_batch_axis
from pullback.passes.ad.rules.ad.linear_algebra.solve import inverse
from pullback.passes.builders import arrays, tensors
from pullback.passes.builders.matrices import COLUMNS, ROWS, Matrix, combine
from pullback.passes.ir import types
from pullback.passes.ir.control import Values, branch, repeat
from pullback.passes.ir.expr import Expr, apply, as_index, cos, exp, exprs, log, maximum, select
from pullback.passes.ir.slices import cast

with_batch_axis(Cofactors)


def _scaled_det(a: Matrix, divisor: Matrix | None = None) -> Matrix:
    """The determinant over a positive `divisor`, which may fit where the determinant does not."""
    sign, logarithm = (Matrix(x, ()) for x in exprs(SlogDet(a.value).emit().results))
    if divisor is not None:
        logarithm -= combine(log, divisor)
    return sign * combine(exp, logarithm)


@lowering(Det)
def lower_det(op: Det) -> Values:
    return [cast(_scaled_det(Matrix.of(op.matrix)).value, *op.infer())]


@tangents(Det)
def det(op: Det, d: Matrix, result: Expr) -> list[Matrix]:
    return [(Matrix.of(Cofactors(op.matrix).emit().result) * d).sum()]


@tangents(SlogDet)
def slogdet(op: SlogDet, d: Matrix, sign: Expr, logarithm: Expr) -> list[Matrix | None]:
    return [None, (inverse(Matrix.of(op.matrix).T) * d).sum()]


@lowering(Cofactors)
def lower_cofactors(op: Cofactors) -> Values:
    """The determinant times the inverse is accurate however nearly singular the matrix is."""
    a = Matrix.of(op.matrix)
    if (small := _written_out(a)) is not None:
        return [cast(small.value, op.matrix.type)]
    determinant, limits = _scaled_det(a), _limits(a)
    product = cast((inverse(a.T) * determinant).value, op.matrix.type)

    def fails(x: Expr) -> Expr:
        return (abs(x) < float(limits.tiny)) | abs(x).eq(math.inf)

    def repair() -> Values:
        choices = _interpolated(a), Matrix(product), determinant
        repaired = combine(lambda new, old, x: select(fails(x), new, old), *choices)
        return [cast(repaired.value, product.type)]

    failures = _largest(combine(lambda x: fails(x).astype(x.type), determinant))
    return branch(failures > 0, repair, lambda: [product])


@expansion(Cofactors)
def differentiable_cofactors(ctx: Expansion, op: ir.Operation) -> Values | None:
    if ctx.mode is None:
        return None
    a = Matrix.of(op.operands[0])
    return [cast((_written_out(a) or _interpolated(a)).value, op.result.type)]


def _written_out(a: Matrix) -> Matrix | None:
    """The cofactors of a 2 x 2 or a 3 x 3 matrix."""
    n = a.size(ROWS)

    def ahead(matrix: Matrix, axis: int, steps: int) -> Matrix:
        pieces = matrix.part(axis, n - steps, start=steps), matrix.part(axis, steps)
        return Matrix(tensors.concat([piece.value for piece in pieces], a.depth + axis))

    def at(down: int, right: int) -> Matrix:
        return ahead(ahead(a, ROWS, down), COLUMNS, right)

    if not isinstance(n, int) or n not in (2, 3):
        return None
    if n == 2:
        return at(1, 1).by_position(lambda x, i, j: select(i.eq(j), x, -x))
    return at(1, 1) * at(2, 2) - at(1, 2) * at(2, 1)


def _limits(a: Matrix) -> "np.finfo[np.floating]":
    return np.finfo(f"f{types.width(a.value.type) // 8}")


def _largest(x: Matrix) -> Expr:
    return tensors.extract(arrays.reduce(x.value, range(x.value.rank), maximum, 0))


def _interpolated(a: Matrix) -> Matrix:
    """The cofactors, from well-conditioned matrices only.

    For a constant `shift` of rank `r`, those of `a + t * shift` are polynomials of degree `r` in
    `t`. Interpolating them to `t = 0` is exact for every `a`, and so are its derivatives. An even
    number of Chebyshev points stays away from 0, and amplifies no rounding errors.
    """
    shift, scale, rank = _null_space_shift(a)
    count = (as_index(rank) // 2 + 1) * 2

    def add_point(k: Expr, total: list[Expr]) -> Values:
        step = math.pi / count.astype(rank.type)
        angle = (k.astype(rank.type) + 0.5) * step
        tangent = apply("math.tan", angle) * step / math.pi
        t, weight = cos(angle), select(((k + count // 2) % 2).eq(0), -tangent, tangent)
        shifted = combine(lambda x, change: x + t * change, a, shift)
        terms = Matrix(total[0]), inverse(shifted.T) * scale, _scaled_det(shifted, scale)
        return [cast(combine(lambda s, x, y: s + weight * x * y, *terms).value, total[0].type)]

    return Matrix(repeat(count, [tensors.zeros_like(a.value)], add_point)[0])


def _null_space_shift(a: Matrix) -> tuple[Matrix, Matrix, Expr]:
    """A constant that lifts the negligible singular values, by how much, and its greatest rank.

    It lifts them to the third smallest: second derivatives are products of all but two, so what
    is interpolated is then no larger than they are.
    """
    epsilon, last = float(_limits(a).eps), a.size(COLUMNS) - 1
    constant = Matrix.of(StopGradient(a.value).emit().result)
    finite = combine(lambda x: select(abs(x) < math.inf, x, 0), constant)
    u, values, vh = exprs(SVD(finite.value).emit().results)
    s = Matrix.of(values, COLUMNS)
    scale = s.by_position(lambda x, k: select(k + 2 >= last, x, x * epsilon**0.5))
    scale = combine(lambda x: select(x > 0, x, 1), scale.reduce(maximum, 0))
    lifted = combine(lambda x, size: (x <= size * epsilon**0.25).astype(x.type), s, scale)
    return Matrix(u) * (lifted * scale) @ Matrix(vh), scale, _largest(lifted.sum())
