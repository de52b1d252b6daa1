"""`np.pad`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pullback.dialect.errors import BadValue
from pullback.numpy.arguments import Traced, axis_of, fresh, on_axis, only, replaced, traced
from pullback.numpy.shapes import new_shape
from pullback.trace import layout
from pullback.trace.primitives import full, iota
from pullback.trace.sizes import larger, require, same_size
from pullback.trace.table import implements
from pullback.trace.tracer import Size

Pair = tuple[Any, Any]

_STATISTICS: dict[str, Callable[..., Any]] = {
    "maximum": np.max,
    "mean": np.mean,
    "median": np.median,
    "minimum": np.min,
}
# The keyword of each mode, with its default.
_KEYWORDS: dict[str, tuple[str, Any]] = {
    "constant": ("constant_values", 0),
    "linear_ramp": ("end_values", 0),
    **dict.fromkeys(_STATISTICS, ("stat_length", None)),
    **dict.fromkeys(("reflect", "symmetric"), ("reflect_type", 0)),
    **dict.fromkeys(("edge", "empty", "wrap"), ("", 0)),
}


def _items(x: Any) -> list[Any] | None:
    return [*x] if isinstance(x, Sequence) or np.ndim(x) else None


def _pairs(x: Any, rank: int) -> list[Pair]:
    """`x` broadcast to a value before and a value after for each axis."""
    rows = _items(x) or [x]
    table = [_items(row) or [row] for row in rows] if _items(rows[0]) else [rows]
    if len(table) not in (1, rank) or any(len(row) > 2 for row in table):
        raise BadValue(f"pad takes one value, one pair, or a pair for each of {rank} axes")
    return [(row[0], row[-1]) for row in table * (rank // len(table))]


def _folded(positions: Traced, size: Size, mode: str) -> Traced:
    """Where on an axis each of `positions`, which go past both ends, is copied from."""
    if mode == "edge":
        return np.clip(positions, 0, size - 1)
    if mode == "wrap":
        return positions % size
    repeats_edge = int(mode == "symmetric")
    period = larger(2 * (size - 1 + repeats_edge), 1)
    return np.minimum(positions % period, (-repeats_edge - positions) % period)


def _copies(a: Traced, axis: int, widths: Pair, mode: str) -> Iterable[Traced]:
    (low, high), size = widths, a.shape[axis]
    if mode == "edge":
        return _ends(a, axis, (1, 1))
    if not all(isinstance(n, int) for n in (low, high, size)) or max(widths) >= size:
        outside = iota([low], 0) - low, iota([high], 0) + size
        return (np.take(a, _folded(positions, size, mode), axis) for positions in outside)
    if mode == "wrap":
        return _ends(a, axis, (high, low))[::-1]
    inner = (np.s_[1:], np.s_[:-1]) if mode == "reflect" else (np.s_[:],) * 2
    sides = (_ends(a[on_axis(axis, part)], axis, widths)[k] for k, part in enumerate(inner))
    return (np.flip(side, axis) for side in sides)


def _ends(a: Traced, axis: int, lengths: Pair) -> Pair:
    """The first and the last elements along an axis. A length of None takes them all."""
    size = a.shape[axis]
    first, last = (size if length is None else length for length in lengths)
    if same_size(first, 1) and same_size(last, 1):
        return a[on_axis(axis, 0)][on_axis(axis, None)], a[on_axis(axis, -1)][on_axis(axis, None)]
    return a[on_axis(axis, np.s_[:first])], a[on_axis(axis, np.s_[larger(size - last, 0) :])]


def _margins(a: Traced, axis: int, widths: Pair, mode: str, given: Pair) -> Iterable[Traced]:
    """What goes before and after `a` along an axis, up to broadcasting."""
    if mode in ("constant", "empty"):
        return given
    require(a.shape[axis] != 0, f"cannot extend the empty axis {axis} with the mode '{mode}'")
    if mode in _STATISTICS:
        found = [_STATISTICS[mode](end, axis, keepdims=True) for end in _ends(a, axis, given)]
        return map(np.rint, found) if a.dtype.kind in "iu" else found
    if mode != "linear_ramp":
        return _copies(a, axis, widths, mode)
    low, high = (
        np.linspace(end, a[on_axis(axis, edge)], width, endpoint=False, dtype=a.dtype, axis=axis)
        for end, edge, width in zip(given, (0, -1), widths, strict=True)
    )
    return low, np.flip(high, axis)


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: str = "constant", **keywords: Any) -> Traced:
    a = fresh(array)
    only("mode", mode, *_KEYWORDS)
    keyword, default = _KEYWORDS[mode]
    if unknown := keywords.keys() - {keyword}:
        raise BadValue(f"unsupported keyword arguments for mode '{mode}': {unknown}")
    only("reflect_type", keywords.pop("reflect_type", "even"), "even")
    if isinstance(pad_width, Mapping):
        by_axis = {axis_of(a, axis): _pairs(width, 1)[0] for axis, width in pad_width.items()}
        pad_width = [by_axis.get(axis, (0, 0)) for axis in range(a.ndim)]
    widths: list[Any] = [new_shape(pair) for pair in _pairs(pad_width, a.ndim)]
    value = keywords.get(keyword, default)
    if mode == "constant" and _items(value) is None:
        return _surrounded(a, widths, traced(value).astype(a.dtype))
    for axis, given in enumerate(_pairs(value, a.ndim)):
        if not all(same_size(width, 0) for width in widths[axis]):
            margins = zip(_margins(a, axis, widths[axis], mode, given), widths[axis], strict=True)
            low, high = (
                layout.broadcast_to(traced(margin).astype(a.dtype), replaced(a.shape, axis, width))
                for margin, width in margins
            )
            a = layout.concat([low, a, high], axis)
    return a


def _surrounded(a: Traced, widths: list[Pair], scalar: Traced) -> Traced:
    axes = [*zip(widths, a.shape, strict=True)]
    background = full([low + size + high for (low, high), size in axes], scalar)
    return layout.write_box(background, [layout.Window(low, size) for (low, _), size in axes], a)
