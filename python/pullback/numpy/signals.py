"""Sampled signals: sliding windows, convolution, finite differences and phases."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from pullback.dialect.errors import BadType, BadValue
from pullback.numpy.arguments import (
    Traced,
    accumulator,
    axes_of,
    axis_of,
    inexact,
    kind_of,
    on_axis,
    one_of,
    only,
    promoted,
    traced,
)
from pullback.numpy.shapes import new_shape
from pullback.passes.analysis.shapes import dim
from pullback.passes.builders import arrays, tensors
from pullback.passes.builders.generics import generic
from pullback.passes.ir.access import Access, Index, as_affine
from pullback.passes.ir.control import branch
from pullback.passes.ir.expr import Expr, select
from pullback.trace import layout
from pullback.trace.emission import index, indices
from pullback.trace.graph import Spec
from pullback.trace.primitives import known, record
from pullback.trace.sizes import common_size, larger, require, same_shape, smaller
from pullback.trace.table import implements


def _windows(x: Expr, sizes: Sequence[Any], axes: Sequence[int]) -> Expr:
    at: list[Index] = [*range(x.rank)]
    for loop, axis in enumerate(axes, x.rank):
        at[axis] = as_affine(at[axis]) + as_affine(loop)
    return arrays.compute(indices(sizes), x.element, [Access(x, at)], lambda element: element)


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, writeable: bool = False
) -> Traced:
    only("writeable", writeable, False)
    x, window = traced(x), new_shape(window_shape)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim, "axis", True)
    if len(axes) != len(window):
        raise BadValue(f"window_shape has {len(window)} sizes, for {len(axes)} axes")
    sizes = [*x.shape, *window]
    for k, width in zip(axes, window, strict=True):
        require(width <= sizes[k], "window shape cannot be larger than input array shape")
        sizes[k] = sizes[k] - width + 1

    def read(base: Traced) -> Traced:
        return record(_windows, base, sizes, axes, like=Spec(sizes, x.dtype))

    return read(x).viewing(x, read)


def _sliding_dot(signal: Expr, kernel: Expr, count: Any, inside: Expr | None = None) -> Expr:
    """With `inside`, only the elements of the signal that it marks take part."""
    size, sliding = index(count), [as_affine(0) + as_affine(1)]
    ins = [Access(signal, sliding), Access(kernel, [1])]
    ins += [] if inside is None else [Access(inside, sliding)]

    def step(x: list[Expr]) -> list[Expr]:
        term = x[0] * x[1]
        return [x[-1] + (term if inside is None else select(x[2], term, 0))]

    out = Access(tensors.full([size], 0, signal.element), [0])
    return generic([size, dim(kernel, 0)], ins, [out], step)[0]


def _padded_dot(signal: Expr, kernel: Expr, count: Any, inside: Expr, is_finite: Expr) -> Expr:
    """Zeros stand in for what lies beyond the signal, unless they would meet an infinity."""
    return branch(
        is_finite,
        lambda: [_sliding_dot(signal, kernel, count)],
        lambda: [_sliding_dot(signal, kernel, count, inside)],
    )[0]


def correlation(a: Any, v: Any, mode: Any, *, flipped: bool) -> Traced:
    one_of("mode", mode, "full", "same", "valid")
    a, v = promoted(np.atleast_1d(traced(a)), np.atleast_1d(traced(v)))
    if a.ndim > 1 or v.ndim > 1:
        raise BadValue("a convolution or correlation takes one-dimensional arrays")
    n, m, dtype = a.size, v.size, a.dtype
    require((n != 0) & (m != 0), "cannot convolve or correlate an empty array")
    short, long = smaller(n, m), larger(n, m)
    # NumPy slides the shorter array, and rounds the middle the other way if that reverses time.
    middle = (short - 1 + (0 if flipped else smaller(larger(m - n, 0), 1))) // 2
    skipped, count = {
        "full": (0, n + m - 1),
        "same": (middle, long),
        "valid": (short - 1, long - short + 1),
    }[mode]
    signal, kernel = a, v[::-1] if flipped else v
    constant = known(a if (n < m) is True else v)
    is_finite = constant is not None and np.isfinite(constant).all()
    if (n < m) is True:  # padding the longer one wastes less
        signal, kernel = (v, a[::-1]) if flipped else (v[::-1], a[::-1])
    width, wide = kernel.size, np.dtype(np.intp) if dtype.kind == "b" else accumulator(dtype)
    before = width - 1 - skipped
    margins = before, count + width - 1 - before - signal.size
    operands = np.pad(traced(signal, wide), margins), traced(kernel, wide), count
    if kind_of(dtype) != "f" or is_finite or same_shape(margins, (0, 0)):
        sums = record(_sliding_dot, *operands, like=Spec([count], wide))
    else:
        inside = np.pad(np.ones_like(signal, bool), margins)
        all_finite = np.all(np.isfinite(kernel))
        sums = record(_padded_dot, *operands, inside, all_finite, like=Spec([count], wide))
    return traced(sums, dtype)


implements(np.convolve)(lambda a, v, mode="full": correlation(a, v, mode, flipped=True))
implements(np.correlate)(lambda a, v, mode="valid": correlation(a, v, mode, flipped=False))


def _slopes(f: Traced, spacing: Traced, edge_order: int) -> Traced:
    """Differentiates along the last axis, by the parabola through each three samples."""
    if spacing.ndim > 1:
        raise BadValue("distances must be either scalars or 1d")
    require(f.shape[-1] > edge_order, "gradient needs at least edge_order + 1 elements on an axis")
    if spacing.ndim:
        common_size(spacing.size, f.shape[-1], "coordinates must match the length of their axis")
        steps = np.diff(spacing)
        lean = steps[:-1] / (steps[:-1] + steps[1:])
        secants, first, last = np.diff(f) / steps, lean[:1].sum(), 1 - lean[-1:].sum()
        inside = secants[..., :-1] + lean * np.diff(secants)
    else:
        secants, first, last = np.diff(f) / spacing, 0.5, 0.5
        inside = (f[..., 2:] - f[..., :-2]) / (2 * spacing)
    start, end = secants[..., 0], secants[..., -1]
    if edge_order == 2:
        start, end = (
            start - first * (secants[..., 1] - start),
            end + last * (end - secants[..., -2]),
        )
    joined: Traced = np.concatenate([start[..., None], inside, end[..., None]], -1, dtype=f.dtype)
    return layout.reshape(joined, f.shape)


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    one_of("edge_order", operator.index(edge_order), 1, 2)
    if traced(f).dtype == bool:
        raise BadType("booleans cannot be subtracted, so they have no gradient")
    f = inexact(f)
    axes, spacings = axes_of(f, axis), [*map(inexact, varargs or [f.dtype.type(1)])]
    if len(spacings) == 1 and not spacings[0].ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise BadType("gradient takes one spacing, or one for each axis")
    results = [
        np.moveaxis(_slopes(np.moveaxis(f, k, -1), spacing, edge_order), -1, k).copy()
        for k, spacing in zip(axes, spacings, strict=True)
    ]
    return results[0] if len(results) == 1 else tuple(results)


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * math.pi) -> Traced:
    p = traced(p)
    axis, jumps = axis_of(p, axis), np.diff(p, axis=axis)
    is_whole = np.result_type(jumps, period).kind in "iu"
    half = period // 2 if is_whole else period / 2
    wrapped = (jumps + half) % period - half
    wrapped = np.where((wrapped == -half) & (2 * half == period) & (jumps > 0), half, wrapped)
    turns = np.where(abs(jumps) < (period / 2 if discont is None else discont), 0, wrapped - jumps)
    result = p.astype(turns.dtype)
    result[on_axis(axis, np.s_[1:])] += np.cumsum(turns, axis)
    return result
