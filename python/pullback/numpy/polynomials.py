"""Polynomials, as coefficients from the highest power down."""

import operator
from typing import Any

import numpy as np

from pullback.dialect.errors import BadValue
from pullback.numpy.arguments import Traced, detached, fresh, inexact, promoted, traced
from pullback.passes.analysis.shapes import dim
from pullback.passes.builders import arrays, tensors
from pullback.passes.ir.control import repeat
from pullback.passes.ir.expr import Expr
from pullback.trace.primitives import iota, record
from pullback.trace.sizes import as_size, larger
from pullback.trace.table import implements

_MOST_UNROLLED = 32


def _horner(start: Expr, coefficients: Expr, x: Expr) -> Expr:
    def step(i: Expr, total: list[Expr]) -> list[Expr]:
        term = tensors.extract(coefficients, [i])
        return [arrays.elementwise(lambda t, x, c: t * x + c, total[0], x, term)]

    return repeat(dim(coefficients, 0), [start], step)[0]


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Traced:
    p, x = promoted(p, x)
    total = np.zeros_like(x)
    if p.ndim == 1 and not (isinstance(p.size, int) and p.size <= _MOST_UNROLLED):
        return record(_horner, total, p, x, like=total.spec)
    for coefficient in p:
        total = total * x + coefficient
    return total


@implements(np.polyder)
def polyder(p: Any, m: int = 1) -> Traced:
    if operator.index(m) < 0:
        raise BadValue("the order of a derivative must not be negative; see polyint")
    p = fresh(p)
    for _ in range(m):
        p = p[:-1] * (p.size - 1 - iota(p[:-1].shape, 0))
    return p


@implements(np.polyint)
def polyint(p: Any, m: int = 1, k: Any = None) -> Traced:
    constants: Traced = np.atleast_1d(traced(0.0 if k is None else k))
    if operator.index(m) < 0 or 1 < len(constants) < m:
        raise BadValue("polyint needs an order of at least 0, and one constant or one for each")
    p = fresh(p)
    for order in range(m):
        p = np.append(p / (p.size - iota(p.shape, 0)), constants[order % len(constants)])
    return p


def _aligned(a1: Any, a2: Any) -> list[Traced]:
    a, b = np.atleast_1d(traced(a1), traced(a2))
    size = larger(a.size, b.size)
    return [np.pad(p, (size - p.size, 0)).reshape(size) for p in (a, b)]


implements(np.polyadd)(lambda a1, a2: np.add(*_aligned(a1, a2)))
implements(np.polysub)(lambda a1, a2: np.subtract(*_aligned(a1, a2)))


@implements(np.vander)
def vander(x: Any, N: Any = None, increasing: bool = False) -> Traced:
    x = traced(x)
    if x.ndim != 1:
        raise BadValue("x must be a one-dimensional array or sequence")
    count = x.size if N is None else as_size(N)
    factors = np.where(iota([count], 0) == 0, np.int64(1), x[:, None])
    powers = np.cumprod(factors, 1)
    return powers if increasing else fresh(powers[:, ::-1])


@implements(np.polyfit)
def polyfit(x: Any, y: Any, deg: int, rcond: Any = None, *, w: Any = None) -> Traced:
    x, y = inexact(x), inexact(y)
    if operator.index(deg) < 0:
        raise BadValue("the degree of a fit must not be negative")
    columns = (..., *[None] * (y.ndim - 1))
    weights = np.ones_like(x) if w is None else inexact(w)
    design = vander(x, deg + 1) * weights[:, None]
    scale = np.linalg.norm(detached(design), axis=0)
    rcond = x.size * float(np.finfo(x.dtype).eps) if rcond is None else rcond
    return np.linalg.lstsq(design / scale, y * weights[columns], rcond)[0] / scale[columns]
