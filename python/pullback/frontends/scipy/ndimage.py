"""`scipy.ndimage`: linear filters, and interpolation."""

from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from pullback.dialect.errors import BadValue, NotTraceable
from pullback.frontends.scipy.windows import correlated
from pullback.numpy.arguments import (
    Traced,
    axes_of,
    axis_of,
    concrete,
    detached,
    in_double,
    only,
    static,
    traced,
)
from pullback.trace.primitives import iota, known
from pullback.trace.sizes import bounded
from pullback.trace.table import implements

# The name that `np.pad` has for each way to go on past an edge.
_MODES = {
    **dict.fromkeys(["reflect", "grid-mirror"], "symmetric"),
    **dict.fromkeys(["constant", "grid-constant"], "constant"),
    **dict.fromkeys(["wrap", "grid-wrap"], "wrap"),
    "nearest": "edge",
    "mirror": "reflect",
}
_SPLINE_MARGIN = 12  # SciPy pads by so much before it fits a spline with no boundary condition


def _image(x: Any, output: Any) -> Traced:
    only("output", output is None or "an array", True)
    if (x := traced(x)).dtype.kind not in "fc":
        raise NotTraceable("scipy.ndimage would round its result to integers; pass floats")
    return x


def _each(value: Any, count: int) -> list[Any]:
    values = [*value] if np.ndim(value) else [value] * count
    if len(values) != count:
        raise BadValue("sequence argument must have length equal to input rank")
    return values


