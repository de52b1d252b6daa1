"""Means and spreads, and the reductions that skip NaN."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.dialect.errors import BadType, BadValue
from pullback.numpy.arguments import (
    Traced,
    accumulator,
    axes_of,
    detached,
    inexact,
    kind_of,
    nan_where,
    promoted,
    traced,
)
from pullback.trace import layout
from pullback.trace.sizes import product, require, same_shape
from pullback.trace.table import implements, member


def _count(a: Traced, axis: Any, keepdims: Any, where: Any) -> Any:
    if where is True:
        return product(a.shape[k] for k in axes_of(a, axis))
    chosen: Traced = layout.broadcast_to(traced(where), a.shape)
    return np.sum(chosen, axis, keepdims=keepdims)


def _per(a: Traced, count: Any, axis: Any, dtype: Any, keepdims: Any, where: Any) -> Traced:
    """The sum of `a` over `count`, as `dtype`."""
    dtype = inexact(a).dtype if dtype is None else np.dtype(dtype)
    total = inexact(np.sum(a, axis, accumulator(dtype), keepdims=keepdims, where=where))
    return traced(total / traced(count, total.dtype), dtype)


@implements(np.mean)
@member("mean")
def mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, where: Any = True
) -> Traced:
    a = traced(a)
    return _per(a, _count(a, axis, keepdims, where), axis, dtype, keepdims, where)


@implements(np.var)
@member("var")
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: Any = False,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Traced:
    if correction is not None and ddof != 0:
        raise BadValue("ddof and correction cannot both be given")
    a = traced(a)
    deviation = a - (np.mean(a, axis, dtype, keepdims=True, where=where) if mean is None else mean)
    freedom = _count(a, axis, keepdims, where) - (ddof if correction is None else correction)
    return _per(deviation * deviation, np.maximum(freedom, 0), axis, dtype, keepdims, where)


@implements(np.std)
@member("std")
def std(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Traced:
    return np.sqrt(np.var(a, axis, dtype, **options))


def _weights_for(a: Traced, weights: Traced, axis: Any) -> Traced:
    """`weights`, which have the shape of `a` or of its `axis`, spread over `a`."""
    if same_shape(a.shape, weights.shape) or (axis is None and a.ndim == weights.ndim):
        return layout.broadcast_to(weights, a.shape)
    if axis is None:
        raise BadType("an axis must be given when the shapes of `a` and `weights` differ")
    axes = axes_of(a, axis)
    if weights.ndim == a.ndim != len(axes):
        axes = tuple(range(a.ndim))
    message = "the shape of `weights` must be that of `a` along the given axis"
    require(weights.ndim == len(axes), message)
    for size, k in zip(weights.shape, axes, strict=True):
        require(size == a.shape[k], message)
    return layout.rearrange(weights, a.shape, axes)


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: Any = False
) -> Traced:
    a = traced(a)
    if weights is None:
        result = mean(a, axis, keepdims=keepdims)
        total = traced(_count(a, axis, keepdims, True), result.dtype)
    else:
        a, weights = promoted(inexact(a), weights)
        weights = _weights_for(a, weights, axis)
        total = np.sum(weights, axis, keepdims=keepdims)
        require(np.all(total != 0), "weights sum to zero, so they cannot be normalized", "division")
        result = np.sum(a * weights, axis, keepdims=keepdims) / total
    return (result, layout.broadcast_to(total, result.shape)) if returned else result


@implements(np.cov)
def cov(
    m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None
) -> Traced:
    def variables(x: Any) -> Traced:
        x = traced(x, np.result_type(traced(x).dtype, np.float64))
        if x.ndim > 2:
            raise BadValue("cov takes arrays of at most 2 dimensions")
        return np.atleast_2d(x) if rowvar or x.ndim < 2 else x.T

    x: Traced = np.concatenate([variables(part) for part in (m, y) if part is not None])
    x = x - np.mean(x, 1, keepdims=True)
    return np.squeeze(
        x @ x.T.conj() / np.maximum(x.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    )


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Traced:
    covariance = cov(x, y, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    spread = np.sqrt(np.diagonal(covariance).real)
    ratio = covariance / spread[:, None] / spread
    return ratio - detached(ratio - np.clip(ratio, -1, 1))  # only rounding takes it past 1


def _without_nan(a: Any, fill: float) -> Traced:
    a = traced(a)
    return np.where(np.isnan(a), fill, a) if kind_of(a.dtype) in "fc" else a


def _filling_nan(function: Any, plain: Callable[..., Any], fill: float) -> None:
    @implements(function)
    def filled(a: Any, *args: Any, **options: Any) -> Traced:
        return plain(_without_nan(a, fill), *args, **options)


def _masking_nan(function: Any, plain: Callable[..., Any]) -> None:
    @implements(function)
    def masked(a: Any, *args: Any, where: Any = True, **options: Any) -> Traced:
        return plain(_without_nan(a, 0), *args, where=~np.isnan(traced(a)) & where, **options)


@implements(np.nanvar)
def nanvar(a: Any, *args: Any, where: Any = True, **options: Any) -> Traced:
    if kind_of(traced(a).dtype) not in "fc":
        return np.var(a, *args, where=where, **options)
    present = ~np.isnan(traced(a)) & where
    spread = np.var(_without_nan(a, 0), *args, where=present, **options)
    axis = args[0] if args else options.get("axis")
    count = _count(traced(a), axis, options.get("keepdims", False), present)
    return nan_where(count <= options.get("correction", options.get("ddof", 0)), spread)


implements(np.nanstd)(lambda a, *args, **options: np.sqrt(nanvar(a, *args, **options)))


def _extreme_number(function: Any, position: Any, ufunc: np.ufunc) -> None:
    @implements(function)
    def extreme(a: Any, axis: Any = None, *, keepdims: Any = False) -> Traced:
        return ufunc.reduce(a, axis, keepdims=keepdims)

    @implements(position)
    def position_of_extreme(a: Any, axis: Any = None, *, keepdims: Any = False) -> Traced:
        require(
            ~np.any(np.all(np.isnan(a), axis)),
            "a slice holds nothing but NaN; leave such slices out",
        )
        find, fill = (np.argmax, -math.inf) if ufunc is np.fmax else (np.argmin, math.inf)
        return find(_without_nan(a, fill), axis, keepdims=keepdims)


_filling_nan(np.nansum, np.sum, 0)
_filling_nan(np.nanprod, np.prod, 1)
_filling_nan(np.nancumsum, np.cumsum, 0)
_filling_nan(np.nancumprod, np.cumprod, 1)
_masking_nan(np.nanmean, np.mean)
_extreme_number(np.nanmax, np.nanargmax, np.fmax)
_extreme_number(np.nanmin, np.nanargmin, np.fmin)
