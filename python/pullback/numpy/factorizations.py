"""The functions of `np.linalg` that factorize. Like NumPy's, they compute in double precision."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from pullback.dialect.errors import BadMatrix, BadType, BadValue
from pullback.dialect.linear_algebra import (
    QR,
    SVD,
    Cholesky,
    Det,
    Eigh,
    OnMatrices,
    SlogDet,
    Solve,
)
from pullback.numpy import complex_factorizations
from pullback.numpy.arguments import (
    Traced,
    adjoint,
    detached,
    fresh,
    in_double,
    inexact,
    one_of,
    only,
    traced,
    without_slope,
)
from pullback.numpy.complexes import from_parts
from pullback.numpy.diagonals import eye
from pullback.trace import layout
from pullback.trace.dtypes import FLOAT64, DType, part_dtype
from pullback.trace.graph import Spec
from pullback.trace.primitives import record_many
from pullback.trace.sizes import (
    bounded,
    broadcast_shapes,
    common_size,
    larger,
    product,
    require,
    smaller,
)
from pullback.trace.table import implements, when_complex
from pullback.trace.tracer import Size


class SlogdetResult(NamedTuple):
    sign: Traced
    logabsdet: Traced


class EighResult(NamedTuple):
    eigenvalues: Traced
    eigenvectors: Traced


class QRResult(NamedTuple):
    Q: Traced
    R: Traced


class SVDResult(NamedTuple):
    U: Traced
    S: Traced
    Vh: Traced


def _matrices(x: Any) -> Traced:
    a = traced(x)
    if a.ndim < 2:
        raise BadMatrix(f"{a.ndim}-dimensional array given. Array must be at least two-dimensional")
    return a


def square(x: Any) -> Traced:
    a, message = _matrices(x), "Last 2 dimensions of the array must be square"
    if (matches := a.shape[-2] == a.shape[-1]) is False:
        raise BadMatrix(message)
    require(matches, message, "linalg")
    return a


def _common_dtype(*arrays: Traced) -> DType:
    dtypes = [inexact(a).dtype for a in arrays]
    if narrow := [dtype for dtype in dtypes if dtype.itemsize < 4]:
        raise BadType(f"array type {narrow[0]} is unsupported in linalg")
    return np.result_type(*dtypes)


def _computed(
    op: Callable[..., OnMatrices], operands: Sequence[Traced], *shapes: Sequence[Size]
) -> list[Traced]:
    """The results of an op, each of which has an array of one of the `shapes` for each matrix."""
    dtype, batch = _common_dtype(*operands), operands[0].shape[:-2]
    results = record_many(
        lambda *values: list(op(*values).emit().results),
        *(traced(operand, FLOAT64) for operand in operands),
        like=[Spec([*batch, *shape], FLOAT64) for shape in shapes],
    )
    return [traced(result, dtype) for result in results]


def solved(a: Any, b: Any, **options: Any) -> Traced:
    """`np.linalg.solve`, with the attributes of `ad.solve`."""
    a, b = square(a), traced(b)
    if b.ndim == 1:
        return fresh(solved(a, b[:, None], **options)[..., 0])
    if not b.ndim:
        raise BadValue("the right-hand side of solve must have at least one dimension")
    n = common_size(a.shape[-1], b.shape[-2], "solve: `b` must have as many rows as `a`")
    if (dtype := _common_dtype(a, b)).kind == "c":
        return _solved_in_parts(a, traced(b, dtype), **options)
    if a.ndim == 2 < b.ndim:  # one factorization serves them all
        columns = np.moveaxis(b, -2, 0)
        flat = layout.reshape(columns, [n, product(columns.shape[1:])])
        return fresh(np.moveaxis(solved(a, flat, **options).reshape(columns.shape), 0, -2))
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    operands = [layout.broadcast_to(x, [*batch, *x.shape[-2:]]) for x in (a, b)]
    return _computed(partial(Solve, **options), operands, [n, b.shape[-1]])[0]


def as_real(a: Traced) -> Traced:
    """The real matrix that acts on `_in_rows` as the complex `a` does."""
    columns = np.stack([_in_rows(a), _in_rows(from_parts(-a.imag, a.real))], -1)
    return columns.reshape(*a.shape[:-2], 2 * a.shape[-1], 2 * a.shape[-1])


def as_complex(a: Traced) -> Traced:
    """Undoes `as_real`."""
    return _from_rows(a[..., ::2])


def _in_rows(b: Traced) -> Traced:
    """Each complex row as a real one and an imaginary one."""
    return np.stack([b.real, b.imag], -2).reshape(*b.shape[:-2], 2 * b.shape[-2], b.shape[-1])


def _from_rows(x: Traced) -> Traced:
    return from_parts(x[..., ::2, :], x[..., 1::2, :])


def _solved_in_parts(
    a: Traced, b: Traced, triangle: str | None = None, transposed: bool = False, **options: Any
) -> Traced:
    if a.dtype.kind != "c":
        both = np.concatenate([b.real, b.imag], -1)
        x = solved(a, both, triangle=triangle, transposed=transposed, **options)
        return from_parts(x[..., : b.shape[-1]], x[..., b.shape[-1] :])
    if triangle:
        a = np.tril(a) if triangle == "lower" else np.triu(a)
    return _from_rows(solved(as_real(a.mT if transposed else a), _in_rows(b), **options))


implements(np.linalg.solve)(lambda a, b: solved(a, b))


def inv(a: Any, **options: Any) -> Traced:
    a = square(a)
    return solved(a, eye(a.shape[-1], dtype=_common_dtype(a)), **options)


implements(np.linalg.inv)(lambda a: inv(a))
implements(np.linalg.det)(lambda a: _computed(Det, [square(a)], [])[0])
implements(np.linalg.slogdet)(lambda a: SlogdetResult(*_computed(SlogDet, [square(a)], [], [])))
when_complex(np.linalg.det)(lambda a: complex_factorizations.det(square(a)))
when_complex(np.linalg.slogdet)(lambda a: SlogdetResult(*complex_factorizations.slogdet(square(a))))
implements(np.linalg.eig)(lambda a: complex_factorizations.eig(square(a)))
implements(np.linalg.eigvals)(lambda a: complex_factorizations.eig(square(a)).eigenvalues)


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Traced:
    a = square(a)
    if a.dtype.kind == "c" and not upper:
        return as_complex(cholesky(as_real(complex_factorizations.hermitian(a, upper=False))))
    return fresh(cholesky(a.mT).mT) if upper else _computed(Cholesky, [a], a.shape[-2:])[0]


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> EighResult:
    one_of("UPLO", UPLO.upper(), "L", "U")
    a = square(a)
    if a.dtype.kind == "c":
        return EighResult(*complex_factorizations.eigh(a, upper=UPLO.upper() == "U"))
    op = partial(Eigh, upper=UPLO.upper() == "U", single=_common_dtype(a) != FLOAT64)
    return EighResult(*_computed(op, [a], a.shape[-1:], a.shape[-2:]))


implements(np.linalg.eigvalsh)(lambda a, UPLO="L": eigh(a, UPLO).eigenvalues)


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    only("mode", mode, "reduced", "complete", "r")
    a, full = _matrices(a), mode == "complete"
    if a.dtype.kind == "c":
        q, r = complex_factorizations.qr(a, full=full)
        return r if mode == "r" else QRResult(q, r)
    m, n = a.shape[-2:]
    rank = smaller(m, n)
    q, r = _computed(partial(QR, full=full), [a], [m, m if full else rank], [rank, n])
    if full:
        r = np.pad(r, [*[(0, 0)] * (r.ndim - 2), (0, m - rank), (0, 0)])
    return r if mode == "r" else QRResult(q, r)


@implements(np.linalg.svd)
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if hermitian:
        values, vectors = eigh(a)
        order = np.argsort(abs(values))[..., ::-1]
        values = np.take_along_axis(values, order, -1)
        u = np.take_along_axis(vectors, order[..., None, :], -1)
        result = SVDResult(u, abs(values), fresh(adjoint(u) * np.copysign(1, values)[..., None]))
    elif traced(a).dtype.kind == "c":
        full = bool(full_matrices and compute_uv)
        result = SVDResult(*complex_factorizations.svd(_matrices(a), full=full))
    else:
        a, full = _matrices(a), bool(full_matrices and compute_uv)
        m, n = a.shape[-2:]
        rank = smaller(m, n)
        shapes = [m, m if full else rank], [rank], [n if full else rank, n]
        op = partial(SVD, full=full, single=_common_dtype(a) != FLOAT64)
        result = SVDResult(*_computed(op, [a], *shapes))
    return result if compute_uv else result.S


implements(np.linalg.svdvals)(lambda x, /: svd(x, compute_uv=False))


def _significant(s: Traced, relative: Any) -> Traced:
    return s > np.max(s, -1, keepdims=True, initial=0) * traced(relative)[..., None]


def _rounding_level(a: Traced) -> Any:
    return larger(*a.shape[-2:]) * float(np.finfo(_common_dtype(a)).eps)


def _least_squares(a: Traced, b: Traced | None, cutoff: Any) -> tuple[Traced, Traced]:
    """The pseudo-inverse, times `b` if there is one, and the rank.

    Singular vectors have no derivative where singular values repeat. So they only serve, as
    constants, to pick bases of the columns and the rows of `a`, which vary smoothly with it.
    """
    u, s, vh = svd(detached(a), full_matrices=False)
    kept = _significant(s, cutoff)
    scales = np.where(kept, 1 / s, 0)[..., None]
    columns, rows = scales * (vh @ adjoint(a)), adjoint(scales * (adjoint(u) @ a))
    core = columns @ a @ rows + eye(s.shape[-1], dtype=s.dtype) * ~kept[..., None]
    return rows @ solved(core, columns if b is None else columns @ b), np.sum(kept, -1)


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = ...) -> Traced:
    if rcond is not None and rtol is not ...:
        raise BadValue("`rtol` and `rcond` cannot both be set")
    a = _matrices(a)
    if rcond is None:
        rcond = 1e-15 if rtol is ... else _rounding_level(a) if rtol is None else rtol
    if hermitian:
        a = complex_factorizations.hermitian(a, upper=False)
    return traced(_least_squares(in_double(a), None, rcond)[0], _common_dtype(a))


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Traced, Traced, Traced, Traced]:
    a, b = traced(a), traced(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or (a.shape[0] == b.shape[0]) is False:
        raise BadMatrix("lstsq takes a matrix, and a vector or a matrix with as many rows")
    dtype, (m, n) = _common_dtype(a, b), a.shape
    a, columns = in_double(a), in_double(b if b.ndim == 2 else b[:, None])
    rcond = _rounding_level(a) if rcond is None else rcond
    rcond = np.where((rcond <= 0) | (rcond >= 1), np.finfo(FLOAT64).epsneg, rcond)  # as LAPACK
    x, rank = _least_squares(a, columns, rcond)
    residuals = np.sum(abs(a @ x - columns) ** 2, 0)
    count = 0 if (m > n) is False else bounded(np.where((rank == n) & (m > n), residuals.size, 0))
    residuals = layout.read_box(residuals, [layout.Window(0, count)])
    s = svd(a, compute_uv=False)
    x = x if b.ndim == 2 else x[:, 0]
    real = part_dtype(dtype)
    return fresh(x, dtype), fresh(residuals, real), traced(rank, np.int32), traced(s, real)


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Traced:
    if tol is not None and rtol is not None:
        raise BadValue("`tol` and `rtol` cannot both be set")
    a = detached(A)
    if a.ndim < 2:
        return traced(np.any(a != 0), np.intp)
    s = svd(a, compute_uv=False, hermitian=hermitian)
    if tol is not None:
        return np.sum(s > traced(tol)[..., None], -1)
    return np.sum(_significant(s, _rounding_level(a) if rtol is None else rtol), -1)


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Traced:
    a = _matrices(x)
    if p in (None, 2, -2):
        s = svd(a, compute_uv=False)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        ratio = math.prod(np.linalg.norm(m, p, (-2, -1)) for m in (a, inv(a, checked=False)))
    infinity = math.inf + np.sum(without_slope(inexact(a).real), (-2, -1))
    return np.where(np.isnan(ratio) & ~np.any(np.isnan(a), (-2, -1)), infinity, ratio)


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Traced:
    a, n = square(a), operator.index(n)
    if n == 0:
        return layout.broadcast_to(eye(a.shape[-1], dtype=a.dtype), a.shape)
    squares = [a if n > 0 else inv(a)]
    while len(squares) < n.bit_length():
        squares.append(squares[-1] @ squares[-1])
    return reduce(operator.matmul, (x for bit, x in enumerate(squares) if abs(n) >> bit & 1))


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Traced:
    a, b = traced(a), traced(b)
    if axes is not None:
        a = np.moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[b.ndim :]
    return fresh(solved(a.reshape(-1, product(shape)), b.ravel()).reshape(shape))


@implements(np.linalg.tensorinv)
def tensorinv(a: Any, ind: int = 2) -> Traced:
    a = traced(a)
    require(ind > 0, "`ind` must be positive")
    rows, columns = a.shape[:ind], a.shape[ind:]
    return fresh(inv(a.reshape(product(columns), -1)).reshape(*columns, *rows))