def _filtered(x: Traced, weights: Traced, mode: str, cval: Any, origins: list[int]) -> Traced:
    only("mode", mode, *_MODES)
    if weights.ndim != x.ndim:
        raise BadValue("filter weights array has incorrect shape")
    margins = [(m // 2 + o, (m - 1) // 2 - o) for m, o in zip(weights.shape, origins, strict=True)]
    value = {"constant_values": cval} if _MODES[mode] == "constant" else {}
    found = correlated(in_double(x), weights, margins, _MODES[mode], **value)
    return traced(
        found, np.result_type(x.dtype, np.complex64) if weights.dtype.kind == "c" else x.dtype
    )


@implements("scipy.ndimage.correlate")
def correlate(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Traced:
    x = _image(input, output)
    return _filtered(x, traced(weights).conj(), mode, cval, _each(origin, x.ndim))


@implements("scipy.ndimage.convolve")
def convolve(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Traced:
    x, weights = _image(input, output), traced(weights)
    origins = [m % 2 - 1 - o for m, o in zip(weights.shape, _each(origin, x.ndim), strict=False)]
    return _filtered(x, np.flip(weights), mode, cval, origins)


def _along(
    function: Any,
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Traced:
    x = traced(input)
    chosen = [k == axis_of(x, axis) for k in range(x.ndim)]
    weights = traced(weights).reshape([-1 if on else 1 for on in chosen])
    return function(x, weights, output, mode, cval, [origin * on for on in chosen])


correlate1d = implements("scipy.ndimage.correlate1d")(partial(_along, correlate))
implements("scipy.ndimage.convolve1d")(partial(_along, convolve))


@implements("scipy.ndimage.gaussian_filter1d")
def gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
) -> Traced:
    sigma = traced(sigma, np.float64)
    radius = (
        bounded((truncate * detached(sigma) + 0.5).astype(np.int64)) if radius is None else radius
    )
    if (fixed := known(radius)) is not None:
        radius = int(fixed)
    z = (iota([2 * radius + 1], 0) - radius) / sigma
    bell = np.exp(-z * z / 2)
    previous, hermite = 0, 1
    for k in range(order):
        previous, hermite = hermite, z * hermite - k * previous
    return correlate1d(
        input, hermite * bell / (bell.sum() * sigma**order), axis, output, mode, cval
    )


@implements("scipy.ndimage.gaussian_filter")
def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Traced:
    x = _image(input, output).copy()
    axes = axes_of(x, axes)
    settings = (_each(setting, len(axes)) for setting in (sigma, order, mode, radius))
    for axis, width, derivative, edge, reach in zip(axes, *settings, strict=True):
        is_used = traced(width) > 1e-15
        safe = np.where(is_used, width, 1e-15) if known(width) is None else width
        if known(is_used) is None or known(is_used):
            y = gaussian_filter1d(
                x, safe, axis, derivative, None, edge, cval, truncate, radius=reach
            )
            x = y if known(is_used) else np.where(is_used, y, x)
    return x


@implements("scipy.ndimage.uniform_filter1d")
def uniform_filter1d(input: Any, size: int, *args: Any, **options: Any) -> Traced:
    size = int(concrete(size, "the size of a filter"))
    return correlate1d(input, np.full(size, 1 / size), *args, **options)


@implements("scipy.ndimage.uniform_filter")
def uniform_filter(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Traced:
    x = _image(input, output).copy()
    axes = axes_of(x, axes)
    for axis, n, edge, at in zip(
        axes, *(_each(s, len(axes)) for s in (size, mode, origin)), strict=True
    ):
        x = uniform_filter1d(x, n, axis, None, edge, cval, at) if n > 1 else x
    return x


def _edges(
    smoothing: list[int],
    input: Any,
    axis: int = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
) -> Traced:
    x = _image(input, output)
    axis, modes = axis_of(x, axis), _each(mode, x.ndim)
    for k in (axis, *(k for k in range(x.ndim) if k != axis)):
        x = correlate1d(x, [-1, 0, 1] if k == axis else smoothing, k, None, modes[k], cval)
    return x


implements("scipy.ndimage.sobel")(partial(_edges, [1, 2, 1]))
implements("scipy.ndimage.prewitt")(partial(_edges, [1, 1, 1]))


@implements("scipy.ndimage.laplace")
def laplace(input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0) -> Traced:
    x = _image(input, output)
    return sum(
        correlate1d(x, [1, -2, 1], k, None, m, cval) for k, m in enumerate(_each(mode, x.ndim))
    )


def _folded(at: Traced, n: Any, mode: str) -> Traced:
    """The positions inside an axis that those outside it stand for."""
    if _MODES[mode] == "wrap":
        return at % n
    if _MODES[mode] == "symmetric":
        return np.minimum(at % (2 * n), (-1 - at) % (2 * n))
    if mode in ("nearest", "grid-constant"):
        return np.clip(at, 0, n - 1)
    period = np.maximum(2 * n - 2, 1)
    return np.minimum(at % period, -at % period)


def _taps(at: Traced, order: int) -> tuple[Traced, list[Any]]:
    """The first of the B-splines that are not zero at each point, and their values there."""
    if order == 0:
        return np.floor(at + 0.5), [np.ones_like(at)]
    t = at - np.floor(at)
    if order == 1:
        return np.floor(at), [1 - t, t]
    inner = [(s * s * (s - 2) * 3 + 4) / 6 for s in (t, 1 - t)]
    return np.floor(at) - 1, [(1 - t) ** 3 / 6, *inner, t**3 / 6]


def _spline_coefficients(x: Traced, mode: str) -> Traced:
    """SciPy's own filter, as a matrix for each axis."""
    for axis, size in enumerate(x.shape):
        matrix = ndimage.spline_filter1d(np.eye(static(size, "a spline")), 3, 0, mode=mode)
        x = np.moveaxis(np.tensordot(matrix, x, (1, axis)), 0, axis)
    return x


@implements("scipy.ndimage.map_coordinates")
def map_coordinates(
    input: Any,
    coordinates: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Traced:
    only("order", order, 0, 1, 3)
    only("mode", mode, *(name for name in _MODES if name != "wrap"))
    image, points = _image(input, output), traced(coordinates, np.float64)
    if points.shape[:1] != (image.ndim,):
        raise BadValue("invalid shape for coordinate array")
    x = in_double(image)
    if order == 3 and prefilter:
        if mode in ("nearest", "grid-constant"):
            value = {} if mode == "nearest" else {"constant_values": cval}
            x, points = np.pad(x, _SPLINE_MARGIN, _MODES[mode], **value), points + _SPLINE_MARGIN  # type: ignore[call-overload]
        x = _spline_coefficients(x, mode)
    positions, weight, is_inside, on_grid = [], 1, True, True
    for axis, (at, n) in enumerate(zip(points, x.shape, strict=True)):
        is_inside &= (at >= 0) & (at <= n - 1)
        first, weights = _taps(at, order)
        taps = [-1 if k == axis else 1 for k in range(x.ndim + at.ndim)]  # an axis of its own
        i = first.astype(np.int64) + np.arange(order + 1).reshape(taps)
        positions.append(_folded(i, n, mode))
        weight = weight * np.expand_dims(np.stack(weights), [k for k in range(x.ndim) if k != axis])
        on_grid = on_grid & (i >= 0) & (i < n)
    values = np.where(on_grid | (mode != "grid-constant"), x[tuple(positions)], cval)
    total = np.sum(weight * values, tuple(range(x.ndim)))
    return traced(np.where(is_inside, total, cval) if mode == "constant" else total, image.dtype)
