"""Variables, attributes, items and operators, as rewritten code reads, writes and applies them."""

import builtins
import collections
import functools
import importlib
import operator
import sys
from collections.abc import Callable
from functools import partial
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from pullback.frontends.python import lists, natives
from pullback.frontends.python.calls import as_ours, call_numeric, callee, stand_in
from pullback.frontends.python.changes import acting_now
from pullback.frontends.python.constants import (
    ATOMS,
    folded,
    is_traceable,
    known,
    needed,
    rebuilt,
    traced_array,
)
from pullback.frontends.python.kinds import Lost, Maybe
from pullback.frontends.python.libraries import (
    Origin,
    class_attribute,
    origin_of,
    origin_of_module,
    users_method,
)
from pullback.frontends.python.session import Retreat, conditional_region, session
from pullback.frontends.python.slots import (
    MISSING,
    NOTHING,
    AttributeSlot,
    Contents,
    VariableSlot,
    cells,
    is_member,
    variable,
)
from pullback.frontends.python.syntax import HOOKS, hook
from pullback.frontends.python.world import Box
from pullback.trace.sizes import as_position, wrap_position
from pullback.trace.tracer import Tracer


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


def _store(box: Box, value: Any) -> None:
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
    return Assignable(lambda: bound(trace.world.load(box), name), partial(_store, box))


@hook
def in_module(name: str) -> Assignable:
    return in_namespace(sys._getframe(1).f_globals, name)


def in_namespace(namespace: dict[str, Any], name: str) -> Assignable:
    def get() -> Any:
        value = _global(namespace, name)
        return bound(vars(builtins).get(name, MISSING) if value is MISSING else value, name)

    return Assignable(get, partial(_set_global, namespace, name))


def _global(namespace: dict[str, Any], name: str) -> Any:
    world, origin = session().world, origin_of_module(str(namespace.get("__name__")))
    if origin is Origin.USER:
        return world.load(world.global_box(namespace, name))
    value = namespace.get(name, MISSING)
    if origin is Origin.OPAQUE and not callable(value):
        return world.load(world.global_box(namespace, name))
    return _borrowed(value)


def _borrowed(value: Any) -> Any:
    """An array that belongs to a library's object, which a write would not reach."""
    if not is_traceable(value):
        return value
    array = traced_array(value)
    array.frozen = "an array inside a library's object; write to a .copy() of it"
    return array


def _set_global(namespace: dict[str, Any], name: str, value: Any) -> None:
    box = session().world.global_box(namespace, name)
    origin = origin_of_module(str(namespace.get("__name__")))
    if origin is Origin.USER:
        _store(box, value)
        return
    with acting_now(f"setting `{name}` of a library"):
        box.store(namespace, name, value)


@hook
def imported(module: str, name: str) -> Any:
    package = sys._getframe(1).f_globals.get("__package__")
    return attribute(importlib.import_module(module, package), name)


@hook
def attribute(holder: Any, name: str) -> Any:
    if isinstance(holder, Tracer):
        return HOOKS.array_attribute(holder, name)
    if isinstance(holder, ModuleType):
        value = _global(vars(holder), name)
        return getattr(holder, name) if value is MISSING else value
    if isinstance(holder, super):
        return _inherited(holder, name)
    if isinstance(holder, type):
        return (
            _of_class(holder, name) if origin_of(holder) is Origin.USER else getattr(holder, name)
        )
    if isinstance(holder, FunctionType) and not name.startswith("__"):
        return _bound_attribute(holder, name, _own(holder, name))
    if not _has_attributes(holder):
        return _native_attribute(holder, name)
    try:
        return _of_instance(holder, name)
    except AttributeError:
        if (fallback := users_method(holder, "__getattr__")) is None:
            raise
    return callee(fallback)(holder, name)


def _has_attributes(holder: Any) -> bool:
    """Whether its attributes are data that code may assign, as those of a library's are not."""
    if isinstance(holder, ATOMS) or users_method(holder, "__getattribute__"):
        return False
    if type(holder) is SimpleNamespace or type(holder).__name__ == "Namespace":
        return True
    is_ours = session().is_born(holder) and type(holder).__module__.startswith("scipy")
    return is_ours or origin_of(holder) is Origin.USER


def _native_attribute(holder: Any, name: str) -> Any:
    value = getattr(holder, name)
    if getattr(value, "__self__", None) is holder or isinstance(holder, (*ATOMS, tuple)):
        return value
    trace = session()
    if trace.world.is_foreign(holder) and origin_of(holder) is not Origin.OURS:
        source = trace.world.source_of(holder)
        if origin_of(holder) is not Origin.NUMERIC or name == "bit_generator":
            return trace.world.imported(
                trace.world.guards.step(source, "getattr({}, {})", name, value)
            )
        trace.world.watch(holder)
        return trace.world.adopt(value) if not is_traceable(value) else _borrowed(value)
    return _borrowed(value)


def _is_boxed(holder: Any) -> bool:
    trace = session()
    is_shared = isinstance(holder, FunctionType) and not trace.is_born(holder)
    return is_shared or bool(trace.world.is_foreign(holder))


