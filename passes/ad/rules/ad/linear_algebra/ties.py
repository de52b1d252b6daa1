"""Eigenvalues and singular values that repeat.

A smooth function of a matrix has a derivative where its values repeat, but the vectors have none:
their rule divides by the gaps. So the derivative is taken at a nearby matrix, with the same vectors
and the tied values spread apart. Whatever uses the values must see them spread too, since the
numerators are differences of what it computes from them.
"""

import math
import operator
from dataclasses import dataclass, replace

import numpy as np
from mlir import ir

from pullback.dialect.controls import StopGradient, UndefinedSlope
from pullback.dialect.linear_algebra import SVD, Eigh
from pullback.passes.ad.engine.prepare import Expansion
from pullback.passes.ad.engine.registry import expansion
from pullback.passes.analysis.shapes import shape
from pullback.passes.builders import arrays, tensors
from pullback.passes.builders.matrices import COLUMNS, ROWS, Matrix, combine
from pullback.passes.ir import types
from pullback.passes.ir.control import Values, branch
from pullback.passes.ir.expr import Expr, as_index, exprs, like, maximum, minimum, select, sqrt
from pullback.passes.ir.slices import cast

_REACH = 1 / 32  # values are tied if they are closer than this share of the width of a spread
_ZERO_WIDTH = 1 / 16  # functions are often steep near zero, so zeros spread less
_NOISE = 128 * float(np.finfo(np.float64).eps)  # what LAPACK leaves of a zero


def _constant(x: Matrix) -> Matrix:
    return Matrix(Expr(StopGradient(x.value).emit().result), x.axes)


def _largest(x: Matrix, *axes: int) -> Matrix:
    return combine(abs, x).reduce(maximum, 0, *axes)


@dataclass(frozen=True)
class Ties:
    """Which values of a factorization are tied, and how far they move. All but two are rows."""

    values: Matrix  # spread apart
    widths: Matrix  # how far a group of ties at each value spreads
    pairs: Matrix  # 1 where two values are tied, and on the diagonal
    zeros: Matrix  # 1 where a singular value is tied with the zeros of a null space
    tied: Matrix  # positive where a value is tied with anything
    epsilon: float

    @classmethod
    def of(cls, op: Eigh | SVD, values: Expr) -> "Ties":
        is_single = op.single or types.width(values.type) < 64
        epsilon = float(np.finfo(np.float32 if is_single else np.float64).eps)
        given = Matrix.of(values, COLUMNS)
        w = _constant(given)
        largest = _largest(w)

        def is_zero(x: Expr, top: Expr) -> Expr:
            return abs(x) <= top * max(_NOISE, 2 * epsilon)

        def width(x: Expr, top: Expr) -> Expr:
            """Balances rounding, which is relative to `top`, against the change in `x`."""
            at_zero = select(top > 0, top * _ZERO_WIDTH, 1)
            return select(is_zero(x, top), at_zero, sqrt(top) * sqrt(abs(x))) * math.sqrt(epsilon)

        def are_tied(x: Expr, y: Expr, a: Expr, b: Expr) -> Expr:
            return (abs(x - y) <= minimum(a, b) * _REACH).astype(x.type)

        widths = combine(width, w, largest)
        pairs = combine(are_tied, w, w.T, widths, widths.T)
        count, (m, n) = pairs.sum(ROWS), shape(op.matrix)[-2:]

        def is_null(x: Expr, top: Expr, ties: Expr) -> Expr:
            has_others = (ties > 1) | as_index(m).ne(n)
            return (is_zero(x, top) & has_others & isinstance(op, SVD)).astype(x.type)

        zeros = combine(is_null, w, largest, count)
        smaller = pairs.where(operator.lt if isinstance(op, Eigh) else operator.gt).sum(ROWS)
        shifts = combine(
            lambda k, size, width: select(k > 0, width * k / size, 0),
            smaller + zeros,
            count,
            widths,
        )
        tied = combine(lambda size, zero: size - 1 + zero, count, zeros)
        return cls(given + shifts, widths, pairs, zeros, tied, epsilon)

    def quotient(self, d: Matrix, divisors: Matrix, where: Matrix) -> Matrix:
        """`d / divisors`. Their own derivative would be all rounding `where` a spread made them."""

        def divide(d: Expr, x: Expr, is_spread: Expr) -> Expr:
            inverse = like(x, 1) / x
            undefined = Expr(UndefinedSlope(inverse).emit().result)
            return select(is_spread > 0, d * undefined, d * inverse)

        return combine(divide, d, divisors, where)

    def checked(
        self,
        gradient: Expr,
        bases: tuple[Matrix, Matrix],
        of_values: Expr | None,
        of_vectors: list[Expr],
    ) -> Expr:
        """`gradient`, or NaN for a matrix where it is as large as only the spread can make it.

        The function then tells tied vectors apart, so it jumps, and has no derivative.
        """
        g = Matrix(gradient)

        def inspect() -> Values:
            left, right, fixed = (_constant(x) for x in (*bases, g))
            found = _largest(fixed @ right, ROWS) + _largest(fixed.T @ left, ROWS)
            margin = self.epsilon**0.25
            usual = combine(lambda width: margin / width, self.widths)
            limit = sum((_largest(_constant(Matrix(c))) * usual for c in of_vectors), usual)
            if of_values is not None:
                slopes = _largest(_constant(Matrix.of(of_values, COLUMNS)))
                limit += combine(lambda x: x / margin, slopes)
            jumps = combine(lambda x, most, k: select(x > most, k, 0), found, limit, self.tied)
            marked = combine(lambda x, k: select(k > 0, math.nan, x), g, jumps.sum())
            return [cast(marked.value, gradient.type)]

        ties = tensors.extract(arrays.total(self.tied.value, range(self.tied.value.rank)))
        return branch(ties > 0, inspect, lambda: [gradient])[0]


@expansion(Eigh, SVD)
def spread_values(ctx: Expansion, operation: ir.Operation) -> Values | None:
    op = Eigh.read(operation) if operation.name == Eigh.name else SVD.read(operation)
    at = int(isinstance(op, SVD))
    vectors = [result for k, result in enumerate(operation.results) if k != at]
    if ctx.mode is None or op.spread or not any(map(ctx.is_active, vectors)):
        return None
    results = exprs(replace(op, spread=True).emit().results)
    # What no derivative passes through, such as a test of rank, keeps LAPACK's values.
    for use in [*operation.results[at].uses]:
        if len(use.owner.results) and not any(map(ctx.is_active, use.owner.results)):
            use.owner.operands[use.operand_number] = results[at]
    results[at] = cast(Ties.of(op, results[at]).values.value, results[at].type)
    return results
