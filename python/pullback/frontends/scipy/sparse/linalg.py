"""`scipy.sparse.linalg`. A derivative solves with the same factors, or by the same iteration."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse import linalg

from pullback.dialect.errors import BadValue, NotTraceable
from pullback.frontends.python.counterparts import Counterpart
from pullback.frontends.python.stand_ins import as_ours, traced_class, when_traced
from pullback.frontends.scipy.solvers import COUNT, Kept
from pullback.frontends.scipy.sparse.construction import square_sparse
from pullback.frontends.scipy.sparse.matrices import Sparse, constant
from pullback.numpy.arguments import (
    Traced,
    by_library,
    detached,
    fresh,
    inexact,
    nan_where,
    one_of,
    traced,
)
from pullback.transforms.implicit import linear_solution


def _assembler(a: Sparse) -> Callable[[Any], Any]:
    """From the values of `a`, to SciPy's matrix."""
    pattern = scipy.sparse.csc_array(a.numbered())
    order, at = pattern.data - 1, (pattern.indices.astype(np.intc), pattern.indptr.astype(np.intc))
    return lambda values: scipy.sparse.csc_array((values[order], *at), pattern.shape)


def _product(a: Sparse, x: Traced, values: Traced, *_: Any) -> Traced:
    return Sparse(a.kind, a.shape, values, a.rows, a.columns) @ x


def _right_side(size: int, b: Any, dtype: Any) -> Traced:
    b = b.toarray() if isinstance(b, Sparse) else traced(b)
    if b.ndim not in (1, 2) or (b.shape[0] == size) is False:
        raise BadValue(f"matrix - rhs dimension mismatch, {size} rows and {b.shape}")
    return traced(b, np.result_type(b.dtype, dtype, np.float32))


def _substituted(factors: Any, dtype: Any, b: Any, adjoint: bool) -> Any:
    if factors is None:
        return np.full_like(b, np.nan)
    if b.dtype.kind == "c" and dtype.kind != "c":
        real, imaginary = (_substituted(factors, dtype, x, adjoint) for x in (b.real, b.imag))
        return real + 1j * imaginary
    return factors.solve(b.astype(dtype), "H" if adjoint else "N").astype(b.dtype, copy=False)


class _Solver(Counterpart):
    """What `splu` returns. `_solve(b, trans == "H")` does the work."""

    def __init__(self, size: int, dtype: Any, solve: Callable[[Traced, bool], Traced]) -> None:
        super().__init__(linalg.SuperLU)
        self.shape, self._dtype, self._solve = (size, size), dtype, solve

    def solve(self, rhs: Any, trans: str = "N") -> Traced:
        one_of("trans", trans, "N", "T", "H")
        b = _right_side(self.shape[0], rhs, self._dtype)
        return self._solve(b.conj(), True).conj() if trans == "T" else self._solve(b, trans == "H")


def _factorized(a: Sparse, factorize: Callable[[Any], Any]) -> _Solver:
    values = fresh(a.values, dtype := np.result_type(a.dtype, np.float32))
    assemble = _assembler(a)
    kept = Kept(
        lambda x: factorize(assemble(x)), lambda lu: lu.nnz * 2 * dtype.itemsize if lu else 0
    )
    ticket = by_library(lambda x: kept.issue(x)[0], values, like=COUNT)

    def solve(b: Traced, adjoint: bool, values: Traced, ticket: Traced) -> Traced:
        def run(b: Any, values: Any, ticket: int) -> Any:
            return _substituted(kept.redeem(ticket, values), dtype, b, adjoint)

        return by_library(run, b, values, ticket, like=b.spec)

    def solution(b: Traced, adjoint: bool) -> Traced:
        return linear_solution(solve, partial(_product, a), [values, ticket], b, adjoint=adjoint)

    return _Solver(a.shape[0], dtype, solution)


