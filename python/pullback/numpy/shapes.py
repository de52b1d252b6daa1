"""Functions that change how an array is viewed, and leave its elements alone."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from pullback.dialect.errors import BadValue
from pullback.numpy.arguments import (
    Traced,
    axes_of,
    axis_of,
    check_cast,
    fresh,
    one_of,
    only,
    traced,
)
from pullback.passes.analysis.shapes import shape as shape_of
from pullback.passes.builders import arrays, tensors
from pullback.passes.ir.access import Access, as_affine
from pullback.passes.ir.expr import Expr, as_index
from pullback.trace import layout, primitives
from pullback.trace.sizes import as_shape, broadcast_shapes, describe, is_one, product, quotient
from pullback.trace.table import implements, member
from pullback.trace.tracer import Size, Tracer

Move = Callable[[Tracer], Tracer]


def _view(a: Tracer, there: Move, back: Move) -> Traced:
    """All of `a`, rearranged, as a view that writes go through."""
    moved = there(a)
    if a.is_scalar and not moved.ndim:
        return moved
    return moved.viewing(a, there, lambda _, new: back(new))


def _with_unit_axes(a: Tracer, shape: Sequence[Size]) -> Traced:
    return _view(a, partial(layout.reshape, shape=shape), partial(layout.reshape, shape=a.shape))


implements(np.shape)(lambda a: traced(a).shape)
implements(np.ndim)(lambda a: traced(a).ndim)
implements(np.iscomplexobj)(lambda x: False)
implements(np.isrealobj)(lambda x: True)
implements(np.iscomplex)(lambda x: np.zeros_like(x, bool))
implements(np.isreal)(lambda x: np.ones_like(x, bool))
member("view")(lambda a: a[...])
member("itemsize", is_property=True)(lambda a: a.dtype.itemsize)
member("nbytes", is_property=True)(lambda a: a.size * a.dtype.itemsize)


@implements(np.size)
def size(a: Any, axis: Any = None) -> Size:
    a = traced(a)
    return product(a.shape[k] for k in axes_of(a, axis))


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> Any:
    return primitives.result_type(
        *(np.zeros((), x) if isinstance(x, np.dtype | type | str) else x for x in arrays_and_dtypes)
    )


@implements(np.copy)
def copy(a: Any, order: str = "K") -> Traced:
    only("order", order, "C", "K")
    result = fresh(a).as_ndarray()
    result.order = tuple(range(result.ndim)) if order == "C" else None
    return result


@member("copy")
def copy_method(a: Traced, order: str = "C") -> Traced:
    return fresh(a) if a.is_scalar else copy(a, order)


@implements(np.astype)
@member("astype")
def astype(
    a: Any, dtype: Any, order: str = "K", casting: str = "unsafe", *, copy: bool = True
) -> Traced:
    only("order", order, "C", "K")
    check_cast(traced(a).dtype, dtype, casting)
    source = traced(a)
    if not copy and source.dtype == dtype:
        return source
    return fresh(source, dtype) if source.is_scalar else fresh(source, dtype).as_ndarray()


@implements(np.reshape)
def reshape(a: Any, /, shape: Any, order: str = "C") -> Traced:
    only("order", order, "C", "F")
    a, sizes = traced(a), [*as_shape(shape)]
    if order == "F":
        return reshape(a.T, sizes[::-1]).T
    if unknown := [k for k, size in enumerate(sizes) if isinstance(size, int) and size < 0]:
        given = [size for k, size in enumerate(sizes) if k not in unknown]
        if len(unknown) > 1 or any(isinstance(size, int) and size == 0 for size in given):
            raise BadValue(f"cannot reshape an array of shape {describe(a.shape)} into {shape}")
        sizes[unknown[0]] = quotient(a.shape, given)
    return layout.reshape(a, sizes).viewing(a) if a.ndim else _with_unit_axes(a, sizes)


@member("reshape")
def reshape_method(a: Traced, *shape: Any, order: str = "C") -> Traced:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order)


@implements(np.ravel)
@member("ravel")
def ravel(a: Any, order: str = "C") -> Traced:
    return reshape(a, -1, order)


@member("flatten")
def flatten(a: Traced, order: str = "C") -> Traced:
    return fresh(ravel(a, order))


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Traced:
    a = traced(a)
    order = tuple(range(a.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    if len(order) != a.ndim:
        raise BadValue("axes don't match array")
    inverse = [order.index(axis) for axis in range(a.ndim)]
    there, back = (partial(layout.transpose, permutation=p) for p in (order, inverse))
    view = _view(a, there, back)
    view.order = a.order and tuple(inverse[axis] for axis in a.order)
    return view


member("T", is_property=True)(lambda a: transpose(a))


@member("transpose")
def transpose_method(a: Traced, *axes: Any) -> Traced:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes)
@member("swapaxes")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Traced:
    a = traced(a)
    first, second = axis_of(a, axis1), axis_of(a, axis2)
    return transpose(a, [{first: second, second: first}.get(k, k) for k in range(a.ndim)])


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
@member("mT", is_property=True)
def matrix_transpose(x: Any, /) -> Traced:
    if traced(x).ndim < 2:
        raise BadValue("a matrix transpose needs at least 2 dimensions")
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Traced:
    a = traced(a)
    source, destination = (normalize_axis_tuple(axes, a.ndim) for axes in (source, destination))
    if len(source) != len(destination):
        raise BadValue("`source` and `destination` must have the same number of elements")
    moved = dict(zip(destination, source, strict=True))
    staying = (axis for axis in range(a.ndim) if axis not in source)
    return transpose(a, [moved[k] if k in moved else next(staying) for k in range(a.ndim)])


@implements(np.rollaxis)
def rollaxis(a: Any, axis: Any, start: int = 0) -> Traced:
    a = traced(a)
    axis, start = axis_of(a, axis), start if start == a.ndim else axis_of(a, start)
    return moveaxis(a, axis, start - (axis < start))


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Traced:
    a = traced(a)
    rank = a.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    new, old = normalize_axis_tuple(axis, rank), iter(a.shape)
    return _with_unit_axes(a, [1 if k in new else next(old) for k in range(rank)])


@implements(np.squeeze)
@member("squeeze")
def squeeze(a: Any, axis: Any = None) -> Traced:
    a = traced(a)
    axes = [k for k in axes_of(a, axis) if axis is not None or is_one(a.shape[k])]
    if any(isinstance(a.shape[k], int) and a.shape[k] != 1 for k in axes):
        raise BadValue("cannot select an axis to squeeze out which has size not equal to one")
    return _with_unit_axes(a, [size for k, size in enumerate(a.shape) if k not in axes])


def _at_least(function: Any, *new_axes: tuple[int, ...]) -> None:
    """`new_axes` has, for each rank that is too low, where the axes of size 1 go."""

    @implements(function)
    def at_least(*arys: Any) -> Any:
        results = [
            expand_dims(a, new_axes[a.ndim]) if a.ndim < len(new_axes) else a
            for a in map(traced, arys)
        ]
        return results[0] if len(results) == 1 else tuple(results)


_at_least(np.atleast_1d, (0,))
_at_least(np.atleast_2d, (0, 1), (0,))
_at_least(np.atleast_3d, (0, 1, 2), (0, 2), (2,))


def new_shape(shape: Any) -> tuple[Size, ...]:
    sizes = as_shape(shape)
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise BadValue("negative dimensions are not allowed")
    return sizes


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Traced:
    spread, a = partial(layout.broadcast_to, shape=new_shape(shape)), traced(array)
    return spread(a).viewing(a, spread)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[Traced, ...]:
    shape = broadcast_shapes(*(traced(a).shape for a in args))
    return tuple(broadcast_to(a, shape) for a in args)


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    one_of("indexing", indexing, "xy", "ij")
    axes = [*range(len(xi))]
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids: Sequence[Traced] = [
        reshape(x, [-1 if k == axis else 1 for k in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    grids = grids if sparse else broadcast_arrays(*grids)
    return tuple(map(fresh, grids) if copy else grids)


def _reverse(x: Expr, axes: Sequence[int]) -> Expr:
    sizes = shape_of(x)
    if all(isinstance(sizes[k], int) for k in axes):
        indices = [as_affine(k) * -1 + (n - 1) if k in axes else k for k, n in enumerate(sizes)]
        return arrays.compute(sizes, x.element, [Access(x, indices)], lambda element: element)

    def read(*at: Expr) -> Expr:
        return tensors.extract(
            x, [as_index(sizes[k]) - 1 - i if k in axes else i for k, i in enumerate(at)]
        )

    return arrays.tabulate(sizes, x.element, read)


def flipped(a: Tracer, axes: Sequence[int]) -> Tracer:
    """A new array, reversed along non-negative `axes`."""
    axes = [k for k in axes if not (isinstance(a.shape[k], int) and a.shape[k] < 2)]
    return primitives.record(_reverse, a, axes, like=a.spec) if axes else Tracer(a.node)


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Traced:
    m = traced(m)
    reverse = partial(flipped, axes=axes_of(m, axis))
    return _view(m, reverse, reverse) if m.ndim else fresh(m)


implements(np.flipud)(lambda m: flip(m, 0))
implements(np.fliplr)(lambda m: flip(m, 1))


@implements(np.rot90)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Traced:
    m = traced(m)
    first, second = axes_of(m, axes)
    turns = operator.index(k) % 4
    m = flip(m, [(), second, (first, second), first][turns])
    return swapaxes(m, first, second) if turns % 2 else m
