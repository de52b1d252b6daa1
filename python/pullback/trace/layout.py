"""The primitives that move elements. Each returns a new array; `Tracer.viewing` makes a view."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pullback.dialect.composites import Gather, Scatter, ScatterAdd
from pullback.dialect.errors import BadValue
from pullback.passes.builders import arrays, tensors
from pullback.passes.ir import types
from pullback.passes.ir.access import fixed
from pullback.passes.ir.expr import Expr
from pullback.passes.ir.slices import Slice
from pullback.trace.dtypes import INT64
from pullback.trace.emission import as_tensor, indices
from pullback.trace.graph import Spec
from pullback.trace.primitives import Operand, astype, full, record
from pullback.trace.sizes import (
    broadcast_shapes,
    common_size,
    describe,
    is_one,
    product,
    require_at_least,
    same_shape,
    same_size,
    stretched,
)
from pullback.trace.tracer import Size, Tracer


def rearrange(x: Tracer, shape: Sequence[Size], follows: Sequence[int | None]) -> Tracer:
    """Spreads `x` over `shape`: its axis `k` follows axis `follows[k]`, or stays at 0 for None.

    That covers transposes, broadcasts, diagonals and axes of size 1. What computes with the
    result reads `x` itself, so a copy is made only for other uses.
    """
    source, axes = Operand(x, follows).resolve(shape)
    if not source.shape:
        return full(shape, Tracer(source))
    if axes == list(range(len(shape))) and same_shape(source.shape, shape):
        return Tracer(source)
    moving = [axis for axis, size in zip(axes, source.shape, strict=True) if not is_one(size)]
    in_order = moving == [axis for axis, size in enumerate(shape) if not is_one(size)]

    def build(value: Expr, sizes: list[Any]) -> Expr:
        if not sizes:
            return tensors.extract(value, [0] * value.rank)
        if in_order:
            return _reshaped(value, indices(sizes))
        return arrays.broadcast(value, indices(sizes), [fixed() if a is None else a for a in axes])

    result = record(build, source, shape, like=Spec(shape, x.dtype))
    result.node.source = source, axes
    return result


def transpose(x: Tracer, permutation: Sequence[int]) -> Tracer:
    """Axis `k` of the result is axis `permutation[k]` of `x`."""
    follows = [list(permutation).index(axis) for axis in range(x.ndim)]
    return rearrange(x, [x.shape[axis] for axis in permutation], follows)


def broadcast_to(x: Tracer, shape: Sequence[Size]) -> Tracer:
    if same_shape(x.shape, shape):
        return Tracer(x.node)
    message = f"could not broadcast an array from shape {describe(x.shape)} into {describe(shape)}"
    if x.ndim > len(shape):
        raise BadValue(message)
    for size, wanted in zip(reversed(x.shape), reversed(shape), strict=False):
        if not is_one(size):
            stretched(size, wanted, message)
    return rearrange(x, shape, range(len(shape) - x.ndim, len(shape)))


def reshape(x: Tracer, shape: Sequence[Size]) -> Tracer:
    """The same elements in row-major order. No size is -1: `sizes.quotient` finds that one."""
    old = [axis for axis, size in enumerate(x.shape) if not is_one(size)]
    new = [axis for axis, size in enumerate(shape) if not is_one(size)]
    if same_shape([x.shape[axis] for axis in old], [shape[axis] for axis in new]):
        return rearrange(x, shape, list(map(dict(zip(old, new, strict=True)).get, range(x.ndim))))
    message = f"cannot reshape an array of shape {describe(x.shape)} into shape {describe(shape)}"
    common_size(product(x.shape), product(shape), message)
    spec = Spec(shape, x.dtype)
    return record(lambda value, sizes: _reshaped(value, indices(sizes)), x, shape, like=spec)


def _reshaped(value: Expr, sizes: list[Any]) -> Expr:
    """One collapse or expansion where that is enough, since those fuse and a flat copy does not."""
    old = types.static_shape(value.type)
    new = [size if isinstance(size, int) else None for size in sizes]
    if old and new:
        if (groups := _groups(old, new)) is not None:
            return tensors.collapse(value, groups)
        if (groups := _groups(new, old)) is not None:
            return tensors.expand(value, groups, sizes)
    return tensors.reshape(as_tensor(value), sizes)


def _groups(fine: Sequence[int | None], coarse: Sequence[int | None]) -> list[list[int]] | None:
    """The runs of `fine` sizes that multiply to each of `coarse`, with one dynamic size at most."""
    if 0 in fine or fine.count(None) != coarse.count(None) or fine.count(None) > 1:
        return None
    groups: list[list[int]] = []
    axis = 0
    for size in coarse:
        remaining, first = size or -1, axis
        while axis < len(fine) and (remaining != 1 or axis == first):
            remaining, excess = divmod(remaining, fine[axis] or -1)
            if excess:
                return None
            axis += 1
        if remaining != 1 or axis == first:
            return None
        groups.append(list(range(first, axis)))
    groups[-1] += range(axis, len(fine))
    return groups if all(size == 1 for size in fine[axis:]) else None


class Window(NamedTuple):
    """`size` positions along an axis, from `start`, a positive `step` apart."""

    start: Size
    size: Size
    step: Size = 1


Box = Sequence[Window | int | Tracer]
_OUTSIDE = "an index is out of bounds for its axis"


def _slice(box: Sequence[Any]) -> Slice:
    windows = [entry if isinstance(entry, Window) else Window(entry, 1) for entry in box]
    dropped = frozenset(axis for axis, entry in enumerate(box) if not isinstance(entry, Window))
    offsets, sizes, strides = (indices(column) for column in zip(*windows, strict=True))
    return Slice(offsets, sizes, strides, dropped)


def _shape_of(box: Box) -> list[Size]:
    return [entry.size for entry in box if isinstance(entry, Window)]


def _is_empty(box: Box) -> bool:
    """Such a box may start at the end of an axis, which the IR does not allow."""
    return any(same_size(size, 0) for size in _shape_of(box))


def _check_positions(box: Box, x: Tracer) -> None:
    """An empty box leaves no op behind whose positions would be checked."""
    for entry, size in zip(box, x.shape, strict=True):
        if not isinstance(entry, Window):
            require_at_least(entry, 0, _OUTSIDE, "index")
            require_at_least(size - 1, entry, _OUTSIDE, "index")


def _covers(box: Box, x: Tracer) -> bool:
    return all(
        isinstance(entry, Window) and same_shape(entry, (0, size, 1))
        for entry, size in zip(box, x.shape, strict=True)
    )


def read_box(x: Tracer, box: Box) -> Tracer:
    """Per axis, a window, or one non-negative position, which drops the axis."""
    if _covers(box, x):
        return Tracer(x.node)
    spec = Spec(_shape_of(box), x.dtype)
    if _is_empty(box):
        _check_positions(box, x)
        return full(spec.shape, x.dtype.type(0))
    if not spec.shape:
        return record(lambda value, at: tensors.extract(value, indices(at)), x, box, like=spec)
    return record(lambda value, at: _slice(at).extract(value), x, box, like=spec)


def write_box(x: Tracer, box: Box, piece: Tracer) -> Tracer:
    """`x` with `read_box(x, box)` replaced by `piece`, which is converted and broadcast."""
    piece = broadcast_to(astype(piece, x.dtype), _shape_of(box))
    if _covers(box, x):
        return piece
    if _is_empty(box):
        _check_positions(box, x)
        return Tracer(x.node)

    def build(value: Expr, at: list[Any], new: Expr) -> Expr:
        return (
            _slice(at).insert(new, value) if new.rank else tensors.insert(new, value, indices(at))
        )

    return record(build, x, box, piece, like=x.spec)


def concat(pieces: Sequence[Tracer], axis: int) -> Tracer:
    """Joins arrays of one dtype and rank along a non-negative axis."""
    shape = list(pieces[0].shape)
    for piece in pieces[1:]:
        message = (
            f"cannot join arrays of shapes {describe(pieces[0].shape)} and "
            f"{describe(piece.shape)} along axis {axis}: all other sizes must match exactly"
        )
        if piece.ndim != len(shape):
            raise BadValue(message)
        shape = [
            a + b if k == axis else common_size(a, b, message)
            for k, (a, b) in enumerate(zip(shape, piece.shape, strict=True))
        ]
    spec = Spec(shape, pieces[0].dtype)
    pieces = [piece for piece in pieces if not same_size(piece.shape[axis], 0)] or pieces[:1]
    if len(pieces) == 1:
        return Tracer(pieces[0].node)
    sources = [piece.node.source for piece in pieces]
    scalars = [source[0] for source in sources if source and not source[0].shape]
    if len(scalars) == len(pieces) and all(all(map(is_one, piece.shape)) for piece in pieces):
        return record(tensors.from_elements, scalars, shape, like=spec)
    return record(tensors.concat, pieces, axis, like=spec)


def _positions(positions: Sequence[Tracer]) -> list[Tracer]:
    shape = broadcast_shapes(*(position.shape for position in positions))
    return [broadcast_to(astype(position, INT64), shape) for position in positions]


def _gathered(x: Tracer, positions: Sequence[Tracer], axes: Sequence[int]) -> Spec:
    rest = [size for axis, size in enumerate(x.shape) if axis not in axes]
    return Spec([*positions[0].shape, *rest], x.dtype)


def gather(x: Tracer, positions: Sequence[Tracer], axes: Sequence[int]) -> Tracer:
    """Reads at non-negative `positions` along `axes`: their common shape, then the other axes."""
    positions = _positions(positions)

    def build(value: Expr, at: list[Expr]) -> Any:
        return Gather(value, [*map(as_tensor, at)], tuple(axes)).emit().result

    return record(build, x, positions, like=_gathered(x, positions, axes))


def scatter(
    x: Tracer, positions: Sequence[Tracer], axes: Sequence[int], updates: Tracer, *, add: bool
) -> Tracer:
    """`x` with `updates` written, or added, where `gather` would read. The last write wins."""
    positions = _positions(positions)
    updates = broadcast_to(astype(updates, x.dtype), _gathered(x, positions, axes).shape)
    op = ScatterAdd if add else Scatter

    def build(value: Expr, at: list[Expr], new: Expr) -> Any:
        return op(value, as_tensor(new), [*map(as_tensor, at)], tuple(axes)).emit().result

    return record(build, x, positions, updates, like=x.spec)
