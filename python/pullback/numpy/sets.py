"""Distinct elements, and other results whose length depends on the values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.numpy.arguments import Traced, detached, fresh, one_of, only, traced
from pullback.trace.dispatch import cells_in, checked_call, on_constants
from pullback.trace.primitives import iota, known
from pullback.trace.table import implements


def _unless_constant(function: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Implements a function. Constants are left to NumPy, so that their results have a length."""

    def register(implementation: Callable[..., Any]) -> Callable[..., Any]:
        @implements(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if all(known(array) is not None for array in cells_in((args, kwargs))):
                return on_constants(function, args, kwargs)
            return checked_call(implementation, args, kwargs, function)

        return implementation

    return register


@_unless_constant(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
) -> Any:
    a = traced(ar)
    only("axis", axis, None, *([0, -1] if a.ndim == 1 else []))
    flat = a.ravel()
    order = np.argsort(flat)
    ordered, place = detached(flat)[order], iota(flat.shape, 0)
    previous = ordered[place - 1]
    is_new = (place == 0) | ((ordered != previous) & ~(np.isnan(previous) & equal_nan))
    starts = np.flatnonzero(is_new)
    results = [flat[order[starts]], *[order[starts]] * return_index]
    if return_inverse:
        inverse = np.empty_like(order)
        inverse[order] = np.cumsum(is_new) - 1
        results.append(fresh(inverse.reshape(a.shape)))
    if return_counts:
        results.append(np.diff(starts, append=flat.size))
    return tuple(results) if results[1:] else results[0]


@_unless_constant(np.union1d)
def union(ar1: Any, ar2: Any) -> Traced:
    return unique(np.concatenate([traced(ar1), traced(ar2)], None))


@_unless_constant(np.intersect1d)
def intersection(ar1: Any, ar2: Any, assume_unique: bool = False) -> Traced:
    both = np.sort(np.concatenate([unique(ar1), unique(ar2)]))
    return both[:-1][both[1:] == both[:-1]]


@_unless_constant(np.setdiff1d)
def difference(ar1: Any, ar2: Any, assume_unique: bool = False) -> Traced:
    kept = traced(ar1).ravel() if assume_unique else unique(ar1)
    return kept[np.isin(kept, ar2, invert=True)]


@_unless_constant(np.trim_zeros)
def trim_zeros(filt: Any, trim: str = "fb") -> Traced:
    a, trim = traced(filt), trim.lower()
    one_of("trim", trim, "fb", "bf", "f", "b")
    only("filt.ndim", a.ndim, 1)
    place = iota(a.shape, 0)
    stop = np.max(np.where(a != 0, place + 1, 0), initial=0)
    start = np.min(np.where(a != 0, place, a.size), initial=a.size)
    return a[start if "f" in trim else None : stop if "b" in trim else None]
