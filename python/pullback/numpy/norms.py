"""Norms of vectors and matrices."""

import math
from typing import Any

import numpy as np

from pullback.dialect.errors import BadValue
from pullback.numpy.arguments import Traced, axes_of, inexact
from pullback.numpy.reductions import keeping
from pullback.trace.table import implements


def _of_vectors(x: Traced, ord: Any, axes: tuple[int, ...], keepdims: bool) -> Traced:
    if isinstance(ord, str):
        raise BadValue(f"invalid norm order '{ord}' for vectors")
    x = abs(x) if x.dtype.kind == "c" else x
    if ord is None or ord == 2:
        return np.sqrt(np.sum(x * x, axes, keepdims=keepdims))
    if ord == math.inf:
        largest = np.max(abs(x), axes, keepdims=keepdims, initial=-1)  # 0 would tie with zeros
        return np.where(largest < 0, 0, largest)
    if ord == -math.inf:
        return np.min(abs(x), axes, keepdims=keepdims)
    if ord == 0:
        return np.sum(x != 0, axes, x.dtype, keepdims=keepdims)
    return np.sum(abs(x) ** float(ord), axes, keepdims=keepdims) ** (1 / float(ord))


def _of_matrices(x: Traced, ord: Any, axes: tuple[int, ...], keepdims: bool) -> Traced:
    if ord in (None, "f", "fro"):
        return _of_vectors(x, 2, axes, keepdims)
    matrices = np.moveaxis(x, axes, (-2, -1))
    if ord in (2, -2, "nuc"):
        sizes = np.linalg.svdvals(matrices)
    elif ord in (1, -1, math.inf, -math.inf):
        sizes = np.sum(abs(matrices), -2 if abs(ord) == 1 else -1)
    else:
        raise BadValue(f"invalid norm order {ord!r} for matrices")
    if ord == "nuc":
        return keeping(np.sum(sizes, -1), x, axes, keepdims)
    extreme = _of_vectors(sizes, math.copysign(math.inf, ord), (-1,), False)
    return keeping(extreme, x, axes, keepdims)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Traced:
    x = inexact(x)
    axes = axes_of(x, axis)
    if len(axes) == 1 or (ord is None and axis is None):
        return _of_vectors(x, ord, axes, keepdims)
    if len(axes) != 2:
        raise BadValue("improper number of dimensions to norm")
    return _of_matrices(x, ord, axes, keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Traced:
    x = inexact(x)
    return _of_vectors(x, ord, axes_of(x, axis), keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Traced:
    return norm(x, ord, (-2, -1), keepdims)