def _own(holder: Any, name: str) -> Any:
    world = session().world
    if _is_boxed(holder) and (
        hasattr(holder, "__dict__") or is_member(getattr(type(holder), name, None))
    ):
        return world.load(world.attribute_box(holder, name))
    return _borrowed(AttributeSlot(holder, name).get())


def _bound_attribute(holder: Any, name: str, value: Any) -> Any:
    if value is MISSING:
        message = f"'{type(holder).__name__}' object has no attribute '{name}'"
        raise AttributeError(message, name=name, obj=holder)
    return value


def _of_class(kind: type, name: str) -> Any:
    if name.startswith("__") and not isinstance(getattr(kind, name), FunctionType):
        return getattr(kind, name)
    world = session().world
    return _bound_attribute(kind, name, world.load(world.attribute_box(kind, name)))


def _of_instance(holder: Any, name: str) -> Any:
    kind = type(holder)
    found = class_attribute(kind, name, MISSING)
    if name == "__dict__":
        return _all_attributes(holder)
    value = (
        _own(holder, name) if is_member(found) or not hasattr(type(found), "__set__") else MISSING
    )
    if value is not MISSING or is_member(found):
        return _bound_attribute(holder, name, value)
    if origin_of(kind) is Origin.USER and not hasattr(type(found), "__get__"):
        return _of_class(kind, name) if not name.startswith("__") else getattr(holder, name)
    if origin_of(kind) is Origin.USER and isinstance(found, FunctionType | property):
        found = _of_class(kind, name)
    return _described(_bound_attribute(holder, name, found), holder, name)


def _described(found: Any, holder: Any, name: str) -> Any:
    """What an attribute of its class is to an object."""
    if isinstance(found, property) and found.fget:
        return callee(found.fget)(holder)
    if isinstance(found, functools.cached_property):
        _set_own(holder, name, value := callee(found.func)(holder))
        return value
    if getter := users_method(found, "__get__"):
        return callee(getter)(found, holder, type(holder))
    return found.__get__(holder, type(holder)) if hasattr(type(found), "__get__") else found


def _inherited(view: Any, name: str) -> Any:
    bases = view.__self_class__.__mro__
    later = bases[bases.index(view.__thisclass__) + 1 :]
    found = next((vars(base)[name] for base in later if name in vars(base)), None)
    return callee(found.fget)(view.__self__) if isinstance(found, property) else getattr(view, name)


@stand_in(vars)
def _all_attributes(holder: Any) -> Any:
    trace = session()
    if trace.is_born(holder) and not conditional_region():
        return trace.bear(vars(holder))
    if not _is_boxed(holder):
        return natives.call_opaque(vars, holder)
    trace.world.guards.add("[*vars({})] == {}", trace.world.source_of(holder), [*vars(holder)])
    copy = trace.bear({name: _own(holder, name) for name in vars(holder)})
    trace.sealed[id(copy)] = copy
    return copy


@hook
def attribute_target(holder: Any, name: str) -> Assignable:
    return Assignable(partial(attribute, holder, name), partial(set_attribute, holder, name))


@stand_in(setattr)
def set_attribute(holder: Any, name: str, value: Any) -> None:
    special, given = ("__delattr__", ()) if value is MISSING else ("__setattr__", (value,))
    if isinstance(holder, ModuleType):
        _set_global(vars(holder), name, value)
    elif isinstance(holder, type):
        _store(session().world.attribute_box(holder, name), value)
    elif method := users_method(holder, special):
        callee(method)(holder, name, *given)
    elif (isinstance(holder, FunctionType) or _has_attributes(holder)) and not isinstance(
        class_attribute(type(holder), special), FunctionType
    ):
        _set_plainly(holder, name, value)
    elif origin_of(holder) in (Origin.OURS, Origin.USER):
        getattr(holder, special)(name, *given)
    else:
        natives.call_changing(holder, getattr(holder, special), name, *given)


@stand_in(object.__setattr__)
def _set_plainly(holder: Any, name: str, value: Any) -> None:
    found = class_attribute(type(holder), name)
    if isinstance(found, property) and value is not MISSING and found.fset:
        callee(found.fset)(holder, value)
    elif setter := users_method(found, "__set__"):
        callee(setter)(found, holder, value)
    else:
        _set_own(holder, name, value)


def _set_own(holder: Any, name: str, value: Any) -> None:
    if value is MISSING:
        _bound_attribute(holder, name, _own(holder, name))
    if _is_boxed(holder) and not name.startswith("__"):
        _store(session().world.attribute_box(holder, name), value)
    else:
        session().write(AttributeSlot(holder, name), value)


stand_in(delattr)(lambda holder, name: set_attribute(holder, name, MISSING))


@stand_in(getattr)
def _getattr(holder: Any, name: str, default: Any = MISSING, /) -> Any:
    if default is not MISSING and isinstance(holder, Tracer):
        return attribute(holder, name) if hasattr(HOOKS.type_of(holder), name) else default
    try:
        return attribute(holder, name)
    except AttributeError:
        if default is MISSING:
            raise
        return default


