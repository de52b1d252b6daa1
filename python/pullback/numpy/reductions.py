"""Reductions by a ufunc, and the positions of extremes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback.dialect.errors import BadIndex, BadValue
from pullback.numpy.arguments import (
    Traced,
    accumulator,
    along,
    axes_of,
    concrete,
    detached,
    fresh,
    kind_of,
    on_axis,
    replaced,
    static,
    traced,
)
from pullback.numpy.cumulative import accumulate, folding
from pullback.trace import layout, primitives
from pullback.trace.dtypes import DType
from pullback.trace.sizes import require
from pullback.trace.table import implements, member

_GREATEST, _LEAST = (np.maximum, np.fmax), (np.minimum, np.fmin)
_LOG_SCALES = {np.logaddexp: (np.exp, np.log), np.logaddexp2: (np.exp2, np.log2)}


def keeping(result: Traced, a: Traced, axes: Sequence[int], keepdims: Any) -> Traced:
    """`result`, which lacks the `axes` of `a`, with those back at size 1 if `keepdims`."""
    if not keepdims:
        return result
    return layout.reshape(result, [1 if k in axes else n for k, n in enumerate(a.shape)])


def _neutral(ufunc: np.ufunc, dtype: DType) -> Any:
    """The number that a reduction starts from. None if the order of the elements matters."""
    if ufunc not in (*_GREATEST, *_LEAST):
        identity = ufunc.identity
        return None if identity is None else np.array(identity).astype(dtype).item()
    lowest = ufunc in _GREATEST
    if kind_of(dtype) in "fc":
        start = math.nan if ufunc in (np.fmax, np.fmin) else -math.inf if lowest else math.inf
        return complex(start, start) if dtype.kind == "c" else start
    if dtype.kind == "b":
        return not lowest
    return np.iinfo(dtype).min if lowest else np.iinfo(dtype).max


def _log_sum_exp(ufunc: np.ufunc, a: Traced, axes: tuple[int, ...]) -> Traced:
    exp, log = _LOG_SCALES[ufunc]  # type: ignore[index]
    peak = np.max(detached(a), axes, initial=-math.inf)
    shift = np.where(np.isfinite(peak), peak, 0)  # it cancels exactly, so it needs no derivative
    return shift + log(np.sum(exp(a - keeping(shift, a, axes, True)), axes))


def _in_order(ufunc: np.ufunc, a: Traced, axes: tuple[int, ...], initial: Any) -> Traced:
    if len(axes) > 1:
        raise BadValue(f"'{ufunc.__name__}' is not reorderable, so it reduces one axis at most")
    if initial is not None:
        first = primitives.full(replaced(a.shape, axes[0], 1), traced(initial, a.dtype))
        a = layout.concat([first, a], axes[0])
    return fresh(accumulate(ufunc, a, axes[0], a.dtype)[on_axis(axes[0], -1)])


@implements(np.ufunc.reduce)
def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Traced:
    a = traced(array)
    axes = axes_of(a, axis)
    dtype, combine = folding(ufunc, a, dtype)
    a, start = traced(a, dtype), _neutral(ufunc, dtype)
    if where is not True:
        if start is None or (ufunc.identity is None and initial is None):
            raise BadValue(f"'{ufunc.__name__}' has no identity, so `where` needs an `initial`")
        a = np.where(layout.broadcast_to(traced(where), a.shape), a, dtype.type(start))
    if ufunc.identity is None and initial is None:
        for k in axes:
            message = f"zero-size array to reduction operation {ufunc.__name__}, without identity"
            require(a.shape[k] != 0, message)
    if start is None and axes:
        return keeping(_in_order(ufunc, a, axes, initial), a, axes, keepdims)
    if not axes:
        result = fresh(a)
    elif ufunc in _LOG_SCALES:
        result = _log_sum_exp(ufunc, a, axes)
    else:
        wide = traced(a, accumulator(dtype)) if ufunc is np.add else a
        result = traced(primitives.reduce(combine, wide, axes, start), dtype)
    if initial is not None:
        result = ufunc(traced(initial, dtype), result)
    return keeping(result, a, axes, keepdims)


@implements(np.ufunc.reduceat)
def reduceat(ufunc: np.ufunc, array: Any, indices: Any, axis: Any = 0, dtype: Any = None) -> Traced:
    a, axis = along(array, axis)
    dtype, size = folding(ufunc, a, dtype)[0], static(a.shape[axis], "reduceat")
    starts = concrete(indices, "where the segments start")
    if starts.min() < 0 or starts.max() >= size:
        raise BadIndex(f"an index of reduceat is out of bounds for an axis with size {size}")
    lengths = np.maximum(np.diff(starts, append=size), 1)
    segments = np.repeat(np.arange(len(starts)), lengths - 1)
    later = np.arange(len(segments)) + (starts + 1 - np.cumsum(lengths - 1) + lengths - 1)[segments]
    result = traced(np.take(a, starts, axis), dtype)
    ufunc.at(result, on_axis(axis, segments), traced(np.take(a, later, axis), dtype))
    return result


def _total(name: str, ufunc: np.ufunc) -> None:
    @implements(getattr(np, name))
    @member(name)
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Traced:
        return reduce(ufunc, a, axis, dtype, keepdims=keepdims, initial=initial, where=where)


def _truth(name: str, ufunc: np.ufunc) -> None:
    @implements(getattr(np, name))
    @member(name)
    def truth(a: Any, axis: Any = None, *, keepdims: Any = False, where: Any = True) -> Traced:
        return reduce(ufunc, a, axis, bool, keepdims=keepdims, where=where)


def _extreme(name: str, ufunc: np.ufunc) -> None:
    @implements(getattr(np, name), getattr(np, f"a{name}"))
    @member(name)
    def extreme(
        a: Any, axis: Any = None, *, keepdims: Any = False, initial: Any = None, where: Any = True
    ) -> Traced:
        return reduce(ufunc, a, axis, keepdims=keepdims, initial=initial, where=where)

    @implements(getattr(np, f"arg{name}"))
    @member(f"arg{name}")
    def position(a: Any, axis: Any = None, *, keepdims: Any = False) -> Traced:
        """Two plain reductions, which vectorize where one of values and indices may not."""
        x, k = along(detached(a), axis)
        wins = (x == extreme(x, k, keepdims=True)) | np.isnan(x)
        first = np.min(np.where(wins, primitives.iota(x.shape, k), np.iinfo(np.intp).max), k)
        return keeping(first, traced(a), axes_of(traced(a), axis), keepdims)


_total("sum", np.add)
_total("prod", np.multiply)
_truth("any", np.logical_or)
_truth("all", np.logical_and)
_extreme("max", np.maximum)
_extreme("min", np.minimum)


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Traced:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Traced:
    return reduce(np.add, traced(a, bool), axis, np.intp, keepdims=keepdims)
