"""Writing what a trace has changed back to the world outside."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from pullback.dialect.errors import BadWrite, NeedsValue
from pullback.frontends.python.constants import is_same, traced_array
from pullback.frontends.python.guards import Route
from pullback.frontends.python.kinds import Unread, unread_of
from pullback.frontends.python.session import Retreat, session
from pullback.frontends.python.slots import AttributeSlot, Contents, Elements
from pullback.frontends.python.templates import Blueprint, Filling
from pullback.frontends.python.world import UNLOADED, Captured, Shadow, World, children_of
from pullback.trace.graph import bits

OVERLAP = (
    "the function writes to an array that shares memory with another that it gets or captures; "
    "pass a .copy() of one, or take the view inside the function"
)


def have_same_children(a: dict[Any, Any], b: dict[Any, Any]) -> bool:
    return [*a] == [*b] and all(map(is_same, a.values(), b.values()))


def overlap(a: Any, b: Any) -> bool:
    return bool(np.may_share_memory(a, b) and np.shares_memory(a, b))


class Changes:
    """The writes that differ from what was read, as steps that take the results of a call."""

    def __init__(self, world: World, *, arguments: bool = True) -> None:
        self.template, self._world = Blueprint(), world
        self._steps: list[Callable[[Filling], None]] = []
        self.written = [
            array
            for array in world.arrays
            if array.tracer.node is not array.first
            if arguments or not array.source.is_argument
        ]
        for array in self.written:
            self._write_array(array)
        holders = []
        for box in [*world.boxes.values()]:
            if (value := box.slot.get()) is not UNLOADED and not is_same(value, box.first):
                self._write_box(box.holder, box.name, box.store, value)
                holders.append(box.holder)
        for shadow in [*world.shadows]:
            if not have_same_children(children_of(shadow.local), shadow.first):
                holders += [shadow.source] * self._write_shadow(shadow)
        self._holders = holders

    def __bool__(self) -> bool:
        return bool(self._steps)

    def _write_array(self, array: Captured) -> None:
        target, new = (
            self.template.leading_to(array.source),
            self.template.of(array.tracer.copied()),
        )
        self._steps.append(lambda filling: np.copyto(target(filling), new(filling)))

    def _write_box(self, holder: Route, name: str, store: Any, value: Any) -> None:
        target, new = self.template.leading_to(holder), self.template.of(value)
        self._steps.append(lambda filling: store(target(filling), name, new(filling)))

    def _write_shadow(self, shadow: Shadow) -> bool:
        local, target = shadow.local, self.template.leading_to(shadow.source)
        if isinstance(local, list):
            return self._write_list(shadow, target)
        first = shadow.first
        changed = {
            k: x for k, x in children_of(local).items() if not is_same(x, first.get(k, self))
        }
        gone = [key for key in first if key not in children_of(local)]
        is_dict = isinstance(local, dict)
        if is_dict and [*local][: len(first)] != [*first]:
            gone, changed = [*first], dict(local)
        new = self.template.of(changed)

        def write(filling: Filling) -> None:
            real = target(filling)
            for key in gone:
                real.pop(key, None) if is_dict else delattr(real, key)
            for key, value in new(filling).items():
                real.__setitem__(key, value) if is_dict else AttributeSlot(real, key).put(value)

        self._steps.append(write)
        return True

    def _write_list(self, shadow: Shadow, target: Callable[[Filling], Any]) -> bool:
        items, first = shadow.local, shadow.first.get(0)
        read = self._world.was_read(first) if isinstance(first, Unread) else None
        if unread := unread_of(items):
            start = unread[0].count if self._world.trace.eager else None
            items = items[1:]
        elif read is not None and have_same_children(children_of(items), children_of(read)):
            return False
        else:
            start = 0
        new = self.template.items(items)

        def write(filling: Filling) -> None:
            real = target(filling)
            real[len(real) if start is None else start :] = new(filling)

        self._steps.append(write)
        return True

    def finder(self, others: Sequence[Callable[[], Any]]) -> Callable[[Any], Sequence[Any] | None]:
        """What finds the objects that the steps need, from the arguments of a call.

        It gives None if two that were apart in the trace now share memory, or are the same.
        """
        world, count = self._world, len(self.template.sources)
        arrays = [*self.written, *(x for x in world.arrays if x not in self.written)]
        shadows = [shadow.source for shadow in world.shadows]
        holders = [*shadows, *(box.holder for box in world.boxes.values())] if self._holders else []
        distinct = {source.text: source for source in holders}.values()
        sources = [*self.template.sources, *(array.source for array in arrays if self.written)]
        middle, written = len(sources), len(self.written)
        sources += distinct
        values, texts = [x.value for x in sources], "".join(f"{x.text}, " for x in sources)
        find: Any = lambda _: values  # noqa: E731
        if not world.trace.eager:
            find = world.guards.compiled(f"({texts})", "arguments")

        def objects(arguments: Any) -> Sequence[Any] | None:
            found = find(arguments)
            arrays = [*found[count:middle], *(fetch() for fetch in others if written)]
            pairs = ((a, b) for k, a in enumerate(arrays[:written]) for b in arrays[k + 1 :])
            are_apart = len({*map(id, found[middle:])}) == len(found) - middle
            return found if are_apart and not any(itertools.starmap(overlap, pairs)) else None

        return objects

    def writer(self) -> Callable[[Filling], None]:
        steps = self._steps

        def write(filling: Filling) -> None:
            for step in steps:
                step(filling)

        return write

    def write_now(self) -> None:
        """Writes the values that an eager trace has."""
        if (values := self.template.values()) is None:
            raise Retreat(NeedsValue("a value that was stored outside the function is not known"))
        if (objects := self.finder(())(None)) is None:
            raise BadWrite(OVERLAP)
        self.writer()(Filling(values, objects))


@contextmanager
def acting_now(what: str) -> Iterator[None]:
    """For code that we do not see: it finds the real world up to date, and may change it."""
    trace = session()
    trace.commit_to(what)
    world: World = trace.world
    if not trace.eager:
        yield
        return
    Changes(world, arguments=False).write_now()
    arrays = [(x, x.source.value.copy()) for x in world.arrays if not x.source.is_argument]
    boxes = [(box, box.fetch(box.holder.value)) for box in world.boxes.values()]
    shadows = [(shadow, children_of(shadow.source.value)) for shadow in world.shadows]
    parameters = [(fetch, fetch().copy()) for fetch in trace.parameters_read]
    try:
        yield
        if not all(np.array_equal(bits(fetch()), bits(old)) for fetch, old in parameters):
            raise BadWrite(
                f"{what} overwrote a Parameter that the function has read; "
                "write to a .copy() of its array"
            )
    finally:
        for array, before in arrays:
            if not np.array_equal(bits(now := array.source.value), bits(before)):
                trace.write(Elements(array.tracer), traced_array(now))
        for box, before in boxes:
            if (now := box.fetch(box.holder.value)) is not before:
                trace.write(box.slot, UNLOADED)
                box.first = UNLOADED
        for shadow, children in shadows:
            if not have_same_children(children_of(real := shadow.source.value), children):
                if isinstance(real, list):
                    trace.write(Contents(shadow.local), [Unread(real, len(real))])
                else:
                    if isinstance(real, dict):
                        trace.write(Contents(shadow.local), {})
                    world.fill(shadow.local, shadow.source, lambda x, _: world.imported(x))
                shadow.first = children_of(shadow.local)
