"""Making arrays."""

from typing import Any

import numpy as np

from pullback.dialect.errors import BadValue
from pullback.numpy.arguments import Traced, fresh, only, traced
from pullback.numpy.shapes import new_shape
from pullback.trace import layout
from pullback.trace.dtypes import is_float
from pullback.trace.primitives import iota, known, result_type
from pullback.trace.sizes import as_position, as_size, is_one, larger, require
from pullback.trace.table import implements, member
from pullback.trace.tracer import Size, Tracer


@implements(np.array)
def array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: int = 0
) -> Traced:
    only("order", order, "C", "K", None)
    a = traced(object, dtype)
    if order == "C" and a is object and not copy:
        a = _row_major(a)
    elif copy or a is not object or a.is_scalar:
        a = fresh(a).as_ndarray()
        a.order = tuple(range(a.ndim)) if order == "C" else None
    if copy is False and a is not object:
        raise BadValue("unable to avoid a copy while creating an array as requested")
    return a[(None,) * (ndmin - a.ndim)] if a.ndim < ndmin else a


def _row_major(a: Traced) -> Traced:
    """`a` itself if NumPy would have it in that order, and otherwise a copy."""
    long = [axis for axis in a.order or range(a.ndim) if not is_one(a.shape[axis])]
    if a.order is None and long:
        return fresh(a).viewing(a)
    if long == sorted(long) and not a.is_scalar:
        return a
    return array(a, order="C") if all(type(n) is int for n in a.shape) else fresh(a).viewing(a)


@implements(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Traced:
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> Traced:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Traced:
    only("order", order, "C", "K")
    return array(layout.broadcast_to(traced(fill_value, dtype), new_shape(shape)), order=order)


@implements(np.full_like)
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None
) -> Traced:
    a = traced(a)
    dtype = a.dtype if dtype is None else dtype
    return full(a.shape if shape is None else shape, fill_value, dtype, order)


def _filled(number: int, function: Any, like: Any) -> None:
    @implements(function)
    def filled(shape: Any, dtype: Any = None, order: str = "C") -> Traced:
        return full(shape, number, np.dtype(dtype), order)

    @implements(like)
    def filled_like(a: Any, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Traced:
        return full_like(a, number, dtype, order, shape=shape)


_filled(0, np.zeros, np.zeros_like)
_filled(0, np.empty, np.empty_like)
_filled(1, np.ones, np.ones_like)


@member("fill")
def fill(a: Traced, value: Any) -> None:
    a[...] = layout.reshape(traced(value, a.dtype), ())


@implements(np.arange)
def arange(start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None) -> Traced:
    if stop is None:
        start, stop = 0, start
    kind = np.result_type(result_type(start, stop, step), np.intp)
    span, stride = (known(x) if isinstance(x, Tracer) else x for x in (stop - start, step))
    if span is not None and stride is not None:
        count: Size = int(np.ceil(span / stride))
    else:
        require(step != 0, "the step of arange is zero", "division")
        steps = np.ceil((stop - start) / step) if is_float(kind) else -((start - stop) // step)
        require(abs(steps) < 2.0**63, "arange cannot count that far")
        count = as_position(traced(steps, np.intp))
    return traced(start + step * traced(iota([larger(count, 0)], 0), kind), dtype)


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    count, kind = as_size(num), result_type(start, stop, 1.0)
    require(count >= 0, "the number of samples must be non-negative")
    start, stop = traced(start, kind), traced(stop, kind)
    intervals = count - 1 if endpoint else count
    step = (stop - start) / larger(intervals, 1)
    number = iota([count, *[1] * step.ndim], 0)
    samples = traced(number, kind) * step + start
    if endpoint:
        samples = np.where((number == intervals) & (number > 0), stop, samples)
    if dtype is not None and np.dtype(dtype).kind in "iu":
        samples = np.floor(samples)
    samples = fresh(np.moveaxis(samples, 0, axis), dtype)
    return (samples, np.where(intervals > 0, step, np.nan)) if retstep else samples


@implements(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: Any = 0,
) -> Traced:
    if np.ndim(base):
        start, stop, base = np.broadcast_arrays(traced(start), stop, base)
    return fresh(np.moveaxis(base ** linspace(start, stop, num, endpoint), 0, axis), dtype)


@implements(np.geomspace)
def geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: Any = 0
) -> Traced:
    start, stop = traced(start, np.float64), traced(stop, np.float64)
    require(np.all((start != 0) & (stop != 0)), "a geometric sequence cannot include zero")
    sign = np.sign(start)
    samples = sign * logspace(np.log10(sign * start), np.log10(sign * stop), num, endpoint)
    number = iota(samples.shape, 0)
    if endpoint:  # NumPy takes the sign out of both ends, so that a NaN spoils them too
        samples = np.where(number == samples.shape[0] - 1, stop * (sign * sign), samples)
    return fresh(np.moveaxis(np.where(number == 0, start, samples), 0, axis), dtype)
