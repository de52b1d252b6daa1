"""Variables, as rewritten code reads and writes them."""

import builtins
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from pullback.frontends.python.changes import acting_now
from pullback.frontends.python.constants import is_traceable, traced_array
from pullback.frontends.python.kinds import Lost, Maybe
from pullback.frontends.python.libraries import Origin, origin_of_module
from pullback.frontends.python.session import Retreat, conditional_region, session
from pullback.frontends.python.slots import MISSING, NOTHING, VariableSlot, cells, variable
from pullback.frontends.python.syntax import HOOKS, hook
from pullback.frontends.python.world import Box


class Assignable:
    """A place as `target.value`, which Python's own syntax can read, assign and delete."""

    def __init__(self, get: Callable[[], Any], put: Callable[[Any], None], of: Any = None) -> None:
        self._get, self._put, self.holder = get, put, of

    @property
    def value(self) -> Any:
        return self._get()

    @value.setter
    def value(self, new: Any) -> None:
        self._put(new)

    @value.deleter
    def value(self) -> None:
        self._put(MISSING)


def bound(value: Any, name: str, error: type[NameError] = NameError) -> Any:
    """What a variable holds, once it is sure to hold something."""
    if type(value) is Lost:
        raise Retreat(value.error)
    if type(value) is Maybe and value.value is NOTHING:
        value = value.otherwise
    elif type(value) is Maybe:
        what = "the result" if name.startswith(".") else f"`{name}`"
        absent = "is None" if value.otherwise is None else "has no value"
        session().guard(value.has_value, f"{what} {absent} on the path that this call takes")
        value = value.value
    if value is MISSING:
        raise error(f"name '{name}' is not defined", name=name)
    return value


@hook
def local(capturing: Callable[[], Any]) -> Any:
    slot = variable(capturing)
    return bound(slot.get(), slot.name, UnboundLocalError)


@hook
def is_none(capturing: Callable[[], Any], answer: bool) -> Any:
    value = variable(capturing).get()
    if type(value) is Maybe and value.otherwise is None:
        return HOOKS.negation(value.has_value) if answer else value.has_value
    return (local(capturing) is None) == answer


@hook
def own(capturing: Callable[[], Any]) -> None:
    for cell in cells(capturing).values():
        session().bear(cell)


def store_in(box: Box, value: Any) -> None:
    if conditional_region():  # the write may not happen
        session().world.load(box)
    session().write(box.slot, value)


@hook
def free(capturing: Callable[[], Any]) -> Assignable:
    slot = variable(capturing)
    return in_cell(slot.holder, slot.name)


def in_cell(cell: Any, name: str) -> Assignable:
    trace, slot = session(), VariableSlot(cell, name)
    if trace.is_born(cell):
        return Assignable(lambda: bound(slot.get(), name), partial(trace.write, slot))
    box = trace.world.cell_box(cell)
    return Assignable(lambda: bound(trace.world.load(box), name), partial(store_in, box))


@hook
def in_module(name: str) -> Assignable:
    return in_namespace(sys._getframe(1).f_globals, name)


def in_namespace(namespace: dict[str, Any], name: str) -> Assignable:
    def get() -> Any:
        value = read_global(namespace, name)
        return bound(vars(builtins).get(name, MISSING) if value is MISSING else value, name)

    return Assignable(get, partial(set_global, namespace, name))


def read_global(namespace: dict[str, Any], name: str) -> Any:
    world, origin = session().world, origin_of_module(str(namespace.get("__name__")))
    if origin is Origin.USER:
        return world.load(world.global_box(namespace, name))
    value = namespace.get(name, MISSING)
    if origin is Origin.OPAQUE and not callable(value):
        return world.load(world.global_box(namespace, name))
    return borrowed(value)


def borrowed(value: Any) -> Any:
    """An array that belongs to a library's object, which a write would not reach."""
    if not is_traceable(value):
        return value
    array = traced_array(value)
    array.frozen = "an array inside a library's object; write to a .copy() of it"
    return array


def set_global(namespace: dict[str, Any], name: str, value: Any) -> None:
    box = session().world.global_box(namespace, name)
    origin = origin_of_module(str(namespace.get("__name__")))
    if origin is Origin.USER:
        store_in(box, value)
        return
    with acting_now(f"setting `{name}` of a library"):
        box.store(namespace, name, value)
