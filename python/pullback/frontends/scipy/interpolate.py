"""`scipy.interpolate`: splines of one variable as piecewise polynomials, and values on a grid."""

import itertools
import math
from typing import Any

import numpy as np
from scipy import interpolate

from pullback.dialect.errors import BadValue
from pullback.frontends.python.counterparts import Counterpart
from pullback.frontends.python.stand_ins import traced_class, when_traced
from pullback.frontends.scipy.linalg import solve_banded
from pullback.numpy.arguments import (
    Traced,
    axis_of,
    concrete,
    fresh,
    in_double,
    only,
    static,
    traced,
)
from pullback.trace.sizes import require
from pullback.trace.table import untraceable


def _interval(knots: Traced, at: Traced, side: Any = "right") -> Traced:
    return np.clip(np.searchsorted(knots, at, side) - 1, 0, knots.size - 2)


def _column(x: Traced, like: Traced, rank: int = 1) -> Traced:
    """`x`, against the leading `rank` axes of `like`."""
    return x.reshape(*x.shape, *[1] * (like.ndim - rank))


class Piecewise(Counterpart):
    """`c[:, i]` has the coefficients in `t - x[i]`, from the highest power down, as in `PPoly`."""

    def __init__(self, kind: type, c: Any, x: Any, extrapolate: Any = True, axis: int = 0) -> None:
        super().__init__(kind)
        self.c, self.x, self.extrapolate, self.axis = (
            fresh(c),
            fresh(x, np.float64),
            extrapolate,
            axis,
        )

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Traced:
        at, knots = traced(x, np.float64), self.x
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        if extrapolate == "periodic":
            at = knots[0] + (at - knots[0]) % (knots[-1] - knots[0])
        c, piece = self.derivative(nu).c, _interval(knots, at)
        offset, found = _column(at - knots[piece], c, 2), c[0][piece]
        for coefficients in c[1:]:
            found = found * offset + coefficients[piece]
        is_known = at == at if extrapolate else (at >= knots[0]) & (at <= knots[-1])
        found = np.where(_column(is_known, c, 2), found, np.nan)
        return fresh(np.moveaxis(found, range(at.ndim), range(self.axis, self.axis + at.ndim)))

    def _with(self, c: Traced, extrapolate: Any) -> "Piecewise":
        return Piecewise(interpolate.PPoly, c, self.x, extrapolate, self.axis)

    def derivative(self, nu: int = 1) -> "Piecewise":
        if nu <= 0:
            return self.antiderivative(-nu) if nu else self
        powers = np.arange(len(self.c) - 1, 0, -1.0)
        c = self.c[:-1] * _column(powers, self.c) if len(powers) else np.zeros_like(self.c)
        return self._with(c, self.extrapolate).derivative(nu - 1)

    def antiderivative(self, nu: int = 1) -> "Piecewise":
        if nu <= 0:
            return self.derivative(-nu)
        powers = _column(np.arange(len(self.c), 0, -1.0), self.c)
        c = self.c / powers
        areas = np.sum(c * _column(np.diff(self.x), c, 2) ** powers, 0)
        c = np.concatenate([c, (np.cumsum(areas, 0) - areas)[None]])
        return self._with(c, self.extrapolate is True).antiderivative(nu - 1)

    def integrate(self, a: Any, b: Any) -> Traced:
        whole, (first, last) = self.antiderivative(), (self.x[0], self.x[-1])
        if self.extrapolate != "periodic":
            return whole(b) - whole(a)
        (m, s), (n, t) = (np.divmod(end - first, last - first) for end in (a, b))
        return (n - m) * whole(last) + whole(first + t) - whole(first + s)


def _samples(x: Any, y: Any, axis: int) -> tuple[Traced, Traced, Traced, int]:
    """The values with their axis first, the steps, the secants, and that axis."""
    x, y = traced(x, np.float64), in_double(y)
    y = np.moveaxis(y, axis := axis_of(y, axis), 0)
    if x.ndim != 1 or static(x.size, "a spline") < 2 or x.size != y.shape[0]:
        raise BadValue("`x` must be a vector of at least 2 elements, one for each of `y`")
    require(np.all(np.diff(x) > 0), "`x` must be a strictly increasing sequence")
    require(np.all(np.isfinite(y)), "`y` must contain only finite values")
    steps = _column(np.diff(x), y)
    return y, steps, np.diff(y, axis=0) / steps, axis


