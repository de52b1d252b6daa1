"""Reading and writing elements by index."""

import operator
from functools import partial
from typing import Any

import numpy as np

from pullback.dialect.errors import BadIndex, BadType, BadValue, NotTraceable
from pullback.numpy import masks
from pullback.numpy.arguments import (
    Traced,
    along,
    fresh,
    kind_of,
    on_axis,
    one_of,
    replaced,
    traced,
)
from pullback.numpy.keys import Key
from pullback.numpy.ufuncs import code_for, converted
from pullback.passes.analysis.shapes import dim
from pullback.passes.builders import tensors
from pullback.passes.ir.control import repeat
from pullback.passes.ir.expr import Expr
from pullback.trace import layout
from pullback.trace.dtypes import convert
from pullback.trace.primitives import iota, record
from pullback.trace.sizes import (
    as_shape,
    broadcast_shapes,
    describe,
    is_one,
    product,
    require,
    same_size,
)
from pullback.trace.table import implements, member, name_of
from pullback.trace.tracer import Shape, Size, Tracer, destination


def _common_shape(positions: dict[int, Traced]) -> Shape:
    shapes = [array.shape for array in positions.values()]
    try:
        return broadcast_shapes(*shapes)
    except BadValue:
        listed = " ".join(map(describe, shapes))
        raise BadIndex(f"index arrays of shapes {listed} cannot be broadcast together") from None


@implements(operator.getitem)
def getitem(a: Tracer, index: Any) -> Traced:
    key = Key.of(index, a.shape)
    view = key.read(a)
    if not key.arrays:
        return view.viewing(a, key.read, key.write) if key.is_view else view
    if (mask := key.mask) is not None:
        return masks.picked(view, mask)
    positions = key.positions()
    rank = len(_common_shape(positions))
    picked: Traced = layout.gather(view, [*positions.values()], [*positions])
    return fresh(np.moveaxis(picked, range(rank), range(key.place, key.place + rank)))


def _fitted(value: Traced, rank: int) -> Traced:
    """`value` without the leading axes of size 1 that an assignment ignores."""
    extra = value.ndim - rank
    if extra > 0 and all(map(is_one, value.shape[:extra])):
        return layout.reshape(value, value.shape[extra:])
    return value


def _scattered(view: Tracer, key: Key, value: Traced, *, add: bool) -> Tracer:
    positions = key.positions()
    common = _common_shape(positions)
    rest = [size for axis, size in enumerate(view.shape) if axis not in positions]
    shape = [*rest[: key.place], *common, *rest[key.place :]]
    updates: Traced = layout.broadcast_to(_fitted(value, len(shape)), shape)
    updates = np.moveaxis(updates, range(key.place, key.place + len(common)), range(len(common)))
    return layout.scatter(view, [*positions.values()], [*positions], updates, add=add)


def _masked(view: Tracer, key: Key, value: Traced) -> Tracer | None:
    """An assignment through one mask, of a value that does not depend on how much it picks."""
    (axis, mask), *others = key.arrays.items()
    if others or mask.dtype.kind != "b" or key.place != axis:
        return None
    after = view.ndim - axis - mask.ndim
    if value.ndim > after:
        picked = value.ndim - after - 1
        if not is_one(value.shape[picked]):
            return None
        value = layout.reshape(value, replaced(value.shape, picked, *[1] * mask.ndim))
    value = layout.broadcast_to(_fitted(value, view.ndim), view.shape)
    return np.where(mask[(..., *[None] * after)], value, view)  # type: ignore[return-value]


@implements(operator.setitem)
def assigned(a: Tracer, index: Any, value: Any) -> Tracer:
    """What `a` holds after `a[index] = value`."""
    key, value = Key.of(index, a.shape), traced(value, a.dtype)
    if not key.arrays:
        return key.write(a, _fitted(value, len(key.shape)))
    view = key.read(a)
    masked = _masked(view, key, value)
    if masked is None and (mask := key.mask) is not None:
        masked = masks.placed(view, mask, value)
    return key.write(a, _scattered(view, key, value, add=False) if masked is None else masked)


def flat_positions(shape: Shape) -> Traced:
    """Each element's position in the flattened array."""
    return layout.reshape(iota([product(shape)], 0), shape)


def _at_takes_weak_scalars() -> bool:
    """Newer releases of NumPy give a Python number the array's dtype here too."""
    try:
        np.add.at(np.zeros(1, np.uint8), 0, 300)
    except OverflowError:
        return True
    return False


