"""Interpolation: resizing images, and sampling them at a grid."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.dialect.errors import NotTraceable
from pullback.frontends.torch.aten.table import movement, rule, spread
from pullback.numpy.arguments import Traced, detached, kind_of, traced
from pullback.trace import layout
from pullback.trace.dtypes import INT64
from pullback.trace.graph import Spec
from pullback.trace.primitives import iota
from pullback.trace.tracer import Size

# The elements around a coordinate, each as its position and its weight.
Taps = list[tuple[Traced, Any]]


def _nearest(at: Traced) -> Taps:
    return [(np.rint(at), 1)]


def _linear(at: Traced) -> Taps:
    below = np.floor(at)
    return [(below, 1 - (at - below)), (below + 1, at - below)]


def _cubic(at: Traced) -> Taps:
    """Keys' kernel, with a = -3/4."""
    below = np.floor(at)
    t = at - below
    near = [(1.25 * d - 2.25) * d * d + 1 for d in (t, 1 - t)]
    far = [((3.75 - 0.75 * d) * d - 6) * d + 3 for d in (1 + t, 2 - t)]
    return [(below + k, weight) for k, weight in enumerate([far[0], *near, far[1]], -1)]


def _ratio(size: Size, count: Size, scale: float | None, dtype: Any) -> Traced:
    return traced(1 / scale, dtype) if scale else traced(size, dtype) / traced(count, dtype)


def _enlarge(offset: float, out: Spec, x: Traced, counts: Any, *scales: Any) -> Traced:
    """Each element is the one at or before its coordinate, which PyTorch finds in `float32`."""
    for axis, (count, scale) in enumerate(zip(counts, scales, strict=True), 2):
        size = x.shape[axis]
        factor = count // size if type(count) is type(size) is int and count % size == 0 else None
        if factor in (1, 2, 4, 8) and scale in (None, factor):
            x = np.repeat(x, factor, axis)
            continue
        at = (traced(iota([count], 0), np.float32) + offset) * _ratio(size, count, scale, "f4")
        x = np.take(x, np.minimum(traced(at, INT64), size - 1), axis)
    return x


def _resize(kernel: Callable[[Traced], Taps], out: Spec, x: Traced, *args: Any) -> Traced:
    counts, aligns_corners, *scales = args
    if kind_of(x.dtype) != "f":
        raise NotTraceable("PyTorch interpolates integers in fixed point")
    for axis, (count, scale) in enumerate(zip(counts, scales, strict=True), 2):
        size, number = x.shape[axis], traced(iota([count], 0), x.dtype)
        if aligns_corners:
            at = number * (traced(size - 1, x.dtype) / np.maximum(traced(count - 1, x.dtype), 1))
        else:
            at = (number + 0.5) * _ratio(size, count, scale, x.dtype) - 0.5
        x = sum(
            np.take(x, np.clip(traced(position, INT64), 0, size - 1), axis)
            * spread(weight, axis, x.ndim)
            for position, weight in kernel(at)
        )
    return x


def _names(stem: str) -> str:
    return " ".join(f"{stem}{rank}d.default" for rank in (1, 2, 3))


movement(_names("upsample_nearest"))(functools.partial(_enlarge, 0))
movement(_names("_upsample_nearest_exact"))(functools.partial(_enlarge, 0.5))
rule("upsample_bicubic2d.default")(functools.partial(_resize, _cubic))
rule("upsample_linear1d.default upsample_bilinear2d.default upsample_trilinear3d.default")(
    functools.partial(_resize, _linear)
)

_ZEROS, _REFLECTION = 0, 2  # and 1 repeats the border


def _inside(at: Traced, size: Traced, padding: int, aligns_corners: bool) -> Traced:
    """A coordinate, moved into the image unless zeros surround that. An edge has no slope."""
    if padding == _ZEROS:
        return at
    if padding == _REFLECTION:
        low, span = (0, np.maximum(size - 1, 1)) if aligns_corners else (-0.5, size)
        distance = np.where(at < low, low - at, at - low)
        flips = np.floor(distance / span)
        rest = distance - flips * span
        at = low + np.where(flips % 2 == 0, rest, span - rest)
    return np.where(at <= 0, 0, np.where(at >= size - 1, size - 1, at))


@rule("grid_sampler_2d grid_sampler_3d")
def sample(
    out: Spec, x: Traced, grid: Traced, mode: int, padding: int, aligns_corners: bool
) -> Traced:
    kernel, along_axes = (_linear, _nearest, _cubic)[mode], []
    for k, count in enumerate(x.shape[2:]):
        size, unit = traced(count, x.dtype), grid[..., x.ndim - 3 - k] + 1
        at = unit / 2 * (size - 1) if aligns_corners else (unit * size - 1) / 2
        inside = functools.partial(
            _inside, size=size, padding=padding, aligns_corners=aligns_corners
        )
        if kernel is _cubic:
            taps = [(inside(detached(position)), weight) for position, weight in kernel(at)]
        else:
            taps = kernel(inside(at))
        along_axes.append(
            [(np.clip(traced(p, INT64), 0, count - 1), (p >= 0) & (p < size), w) for p, w in taps]
        )
    images, total = spread(iota(x.shape[:1], 0), 0, grid.ndim - 1), traced(0, x.dtype)
    pixels: Traced
    for corner in itertools.product(*along_axes):
        positions, exist, weights = zip(*corner, strict=True)
        pixels = layout.gather(x, [images, *positions], [0, *range(2, x.ndim)])
        pixels = np.where(functools.reduce(np.logical_and, exist)[..., None], pixels, 0)
        total = total + pixels * traced(math.prod(weights), x.dtype)[..., None]
    return np.moveaxis(total, -1, 1)