def _hermite(kind: type, x: Any, samples: Any, slopes: Traced, extrapolate: Any) -> Piecewise:
    y, steps, secants, axis = samples
    bend = (slopes[:-1] + slopes[1:] - 2 * secants) / steps
    c = np.stack([bend / steps, (secants - slopes[:-1]) / steps - bend, slopes[:-1], y[:-1]])
    return Piecewise(kind, c, x, True if extrapolate is None else extrapolate, axis)


@when_traced("scipy.interpolate.CubicHermiteSpline")
def hermite_spline(x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Any = None) -> Piecewise:
    slopes = np.moveaxis(in_double(dydx), axis, 0)
    return _hermite(interpolate.CubicHermiteSpline, x, _samples(x, y, axis), slopes, extrapolate)


def _end_condition(condition: Any, h: Traced, secants: Traced, sign: int) -> tuple[Any, Any, Any]:
    """The weights of the slope at an end and of the next, and their sum, from that end."""
    if condition == "not-a-knot":
        if len(h) == 1:
            return 1.0, 0.0, secants[0]
        span = h[0] + h[1]
        return h[1], span, ((h[0] + 2 * span) * h[1] * secants[0] + h[0] ** 2 * secants[1]) / span
    named: Any = {"natural": (2, 0), "clamped": (1, 0)}
    order, value = named[condition] if isinstance(condition, str) else condition
    only("the order in bc_type", order, 1, 2)
    if order == 1:
        return 1.0, 0.0, value + np.zeros_like(secants[0])
    return 2.0, 1.0, 3 * secants[0] - sign * h[0] * traced(value) / 2


def _spline_slopes(steps: Traced, secants: Traced, conditions: Any) -> Traced:
    """Those for which the second derivative is continuous."""
    h = steps.ravel()
    if conditions == "periodic":
        before, after = _column(np.roll(h, 1), secants), steps
        sums = 3 * (after * np.roll(secants, 1, 0) + before * secants)
        each = np.eye(h.size)
        matrix = 2 * (np.roll(h, 1) + h)[:, None] * each + h[:, None] * np.roll(each, -1, 1)
        matrix = matrix + np.roll(h, 1)[:, None] * np.roll(each, 1, 1)
        slopes = np.linalg.solve(matrix, sums.reshape(h.size, -1)).reshape(sums.shape)
        return np.concatenate([slopes, slopes[:1]])
    first, last = [conditions] * 2 if isinstance(conditions, str) else conditions
    start, end = (
        _end_condition(first, h, secants, 1),
        _end_condition(last, h[::-1], secants[::-1], -1),
    )
    if h.size == 2 and first == last == "not-a-knot":  # one parabola
        start, end = (1.0, 1.0, 2 * secants[0]), (1.0, 1.0, 2 * secants[1])
    sums = 3 * (steps[1:] * secants[:-1] + steps[:-1] * secants[1:])
    sums = np.concatenate([start[2][None], sums, end[2][None]])
    bands = [
        np.hstack([0.0, start[1], h[:-1]]),
        np.hstack([start[0], 2 * (h[:-1] + h[1:]), end[0]]),
        np.hstack([h[1:], end[1], 0.0]),
    ]
    return solve_banded((1, 1), np.stack(bands), sums.reshape(h.size + 1, -1)).reshape(sums.shape)