@implements(np.ufunc.at)
def updated_at(ufunc: np.ufunc, a: Traced, index: Any, *operands: Any) -> Traced:
    """What `a` holds after `ufunc.at(a, index, b)`, which applies each repeated index anew."""
    given = operands if _at_takes_weak_scalars() else map(traced, operands)
    (wide, *values), dtype = converted(ufunc, [a, *given])
    key = Key.of(index, a.shape)
    if not key.arrays:
        return key.write(a, traced(ufunc(key.read(wide), *values), a.dtype))
    is_like_a = kind_of(dtype) == kind_of(a.dtype) or {dtype.kind, a.dtype.kind} == {"i", "u"}
    if ufunc in (np.add, np.subtract) and is_like_a and a.dtype != bool:
        change = values[0] if ufunc is np.add else -values[0]
        return key.write(a, _scattered(key.read(a), key, change, add=True))
    loop = wide.dtype
    combine = code_for(ufunc, loop)
    if combine is None or any(value.dtype != loop for value in values):
        raise NotTraceable(f"{name_of(ufunc)}.at cannot be traced; use pullback.fori_loop")
    ufunc(wide[index], *values)  # for its errors

    def one_by_one(flat: Expr, positions: Expr, *others: Expr) -> Expr:
        def step(i: Expr, carries: list[Expr]) -> list[Expr]:
            at, *rest = (tensors.extract(column, [i]) for column in (positions, *others))
            new = combine(convert(tensors.extract(carries[0], [at]), a.dtype, loop), *rest)
            return [tensors.insert(convert(new, dtype, a.dtype), carries[0], [at])]

        return repeat(dim(positions, 0), [flat], step)[0]

    positions, flat = flat_positions(a.shape)[index], a.ravel()
    columns = [np.broadcast_to(x, positions.shape).ravel() for x in (positions, *values)]
    return layout.reshape(record(one_by_one, flat, *columns, like=flat.spec), a.shape)


def _in_mode(indices: Any, size: Size, mode: str) -> Traced:
    one_of("mode", mode, "raise", "wrap", "clip")
    indices = traced(indices, np.intp if isinstance(indices, list) and not indices else None)
    if indices.dtype.kind not in "iub":
        raise BadType(f"indices must be integers, not {indices.dtype}")
    indices = traced(indices, np.intp)
    if mode == "raise":
        return indices
    return indices % size if mode == "wrap" else np.clip(indices, 0, size - 1)


@implements(np.take)
@member("take")
def take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Traced:
    a, axis = along(a, axis)
    return fresh(a[on_axis(axis, _in_mode(indices, a.shape[axis], mode))])


@implements(np.put)
@member("put")
def put(a: Traced, ind: Any, v: Any, mode: str = "raise") -> None:
    flat = fresh(np.ravel(a))
    positions = _in_mode(ind, flat.size, mode).ravel()
    flat[positions] = np.resize(traced(v), positions.shape)
    overwrite(a, flat.reshape(a.shape))


def overwrite(a: Any, value: Traced) -> None:
    """`a[...] = value`, with the error of `+=` if `a` is an ordinary ndarray."""
    destination(a)[...] = value


def _along_axis(a: Traced, indices: Any, axis: int) -> tuple[Traced, ...]:
    indices = traced(indices)
    if indices.dtype.kind not in "iu":
        raise BadIndex("`indices` must be an integer array")
    if indices.ndim != a.ndim:
        raise BadValue("`indices` and `arr` must have the same number of dimensions")
    ranges = [
        iota([size if other == k else 1 for other in range(a.ndim)], k)
        for k, size in enumerate(a.shape)
    ]
    return (*ranges[:axis], indices, *ranges[axis + 1 :])


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Traced:
    a, axis = along(arr, axis)
    return a[_along_axis(a, indices, axis)]


@implements(np.put_along_axis)
def put_along_axis(arr: Traced, indices: Any, values: Any, axis: Any) -> None:
    a, axis = along(fresh(arr), axis)
    a = fresh(a)
    a[_along_axis(a, indices, axis)] = values
    overwrite(arr, a.reshape(arr.shape))


class FlatIterator(Tracer):
    """`ndarray.flat`. Indexing it gives a copy, and an assignment repeats too few values."""

    __slots__ = ()

    def copied(self) -> Traced:
        return Tracer(self.node)

    def __getitem__(self, key: Any) -> Traced:
        return Tracer(self.node)[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        values = traced(value, self.dtype)
        if not values.ndim:
            super().__setitem__(key, values)
        elif not same_size(values.size, 0):
            super().__setitem__(key, np.resize(values, self[key].shape))


@member("flat", is_property=True)
def flat(a: Traced) -> Traced:
    """Unlike a `ravel`, this writes through whatever the layout."""
    there, back = partial(layout.reshape, shape=[a.size]), partial(layout.reshape, shape=a.shape)
    return FlatIterator(there(a).node).viewing(a, there, lambda _, new: back(new))


@implements(np.ix_)
def open_mesh(*args: Any) -> tuple[Traced, ...]:
    vectors = [np.flatnonzero(a) if a.dtype == bool else a for a in map(traced, args)]
    return tuple(np.meshgrid(*map(traced, vectors), indexing="ij", sparse=True))


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any) -> tuple[Traced, ...]:
    sizes = as_shape(shape)
    rest, found = _in_mode(indices, product(sizes), "raise"), []
    require(
        np.all((rest >= 0) & (rest < product(sizes))), "an index is out of bounds for the shape"
    )
    for size in reversed(sizes):
        rest, position = divmod(rest, size)
        found.append(position)
    return tuple(reversed(found))


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: str = "raise") -> Traced:
    total = 0
    for indices, size in zip(multi_index, as_shape(dims), strict=True):
        position = _in_mode(indices, size, mode)
        require(np.all((position >= 0) & (position < size)), "invalid entry in coordinates array")
        total = total * size + position
    return total
