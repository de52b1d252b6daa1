"""What an index means: a view by slices and positions, and then the arrays that pick from it."""

import operator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pullback.dialect.errors import BadIndex
from pullback.numpy import masks
from pullback.numpy.arguments import Traced, traced
from pullback.numpy.shapes import flipped
from pullback.passes.ir.expr import select
from pullback.trace import layout
from pullback.trace.dispatch import cells_in
from pullback.trace.dtypes import INT64
from pullback.trace.layout import Window
from pullback.trace.primitives import elementwise, known
from pullback.trace.sizes import (
    as_position,
    is_near,
    is_nonnegative,
    is_one,
    is_swept,
    larger,
    require,
    require_at_least,
    signed_position,
    smaller,
    wrap_position,
)
from pullback.trace.tracer import Size, Tracer

_INVALID = (
    "only integers, slices, an ellipsis, None, and arrays of integers or booleans are valid indices"
)
_CUT = (
    "a slice with traced bounds is out of bounds, so NumPy would cut it short, but its length is "
    "compiled in; keep it inside the axis, or make its bounds static"
)


_BACKWARDS = (
    "a traced step of a slice must be positive; reverse with [::-1] first, or make it static"
)


def _from_the_start(bound: Size, size: Size) -> Size:
    if isinstance(bound, int):
        bound = max(-(2**56), min(bound, 2**56))
        return bound + size if bound < 0 else bound
    position = wrap_position(bound, size)
    return position if is_near(position) else smaller(larger(position, 0), size)


