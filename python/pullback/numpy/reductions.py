"""Reductions."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from pullback.trace.layout import reshape
from pullback.trace.primitives import asarray, reduce
from pullback.trace.table import implements, member
from pullback.trace.tracer import Tracer


@implements(np.sum)
@member("sum")
def sum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tracer:
    a = asarray(a)
    a = asarray(a, np.zeros(0, a.dtype).sum(dtype=dtype).dtype)
    axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
    total = reduce(operator.add, a, axes, 0)
    return (
        reshape(total, [1 if k in axes else n for k, n in enumerate(a.shape)])
        if keepdims
        else total
    )
