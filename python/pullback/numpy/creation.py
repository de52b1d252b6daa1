"""Making arrays."""

from typing import Any

import numpy as np

from pullback.numpy.arguments import Traced, only, traced
from pullback.numpy.shapes import new_shape
from pullback.trace import layout
from pullback.trace.table import implements, member


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Traced:
    only("order", order, "C", "K")
    return layout.broadcast_to(traced(fill_value, dtype), new_shape(shape))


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
