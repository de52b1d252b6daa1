"""Diagonals and triangles."""

import functools
from typing import Any

import numpy as np

from pullback.dialect.errors import BadValue
from pullback.numpy.arguments import Traced, axes_of, fresh, only, traced
from pullback.numpy.indexing import overwrite
from pullback.numpy.shapes import new_shape
from pullback.trace import layout
from pullback.trace.primitives import iota
from pullback.trace.sizes import as_position, common_size, larger, same_size, smaller
from pullback.trace.table import implements, member
from pullback.trace.tracer import Shape, Size


def _offsets(rows: Size, columns: Size) -> Traced:
    """The number of the diagonal that each element of a matrix lies on."""
    return iota([1, columns], 1) - iota([rows, 1], 0)


def _masked(keep: Traced, a: Traced) -> Traced:
    return np.where(keep, a, a.dtype.type(0))


@implements(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Traced:
    return traced(_offsets(*new_shape([N, N if M is None else M])) == k, np.dtype(dtype))


implements(np.identity)(lambda n, dtype=None: eye(n, dtype=dtype))


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Traced:
    return traced(_offsets(*new_shape([N, N if M is None else M])) <= k, np.dtype(dtype))


def _offsets_in(m: Traced) -> Traced:
    if not m.ndim:
        raise BadValue("a triangle needs an array of at least one dimension")
    return _offsets(m.shape[-min(m.ndim, 2)], m.shape[-1])


implements(np.tril)(lambda m, k=0: _masked(_offsets_in(traced(m)) <= k, traced(m)))
implements(np.triu)(lambda m, k=0: _masked(_offsets_in(traced(m)) >= k, traced(m)))
implements(np.tril_indices_from)(lambda arr, k=0: np.tril_indices(len(arr), k, len(arr.T)))
implements(np.triu_indices_from)(lambda arr, k=0: np.triu_indices(len(arr), k, len(arr.T)))
implements(np.diag_indices_from)(lambda arr: (iota([_side(arr)], 0),) * arr.ndim)


def _side(cube: Traced) -> Size:
    message = "this needs an array of at least 2 dimensions, all of one size"
    if cube.ndim < 2:
        raise BadValue(message)
    sizes: Shape = cube.shape
    return functools.reduce(lambda a, b: common_size(a, b, message), sizes)


@implements(np.diagonal)
@member("diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Traced:
    a, offset = traced(a), as_position(offset)
    if a.ndim < 2:
        raise BadValue("diagonal needs an array of at least two dimensions")
    axes = axes_of(a, (axis1, axis2))

    def read(base: Traced) -> Traced:
        corner = np.moveaxis(base, axes, (-2, -1))[..., larger(-offset, 0) :, larger(offset, 0) :]
        *batch, rows, columns = corner.shape
        size, last = smaller(rows, columns), len(batch)
        square = layout.read_box(corner, [layout.Window(0, n) for n in (*batch, size, size)])
        return layout.rearrange(square, [*batch, size], [*range(last), last, last])

    return read(a).viewing(a, read)


@implements(np.trace)
@member("trace")
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Traced:
    return np.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


implements(np.linalg.diagonal)(lambda x, /, *, offset=0: diagonal(x, offset, -2, -1))
implements(np.linalg.trace)(lambda x, /, *, offset=0, dtype=None: trace(x, offset, -2, -1, dtype))


@implements(np.diag)
def diag(v: Any, k: Any = 0) -> Traced:
    v = traced(v)
    if v.ndim not in (1, 2):
        raise BadValue("diag takes an array of one or two dimensions")
    return diagonal(v, k) if v.ndim == 2 else diagflat(v, k)


@implements(np.diagflat)
def diagflat(v: Any, k: Any = 0) -> Traced:
    flat, k = traced(v).ravel(), as_position(k)
    by_column = np.pad(flat, (larger(k, 0), larger(-k, 0)))
    return _masked(_offsets(by_column.size, by_column.size) == k, by_column)


@implements(np.fill_diagonal)
def fill_diagonal(a: Traced, val: Any, wrap: bool = False) -> None:
    only("wrap", wrap, False)
    filled = fresh(a)
    size = smaller(*a.shape) if a.ndim == 2 else _side(filled)
    values = traced(val, a.dtype)
    if same_size(values.size, 0):
        return
    if a.ndim == 2 and not values.ndim:
        filled = np.where(_offsets(*a.shape) == 0, values, filled)
    else:
        filled[(iota([size], 0),) * a.ndim] = np.resize(values, [size])
    overwrite(a, filled)
