"""Convolution and pooling, in any number of dimensions."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pullback.frontends.torch.aten.indexing import picked
from pullback.frontends.torch.aten.table import movement, padded, rule, spread
from pullback.numpy.arguments import Traced, detached, kind_of, traced
from pullback.numpy.indexing import flat_positions
from pullback.passes.ir.expr import Expr, is_nan, maximum, minimum, select
from pullback.trace import layout
from pullback.trace.dtypes import INT64
from pullback.trace.graph import Spec
from pullback.trace.layout import Window
from pullback.trace.primitives import iota
from pullback.trace.sizes import larger, product, same_size
from pullback.trace.tracer import Size
from pullback.trace.windows import Slide, convolve, fold_windows

_NOWHERE = np.iinfo(INT64).max


def _per_axis(option: Sequence[int], rank: int) -> list[int]:
    return [*option] * (rank // len(option))


@rule("convolution")
def convolution(out: Spec, x: Traced, filters: Traced, bias: Traced | None, *args: Any) -> Traced:
    rank, sizes = x.ndim - 2, out.shape[2:]
    strides, margins, dilations = (_per_axis(option, rank) for option in args[:3])
    transposed, _, groups = args[3:]
    slide = functools.partial(convolve, strides=strides, dilations=dilations, groups=groups)
    if transposed:
        whole = [size + 2 * margin for size, margin in zip(sizes, margins, strict=True)]
        kept = map(Window, [0, 0, *margins], out.shape)
        y = layout.read_box(slide(x, filters, whole, transposed=True), [*kept])
    else:
        y = slide(padded(x, [(n, n) for n in margins]), filters, sizes, transposed=False)
    return y if bias is None else y + spread(bias, 1, y.ndim)


class _PooledAxis(NamedTuple):
    """How so many `windows` of `width` taps lie along an axis of this `size`."""

    size: Size
    windows: Size
    width: int
    stride: int
    margin: int
    dilation: int

    @property
    def margins(self) -> tuple[Size, Size]:
        """With `ceil_mode`, the last window may reach past the margin."""
        reach = (self.windows - 1) * self.stride + (self.width - 1) * self.dilation + 1
        return self.margin, larger(reach - self.margin - self.size, 0)

    def taps(self, *, with_margins: bool) -> Any:
        """How many elements each window holds."""
        slack = self.margin if with_margins else 0
        if all(same_size(larger(width, slack), slack) for width in self.margins):
            return self.width
        starts = iota([self.windows], 0) * self.stride - self.margin
        return np.minimum(starts + self.width, self.size + slack) - np.maximum(starts, -slack)


def _axes(
    out: Spec, x: Traced, rank: int, widths: Any, strides: Any, *rest: Any
) -> list[_PooledAxis]:
    options = (_per_axis(option, rank) for option in (widths, strides or widths, *rest))
    return [*map(_PooledAxis, x.shape[-rank:], out.shape[-rank:], *options)]


def _pooled(
    combine: Callable[..., Expr],
    out: Spec,
    axes: Sequence[_PooledAxis],
    windowed: Sequence[tuple[Traced, Any]],
    start: Any,
    *aligned: Traced,
) -> Traced:
    """Folds over the windows of arrays that each have a value to be padded with."""
    places = range(len(out.shape))
    first = len(places) - len(axes)
    slides = [Slide(first + k, len(places) + k, a.stride, a.dilation) for k, a in enumerate(axes)]
    margins = [axis.margins for axis in axes]
    operands = [
        *(
            (padded(x, margins, fill), [*places[first - (x.ndim - len(axes)) : first], *slides])
            for x, fill in windowed
        ),
        *((x, places) for x in aligned),
    ]
    sizes = [*out.shape, *(axis.width for axis in axes)]
    return fold_windows(combine, sizes, operands, (out, places), start)


def max_pool(rank: int, out: Spec, x: Traced, *options: Any) -> tuple[Traced, Traced]:
    """The first of equal maxima wins."""
    axes = _axes(out, x, rank, *options[:4])
    x = x if kind_of(x.dtype) == "f" else traced(x, INT64)
    lowest = -math.inf if kind_of(x.dtype) == "f" else -_NOWHERE - 1
    best = _pooled(maximum, Spec(out.shape, x.dtype), axes, [(x, lowest)], lowest)

    def earlier(so_far: Expr, element: Expr, position: Expr, top: Expr) -> Expr:
        wins = element.eq(top) | is_nan(element) if lowest == -math.inf else element.eq(top)
        return minimum(so_far, select(wins, position, _NOWHERE))

    windowed = [(detached(x), lowest), (flat_positions(x.shape[-rank:]), _NOWHERE)]
    return best, _pooled(earlier, Spec(out.shape, INT64), axes, windowed, _NOWHERE, detached(best))


def average_pool(rank: int, out: Spec, x: Traced, *options: Any) -> Traced:
    *geometry, _, with_margins, divisor = options
    axes = _axes(out, x, rank, *geometry, [1])
    total = _pooled(Expr.__add__, out, axes, [(x, 0)], 0)
    if divisor is None:
        taps = [axis.taps(with_margins=with_margins) for axis in axes]
        divisor = math.prod(spread(traced(n), k, rank) for k, n in enumerate(taps))
    return total / traced(divisor, out.dtype)


def _adaptive_windows(x: Traced, counts: Sequence[Size], fill: Any) -> tuple[Traced, Traced]:
    """Each window's elements along a last axis, filled up to one width, and their positions."""
    rank = len(counts)
    lead, positions, is_inside = x.shape[:-rank], traced(0), traced(True)
    for k, (size, count) in enumerate(zip(x.shape[-rank:], counts, strict=True)):
        number = spread(iota([count], 0), k, 2 * rank)
        taps = spread(iota([(size + count - 1) // count + 1], 0), rank + k, 2 * rank)
        at = number * size // count + taps
        positions = positions * size + np.minimum(at, size - 1)
        is_inside = is_inside & (at * count < (number + 1) * size)
    shape = [*counts, product(positions.shape[rank:])]
    positions = layout.reshape(traced(np.where(is_inside, positions, -1)), shape)
    elements = layout.reshape(x, [*lead, product(x.shape[-rank:])])[..., positions]
    return np.where(positions < 0, fill, elements), positions


def _even_widths(x: Traced, counts: Sequence[Size]) -> list[int] | None:
    pairs: list[Any] = [*zip(x.shape[-len(counts) :], counts, strict=True)]
    is_even = all(type(n) is type(k) is int and k and n % k == 0 for n, k in pairs)
    return [size // count for size, count in pairs] if is_even else None


@rule("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_average_pool(out: Spec, x: Traced, counts: Sequence[Size]) -> Traced:
    if widths := _even_widths(x, counts):
        return average_pool(len(counts), out, x, widths, widths, [0], False, True, None)
    elements, positions = _adaptive_windows(x, counts, 0)
    return np.sum(elements, -1) / traced(np.sum(positions >= 0, -1), out.dtype)


@movement("adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_max_pool(out: Spec, x: Traced, counts: Sequence[Size]) -> tuple[Traced, Traced]:
    if widths := _even_widths(x, counts):
        return max_pool(len(counts), out, x, widths, widths, [0], [1])
    elements, positions = _adaptive_windows(x, counts, -math.inf)
    first, last = np.argmax(elements, -1, keepdims=True), elements.ndim - 1
    everywhere = np.broadcast_to(positions, elements.shape)
    return picked(elements, last, first), picked(everywhere, last, first)


for _rank in (2, 3):
    rule(f"max_pool{_rank}d_with_indices")(functools.partial(max_pool, _rank))
    rule(f"avg_pool{_rank}d")(functools.partial(average_pool, _rank))
