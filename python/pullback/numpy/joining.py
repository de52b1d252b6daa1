"""Joining, splitting and repeating arrays."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback.dialect.errors import BadIndex, BadValue
from pullback.numpy.arguments import (
    Traced,
    along,
    axis_of,
    check_cast,
    concrete,
    fresh,
    on_axis,
    replaced,
    static,
    traced,
)
from pullback.numpy.shapes import new_shape
from pullback.trace import layout
from pullback.trace.dispatch import call_back, cells_in
from pullback.trace.primitives import full, iota, known, result_type
from pullback.trace.sizes import (
    as_position,
    bounded,
    is_one,
    larger,
    product,
    require,
    wrap_position,
)
from pullback.trace.table import implements, member
from pullback.trace.tracer import Size, Tracer


@implements(np.concatenate)
def concatenate(
    arrays: Any, /, axis: Any = 0, *, dtype: Any = None, casting: str = "same_kind"
) -> Traced:
    pieces = [traced(a).ravel() if axis is None else traced(a) for a in arrays]
    if not pieces or not all(piece.ndim for piece in pieces):
        raise BadValue("concatenate needs at least one array, and none that is zero-dimensional")
    dtype = result_type(*pieces) if dtype is None else dtype
    for piece in pieces:
        check_cast(piece.dtype, dtype, casting)
    return layout.concat([traced(p, dtype) for p in pieces], axis_of(pieces[0], axis or 0))


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0, *, dtype: Any = None, casting: str = "same_kind") -> Traced:
    pieces = [traced(a) for a in arrays]
    if len({piece.ndim for piece in pieces}) != 1:
        raise BadValue("all input arrays must have the same shape")
    if casting == "same_kind" and dtype is None:  # converted first, scalars stay scalars
        dtype = result_type(*pieces)
        pieces = [traced(piece, dtype) for piece in pieces]
    pieces = [np.expand_dims(piece, operator.index(axis)) for piece in pieces]
    return concatenate(pieces, axis, dtype=dtype, casting=casting)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Traced:
    pieces = [np.atleast_1d(traced(a)) for a in tup]
    return concatenate(pieces, int(pieces[0].ndim > 1), dtype=dtype, casting=casting)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Traced:
    return concatenate([np.atleast_2d(traced(a)) for a in tup], dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Any) -> Traced:
    return concatenate([np.atleast_3d(traced(a)) for a in tup], 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Traced:
    return concatenate([a if a.ndim > 1 else a.reshape(-1, 1) for a in map(traced, tup)], 1)


@implements(np.block)
def block(arrays: Any) -> Traced:
    def depth(blocks: Any) -> int:
        if not isinstance(blocks, list):
            return 0
        if len(depths := {*map(depth, blocks)}) != 1:
            raise BadValue("the lists of blocks must be nested equally deep, and not empty")
        return 1 + depths.pop()

    def rank(blocks: Any) -> int:
        return max(map(rank, blocks)) if isinstance(blocks, list) else int(traced(blocks).ndim)

    def join(blocks: Any, levels: int) -> Traced:
        if levels:
            return concatenate([join(part, levels - 1) for part in blocks], -levels)
        return traced(blocks)[(None,) * (total - traced(blocks).ndim)]

    total = max(depth(arrays), rank(arrays))
    return fresh(join(arrays, depth(arrays)))


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Traced:
    return concatenate([arr, values], axis)


def _is_position(obj: Any) -> bool:
    return not isinstance(obj, slice) and not np.ndim(obj) and traced(obj).dtype.kind in "iu"


def _checked_position(obj: Any, size: Size, last: Size) -> Size:
    at = as_position(obj)
    if (valid := (-size <= at) & (at <= last)) is False:
        raise BadIndex(f"index {at} is out of bounds for an axis with size {size}")
    require(valid, "an index is out of bounds for its axis", "index")
    return at if isinstance(at, int) and at >= 0 else wrap_position(at, size)


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Traced:
    a, axis = along(arr, axis)
    if _is_position(obj):
        at = _checked_position(obj, a.shape[axis], a.shape[axis] - 1)
        earlier, later = (a[on_axis(axis, part)] for part in (np.s_[:-1], np.s_[1:]))
        return np.where(iota(earlier.shape, axis) < at, earlier, later)
    size = a.shape[axis]
    if isinstance(size, int) and not cells_in(obj):
        return np.take(a, np.delete(np.arange(size), obj), axis)
    kept: Traced = full([size], True)
    kept[obj] = False
    return a[on_axis(axis, kept)]


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Traced:
    a, axis = along(arr, axis)
    size, values = a.shape[axis], traced(values, a.dtype)
    values = values[(None,) * (a.ndim - values.ndim)]
    if _is_position(obj):
        values = np.moveaxis(values, 0, axis)
        first, count = _checked_position(obj, size, size), values.shape[axis]
        both = concatenate([a, layout.broadcast_to(values, replaced(a.shape, axis, count))], axis)
        k = iota([size + count], 0)
        return np.take(
            both, np.select([k < first, k < first + count], [k, k - first + size], k - count), axis
        )
    size = static(size, "insert")
    at = np.arange(size)[obj] if isinstance(obj, slice) else concrete(obj, "where values go")
    count = static(values.shape[axis], "insert") if at.size == 1 else at.size
    order = np.insert(np.arange(size), at, size + np.arange(count))
    values = layout.broadcast_to(values, replaced(a.shape, axis, count))
    return np.take(concatenate([a, values], axis), order, axis)


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Traced]:
    a = traced(ary)
    axis, cuts = axis_of(a, axis), indices_or_sections
    if not isinstance(cuts, Sequence) and not np.ndim(cuts):
        if (sections := int(cuts)) <= 0:
            raise BadValue("the number of sections must be larger than 0")
        each, extra = divmod(a.shape[axis], sections)
        cuts = [k * each + np.minimum(k, extra) for k in range(1, sections)]
    return [a[on_axis(axis, slice(*ends))] for ends in itertools.pairwise([0, *cuts, None])]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Traced]:
    a = traced(ary)
    if not isinstance(indices_or_sections, Sequence) and not np.ndim(indices_or_sections):
        rest = a.shape[axis_of(a, axis)] % max(int(indices_or_sections), 1)
        require(rest == 0, "array split does not result in an equal division")
    return array_split(a, indices_or_sections, axis)


@implements(np.hsplit)
def hsplit(ary: Any, indices_or_sections: Any) -> list[Traced]:
    return split(ary, indices_or_sections, int(np.ndim(ary) > 1))


@implements(np.vsplit)
def vsplit(ary: Any, indices_or_sections: Any) -> list[Traced]:
    require(np.ndim(ary) >= 2, "vsplit only works on arrays of 2 or more dimensions")
    return split(ary, indices_or_sections, 0)


implements(np.dsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 2))


@implements("numpy.unstack")
def unstack(x: Any, /, *, axis: Any = 0) -> tuple[Traced, ...]:
    return tuple(np.moveaxis(traced(x), axis, 0))


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Traced:
    """Traces `func1d` once for each slice; `vmap` does it only once."""
    a = traced(arr)
    axis = axis_of(a, axis)
    lanes = np.moveaxis(a, axis, -1)
    outer = [static(size, "apply_along_axis") for size in lanes.shape[:-1]]
    pieces = [traced(call_back(func1d, lanes[at], *args, **kwargs)) for at in np.ndindex(*outer)]
    results = stack([traced(piece, pieces[0].dtype) for piece in pieces])
    results, rank = results.reshape((*outer, *results.shape[1:])), results.ndim - 1
    return fresh(np.moveaxis(results, range(-rank, 0), range(axis, axis + rank)))


@implements(np.tile)
def tile(A: Any, reps: Any) -> Traced:
    a, reps = traced(A), new_shape(reps)
    a, reps = a[(None,) * (len(reps) - a.ndim)], (1,) * (a.ndim - len(reps)) + reps
    pairs = [*zip(reps, a.shape, strict=True)]
    spread = layout.rearrange(a, [*itertools.chain(*pairs)], range(1, 2 * a.ndim, 2))
    return layout.reshape(spread, [*map(product, pairs)])


def _repeated_positions(size: Size, repeats: Any) -> Traced:
    if isinstance(size, int) and (value := known(repeats)) is not None:
        return np.repeat(np.arange(size), value)
    check_cast(traced(repeats).dtype, np.intp, "safe")
    counts: Traced = layout.broadcast_to(traced(repeats, np.intp), [size])
    require(np.all(counts >= 0), "repeats may not contain negative values")
    total = bounded(np.sum(counts))
    return np.searchsorted(np.cumsum(counts), traced(iota([total], 0)), "right")


@implements(np.repeat)
@member("repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Traced:
    a, axis = along(a, axis)
    size = a.shape[axis]
    if np.ndim(repeats):
        return np.take(a, _repeated_positions(size, repeats), axis)
    [count] = new_shape(repeats)
    follows = [k + (k > axis) for k in range(a.ndim)]
    spread = layout.rearrange(a, replaced(a.shape, axis, size, count), follows)
    return layout.reshape(spread, replaced(a.shape, axis, product([size, count])))


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Traced:
    flat, zeros = traced(a).ravel(), np.zeros_like(traced(a), shape=new_shape)
    if isinstance(flat.size, int) and flat.size == 0:
        return zeros
    if is_one(flat.size):
        return np.full_like(zeros, flat[0])
    return fresh(flat[iota([zeros.size], 0) % flat.size].reshape(zeros.shape))


def _rolled(a: Traced, shift: Any, axis: int) -> Traced:
    size = a.shape[axis]
    if isinstance(shift, Tracer):
        return np.take(a, (iota([size], 0) - shift) % size, axis)
    cut = -shift % larger(size, 1)
    cut = cut if isinstance(cut, int) else bounded(cut, size)
    box = [layout.Window(0, extent) for extent in a.shape]
    parts = [layout.Window(cut, size - cut), layout.Window(0, cut)]
    return concatenate([layout.read_box(a, replaced(box, axis, part)) for part in parts], axis)


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Traced:
    a = fresh(a)
    if axis is None:
        return fresh(roll(a.ravel(), shift, 0).reshape(a.shape))
    shifts = [*shift] if isinstance(shift, Sequence) or np.ndim(shift) else [shift]
    for which, k in np.broadcast(range(len(shifts)), axis):
        step = shifts[which]
        a = _rolled(
            a, traced(step, np.intp) if isinstance(step, Tracer) else int(step), axis_of(a, k)
        )
    return a
