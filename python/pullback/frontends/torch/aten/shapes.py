"""Views, writes through them, and the other operators that only move elements."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback.dialect.errors import NotTraceable
from pullback.frontends.torch.aten.table import along, box, find, movement, padded, spread
from pullback.numpy.arguments import Traced, fresh, traced
from pullback.numpy.indexing import flat_positions
from pullback.trace import layout
from pullback.trace.graph import Spec
from pullback.trace.layout import Box, Window
from pullback.trace.primitives import iota
from pullback.trace.sizes import is_one, larger, product, same_size, smaller, wrap_position
from pullback.trace.tracer import Size

# For a view: `inverse(base, new, *arguments)` is its base once the view holds `new`.
_INVERSES: dict[str, Callable[..., Traced]] = {}


def _view(names: str, read: Callable[..., Traced], inverse: Callable[..., Traced]) -> None:
    movement(names)(read)
    _INVERSES.update(dict.fromkeys(names.split(), inverse))


def _reshaping(names: str) -> None:
    _view(names, lambda out, x, *_, **__: x, lambda base, new, *_, **__: new)


def _permuting(names: str, order: Callable[..., Sequence[int]]) -> None:
    _view(
        names,
        lambda out, x, *args: layout.transpose(x, order(x.ndim, *args)),
        lambda base, new, *args: layout.transpose(new, np.argsort(order(new.ndim, *args)).tolist()),
    )


def _slicing(name: str, part: Callable[..., Box]) -> None:
    def write(base: Traced, new: Traced, *args: Any) -> Traced:
        return layout.write_box(base, part(new.shape, base, *args), new)

    _view(name, lambda out, x, *args: layout.read_box(x, part(out.shape, x, *args)), write)
    movement(f"{name}_scatter")(lambda out, base, new, *args: write(base, new, *args))


@movement("_write_view")
def write_view(out: Spec, base: Traced, new: Traced, view: str, *args: Any, **kwargs: Any) -> Any:
    """`base`, after `new` was written to a view of it."""
    if inverse := _INVERSES.get(view) or _INVERSES.get(view.partition(".")[0]):
        return inverse(base, new, *args, **kwargs)
    if (read := find(view)) is None:
        raise NotTraceable(f"a write through {view} has no rule")
    positions = read.function(new.spec, flat_positions(base.shape), *args, **kwargs)
    return layout.scatter(base.ravel(), [layout.reshape(positions, new.shape)], [0], new, add=False)


def _swapped(rank: int, first: int = 0, second: int = -1) -> list[int]:
    swap = {first % rank: second % rank, second % rank: first % rank} if rank else {}
    return [swap.get(axis, axis) for axis in range(rank)]


def _slice(shape: Sequence[Size], x: Traced, dim: int, start: Any, end: Any, step: Any) -> Box:
    size, start = x.shape[dim], 0 if start is None else start
    if not isinstance(start, int):
        start = wrap_position(start, size)
    elif start < 0:
        start += size
    return box(x, dim % x.ndim, Window(smaller(larger(start, 0), size), shape[dim], step))


def _select(shape: Sequence[Size], x: Traced, dim: int, position: Size) -> Box:
    return box(x, dim % x.ndim, wrap_position(position, x.shape[dim], dim))


_reshaping("view _unsafe_view _reshape_alias alias squeeze unsqueeze")
_permuting("t transpose", _swapped)
_permuting("permute", lambda rank, dims: [dim % rank for dim in dims])
_slicing("slice", _slice)
_slicing("select", _select)
_view(
    "view.dtype",
    lambda out, x, dtype: x.view(out.dtype),
    lambda base, new, dtype: new.view(base.dtype),
)

movement("expand")(lambda out, x, size, implicit: layout.broadcast_to(x, out.shape))
movement("diagonal")(lambda out, x, offset, first, second: np.diagonal(x, offset, first, second))
movement("diagonal_scatter")(lambda out, x, new, *args: write_view(out, x, new, "diagonal", *args))
movement("flip")(lambda out, x, dims: np.flip(x, tuple(dims)) if x.ndim else x)
movement("repeat")(lambda out, x, counts: np.tile(x, counts))
movement("roll")(lambda out, x, shifts, dims: np.roll(x, tuple(shifts), tuple(dims) or None))
movement("stack")(lambda out, xs, dim: np.stack([traced(x, out.dtype) for x in xs], dim))
movement("tril")(lambda out, x, diagonal: np.tril(x, diagonal))
movement("triu")(lambda out, x, diagonal: np.triu(x, diagonal))


@movement("unfold")
def unfold(out: Spec, x: Traced, dim: int, size: int, step: int) -> Traced:
    x, axis = along(x, dim)
    windows = np.lib.stride_tricks.sliding_window_view(x, size, axis)
    return windows[(*[slice(None)] * axis, slice(None, None, step))]


@movement("as_strided")
def as_strided(out: Spec, x: Traced, sizes: Any, strides: Any, offset: Any) -> Traced:
    """`x` is all of its storage, in row-major order."""
    steps = [(k, stride) for k, stride in enumerate(strides) if not is_one(sizes[k])]
    start = 0 if offset is None else offset
    is_dense = all(same_size(stride, product(sizes[k + 1 :])) for k, stride in steps)
    if is_dense and same_size(start, 0) and same_size(product(sizes), x.size):
        return x
    terms = (spread(iota([sizes[k]], 0), k, len(sizes)) * stride for k, stride in steps)
    return layout.gather(x.ravel(), [traced(sum(terms, start))], [0])


@movement("resize")
def resize(out: Spec, x: Traced, sizes: Any) -> Traced:
    count = product(out.shape)
    return padded(x.ravel()[: smaller(count, x.size)], [(0, larger(count - x.size, 0))])


@movement("cat")
def concatenate(out: Spec, pieces: Sequence[Traced], dim: int) -> Traced:
    """An empty vector joins arrays of any rank."""
    kept = [traced(x, out.dtype) for x in pieces if x.ndim == len(out.shape)]
    return layout.concat(kept, dim % len(out.shape))


@movement("constant_pad_nd")
def pad(out: Spec, x: Traced, widths: Sequence[Size], value: Any) -> Traced:
    """The widths start at the last axis, and a negative one crops."""
    pairs = [*[(0, 0)] * x.ndim, *reversed([*zip(widths[::2], widths[1::2], strict=True)])]
    pairs = pairs[len(pairs) - x.ndim :]
    margins = [(larger(low, 0), larger(high, 0)) for low, high in pairs]
    kept = [Window(larger(-low, 0), size) for (low, _), size in zip(pairs, out.shape, strict=True)]
    return layout.read_box(padded(x, margins, value), kept)


def _extending(name: str, source: Callable[[Traced, Size], Traced]) -> None:
    @movement(" ".join(f"{name}_pad{rank}d" for rank in (1, 2, 3)))
    def extend(out: Spec, x: Traced, widths: Sequence[Size]) -> Traced:
        for axis, low in zip(itertools.count(-1, -1), widths[::2]):
            x = np.take(x, source(iota([out.shape[axis]], 0) - low, x.shape[axis] - 1), axis)
        return fresh(x)


_extending("reflection", lambda position, last: last - abs(last - abs(position)))
_extending("replication", lambda position, last: np.clip(position, 0, last))
