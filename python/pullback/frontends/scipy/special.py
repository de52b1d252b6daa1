"""The special functions that SciPy computes, with a formula for each slope that has one."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special as sp

from pullback.dialect.errors import BadType
from pullback.numpy.arguments import Traced, by_library, detached, in_double, traced
from pullback.numpy.ufuncs import converted
from pullback.trace.custom import with_derivative
from pullback.trace.dtypes import FLOAT64
from pullback.trace.graph import Spec
from pullback.trace.table import implements

Function = Callable[..., Any]

# A central difference of order 8. At a hundredth of a function's scale, it has some 12 digits.
_STENCIL, _STEP = (4 / 5, -1 / 5, 4 / 105, -1 / 280), 0.01


def elementwise_by(function: Function, *slopes: Function) -> Function:
    """`function` of arrays in double precision. Each slope takes the result and the arguments."""

    def tangents(xs: list[Any], ys: list[Any], seeds: list[Any]) -> list[Any]:
        pairs = zip(slopes, seeds, strict=True)
        return [sum(slope(*ys, *xs) * d for slope, d in pairs if d is not None)]

    def cotangents(xs: list[Any], ys: list[Any], cts: list[Any], active: list[bool]) -> list[Any]:
        pairs = zip(slopes, active, strict=True)
        return [_masked(slope(*ys, *xs).conj(), *cts) for slope, on in pairs if on]

    def call(*arrays: Traced, dtype: Any = FLOAT64) -> Traced:
        xs = np.broadcast_arrays(*arrays)
        y = by_library(function, *xs, like=Spec(xs[0].shape, dtype), batching="broadcast_all")
        return with_derivative(function.__name__, [y], xs, tangents, cotangents)[0]

    return call


def by_scipy(name: str, *slopes: Function) -> None:
    compute = elementwise_by(ufunc := getattr(sp, name), *slopes)

    @implements(f"scipy.special.{name}")
    def call(*operands: Any, dtype: Any = None) -> Traced:
        arrays, result = converted(ufunc, operands, dtype)
        return traced(
            compute(*map(in_double, arrays), dtype=np.result_type(result, FLOAT64)), result
        )


def _masked(slope: Traced, cotangent: Traced) -> Traced:
    """A result that is not used has no gradient, whatever its slope."""
    return np.where((cotangent == 0) & ~np.isfinite(slope), 0, slope) * cotangent


def _differenced(function: Function, x: Traced, scale: Any) -> Traced:
    """For the orders and shapes of a family, whose slopes have no closed form."""
    h = detached(np.broadcast_to(scale * _STEP, x.shape))
    offsets = np.array([1.0, -1.0])[:, None] * np.arange(1, len(_STENCIL) + 1)
    ahead, behind = function(x + h * offsets.reshape(*offsets.shape, *[1] * x.ndim))
    return np.tensordot(np.array(_STENCIL), ahead - behind, 1) / h


def _by_shape(lower: Function, upper: Function, a: Traced) -> Traced:
    """The slope of a distribution function by a shape, from the logarithm of the smaller tail."""
    p, q = lower(a), upper(a)
    tail = np.minimum(p, q)

    def logarithm(a: Traced) -> Traced:
        return np.log(np.maximum(np.where(p < q, lower(a), upper(a)), 5e-324))

    rate = _differenced(logarithm, a, np.minimum(a, np.sqrt(a)))
    return np.where(tail == 0, 0, np.where(p < q, tail, -tail) * rate)


def _gamma_density(a: Traced, x: Traced) -> Traced:
    return np.exp(sp.xlogy(a - 1, x) - x - sp.gammaln(a))


def _beta_density(a: Traced, b: Traced, x: Traced) -> Traced:
    return np.exp(sp.xlogy(a - 1, x) + sp.xlog1py(b - 1, -x) - sp.betaln(a, b))


_GAMMA_SLOPES: list[Function] = [
    lambda a, x: _by_shape(lambda a: sp.gammainc(a, x), lambda a: sp.gammaincc(a, x), a),
    _gamma_density,
]
_BETA_SLOPES: list[Function] = [
    lambda a, b, x: _by_shape(lambda a: sp.betainc(a, b, x), lambda a: sp.betaincc(a, b, x), a),
    lambda a, b, x: _by_shape(lambda b: sp.betainc(a, b, x), lambda b: sp.betaincc(a, b, x), b),
    _beta_density,
]


def _distribution(name: str, inverse: str, sign: int, slopes: list[Function]) -> None:
    """A distribution function or its complement, and the inverse of that in its last argument."""

    def along_level(slope: Function, x: Traced, *given: Traced) -> Traced:
        return -slope(*given[:-1], x) / slopes[-1](*given[:-1], x)

    by_scipy(name, *(lambda _, *xs, slope=slope: sign * slope(*xs) for slope in slopes))
    by_level = lambda x, *given: sign / slopes[-1](*given[:-1], x)  # noqa: E731
    by_scipy(inverse, *(partial(along_level, slope) for slope in slopes[:-1]), by_level)


_distribution("gammainc", "gammaincinv", 1, _GAMMA_SLOPES)
_distribution("gammaincc", "gammainccinv", -1, _GAMMA_SLOPES)
_distribution("betainc", "betaincinv", 1, _BETA_SLOPES)
_distribution("betaincc", "betainccinv", -1, _BETA_SLOPES)


def _student_density(df: Traced, t: Traced) -> Traced:
    return np.exp(-(df + 1) / 2 * np.log1p(t * t / df) - sp.betaln(df / 2, 0.5)) / np.sqrt(df)


def _student_by_df(df: Traced, t: Traced) -> Traced:
    return _by_shape(lambda df: sp.stdtr(df, t), lambda df: sp.stdtr(df, -t), df)


_distribution("stdtr", "stdtrit", 1, [_student_by_df, _student_density])
implements("scipy.special.chdtr")(lambda v, x: sp.gammainc(traced(v) / 2, traced(x) / 2))
implements("scipy.special.chdtrc")(lambda v, x: sp.gammaincc(traced(v) / 2, traced(x) / 2))


def _cylinder(name: str, below: int, above: int, growth: Function | None = None) -> None:
    """A Bessel function, whose slope is a signed mean of those of the orders next to it."""
    function = getattr(sp, name)

    def by_order(_: Traced, v: Traced, x: Traced) -> Traced:
        scale = 2 / (1 + np.log1p(2 * (1 + abs(v)) / np.maximum(abs(x), 1e-300)))
        return _differenced(lambda v: function(v, x), v, scale)

    def by_argument(y: Traced, v: Traced, x: Traced) -> Traced:
        if name == "ive" and x.dtype.kind == "c":
            raise BadType("ive of a complex number is not analytic; differentiate iv")
        mean = (below * function(v - 1, x) + above * function(v + 1, x)) / 2
        return mean + growth(x) * y if growth else mean

    by_scipy(name, by_order, by_argument)


for _name in ("jv", "yv", "hankel1", "hankel2"):
    _cylinder(_name, 1, -1)
_cylinder("iv", 1, 1)
_cylinder("kv", -1, -1)
_cylinder("ive", 1, 1, lambda x: -np.sign(x))
_cylinder("kve", -1, -1, lambda x: 1)
implements("scipy.special.yn")(lambda n, x: sp.yv(np.trunc(detached(n)), traced(x)))
implements("scipy.special.kn")(lambda n, x: sp.kv(np.trunc(detached(n)), traced(x)))
by_scipy("y0", lambda _, x: -sp.y1(x))
by_scipy("y1", lambda y, x: sp.y0(x) - y / x)
by_scipy("k0", lambda _, x: -sp.k1(x))
by_scipy("k1", lambda y, x: -sp.k0(x) - y / x)
by_scipy("k0e", lambda y, x: y - sp.k1e(x))
by_scipy("k1e", lambda y, x: y - sp.k0e(x) - y / x)
by_scipy("exp1", lambda _, x: -np.exp(-x) / x)
by_scipy("expi", lambda _, x: np.exp(x) / x)
by_scipy("dawsn", lambda y, x: 1 - 2 * x * y)
by_scipy("wofz", lambda y, z: 2j / math.sqrt(math.pi) - 2 * z * y)


zeta: Function = elementwise_by(
    sp.zeta,
    lambda _, x, q: _differenced(lambda x: zeta(x, q), x, np.minimum(x - 1, 1)),
    lambda _, x, q: -x * zeta(x + 1, q),
)
_riemann: Function = elementwise_by(
    sp.zeta, lambda _, x: _differenced(_riemann, x, np.minimum(abs(x - 1), 1))
)


@implements("scipy.special.zeta")
def either_zeta(x: Any, q: Any = None) -> Traced:
    x = traced(x, np.float64)
    return _riemann(x) if q is None else zeta(x, traced(q, np.float64))


@implements("scipy.special.polygamma")
def polygamma(n: Any, x: Any) -> Traced:
    n, x = detached(traced(n, np.float64)), traced(x, np.float64)
    higher = (2 * (n % 2) - 1) * np.rint(sp.gamma(n + 1)) * zeta(np.maximum(n, 1) + 1, x)
    return np.where(n == 0, sp.psi(x), higher)
