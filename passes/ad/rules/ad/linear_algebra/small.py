"""LAPACK's `getrf` and `getrs`, unrolled for matrices so small that a call would take far longer.

As there, a matrix is a list of its columns, and pivots count from 1.
"""

from pullback.passes.builders import tensors
from pullback.passes.ir import types
from pullback.passes.ir.control import Values, repeat
from pullback.passes.ir.expr import Expr, Size, constant, select

MAX_ORDER = 4

Columns = list[list[Expr]]


def factorize(matrix: Expr, n: int) -> Values:
    columns, pivots = _columns(matrix, n), []
    for k in range(n):
        pivot, largest = constant(k + 1, types.integer(32)), abs(columns[k][k])
        for i in range(k + 1, n):
            wins = abs(columns[k][i]) > largest
            pivot, largest = select(wins, i + 1, pivot), select(wins, abs(columns[k][i]), largest)
        pivots.append(pivot)
        for column in columns:
            _swap(column, k, pivot)
        divisor = select(largest.eq(0), 1, columns[k][k])
        for i in range(k + 1, n):
            columns[k][i] /= divisor
            for later in columns[k + 1 :]:
                later[i] -= columns[k][i] * later[k]
    factors = tensors.from_elements([x for column in columns for x in column], [n, n])
    return factors, tensors.from_elements(pivots, [n])


def solve(
    rhs: Expr, factors: Expr, pivots: Expr, n: int, count: Size, *, transposed: bool
) -> Values:
    columns = _columns(factors, n)
    rows = columns if transposed else [[*row] for row in zip(*columns, strict=True)]
    swaps = [(k, tensors.extract(pivots, [k])) for k in range(n)]

    def solve_column(j: Size, solutions: Values) -> Values:
        x, (written,) = [tensors.extract(rhs, [j, i]) for i in range(n)], solutions
        for swap in [] if transposed else swaps:
            _swap(x, *swap)
        for order, has_diagonal in ((range(n), transposed), (range(n)[::-1], not transposed)):
            for done, i in enumerate(order):
                for k in order[:done]:
                    x[i] -= rows[i][k] * x[k]
                x[i] = x[i] / rows[i][i] if has_diagonal else x[i]
        for swap in swaps[::-1] if transposed else []:
            _swap(x, *swap)
        for i, element in enumerate(x):
            written = tensors.insert(element, written, [j, i])
        return [written]

    return repeat(count, [tensors.empty([count, n], rhs.element)], solve_column)


def _columns(matrix: Expr, n: int) -> Columns:
    return [[tensors.extract(matrix, [j, i]) for i in range(n)] for j in range(n)]


def _swap(column: list[Expr], k: int, pivot: Expr) -> None:
    for i in range(k + 1, len(column)):
        here, a, b = pivot.eq(i + 1), column[k], column[i]
        column[k], column[i] = select(here, b, a), select(here, a, b)