def _clamped(start: Any, stop: Any, step: Size, size: Size) -> Window:
    """A slice with a positive step, cut to fit the axis as NumPy cuts it."""
    first = 0 if start is None else larger(_from_the_start(start, size), 0)
    end = size if stop is None else smaller(_from_the_start(stop, size), size)
    span = larger(end - first, 0)
    count = span if is_one(step) else larger((span - 1) // step + 1, 0)
    return Window(smaller(first, size), count, step)


def _is_cut(start: Tracer, count: int, step: int, size: Size) -> bool:
    """Whether the loops around a slice of fixed length take it over an end of the axis."""
    low, high = (start, start + (count - 1) * step)[:: 1 if step > 0 else -1]
    margins = [(low, size - 1 - high), (low + size, -1 - high - (step > 0))]
    fits = any(all(map(is_nonnegative, pair)) for pair in margins)
    return not fits and is_swept(start) and isinstance(size, int)


def _whole(start: Tracer, stop: Tracer, count: int, step: int, size: Size) -> Window:
    """A slice with traced bounds and a fixed length, which must be one that NumPy does not cut."""
    below, above = (start, stop) if step > 0 else (stop, start)
    if not is_nonnegative(below) and not is_nonnegative(-1 - above):
        require((below >= 0) | (above < 0), _CUT, "slice")
    reach = (count - 1) * abs(step)
    lowest = wrap_position(start, size) - (reach if step < 0 else 0)
    require_at_least(lowest, 0, _CUT, "slice")
    require_at_least(size - 1 - reach, lowest, _CUT, "slice")
    return Window(lowest, count, abs(step))


def _window(entry: slice, size: Size) -> tuple[Window, bool]:
    """The positions of a slice in ascending order, and whether it visits them backwards."""
    start, stop, step = (
        None if at is None else as_position(at) for at in (entry.start, entry.stop, entry.step)
    )
    step = 1 if step is None else step
    if not is_nonnegative(step - 1) and not is_nonnegative(-1 - step):
        require(step != 0, "slice step cannot be zero")
        require(step > 0, _BACKWARDS, "slice")
    if isinstance(start, Tracer) and isinstance(stop, Tracer) and isinstance(step, int):
        span = stop - start
        count = len(range(0, span, step)) if isinstance(span, int) else 0
        if count and not _is_cut(start, count, step, size):
            return _whole(start, stop, count, step, size), step < 0
    if not is_nonnegative(-1 - step):
        return _clamped(start, stop, step, size), False
    start, stop = (None if at is None else -1 - at for at in (start, stop))
    mirrored = _clamped(start, stop, -step, size)
    lowest = size - 1 - mirrored.start + (mirrored.size - 1) * step
    return Window(smaller(larger(lowest, 0), size), mirrored.size, -step), True


def wrapped(positions: Any, size: Size, axis: int = 0) -> Traced:
    """An array of positions, with the negative ones counted from the end."""
    positions = traced(positions)
    if (value := positions.node.value) is not None and value.size and isinstance(size, int):
        for extreme in (value.min(), value.max()):
            wrap_position(int(extreme), size, axis)
    if positions.dtype.kind == "u" or (positions.node.scope is None and np.all(value >= 0)):
        return traced(positions, INT64)
    return elementwise(lambda i, n: select(i < 0, i + n, i), traced(positions, INT64), size)


def _entry(item: Any) -> Any:
    """One entry of an index, as None, an ellipsis, a slice, a position or an array."""
    if item is None or item is ... or isinstance(item, slice) or type(item) is int:
        return item
    if cells_in(item):
        item = traced(item)
    elif hasattr(item, "__index__") and not isinstance(item, bool | np.bool_ | np.ndarray):
        return operator.index(item)
    else:
        item = np.asarray(item, None if np.size(item) or isinstance(item, np.ndarray) else INT64)
    if item.dtype.kind not in "iub":
        raise BadIndex(_INVALID)
    if item.ndim or item.dtype.kind == "b":
        return item
    if isinstance(item, Tracer) and item.node.scope is not None:
        return signed_position(item)
    return int(item)


def _is_ndarray(item: Any) -> bool:
    return isinstance(item, np.ndarray) or (isinstance(item, Tracer) and not item.is_scalar)


def _is_array(entry: Any) -> bool:
    return hasattr(entry, "dtype") and (entry.ndim > 0 or entry.dtype.kind == "b")


def _axes_taken(entry: Any) -> int:
    if entry is None or entry is ...:
        return 0
    return int(entry.ndim) if _is_array(entry) and entry.dtype.kind == "b" else 1


@dataclass
class Key:
    """An index into arrays of one shape.

    The `box` is read, reversed along `flips` and given axes of size 1 to make the `shape` of the
    view. Each of `arrays` then picks from that, starting at its axis. What they pick goes to the
    axis `place` of the result. Without `arrays`, the result `is_view` unless it is one element or
    a position was an array of rank 0.
    """

    box: list[Window | int | Tracer] = field(default_factory=list)
    flips: list[int] = field(default_factory=list)
    shape: list[Size] = field(default_factory=list)
    arrays: dict[int, Traced] = field(default_factory=dict)
    place: int = 0
    is_view: bool = False

    @classmethod
    def of(cls, index: Any, shape: tuple[Size, ...]) -> "Key":
        items = index if isinstance(index, tuple) else [index]
        entries = [*map(_entry, items)]
        spare = len(shape) - sum(map(_axes_taken, entries))
        if spare < 0:
            raise BadIndex(
                f"too many indices for array: array is {len(shape)}-dimensional, "
                f"but {len(shape) - spare} were indexed"
            )
        ellipses = sum(entry is ... for entry in entries)
        if ellipses > 1:
            raise BadIndex("an index can only have a single ellipsis ('...')")
        key, picking = cls(), {}
        for number, entry in enumerate(entries if ellipses else [*entries, ...]):
            if entry is ...:
                for _ in range(spare):
                    key._keep(Window(0, shape[len(key.box)]))
                continue
            if entry is not None and not isinstance(entry, slice):
                picking[number] = len(key.shape)
            key._add(entry, shape)
        if key.arrays and max(picking) - min(picking) < len(picking):
            key.place = min(picking.values())
        key.is_view = bool(key.shape or ellipses) and not any(map(_is_ndarray, items))
        return key

    def _keep(self, window: Window) -> None:
        self.box.append(window)
        self.shape.append(window.size)

    def _add(self, entry: Any, shape: tuple[Size, ...]) -> None:
        axis = len(self.box)
        if entry is None:
            self.shape.append(1)
        elif isinstance(entry, slice):
            window, backwards = _window(entry, shape[axis])
            if backwards:
                self.flips.append(len(self.shape))
            self._keep(window)
        elif not _is_array(entry):
            self.box.append(wrap_position(entry, shape[axis], axis))
        elif entry.dtype.kind != "b":
            self.arrays[len(self.shape)] = wrapped(entry, shape[axis], axis)
            self._keep(Window(0, shape[axis]))
        elif not entry.ndim:
            self.arrays[len(self.shape)] = entry[None]
            self.shape.append(1)
        else:
            self.arrays[len(self.shape)] = entry
            for size, expected in zip(entry.shape, shape[axis:], strict=False):
                message = f"a boolean index does not match the array along axis {len(self.box)}"
                if (matches := size == expected) is False:
                    raise BadIndex(message)
                require(matches, message, "index")
                self._keep(Window(0, expected))

    def read(self, a: Tracer) -> Tracer:
        """The view's elements."""
        return flipped(layout.reshape(layout.read_box(a, self.box), self.shape), self.flips)

    def write(self, a: Tracer, piece: Tracer) -> Tracer:
        """`a` with the view's elements replaced."""
        piece = flipped(layout.broadcast_to(piece, self.shape), self.flips)
        sizes = [entry.size for entry in self.box if isinstance(entry, Window)]
        return layout.write_box(a, self.box, layout.reshape(piece, sizes))

    @property
    def mask(self) -> Traced | None:
        """The only array, if that is a mask of the whole view and unknown while tracing."""
        array = self.arrays.get(0)
        if array is None or array.dtype.kind != "b" or array.ndim != len(self.shape):
            return None
        return array if known(array) is None else None

    def positions(self) -> dict[int, Traced]:
        """The positions that are picked along each axis of the view."""
        found: dict[int, Traced] = {}
        for axis, array in self.arrays.items():
            parts = map(traced, masks.positions(array)) if array.dtype.kind == "b" else [array]
            found.update(enumerate(parts, axis))
        return found