@when_traced("scipy.sparse.linalg.splu")
def splu(A: Any, *args: Any, **options: Any) -> _Solver:
    args, options = constant((args, options))
    return _factorized(square_sparse(A), lambda matrix: linalg.splu(matrix, *args, **options))


when_traced("scipy.sparse.linalg.factorized")(lambda A: splu(A).solve)


@traced_class(linalg.SuperLU)
def from_factors(factors: Any) -> _Solver:
    dtype = factors.L.dtype

    def solution(b: Traced, adjoint: bool) -> Traced:
        def solve(b: Traced, adjoint: bool) -> Traced:
            return by_library(lambda b: _substituted(factors, dtype, b, adjoint), b, like=b.spec)

        return linear_solution(solve, None, [], b, adjoint=adjoint)

    return _Solver(factors.shape[0], dtype, solution)


@when_traced("scipy.sparse.linalg.spsolve")
def spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Traced:
    def factorize(matrix: Any) -> Any:
        try:
            return linalg.splu(matrix, permc_spec)
        except RuntimeError:
            warnings.warn("Matrix is exactly singular", linalg.MatrixRankWarning, stacklevel=2)
            return None

    a, b = square_sparse(A), as_ours(b)
    if isinstance(b, Sparse) and b.shape[1] > 1:
        raise NotTraceable(
            "the solution would be sparse, with no constant pattern; pass b.toarray()"
        )
    b = _right_side(a.shape[0], b, a.dtype)
    a = (
        a.astype(b.dtype)
        if b.dtype.kind == a.dtype.kind
        else a.astype(np.result_type(b.real.dtype, a.dtype))
    )
    return _factorized(a, factorize).solve(b[:, 0] if b.shape[1:] == (1,) else b)


def _iterated(name: str, A: Any, b: Any, x0: Any = None, **options: Any) -> tuple[Traced, Traced]:
    """The derivatives are NaN where the iteration does not converge, for them or for the value."""
    if options.get("callback") or isinstance(A, linalg.LinearOperator):
        raise NotTraceable(f"{name} can be traced for a matrix, and without a `callback`")
    product: Callable[..., Any]
    iterate, options, given = getattr(linalg, name), constant(options), as_ours(A)
    if isinstance(given, Sparse):
        values, assemble, product = (
            inexact(given.values),
            _assembler(given),
            partial(_product, given),
        )
    else:
        values, assemble, product = inexact(given), np.asarray, lambda x, a: a @ x
    b = _right_side(given.shape[0], b, values.dtype).ravel()
    start = [] if x0 is None else [traced(x0)]
    steering = options.pop("M", None)  # it changes how fast a solution comes, not what it is
    if isinstance(steering, Sparse):
        start, steer = [*start, steering.values], _assembler(steering)

    def run(values: Any, b: Any, *rest: Any) -> Any:
        m = steer(rest[-1]) if isinstance(steering, Sparse) else steering
        return iterate(assemble(values), b, None if x0 is None else rest[0], M=m, **options)

    def again(adjoint: bool, values: Any, b: Any, *rest: Any) -> Any:
        matrix = assemble(values).conj().T if adjoint else assemble(values)
        m = steer(rest[-1]) if isinstance(steering, Sparse) else steering
        x, info = iterate(matrix, b, M=m, **options | relative)
        return x if info == 0 else np.full_like(x, np.nan)

    def solve(b: Traced, adjoint: bool, values: Traced, *rest: Traced) -> Traced:
        found = by_library(partial(again, adjoint), values, b, *rest, like=b.spec)
        return nan_where(info != 0, found)

    relative = {"atol": 0.0, "rtol": options.get("rtol") or 1e-8}  # a tangent has any scale
    x, info = by_library(run, values, b, *start, like=(b.spec, COUNT))
    given = [values, *map(detached, start)]
    return linear_solution(solve, lambda x, values, *_: product(x, values), given, b, found=x), info


for _name in ("cg", "bicgstab", "gmres"):
    when_traced(f"scipy.sparse.linalg.{_name}")(partial(_iterated, _name))
