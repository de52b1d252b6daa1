"""`scipy.linalg`: NumPy's factorizations under SciPy's names, and the solvers that it lacks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from pullback.dialect.errors import BadValue
from pullback.numpy import factorizations
from pullback.numpy.arguments import (
    Traced,
    adjoint,
    by_library,
    detached,
    fresh,
    inexact,
    one_of,
    only,
    promoted,
    static,
    traced,
)
from pullback.numpy.complex_factorizations import hermitian
from pullback.numpy.diagonals import eye
from pullback.numpy.factorizations import solved, square
from pullback.numpy.from_scipy import check_all_finite, solve_triangular
from pullback.trace.custom import with_derivative
from pullback.trace.dispatch import checked_call
from pullback.trace.graph import Spec
from pullback.trace.primitives import full, iota
from pullback.trace.table import implements
from pullback.transforms.implicit import linear_solution

Function = Callable[..., Any]

_HINTS = ("overwrite_a", "overwrite_b", "overwrite_ab", "lapack_driver", "driver", "lwork")


def in_scipy(name: str) -> Callable[[Function], Function]:
    """Registers a function, and sees to `check_finite` and to what only tunes SciPy's speed."""

    def register(function: Function) -> Function:
        @implements(f"scipy.linalg.{name}")
        def call(*args: Any, check_finite: bool = True, **options: Any) -> Any:
            check_all_finite(check_finite, *(x for x in args if hasattr(x, "dtype")))
            named = {key: value for key, value in options.items() if key not in _HINTS}
            return checked_call(function, args, named, getattr(linalg, name))

        return function

    return register


def _floats(*arrays: Any) -> list[Traced]:
    return [traced(x, np.result_type(x.dtype, np.float32)) for x in promoted(*map(inexact, arrays))]


in_scipy("inv")(lambda a: factorizations.inv(a))
in_scipy("det")(lambda a: np.linalg.det(traced(a, np.result_type(traced(a).dtype, float))))
in_scipy("svdvals")(lambda a: np.linalg.svdvals(traced(a)))
in_scipy("norm")(
    lambda a, ord=None, axis=None, keepdims=False: np.linalg.norm(traced(a), ord, axis, keepdims)
)
in_scipy("cholesky")(lambda a, lower=False: factorizations.cholesky(a, upper=not lower))
in_scipy("svd")(
    lambda a, full_matrices=True, compute_uv=True: factorizations.svd(a, full_matrices, compute_uv)
)
in_scipy("eigvals")(lambda a, b=None: eig(a, b)[0])
in_scipy("eigvalsh")(lambda a, b=None, **options: eigh(a, b, eigvals_only=True, **options))


@in_scipy("solve")
def solve(
    a: Any, b: Any, lower: bool = False, *, assume_a: str | None = None, transposed: bool = False
) -> Traced:
    a, kind = square(a), (assume_a or "gen")[:3]
    only("assume_a", kind, "gen", "sym", "her", "pos")
    if kind == "sym":
        a = np.tril(a) + np.tril(a, -1).mT if lower else np.triu(a) + np.triu(a, 1).mT
    elif kind != "gen":
        a = hermitian(a, upper=not lower)
    if kind == "pos":
        factor = np.linalg.cholesky(a)
        return solve_triangular(factor, solve_triangular(factor, b, 0, True), 2, True)
    return solved(a, b, transposed=transposed)


@in_scipy("eig")
def eig(a: Any, b: Any = None) -> tuple[Traced, Traced]:
    only("b", b is None or "a matrix", True)
    values, vectors = np.linalg.eig(traced(a))
    return values, vectors


@in_scipy("eigh")
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    subset_by_index: Any = None,
) -> Any:
    a = hermitian(square(a), upper=not lower)
    if b is not None:
        factor = np.linalg.cholesky(hermitian(square(b), upper=not lower))
        a = solve_triangular(factor, adjoint(solve_triangular(factor, a, 0, True)), 0, True)
    values, vectors = np.linalg.eigh(a)
    kept = slice(subset_by_index[0], subset_by_index[1] + 1) if subset_by_index else slice(None)
    if eigvals_only:
        return values[..., kept].copy()
    if b is not None:
        vectors = solve_triangular(factor, vectors, 2, True)
    return values[..., kept].copy(), vectors[..., kept].copy()


