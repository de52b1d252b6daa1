"""`scipy.stats`: densities, distribution functions and quantiles of the common families."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import special as sp
from scipy import stats

from pullback.dialect.errors import BadType, BadValue
from pullback.frontends.python.counterparts import Counterpart
from pullback.frontends.python.stand_ins import traced_class
from pullback.numpy.arguments import Traced, fresh, only, traced
from pullback.numpy.diagonals import eye
from pullback.numpy.from_scipy import solve_triangular
from pullback.trace.graph import substitute
from pullback.trace.sizes import require
from pullback.trace.table import untraceable
from pullback.trace.tracer import Tracer

Function = Callable[..., Any]

_LOG_ROOT_TAU = math.log(math.tau) / 2
_REAL, _POSITIVE, _UNIT = (-math.inf, math.inf), (0, math.inf), (0, 1)


def _all_positive(*shapes: Traced) -> Any:
    return reduce(np.logical_and, [shape > 0 for shape in shapes], True)


@dataclass(frozen=True)
class StandardForm:
    """The standard form of a distribution. Each function takes a point, and then the shapes."""

    support: Any  # the two ends, or a function of the shapes that gives them
    log_density: Function
    cdf: Function
    sf: Function | None = None  # by default, the family is symmetric about zero
    ppf: Function | None = None
    log_cdf: Function | None = None
    log_sf: Function | None = None
    is_valid: Function = _all_positive


def _log_choose(n: Traced, k: Traced) -> Traced:
    return -np.log1p(n) - sp.betaln(n - k + 1, k + 1)


def _is_probability(p: Traced) -> Traced:
    return (p >= 0) & (p <= 1)


def _laplace_tail(x: Traced) -> Traced:
    half = np.exp(np.where(x < 0, x, -x)) / 2
    return np.where(x < 0, half, 1 - half)


def _of_gamma(log_density: Function, level: Function, point: Function) -> StandardForm:
    """`level(x, *shapes)` gives the shape of a gamma distribution, and the point in it."""
    return StandardForm(
        _POSITIVE,
        log_density,
        lambda *x: sp.gammainc(*level(*x)),
        lambda *x: sp.gammaincc(*level(*x)),
        lambda q, *shapes: point(sp.gammaincinv(level(q, *shapes)[0], q)),
    )


def _of_hazard(
    support: Any, log_density: Function, hazard: Function, point: Function
) -> StandardForm:
    """`hazard` is minus the logarithm of the upper tail, and `point` is its inverse."""
    return StandardForm(
        support,
        log_density,
        lambda *x: -np.expm1(-hazard(*x)),
        lambda *x: np.exp(-hazard(*x)),
        lambda q, *shapes: point(-np.log1p(-q), *shapes),
        log_sf=lambda *x: -hazard(*x),
    )


def _gamma(x: Traced, a: Traced) -> Traced:
    return sp.xlogy(a - 1, x) - x - sp.gammaln(a)


FAMILIES = {
    "norm": StandardForm(
        _REAL, lambda x: -x * x / 2 - _LOG_ROOT_TAU, sp.ndtr, ppf=sp.ndtri, log_cdf=sp.log_ndtr
    ),
    "t": StandardForm(
        _REAL,
        lambda x, df: (
            -(df + 1) / 2 * np.log1p(x * x / df) - sp.betaln(df / 2, 0.5) - np.log(df) / 2
        ),
        lambda x, df: sp.stdtr(df, x),
        ppf=lambda q, df: sp.stdtrit(df, q),
    ),
    "cauchy": StandardForm(
        _REAL,
        lambda x: -2 * np.log(np.hypot(1, x)) - math.log(math.pi),
        lambda x: np.arctan2(1, -x) / math.pi,
        ppf=lambda q: -1 / np.tan(math.pi * q),
    ),
    "logistic": StandardForm(
        _REAL,
        lambda x: sp.log_expit(x) + sp.log_expit(-x),
        sp.expit,
        ppf=sp.logit,
        log_cdf=sp.log_expit,
    ),
    "laplace": StandardForm(
        _REAL,
        lambda x: -abs(x) - math.log(2),
        _laplace_tail,
        ppf=lambda q: np.where(q < 0.5, np.log(2 * q), -np.log(2 - 2 * q)),
        log_cdf=lambda x: np.where(x < 0, x - math.log(2), np.log1p(-_laplace_tail(-x))),
    ),
    "gumbel_r": StandardForm(
        _REAL,
        lambda x: -x - np.exp(-x),
        lambda x: np.exp(-np.exp(-x)),
        lambda x: -np.expm1(-np.exp(-x)),
        lambda q: -np.log(-np.log(q)),
        lambda x: -np.exp(-x),
    ),
    "uniform": StandardForm(_UNIT, np.zeros_like, lambda x: x, lambda x: 1 - x, lambda q: q),
    "beta": StandardForm(
        _UNIT,
        lambda x, a, b: sp.xlogy(a - 1, x) + sp.xlog1py(b - 1, -x) - sp.betaln(a, b),
        lambda x, a, b: sp.betainc(a, b, x),
        lambda x, a, b: sp.betaincc(a, b, x),
        lambda q, a, b: sp.betaincinv(a, b, q),
    ),
    "lognorm": StandardForm(
        (5e-324, math.inf),
        lambda x, s: -((np.log(x) / s) ** 2) / 2 - np.log(s) - np.log(x) - _LOG_ROOT_TAU,
        lambda x, s: sp.ndtr(np.log(x) / s),
        lambda x, s: sp.ndtr(-np.log(x) / s),
        lambda q, s: np.exp(s * sp.ndtri(q)),
        lambda x, s: sp.log_ndtr(np.log(x) / s),
        lambda x, s: sp.log_ndtr(-np.log(x) / s),
    ),
    "halfnorm": StandardForm(
        _POSITIVE,
        lambda x: math.log(2) - x * x / 2 - _LOG_ROOT_TAU,
        lambda x: sp.erf(x / math.sqrt(2)),
        lambda x: 2 * sp.ndtr(-x),
        lambda q: math.sqrt(2) * sp.erfinv(q),
    ),
    "halfcauchy": StandardForm(
        _POSITIVE,
        lambda x: math.log(2 / math.pi) - np.log1p(x * x),
        lambda x: np.arctan(x) * (2 / math.pi),
        lambda x: np.arctan2(1, x) * (2 / math.pi),
        lambda q: np.tan(q * (math.pi / 2)),
    ),
    "gamma": _of_gamma(_gamma, lambda x, a: (a, x), lambda y: y),
    "chi2": _of_gamma(
        lambda x, df: _gamma(x / 2, df / 2) - math.log(2),
        lambda x, df: (df / 2, x / 2),
        lambda y: 2 * y,
    ),
    "invgamma": StandardForm(
        (5e-324, math.inf),
        lambda x, a: -(a + 1) * np.log(x) - 1 / x - sp.gammaln(a),
        lambda x, a: sp.gammaincc(a, 1 / x),
        lambda x, a: sp.gammainc(a, 1 / x),
        lambda q, a: 1 / sp.gammainccinv(a, q),
    ),
    "expon": _of_hazard(_POSITIVE, np.negative, lambda x: x, lambda h: h),
    "rayleigh": _of_hazard(
        _POSITIVE, lambda x: np.log(x) - x * x / 2, lambda x: x * x / 2, lambda h: np.sqrt(2 * h)
    ),
    "weibull_min": _of_hazard(
        _POSITIVE,
        lambda x, c: np.log(c) + sp.xlogy(c - 1, x) - x**c,
        np.power,
        lambda h, c: h ** (1 / c),
    ),
    "pareto": _of_hazard(
        (1, math.inf),
        lambda x, b: np.log(b) - (b + 1) * np.log(x),
        lambda x, b: b * np.log(x),
        lambda h, b: np.exp(h / b),
    ),
    "poisson": StandardForm(
        _POSITIVE,
        lambda k, mu: sp.xlogy(k, mu) - mu - sp.gammaln(k + 1),
        lambda k, mu: sp.gammaincc(k + 1, mu),
        lambda k, mu: sp.gammainc(k + 1, mu),
        is_valid=lambda mu: mu >= 0,
    ),
    "bernoulli": StandardForm(
        _UNIT,
        lambda k, p: np.where(k == 0, np.log1p(-p), np.log(p)),
        lambda k, p: 1 - p,
        lambda k, p: p,
        is_valid=_is_probability,
    ),
    "binom": StandardForm(
        lambda n, p: (0, n),
        lambda k, n, p: _log_choose(n, k) + sp.xlogy(k, p) + sp.xlog1py(n - k, -p),
        lambda k, n, p: sp.betaincc(k + 1, n - k, p),
        lambda k, n, p: sp.betainc(k + 1, n - k, p),
        is_valid=lambda n, p: (n >= 0) & (n == np.floor(n)) & _is_probability(p),
    ),
    "nbinom": StandardForm(
        _POSITIVE,
        lambda k, n, p: _log_choose(k + n - 1, k) + n * np.log(p) + sp.xlog1py(k, -p),
        lambda k, n, p: sp.betainc(n, k + 1, p),
        lambda k, n, p: sp.betaincc(n, k + 1, p),
        is_valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    ),
    "geom": StandardForm(
        (1, math.inf),
        lambda k, p: sp.xlog1py(k - 1, -p) + np.log(p),
        lambda k, p: -np.expm1(k * np.log1p(-p)),
        lambda k, p: np.exp(k * np.log1p(-p)),
        is_valid=lambda p: (p > 0) & (p <= 1),
    ),
}


class Distribution(Counterpart):
    """A family such as `stats.norm`, or one with some arguments, as calling that gives."""

    def __init__(self, original: Any, args: Any = (), named: Any = ()) -> None:
        super().__init__(type(original))
        if original.name not in FAMILIES or self.kind is not type(getattr(stats, original.name)):
            raise untraceable(f"scipy.stats.{original.name}")
        self._original, self._family = original, FAMILIES[original.name]
        self._args, self._named = [*map(fresh, args)], {k: fresh(x) for k, x in dict(named).items()}
        self._is_discrete = isinstance(original, stats.rv_discrete)

    def __call__(self, *args: Any, **named: Any) -> "Distribution":
        return Distribution(self._original, args, named)

    freeze = __call__

    def _at(self, compute: Function, x: Any, *args: Any, **named: Any) -> Traced:
        shapes = (self._original.shapes or "").replace(",", " ").split()
        names = [*shapes, "loc", *["scale"] * (not self._is_discrete)]
        given = dict(zip(names, (*self._args, *args), strict=False))
        if len(given) < len(self._args) + len(args) or {*given} & {*named, *self._named}:
            raise BadType(f"{self._original.name} takes each of {', '.join(names)} once")
        given = {"loc": 0, "scale": 1} | given | self._named | named
        if {*given} - {"scale"} != {*names} - {"scale"}:
            raise BadType(f"{self._original.name} takes {', '.join(names)}")
        x, loc, scale, *rest = (
            traced(y, np.float64) for y in (x, *map(given.get, ["loc", "scale", *shapes]))
        )
        support = self._family.support
        ends = support(*rest) if callable(support) else support
        is_valid = self._family.is_valid(*rest) & (scale > 0) & ~np.isnan(x - loc)
        return fresh(np.where(is_valid, compute(x, loc, scale, ends, rest), np.nan))

    def _log_density(self, x: Traced, loc: Traced, scale: Traced, ends: Any, shapes: Any) -> Traced:
        z = (x - loc) / scale
        inside = (z >= ends[0]) & (z <= ends[1]) & np.isfinite(z)
        if self._is_discrete:
            inside &= z == np.floor(z)
        return np.where(inside, self._family.log_density(z, *shapes) - np.log(scale), -np.inf)

    def _tail(
        self,
        is_upper: bool,
        is_log: bool,
        x: Traced,
        loc: Traced,
        scale: Traced,
        ends: Any,
        shapes: Any,
    ) -> Traced:
        family, z = self._family, (x - loc) / scale
        z = np.floor(z) if self._is_discrete else z
        is_below, is_above = z < ends[0] if self._is_discrete else z <= ends[0], z >= ends[1]
        near, far = family.cdf, family.sf or (lambda z, *shapes: family.cdf(-z, *shapes))
        logarithm = family.log_sf if is_upper else family.log_cdf
        if is_upper and not family.sf:
            z = -z
            logarithm = family.log_cdf
        elif is_upper:
            near, far = far, near
        if not is_log:
            found = near(z, *shapes)
        elif logarithm:
            found = logarithm(z, *shapes)
        else:
            found = np.where((p := near(z, *shapes)) < 0.5, np.log(p), np.log1p(-far(z, *shapes)))
        none, whole = (-np.inf, 0) if is_log else (0, 1)
        is_none, is_whole = (is_above, is_below) if is_upper else (is_below, is_above)
        return np.where(is_none, none, np.where(is_whole, whole, found))

    def _quantile(self, q: Traced, loc: Traced, scale: Traced, ends: Any, shapes: Any) -> Traced:
        if self._family.ppf is None:
            raise untraceable(f"scipy.stats.{self._original.name}.ppf")
        z = np.where(q == 0, ends[0], np.where(q == 1, ends[1], self._family.ppf(q, *shapes)))
        return np.where(_is_probability(q), loc + scale * z, np.nan)

    def logpdf(self, *args: Any, **named: Any) -> Traced:
        return self._at(self._log_density, *args, **named)

    def pdf(self, *args: Any, **named: Any) -> Traced:
        return np.exp(self.logpdf(*args, **named))

    def logpmf(self, k: Any, *args: Any, **named: Any) -> Traced:
        return self.logpdf(k, *args, **named)

    def pmf(self, k: Any, *args: Any, **named: Any) -> Traced:
        return self.pdf(k, *args, **named)

    def cdf(self, *args: Any, **named: Any) -> Traced:
        return self._at(partial(self._tail, False, False), *args, **named)

    def logcdf(self, *args: Any, **named: Any) -> Traced:
        return self._at(partial(self._tail, False, True), *args, **named)

    def sf(self, *args: Any, **named: Any) -> Traced:
        return self._at(partial(self._tail, True, False), *args, **named)

    def logsf(self, *args: Any, **named: Any) -> Traced:
        return self._at(partial(self._tail, True, True), *args, **named)

    def ppf(self, q: Any, *args: Any, **named: Any) -> Traced:
        return self._at(self._quantile, q, *args, **named)


traced_class(stats.rv_continuous, stats.rv_discrete)(Distribution)
traced_class(type(stats.norm()), type(stats.poisson(1)))(
    lambda x: Distribution(x.dist, x.args, x.kwds)
)


class Multivariate(Counterpart):
    """A distribution of vectors, whose `log_density` takes a point and then its parameters."""

    def __init__(self, kind: type, log_density: Function, *args: Any, **named: Any) -> None:
        super().__init__(kind)
        frozen = substitute((args, named), lambda x: x.copied() if isinstance(x, Tracer) else x)
        self._log_density, (self._args, self._named) = log_density, frozen

    def __call__(self, *args: Any, **named: Any) -> "Multivariate":
        return Multivariate(self.kind, self._log_density, *args, **named)

    def logpdf(self, x: Any, *args: Any, **named: Any) -> Traced:
        return fresh(np.squeeze(self._log_density(x, *self._args, *args, **self._named, **named)))

    def pdf(self, x: Any, *args: Any, **named: Any) -> Traced:
        return np.exp(self.logpdf(x, *args, **named))


def _normal(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Traced:
    only("allow_singular", allow_singular, False)
    x, cov = traced(x, np.float64), traced(cov, np.float64)
    n = traced(mean).size if mean is not None else cov.shape[0] if cov.ndim else 1
    x = x[..., None] if x.ndim == 0 or (x.ndim == 1 and n == 1) else x
    if (x.shape[-1] == n) is False:
        raise BadValue(f"the points have {x.shape[-1]} components, and the distribution {n}")
    factor = np.linalg.cholesky(cov if cov.ndim == 2 else cov * eye(n))
    offsets = x if mean is None else x - traced(mean).ravel()
    whitened = offsets @ solve_triangular(factor, eye(n), 0, True).T
    return -np.sum(whitened**2, -1) / 2 - np.log(np.diag(factor)).sum() - n * _LOG_ROOT_TAU


def _dirichlet(x: Any, alpha: Any) -> Traced:
    x, alpha = traced(x, np.float64), traced(alpha, np.float64)
    if (x.shape[0] + 1 == alpha.size) is True:
        x = np.concatenate([x, 1 - x.sum(0, keepdims=True)])
    is_inside = np.all(x >= 0) & np.all(abs(x.sum(0) - 1) <= 1e-9) & np.all(alpha > 0)
    require(is_inside, "dirichlet takes points of the simplex, and positive parameters")
    return np.sum(sp.xlogy(alpha - 1, x.T), -1) + sp.gammaln(alpha.sum()) - sp.gammaln(alpha).sum()


for _family, _density in ((stats.multivariate_normal, _normal), (stats.dirichlet, _dirichlet)):
    traced_class(type(_family))(lambda x, density=_density: Multivariate(type(x), density))
traced_class(type(stats.multivariate_normal()))(
    lambda x: Multivariate(type(x), _normal, x.mean, x.cov, x.allow_singular)
)
traced_class(type(stats.dirichlet([1, 1])))(lambda x: Multivariate(type(x), _dirichlet, x.alpha))
