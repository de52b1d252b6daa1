"""Functions of SciPy's that convert their arguments to ndarrays, and so never dispatch."""

import math
from typing import Any

import numpy as np

from pullback.numpy.arguments import Traced, detached, inexact, one_of, traced, without_slope
from pullback.numpy.factorizations import as_complex, as_real, solved, square
from pullback.numpy.reductions import reduce
from pullback.passes.builders import arrays
from pullback.passes.builders.matrices import Matrix
from pullback.passes.ir.control import repeat
from pullback.passes.ir.expr import Expr, select
from pullback.passes.ir.slices import cast
from pullback.trace.emission import index
from pullback.trace.primitives import record
from pullback.trace.sizes import require
from pullback.trace.table import implements

# The Padé approximant of this degree gives exp to double precision up to this norm (Higham, 2005).
_PADE_DEGREE, _PADE_NORM = 13, 5.37


def _peak(x: Traced, axis: Any) -> Traced:
    """A shift that keeps `exp` in range. It cancels exactly, so it needs no derivative."""
    peak = np.max(detached(x), axis, keepdims=True, initial=-math.inf)
    return np.where(np.isfinite(peak), peak, 0)


@implements("scipy.special.logsumexp")
def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Traced:
    if b is None:
        return reduce(np.logaddexp, inexact(a), axis, keepdims=keepdims)
    a, b = np.broadcast_arrays(inexact(a), b)
    peak = _peak(np.where(b == 0, -math.inf, a), axis)
    powers = np.exp(a - peak)
    terms = np.where((b == 0) & ~np.isfinite(powers), without_slope(inexact(b)), b * powers)
    total = np.log(np.sum(terms, axis, keepdims=keepdims))
    return total + peak.reshape(total.shape)


@implements("scipy.special.softmax")
def softmax(x: Any, axis: Any = None) -> Traced:
    powers = np.exp(inexact(x) - _peak(inexact(x), axis))
    return powers / np.sum(powers, axis, keepdims=True)


@implements("scipy.special.log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Traced:
    shifted = inexact(x) - _peak(inexact(x), axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


def check_all_finite(check: bool, *given: Any) -> None:
    for array in given if check else ():
        require(np.all(np.isfinite(traced(array))), "array must not contain infs or NaNs")


@implements("scipy.linalg.solve_triangular")
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Traced:
    one_of("trans", trans, 0, 1, 2, "N", "T", "C")
    check_all_finite(check_finite, a, b)
    a = square(a).conj() if trans in (2, "C") else square(a)
    if unit_diagonal:
        a = np.where(np.triu(np.tril(np.ones_like(a, bool))), 1, a)
    return solved(a, b, triangle="lower" if lower else "upper", transposed=trans not in (0, "N"))


@implements("scipy.linalg.cho_factor")
def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Traced, bool]:
    check_all_finite(check_finite, a)
    return np.linalg.cholesky(traced(a), upper=not lower), lower


@implements("scipy.linalg.cho_solve")
def cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Traced:
    factor, lower = c_and_lower
    halfway = solve_triangular(factor, b, 0 if lower else 2, lower, check_finite=check_finite)
    return solve_triangular(factor, halfway, 2 if lower else 0, lower, check_finite=False)


def _squared(a: Expr, times: Expr, most: Expr) -> Expr:
    """Squares each matrix of a batch as often as `times` says at its elements."""

    def step(k: Expr, x: list[Expr]) -> list[Expr]:
        def newer(new: Expr, old: Expr, wanted: Expr) -> Expr:
            return select(k.astype(wanted.type) < wanted, new, old)

        squares = (Matrix(x[0]) @ Matrix(x[0])).value
        return [cast(arrays.elementwise(newer, squares, x[0], times), a.type)]

    return repeat(index(most), [a], step)[0]


@implements("scipy.linalg.expm")
def expm(A: Any) -> Traced:
    """Scaling and squaring."""
    if square(A).dtype.kind == "c":
        return as_complex(expm(as_real(traced(A))))
    a, m = traced(A, np.float64), _PADE_DEGREE
    size = np.max(np.sum(abs(detached(a)), -2), -1, initial=_PADE_NORM)[..., None, None]
    halvings = np.ceil(np.log2(np.where(np.isfinite(size), size / _PADE_NORM, 1)))
    a = a * np.exp2(-halvings)
    powers = [np.linalg.matrix_power(a, 0), a2 := a @ a, a4 := a2 @ a2]
    a6, weights = a4 @ a2, [math.comb(m, k) / math.perm(2 * m, k) for k in range(m + 1)]

    def in_squares(terms: list[float]) -> Traced:
        low = sum(c * power for c, power in zip(terms[:3], powers, strict=True))
        return low + a6 @ sum(c * power for c, power in zip(terms[3:], [*powers, a6], strict=True))

    even, odd = in_squares(weights[::2]), a @ in_squares(weights[1::2])
    result = solved(even - odd, even + odd)
    times = np.broadcast_to(traced(halvings, np.int64), result.shape)
    result = record(_squared, result, times, np.max(times, initial=0), like=result.spec)
    return traced(result, np.promote_types(inexact(A).dtype, np.float32))
