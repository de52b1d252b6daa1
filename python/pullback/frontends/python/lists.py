"""Lists that compiled code appends to or indexes, and those captured that nothing has read yet."""

from dataclasses import replace
from typing import Any

import numpy as np

from pullback.dialect.errors import BadIndex
from pullback.frontends.python.constants import folded, known, needed
from pullback.frontends.python.kinds import (
    Array,
    Stack,
    common_kind,
    kind_of,
    linked,
    refitted,
    run_of,
    split,
    stacked,
    succeeding,
    unread_of,
)
from pullback.frontends.python.session import Retreat, Unmerged, retreat, session
from pullback.frontends.python.slots import Contents
from pullback.trace import layout
from pullback.trace.graph import current_scope
from pullback.trace.primitives import asarray
from pullback.trace.sizes import as_position, require_at_least, wrap_position
from pullback.trace.tracer import Size, Tracer

FULL = "a list has grown past the room that was set aside for it"
MANY_ITEMS = 32  # fewer are not worth stacking, if they are large
_SMALL = 4096


def is_plain(items: list[Any]) -> bool:
    return not run_of(items) and not unread_of(items)


def read(items: list[Any]) -> list[Any]:
    """The list with nothing unread. It is a copy, unless it already was so."""
    if not (unread := unread_of(items)):
        return items
    first = session().world.items_of(unread[0])
    return [*first, *expanded(items[1:])]


def expanded(items: list[Any]) -> list[Any]:
    """The list with an object for each item. It is a copy, unless it already was so."""
    if not (run := run_of(items := read(items))):
        return items
    return [_element(run, k) for k in range(needed(run.count, "this use of a list"))]


def expand(items: list[Any]) -> list[Any]:
    """The same in place, for code that holds on to the list or changes it."""
    if not is_plain(items):
        plain = expanded(items)
        if not run_of(items):  # reading is no change
            items[:] = plain
            return items
        if id(items) in session().sealed:
            return plain
        session().write(Contents(items), plain)
    return items


def length(items: list[Any]) -> Size:
    unread = unread_of(items)
    count = run.count if (run := run_of(items)) else len(items) - len(unread)
    return count + session().world.length_of(unread[0]) if unread else count


def _element(run: Stack, position: Size) -> Any:
    def row(buffer: Tracer) -> Any:
        def read(base: Tracer) -> Tracer:
            return layout.read_box(base, _row(base, position))

        return folded(read(buffer)) if buffer.ndim == 1 else read(buffer).viewing(buffer, read)

    leaves = [*map(row, run.buffers)]
    for k, (leaf, kind) in enumerate(zip(leaves, run.element.leaves(), strict=True)):
        if kind.weak and not isinstance(leaf, Tracer):
            leaves[k] = leaf.item()
    return run.element.build(iter(leaves))


def _row(buffer: Tracer, position: Size) -> layout.Box:
    return [position, *(layout.Window(0, size) for size in buffer.shape[1:])]


def _position(run: Stack, index: Any) -> Size:
    index, message = as_position(index), "list index out of range"
    if (
        isinstance(index, int)
        and isinstance(run.count, int)
        and not -run.count <= index < run.count
    ):
        raise BadIndex(message)
    position = wrap_position(index, run.count)
    require_at_least(position, 0, message, "index")
    require_at_least(run.count - 1, position, message, "index")
    return position


def as_run(items: Any) -> Stack:
    """The items of a list or a tuple, stacked outside any loop that has no part in them."""
    if isinstance(items, list) and (run := run_of(items := read(items))):
        return run
    try:
        element = common_kind([kind_of(item) for item in items])
        size = sum(int(np.prod(leaf.shape)) for leaf in element.leaves())
        if len(items) <= MANY_ITEMS and size * len(items) > _SMALL:
            retreat("a short list of large arrays is indexed by a traced integer; stack them")
        rows = [
            split(element, item) for item in items if not isinstance(item, int | float | complex)
        ]
        scopes = {leaf.node.scope for row in rows for leaf in row}
        *inner, root = current_scope().outwards()
        with next((scope for scope in inner if scope in scopes), root).entered():
            return stacked(items, element)
    except Unmerged as error:
        message = f"a traced integer indexes a {type(items).__name__} whose item {error.message}"
        raise Retreat(Unmerged(message)) from None


def item(items: Any, index: Any) -> Any:
    """`items[index]`, for a list or a tuple."""
    if isinstance(index, slice):
        return _sliced(items, slice(*map(known, (index.start, index.stop, index.step))))
    if not isinstance(index := known(index), Tracer):
        if isinstance(items, tuple) or is_plain(items):
            return items[index]
        if not run_of(items) and -len(items) < index < 0:
            return items[index]
        if unread_of(items):
            return expanded(items)[index]
    if not items:
        raise BadIndex(f"{type(items).__name__} index out of range")
    run = as_run(items)
    return _element(run, _position(run, index))


def _sliced(items: Any, bounds: slice) -> Any:
    if isinstance(items, tuple):
        return items[bounds]
    run = run_of(items := read(items))
    if run is None or not isinstance(run.count, int) or not run.buffers:
        return session().bear(expanded(items)[bounds])
    count = len(range(run.count)[bounds])
    buffers = [succeeding(x[: run.count][bounds].copied(), x) for x in run.buffers]
    return session().bear([Stack(run.element, buffers, count, count, count)])


def _stored(run: Stack, position: Size, value: Any, capacity: int) -> Stack:
    try:
        element = common_kind([run.element, kind_of(value)])
    except Unmerged as error:
        raise Retreat(Unmerged(f"an item of this list {error.message}")) from None
    run = refitted(run, element, capacity)
    buffers = [
        linked(succeeding(layout.write_box(old, _row(old, position), leaf), old), [leaf])
        for old, leaf in zip(run.buffers, split(element, value), strict=True)
    ]
    return replace(run, buffers=buffers)


def set_item(items: list[Any], index: Any, value: Any) -> None:
    session().touch(Contents(items))
    if isinstance(index, slice) or (
        not isinstance(index := known(index), Tracer) and not run_of(items)
    ):
        expand(items)[index] = value
    else:
        run = as_run(items)
        items[:] = [_stored(run, _position(run, index), value, run.capacity)]


def append(items: list[Any], value: Any) -> None:
    session().touch(Contents(items))
    if (run := run_of(items)) is None:
        items.append(value)
        return
    most = None if run.most is None else run.most + 1
    capacity = run.capacity if run.is_reserved or most is None else max(run.capacity, most)
    try:
        longer = _stored(run, run.count, value, capacity) if _has_room(run, capacity) else None
    except Retreat:
        if not isinstance(run.count, int):
            raise
        longer = None
    if longer is None:
        items[-1:] = [*expanded([run]), value]
    else:
        items[-1] = replace(longer, count=run.count + 1, most=most)


def _has_room(run: Stack, capacity: int) -> bool:
    if isinstance(run.count, int):
        return run.count < capacity
    if run.buffers:
        session().guard(run.count < capacity, FULL)
    return True


def as_array(items: list[Any]) -> Any:
    """What NumPy makes of a list that is a run of numbers, of arrays or of tuples of those."""
    run = run_of(items)
    assert run is not None
    parts = getattr(run.element, "children", [run.element])
    is_sequence = issubclass(getattr(run.element, "type", list), tuple | list)
    if not parts or not is_sequence or not all(isinstance(part, Array) for part in parts):
        return expanded(items)
    columns = [buffer[: run.count].copied() for buffer in run.buffers]
    return columns[0] if isinstance(run.element, Array) else asarray(np.stack(columns, 1))