@stand_in(hasattr)
def _hasattr(holder: Any, name: str, /) -> bool:
    if isinstance(holder, Tracer):
        return hasattr(HOOKS.type_of(holder), name)
    return _getattr(holder, name, NOTHING) is not NOTHING


@hook
def as_key(key: Any) -> Any:
    """What a dict or a set can hash."""
    if isinstance(key, tuple):
        return rebuilt(key, [*map(as_key, key)])
    if session().world.is_foreign(key):
        session().world.guards.pin(session().world.source_of(key))
    return needed(key, "a key of a dict or set") if getattr(key, "is_scalar", 0) is True else key


@hook
def new(container: Any) -> Any:
    return session().bear(container)


@hook
def new_set(items: tuple[Any, ...]) -> Any:
    return new({*map(as_key, items)})


HOOKS.slice = slice


class _Row(NamedTuple):
    """The `a[i]` of `a[i][j]`. As `a[i, j]`, that reads or writes no whole row."""

    array: Tracer
    positions: tuple[Any, ...]


def _is_position(key: Any) -> bool:
    if isinstance(key, Tracer):
        return key.is_scalar and key.dtype.kind in "iu"
    return isinstance(key, int | np.integer) and not isinstance(key, bool)


def _merged(holder: Any, key: Any) -> tuple[Any, Any]:
    if not isinstance(holder, _Row):
        return holder, key
    parts = key if isinstance(key, tuple) else (key,)
    if parts and all(_is_position(part) or isinstance(part, slice) for part in parts):
        return holder.array, (*holder.positions, *parts)
    return item(*holder), key


@hook
def row(holder: Any, key: Any) -> Any:
    """An item that is only subscripted again."""
    holder, key = _merged(holder, key)
    parts = key if isinstance(key, tuple) else (key,)
    is_row = isinstance(holder, Tracer) and not holder.labels and len(parts) < holder.ndim
    return _Row(holder, parts) if is_row and all(map(_is_position, parts)) else item(holder, key)


@hook
@stand_in(operator.getitem)
def item(holder: Any, key: Any) -> Any:
    holder, key = _merged(holder, key)
    if isinstance(holder, Tracer):
        return folded(natives.surfaced(lambda: holder[natives.for_numpy(key)]))
    if method := users_method(holder, "__getitem__"):
        return callee(method)(holder, key)
    if isinstance(holder, list | tuple):
        return lists.item(holder, key)
    if isinstance(holder, dict):
        if isinstance(holder, collections.defaultdict) and (key := as_key(key)) not in holder:
            set_item(holder, key, callee(holder.default_factory)())
        return _borrowed(holder[as_key(key)])
    if isinstance(holder, range) and isinstance(key := known(key), Tracer):
        position = wrap_position(as_position(key), len(holder))
        inside = HOOKS.truth((position >= 0) & (position < len(holder)))
        session().assume(inside, IndexError("range object index out of range"))
        return holder.start + position * holder.step
    if origin_of(holder) is Origin.OURS or isinstance(holder, (*ATOMS, type)):
        return holder[natives.expanded(key)]
    if holder is np.r_ or holder is np.c_:
        return getattr(sys.modules["pullback.numpy"], "r_" if holder is np.r_ else "c_")[
            natives.for_numpy(key)
        ]
    if origin_of(holder) is Origin.NUMERIC:
        method = class_attribute(type(holder), "__getitem__")
        is_written = isinstance(method, FunctionType)
        return call_numeric(method if is_written else _subscript, holder, key)
    return callee(holder.__getitem__)(key) if hasattr(holder, "__getitem__") else holder[key]


def _subscript(holder: Any, key: Any) -> Any:
    return holder[key]


@hook
def item_target(holder: Any, key: Any) -> Assignable:
    holder, key = _merged(holder, key)
    return Assignable(partial(item, holder, key), partial(set_item, holder, key), holder)


@stand_in(operator.setitem)
def set_item(holder: Any, key: Any, value: Any) -> None:
    special, given = ("__delitem__", ()) if value is MISSING else ("__setitem__", (value,))
    if isinstance(holder, Tracer) and given:
        holder[natives.for_numpy(key)] = natives.for_numpy(value)
    elif method := users_method(holder, special):
        callee(method)(holder, key, *given)
    elif isinstance(holder, list) and given:
        lists.set_item(holder, key, [*HOOKS.iterate(value)] if isinstance(key, slice) else value)
    elif isinstance(holder, dict):
        session().touch(Contents(holder))
        getattr(holder, special)(as_key(key), *given)
    else:
        change = operator.setitem if given else operator.delitem
        if origin_of(holder) is Origin.OURS or isinstance(holder, (*ATOMS, tuple)):
            change(holder, key, *given)
        elif (
            isinstance(value, Tracer)
            and not natives.has_value(value)
            and as_ours(holder) is not holder
        ):
            change(as_ours(holder), key, *given)
        else:
            natives.call_changing(holder, change, holder, key, *given)