@when_traced("scipy.interpolate.CubicSpline")
def cubic_spline(
    x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> Piecewise:
    samples = y, steps, secants, _ = _samples(x, y, axis)
    if bc_type == "periodic":
        require(np.allclose(y[0], y[-1], 1e-15, 1e-15), "a periodic spline must end as it starts")
        extrapolate = "periodic" if extrapolate is None else extrapolate
    slopes = _spline_slopes(steps, secants, bc_type)
    return _hermite(interpolate.CubicSpline, x, samples, slopes, extrapolate)


def _monotone_end(h: Traced, m: Traced) -> Traced:
    slope = ((2 * h[0] + h[1]) * m[0] - h[0] * m[1]) / (h[0] + h[1])
    is_steep = (np.sign(m[0]) != np.sign(m[1])) & (abs(slope) > 3 * abs(m[0]))
    return np.where(np.sign(slope) != np.sign(m[0]), 0, np.where(is_steep, 3 * m[0], slope))[None]


@when_traced("scipy.interpolate.PchipInterpolator")
def pchip(x: Any, y: Any, axis: int = 0, extrapolate: Any = None) -> Piecewise:
    samples = _, h, m, _ = _samples(x, y, axis)
    if len(h) == 1:
        slopes = np.concatenate([m, m])
    else:
        left, right = 2 * h[1:] + h[:-1], h[1:] + 2 * h[:-1]
        inner = np.where(m[:-1] * m[1:] > 0, (left + right) / (left / m[:-1] + right / m[1:]), 0)
        slopes = np.concatenate([_monotone_end(h, m), inner, _monotone_end(h[::-1], m[::-1])])
    return _hermite(interpolate.PchipInterpolator, x, samples, slopes, extrapolate)


@when_traced("scipy.interpolate.PPoly")
def polynomials(c: Any, x: Any, extrapolate: Any = None) -> Piecewise:
    require(
        np.all(np.diff(traced(x)) >= 0), "only increasing break points can be traced; reverse them"
    )
    return Piecewise(
        interpolate.PPoly, in_double(c), x, True if extrapolate is None else extrapolate
    )


@traced_class(interpolate.PPoly)
def from_polynomials(given: Any) -> Piecewise:
    if given.x[0] > given.x[-1]:
        raise untraceable("a PPoly whose break points decrease")
    return Piecewise(type(given), given.c, given.x, given.extrapolate, given.axis)


@when_traced("scipy.interpolate.BSpline")
def b_spline(t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> Piecewise:
    """Each piece takes `k + 1` of the coefficients, with weights that the knots decide."""
    t, c = concrete(t, "the knots of a B-spline").astype(float), in_double(c)
    c, axis = np.moveaxis(c, axis, 0), axis_of(c, axis)
    count = len(t) - k - 1
    if c.shape[0] < count:
        raise BadValue("knots, coefficients and degree are inconsistent")
    [starts] = np.nonzero(np.diff(t[k : count + 1]))
    # Among the coefficients of one piece, no two have the same remainder.
    combs = interpolate.BSpline(t, np.eye(k + 1)[np.arange(count) % (k + 1)], k)
    weights = np.stack([combs(t[starts + k], nu) / math.factorial(nu) for nu in range(k, -1, -1)])
    at = starts[:, None] + (np.arange(k + 1) - starts[:, None]) % (k + 1)
    pieces = np.einsum("pij,ij...->pi...", weights, c[at])
    return Piecewise(
        interpolate.BSpline, pieces, np.append(t[starts + k], t[count]), extrapolate, axis
    )


@traced_class(interpolate.BSpline)
def from_b_spline(given: Any) -> Piecewise:
    return b_spline(
        given.t, np.moveaxis(given.c, 0, given.axis), given.k, given.extrapolate, given.axis
    )


@traced_class(interpolate.UnivariateSpline)
def from_fitted_spline(given: Any) -> Piecewise:
    only("ext", given.ext, 0)
    inner, c = given.get_knots(), given.get_coeffs()
    k = len(c) - len(inner) + 1
    return b_spline(np.pad(inner, k, "edge"), c, k)


@when_traced("scipy.interpolate.make_interp_spline")
def interpolating_spline(
    x: Any, y: Any, k: int = 3, *, bc_type: Any = None, axis: int = 0
) -> Piecewise:
    if k == 3:
        return cubic_spline(x, y, axis, bc_type or "not-a-knot")
    only("bc_type", bc_type, None)
    samples = y, _, secants, axis = _samples(x, y, axis)
    if k == 1:
        return Piecewise(interpolate.BSpline, np.stack([secants, y[:-1]]), x, True, samples[3])
    x = concrete(x, "the knots of a B-spline")
    fitted = interpolate.make_interp_spline(x, np.eye(len(x)), k)
    return b_spline(fitted.t, np.moveaxis(np.tensordot(fitted.c, y, 1), 0, axis), k, axis=axis)


class Bounded(Counterpart):
    """What `interp1d` makes: a spline, with an error or other values outside its samples."""

    def __init__(self, spline: Piecewise, bounds_error: Any, fill_value: Any) -> None:
        super().__init__(interpolate.interp1d)
        self._spline, self._extrapolates = spline, isinstance(fill_value, str)
        self._raises = not self._extrapolates if bounds_error is None else bounds_error
        self._fills = fill_value if isinstance(fill_value, tuple) else [fill_value] * 2

    def __call__(self, x: Any) -> Traced:
        at, spline = traced(x, np.float64), self._spline
        found, outside = spline(at), (at < spline.x[0], at > spline.x[-1])
        if self._raises:
            require(
                ~np.any(outside[0] | outside[1]),
                "a value in x_new is outside the range; pass bounds_error=False to allow that",
            )
        elif not self._extrapolates:
            for is_outside, fill in zip(outside, self._fills, strict=True):
                only("the rank of fill_value", np.ndim(fill), 0)
                found = np.where(_column(is_outside, found, spline.axis + at.ndim), fill, found)
        return found


@when_traced("scipy.interpolate.interp1d")
def interp1d(
    x: Any,
    y: Any,
    kind: Any = "linear",
    axis: int = -1,
    copy: bool = True,
    bounds_error: Any = None,
    fill_value: Any = np.nan,
    assume_sorted: bool = False,
) -> Bounded:
    degrees = {"linear": 1, "slinear": 1, "quadratic": 2, "cubic": 3, 1: 1, 2: 2, 3: 3}
    only("kind", kind, *degrees)
    order = np.argsort(x := traced(x))
    spline = interpolating_spline(
        x[order], np.take(traced(y), order, axis), degrees[kind], axis=axis
    )
    return Bounded(spline, bounds_error, fill_value)


@traced_class(interpolate.interp1d)
def from_interp1d(given: Any) -> Bounded:
    kind = given._spline.k if given._kind == "spline" else given._kind
    return interp1d(given.x, given.y, kind, given.axis, True, given.bounds_error, given.fill_value)


class OnGrid(Counterpart):
    def __init__(
        self,
        points: Any,
        values: Any,
        method: str = "linear",
        bounds_error: bool = True,
        fill_value: Any = np.nan,
    ) -> None:
        super().__init__(interpolate.RegularGridInterpolator)
        only("method", method, "linear")
        self.grid, self.values = [fresh(x, np.float64) for x in points], fresh(in_double(values))
        self.bounds_error, self.fill_value = bounds_error, fill_value
        for axis, knots in enumerate(self.grid):
            require(knots.size == self.values.shape[axis], "the grid does not match the values")
            require(
                np.all(np.diff(knots) > 0),
                "only grids that increase can be traced; reverse the grid and the values",
            )

    def __call__(self, xi: Any) -> Traced:
        rank = len(self.grid)
        if isinstance(xi, tuple):
            xi = np.stack(np.broadcast_arrays(*map(traced, xi)), -1)
        elif (xi := traced(xi)).ndim == 1:
            xi = xi.reshape(-1, rank)
        axes, is_outside = [], False
        for at, knots in zip(np.moveaxis(xi, -1, 0), self.grid, strict=True):
            i = _interval(knots, at)
            t = (at - knots[i]) / (knots[i + 1] - knots[i])
            axes.append([(i, 1 - t), (i + 1, t)])
            is_outside |= (at < knots[0]) | (at > knots[-1])
        corners = (zip(*corner, strict=True) for corner in itertools.product(*axes))
        found = sum(_column(math.prod(w), self.values, rank) * self.values[at] for at, w in corners)
        if self.bounds_error:
            require(
                ~np.any(is_outside),
                "one of the requested xi is out of bounds; pass bounds_error=False to allow that",
            )
        elif self.fill_value is not None:
            found = np.where(_column(is_outside, self.values, rank), self.fill_value, found)
        return found


when_traced("scipy.interpolate.RegularGridInterpolator")(OnGrid)
traced_class(interpolate.RegularGridInterpolator)(
    lambda x: OnGrid(x.grid, x.values, x.method, x.bounds_error, x.fill_value)
)
