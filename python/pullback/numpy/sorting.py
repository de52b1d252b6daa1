"""Sorting, and the order statistics that it gives."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pullback.dialect.composites import Argsort
from pullback.dialect.errors import BadIndex, BadType, BadValue
from pullback.numpy.arguments import (
    Traced,
    along,
    axes_of,
    axis_of,
    by_library,
    detached,
    fresh,
    inexact,
    kind_of,
    literal,
    nan_where,
    one_of,
    only,
    traced,
)
from pullback.numpy.indexing import overwrite
from pullback.trace import layout
from pullback.trace.custom import with_derivative
from pullback.trace.dtypes import INT64
from pullback.trace.graph import Spec, current_scope
from pullback.trace.long_sorts import ordered_at, sorted_values, stable_order
from pullback.trace.primitives import full, record, result_type
from pullback.trace.sizes import product, require, same_size, wrap_position
from pullback.trace.table import implements, member

_LONG = 4096
# Where each method of `quantile` reads the sorted values, given where it would interpolate.
_METHODS: dict[str, Callable[[Traced], Traced]] = {
    "linear": lambda at: at,
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.rint,
    "midpoint": lambda at: (np.floor(at) + np.ceil(at)) / 2,
}


@implements(np.argsort)
@member("argsort")
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Traced:
    """The sort is always stable, which every `kind` allows."""
    one_of("kind", kind, None, "quicksort", "mergesort", "heapsort", "stable")
    if kind is not None and stable is not None:
        raise BadValue("`kind` and `stable` cannot both be given")
    a, axis = along(detached(a), axis)
    if a.dtype.kind in "ub":
        a = traced(a, INT64) ^ np.iinfo(INT64).min  # the IR compares as signed
    keys = np.moveaxis(a, axis, -1)
    like = Spec(keys.shape, INT64)
    if _is_for_numpy(keys, -1):
        order = by_library(stable_order, keys, like=like, batching="expand_dims")
    else:
        order = record(lambda x: Argsort(x).emit().result, keys, like=like)
    return fresh(np.moveaxis(traced(order), -1, axis))


@implements(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Traced:
    a = traced(a).ravel() if axis is None else traced(a)
    axis = axis_of(a, axis or 0)
    if not _is_for_numpy(a, axis) or kind is not None or stable:
        return np.take_along_axis(a, np.argsort(a, axis, kind, stable=stable), axis)
    return fresh(np.moveaxis(_by_host(sorted_values, np.moveaxis(a, axis, -1)), -1, axis))


def _by_host(arrange: Callable[[Any], Any], rows: Traced) -> Traced:
    """Without their order, which only a derivative needs, values sort twice as fast."""
    values = by_library(arrange, rows, like=rows.spec, batching="expand_dims")

    def moved(xs: list[Any], _: Any, tangents: list[Any]) -> list[Any]:
        return [np.take_along_axis(tangents[0], np.argsort(xs[0]), -1)]

    return traced(with_derivative("sort", [values], [rows], moved)[0])


def _is_for_numpy(keys: Traced, axis: int) -> bool:
    """NumPy sorts with vector instructions, which is worth a call of Python for a long axis."""
    length = keys.shape[axis]
    is_long = isinstance(length, int) and length >= _LONG
    return is_long and keys.dtype.char in "fdilq" and not current_scope().trace.stands_alone


@member("sort")
def sort_in_place(a: Traced, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    overwrite(a, sort(a, axis_of(a, axis), kind, stable=stable))


@implements(np.argpartition)
@member("argpartition")
def argpartition(a: Any, kth: Any, axis: Any = -1, kind: str = "introselect") -> Traced:
    """A sorted array is partitioned at every position."""
    one_of("kind", kind, "introselect")
    a, axis = along(a, axis)
    size, kth = a.shape[axis], kth if np.ndim(kth) == 0 else traced(kth)
    require(np.all((-size <= kth) & (kth < size)) | (size == 0), "kth is out of bounds")
    return np.argsort(a, axis)


@implements(np.partition)
def partition(a: Any, kth: Any, axis: Any = -1, kind: str = "introselect") -> Traced:
    a, axis = along(a, axis)
    return np.take_along_axis(a, argpartition(a, kth, axis, kind), axis)


@member("partition")
def partition_in_place(a: Traced, kth: Any, axis: Any = -1, kind: str = "introselect") -> None:
    overwrite(a, partition(a, kth, axis_of(a, axis), kind))


@implements(np.lexsort)
def lexsort(keys: Any, axis: Any = -1) -> Traced:
    first, *others = map(traced, keys)
    order = np.argsort(first, axis)
    for key in others:
        order = np.take_along_axis(
            order, np.argsort(np.take_along_axis(key, order, axis), axis), axis
        )
    return order


def _between(ordered: Traced, position: Traced) -> Traced:
    """Interpolates along the last axis, at one position for each of the other elements."""
    below = np.floor(position)
    index, last = traced(below, np.intp)[..., None], ordered.shape[-1] - 1
    low, high = (
        np.take_along_axis(ordered, np.clip(at, 0, last), -1)[..., 0] for at in (index, index + 1)
    )
    fraction = traced(position - below, ordered.dtype)
    gap = np.where((fraction == 0) & ~np.isfinite(high - low), 0, high - low)
    mixed = np.where(fraction < 0.5, low + gap * fraction, high - gap * (1 - fraction))
    return np.where(np.isinf(gap), low + high, mixed)


def _quantiles(a: Any, q: Any, axis: Any, method: str, keepdims: bool, skips_nan: bool) -> Traced:
    only("method", method, *_METHODS)
    a, axes = traced(a), axes_of(traced(a), axis)
    interpolates = method in ("linear", "midpoint")
    require(np.all((q >= 0) & (q <= 1)), "quantiles must be in [0, 1], and percentiles in [0, 100]")
    dtype, q = result_type(inexact(a), q) if interpolates else a.dtype, traced(q, np.float64)
    kept = [size for k, size in enumerate(a.shape) if k not in axes]
    count = product(a.shape[k] for k in axes)
    rows = layout.reshape(traced(np.moveaxis(a, axes, range(-len(axes), 0))), [*kept, count])
    if interpolates and same_size(count, 0):
        rows, count = full([*kept, 1], dtype.type(math.nan)), 1
    rows = traced(rows, dtype)
    if _is_for_numpy(rows, -1) and not (skips_nan or q.ndim) and (known := literal(q)) is not None:
        below = np.floor(_METHODS[method](known * (count - 1)))
        ordered = _by_host(partial(ordered_at, position=int(below)), rows)
    else:
        ordered = sort(rows)[(None,) * q.ndim]
    numbers = count - np.count_nonzero(np.isnan(ordered), -1) if skips_nan else count
    position = _METHODS[method](q[(..., *[None] * len(kept))] * (numbers - 1))
    if interpolates:
        result = _between(ordered, position)
    else:
        result = np.take_along_axis(ordered, traced(position, np.intp)[..., None], -1)[..., 0]
    if kind_of(a.dtype) in "fc" and not skips_nan:
        result = nan_where(np.isnan(ordered[..., wrap_position(-1, count)]), result)
    shape = [1 if k in axes else size for k, size in enumerate(a.shape)] if keepdims else kept
    return layout.reshape(result, [*q.shape, *shape])


def _order_statistics(prefix: str) -> None:
    """`overwrite_input` only permits a write, so leaving the input alone honours it."""

    @implements(getattr(np, f"{prefix}median"))
    def median(
        a: Any, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False
    ) -> Traced:
        return _quantiles(a, 0.5, axis, "linear", keepdims, bool(prefix))

    for name, whole in (("quantile", 1), ("percentile", 100)):
        implements(getattr(np, prefix + name))(_quantile_out_of(whole, skips_nan=bool(prefix)))


def _quantile_out_of(whole: int, skips_nan: bool) -> Callable[..., Traced]:
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        *,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Traced:
        q = traced(q) if isinstance(q, list | tuple) else q
        if whole == 1 and method == "linear" and result_type(q).kind != "f":
            method = "lower"  # the least or the greatest, in the dtype of `a`
        if method in ("linear", "midpoint") and traced(a).dtype == bool:
            raise BadType("booleans cannot be subtracted, so quantiles cannot lie between them")
        count = product(traced(a).shape[k] for k in axes_of(traced(a), axis))
        if not skips_nan and same_size(count, 0):
            raise BadIndex("an empty array has no quantiles")
        return _quantiles(a, q / whole, axis, method, keepdims, skips_nan)

    return quantile


_order_statistics("")
_order_statistics("nan")
