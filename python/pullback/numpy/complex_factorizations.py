"""Factorizations with complex results. NumPy computes them, and each has its tangents here.

A vector is only defined up to a phase. LAPACK makes one of its elements real, and so do the
tangents.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pullback.numpy.arguments import Traced, adjoint, by_library, detached, inexact, traced
from pullback.numpy.diagonals import eye
from pullback.trace.custom import with_derivative
from pullback.trace.dtypes import part_dtype
from pullback.trace.graph import Spec
from pullback.trace.sizes import require, same_size, smaller

_TIED = 1024  # values that are closer than so many roundings of the largest count as one


class EigResult(NamedTuple):
    eigenvalues: Traced
    eigenvectors: Traced


def _factorized(name: str, a: Traced, like: list[Spec], tangents: Any, **options: Any) -> list[Any]:
    def rule(xs: list[Any], ys: list[Any], d: list[Any]) -> Sequence[Any]:
        return tangents(*xs, *d, *ys)  # type: ignore[no-any-return]

    run = partial(_run, getattr(np.linalg, name), [spec.dtype for spec in like], options)
    return with_derivative(name, by_library(run, a, like=like, batching="expand_dims"), [a], rule)


def _run(function: Any, dtypes: list[Any], options: dict[str, Any], a: Any) -> list[Any]:
    found = function(a, **options)
    return [*map(np.asarray, found if isinstance(found, tuple) else [found], dtypes)]


def _each(a: Traced, *shape: Any, real: bool = False) -> Spec:
    dtype = np.result_type(a.dtype, np.complex64)
    return Spec([*a.shape[:-2], *shape], part_dtype(dtype) if real else dtype)


def _diagonal(a: Traced) -> Traced:
    return np.diagonal(a, 0, -2, -1)


def _over_gaps(d: Traced, values: Traced) -> Traced:
    """`d[i, j] / (values[j] - values[i])`: zero on the diagonal, and NaN where values repeat."""
    gaps, is_diagonal = values[..., None, :] - values[..., None], eye(values.shape[-1], dtype=bool)
    largest = np.max(abs(detached(values)), -1, initial=0)[..., None, None]
    is_tied = abs(detached(gaps)) <= largest * _TIED * np.finfo(values.dtype).eps
    gaps = np.where(is_diagonal, 1, np.where(is_tied, np.nan, gaps))
    return np.where(is_diagonal, 0, d / gaps)


def _phase_rate(element: Traced, tangent: Traced) -> Traced:
    """How fast a real element leaves the real axis. One near zero has no phase to keep."""
    is_small = abs(element.real) < np.finfo(element.dtype).eps ** 0.5
    return np.where(is_small, 0, tangent.imag / np.where(is_small, 1, element.real))


def _log_det_tangent(a: Traced, d: Traced) -> Traced:
    return np.sum(np.linalg.inv(a).mT * d, (-2, -1))


def det(a: Traced) -> Traced:
    return _factorized("det", a, [_each(a)], lambda a, d, y: [y * _log_det_tangent(a, d)])[0]


def slogdet(a: Traced) -> list[Traced]:
    def tangents(a: Traced, d: Traced, sign: Traced, _: Traced) -> list[Traced]:
        change = _log_det_tangent(a, d)
        return [1j * sign * change.imag, change.real]

    return _factorized("slogdet", a, [_each(a), _each(a, real=True)], tangents)


def hermitian(a: Traced, *, upper: bool) -> Traced:
    """The Hermitian matrix that has one triangle of `a`."""
    strict = np.triu(a, 1) if upper else np.tril(a, -1)
    return np.where(eye(a.shape[-1], dtype=bool), a.real, strict + adjoint(strict))


def eigh(a: Traced, *, upper: bool) -> list[Traced]:
    def tangents(_: Traced, d: Traced, values: Traced, v: Traced) -> list[Traced]:
        moved = hermitian(d, upper=upper) @ v
        dv, row = v @ _over_gaps(adjoint(v) @ moved, values), slice(-1, None) if upper else slice(1)
        turn = _phase_rate(v[..., row, :], dv[..., row, :])
        return [np.sum((v.conj() * moved).real, -2), dv - 1j * turn * v]

    like = [_each(a, a.shape[-1], real=True), _each(a, *a.shape[-2:])]
    return _factorized("eigh", a, like, tangents, UPLO="U" if upper else "L")


def eig(a: Traced) -> EigResult:
    def tangents(_: Traced, d: Traced, values: Traced, v: Traced) -> list[Traced]:
        inside = np.linalg.solve(v, d @ v)
        dv = v @ _over_gaps(inside, values)
        dv = dv - v * np.sum((v.conj() * dv).real, -2, keepdims=True)
        largest = np.argmax(np.where(v.imag == 0, abs(v.real), 0), -2, keepdims=True)
        turn = _phase_rate(*(np.take_along_axis(x, largest, -2) for x in (v, dv)))
        return [_diagonal(inside), dv - 1j * turn * v]

    a = inexact(a)
    like = [_each(a, a.shape[-1]), _each(a, *a.shape[-2:])]
    return EigResult(*_factorized("eig", a, like, tangents))


def _completed(basis: Traced, tangent: Traced) -> Traced:
    """Extends the `tangent` of the leading columns of a `basis`, turning the rest the least."""
    if same_size(rank := tangent.shape[-1], basis.shape[-1]):
        return tangent
    turned = -basis[..., :rank] @ (adjoint(tangent) @ basis[..., rank:])
    return np.concatenate([tangent, turned], -1)


def qr(a: Traced, *, full: bool) -> list[Traced]:
    m, n = a.shape[-2:]
    rank = smaller(m, n)

    def tangents(_: Traced, d: Traced, basis: Traced, triangle: Traced) -> list[Traced]:
        q, r = basis[..., :rank], triangle[..., :rank, :]
        moved = np.linalg.solve(r[..., :rank].mT, d[..., :rank].mT).mT
        inside = adjoint(q) @ moved
        below = np.tril(inside, -1)
        spin = below - adjoint(below) + 1j * inside.imag * eye(rank, dtype=bool)
        dr = np.triu(adjoint(q) @ d - spin @ r)
        margins = [*[(0, 0)] * (r.ndim - 2), (0, triangle.shape[-2] - rank), (0, 0)]
        return [_completed(basis, moved + q @ (spin - inside)), np.pad(dr, margins)]

    like = [_each(a, m, m if full else rank), _each(a, m if full else rank, n)]
    return _factorized("qr", a, like, tangents, mode="complete" if full else "reduced")


def svd(a: Traced, *, full: bool) -> list[Traced]:
    m, n = a.shape[-2:]
    rank = smaller(m, n)

    def tangents(_: Traced, d: Traced, left: Traced, s: Traced, right: Traced) -> list[Traced]:
        u, v, row = left[..., :rank], adjoint(right)[..., :rank], s[..., None, :]
        inside = adjoint(u) @ d @ v
        together = _over_gaps((inside + adjoint(inside)) / 2, s)
        apart = (inside - adjoint(inside)) / 2 / (row + row.mT)
        du, dv = u @ (together + apart), v @ (together - apart)
        if not same_size(m, rank):
            du = du + (d @ v - u @ inside) / row
        if not same_size(n, rank):
            dv = dv + (adjoint(d) @ u - v @ adjoint(inside)) / row
        # Which basis has a real first row depends on the path that LAPACK takes for this shape.
        rates = [_phase_rate(x[..., :1, :], dx[..., :1, :]) for x, dx in ((u, du), (v, dv))]
        turn = 1j * np.where(np.all(v[..., :1, :].imag == 0, -1, keepdims=True), *rates[::-1])
        du, dv = _completed(left, du - turn * u), _completed(adjoint(right), dv - turn * v)
        return [du, _diagonal(inside).real, adjoint(dv)]

    require(np.all(np.isfinite(traced(a))), "SVD did not converge: it is not finite", "linalg")
    like = [_each(a, m, m if full else rank), _each(a, rank, real=True)]
    like.append(_each(a, n if full else rank, n))
    return _factorized("svd", a, like, tangents, full_matrices=full)