@in_scipy("qr")
def qr(a: Any, *, mode: str = "full") -> tuple[Traced, ...]:
    only("mode", mode, "full", "economic", "r")
    q, r = factorizations.qr(a, "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


@in_scipy("pinv")
def pinv(a: Any, *, rtol: Any = None) -> Traced:
    return factorizations.pinv(a, rtol=rtol)


@in_scipy("lstsq")
def lstsq(a: Any, b: Any, cond: Any = None) -> tuple[Traced, ...]:
    a, b = _floats(a, b)
    x, residuals, rank, s = factorizations.lstsq(
        a, b, np.finfo(a.dtype).eps if cond is None else cond
    )
    is_tall = (a.shape[0] > a.shape[1]) is True
    if b.ndim == 1 and is_tall:  # SciPy gives a number, at full rank
        residuals = np.where(rank == a.shape[1], np.sum(abs(a @ x - b) ** 2), np.nan)
    return x, residuals, traced(rank, np.intp), s


def _row_order(pivots: Any, count: int) -> Any:
    """Where each row comes from, after LAPACK's swaps."""
    order = np.arange(count)
    for row, other in enumerate(pivots):
        order[[row, other]] = order[[other, row]]
    return order


def _order(pivots: Traced, count: int) -> Traced:
    return by_library(
        partial(_row_order, count=count), pivots, like=Spec([count], np.dtype(np.intp))
    )


@in_scipy("lu_factor")
def lu_factor(a: Any) -> tuple[Traced, Traced]:
    def tangents(_: Any, ys: list[Any], d: list[Any]) -> list[Any]:
        packed, pivots = ys
        inside = solve_triangular(
            packed, d[0][_order(pivots, n)], 0, True, True, check_finite=False
        )
        inside = solve_triangular(packed, inside.T, 1, check_finite=False).T
        lower = np.tril(packed, -1) + eye(n, dtype=packed.dtype)
        return [lower @ np.tril(inside, -1) + np.triu(inside) @ np.triu(packed), None]

    [a] = _floats(square(a))
    only("a.ndim", a.ndim, 2)
    n = static(a.shape[0], "lu_factor")
    found = by_library(linalg.lu_factor, a, like=(a.spec, Spec([n], np.dtype(np.int32))))
    return tuple(with_derivative("lu", found, [a], tangents))


@in_scipy("lu")
def lu(a: Any, permute_l: bool = False) -> tuple[Traced, ...]:
    packed, pivots = lu_factor(a)
    identity = eye(packed.shape[0], dtype=packed.real.dtype)
    p, lower = identity[_order(pivots, packed.shape[0])].T.copy(), np.tril(packed, -1) + identity
    return (p @ lower, np.triu(packed)) if permute_l else (p, lower, np.triu(packed))


@in_scipy("lu_solve")
def lu_solve(lu_and_piv: Any, b: Any, trans: int = 0) -> Traced:
    one_of("trans", trans, 0, 1, 2)
    packed, b = traced(lu_and_piv[0]), traced(b)
    order = _order(traced(lu_and_piv[1]), static(packed.shape[0], "lu_solve"))
    by_lower = partial(solve_triangular, packed, trans=trans, lower=True, unit_diagonal=True)
    if trans:
        return by_lower(solve_triangular(packed, b, trans))[np.argsort(order)]
    return solve_triangular(packed, by_lower(b[order]))


def _shifted(x: Traced, by: int) -> Traced:
    """`x[i + by]` for each `i`, and zeros past the ends."""
    n, margins = x.shape[0], [(max(-by, 0), max(by, 0)), *[(0, 0)] * (x.ndim - 1)]
    return np.pad(x, margins)[max(by, 0) : max(by, 0) + n]


@in_scipy("solve_banded")
def solve_banded(l_and_u: Any, ab: Any, b: Any) -> Traced:
    (below, above), (ab, b) = l_and_u, _floats(ab, b)
    if ab.ndim != 2 or ab.shape[0] != below + above + 1 or (ab.shape[1] == b.shape[0]) is False:
        raise BadValue(f"bands of shape {ab.shape} do not suit {l_and_u} and a `b` of {b.shape}")

    def product(x: Traced, ab: Traced) -> Traced:
        bands = ab.reshape(*ab.shape, *[1] * (x.ndim - 1))
        return sum(_shifted(band * x, above - k) for k, band in enumerate(bands))

    def solve(b: Traced, is_adjoint: bool, ab: Traced) -> Traced:
        if is_adjoint:
            ab = np.stack([_shifted(band, above - k) for k, band in enumerate(ab.conj())][::-1])
        widths = (above, below) if is_adjoint else (below, above)
        return by_library(
            partial(linalg.solve_banded, widths, check_finite=False), ab, b, like=b.spec
        )

    return linear_solution(solve, product, [ab], b)


@in_scipy("solveh_banded")
def solveh_banded(ab: Any, b: Any, *, lower: bool = False) -> Traced:
    ab, b = _floats(ab, b)
    found = by_library(
        partial(linalg.solveh_banded, lower=lower, check_finite=False), ab, b, like=b.spec
    )
    bands = [*ab] if lower else [*ab][::-1]  # from the diagonal outwards
    mirrored = [_shifted(band.conj(), -k if lower else k) for k, band in enumerate(bands)][1:]
    rows = [*mirrored[::-1], bands[0].real, *bands[1:]]
    general = solve_banded([len(mirrored)] * 2, np.stack(rows if lower else rows[::-1]), b)
    return found + (general - detached(general))


@in_scipy("solve_sylvester")
def solve_sylvester(a: Any, b: Any, q: Any) -> Traced:
    def solve(q: Traced, is_adjoint: bool, *given: Traced) -> Traced:
        return by_library(
            linalg.solve_sylvester, *map(adjoint if is_adjoint else traced, given), q, like=q.spec
        )

    a, b, q = _floats(square(a), square(b), q)
    return linear_solution(solve, lambda x, a, b: a @ x + x @ b, [a, b], q)


def _lyapunov(name: str, apply: Function, a: Any, q: Any) -> Traced:
    def solve(q: Traced, is_adjoint: bool, a: Traced) -> Traced:
        return by_library(getattr(linalg, name), adjoint(a) if is_adjoint else a, q, like=q.spec)

    a, q = _floats(square(a), square(q))
    return linear_solution(solve, apply, [a], q)


for _name, _apply in {
    "solve_continuous_lyapunov": lambda x, a: a @ x + x @ adjoint(a),
    "solve_discrete_lyapunov": lambda x, a: x - a @ x @ adjoint(a),
}.items():
    in_scipy(_name)(partial(_lyapunov, _name, _apply))


@in_scipy("sqrtm")
def sqrtm(A: Any) -> Traced:
    def root(a: Any) -> Any:
        found = linalg.sqrtm(a)
        if np.iscomplexobj(found) and not np.iscomplexobj(a):
            raise BadValue("the square root of this real matrix is complex; pass it as complex")
        return found.astype(a.dtype)

    [a] = _floats(square(A))
    return with_derivative(
        "sqrtm",
        [by_library(root, a, like=a.spec)],
        [a],
        lambda _, ys, d: [solve_sylvester(*ys, *ys, *d)],
    )[0]


@implements("scipy.linalg.block_diag")
def block_diag(*arrs: Any) -> Traced:
    blocks = [fresh(np.atleast_2d(x)) for x in promoted(*arrs)]
    zero = blocks[0].dtype.type(0)
    return np.block(
        [[a if a is b else full([a.shape[0], b.shape[1]], zero) for b in blocks] for a in blocks]
    )


@implements("scipy.linalg.toeplitz")
def toeplitz(c: Any, r: Any = None) -> Traced:
    c, r = promoted(c, traced(c).conj() if r is None else r)
    only("c.ndim", max(c.ndim, r.ndim), 1)
    lags: Traced = iota([c.size, 1], 0) - iota([r.size], 0)
    return np.concatenate([r[:0:-1], c])[lags + (r.size - 1)]


implements("scipy.linalg.circulant")(lambda c: toeplitz(c, np.roll(traced(c)[::-1], 1)))
