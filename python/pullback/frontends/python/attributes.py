"""Attributes, as rewritten code reads and writes them."""

import functools
import importlib
import sys
from functools import partial
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from pullback.frontends.python import natives
from pullback.frontends.python.calls import callee
from pullback.frontends.python.constants import ATOMS, is_traceable
from pullback.frontends.python.libraries import Origin, class_attribute, origin_of, users_method
from pullback.frontends.python.session import conditional_region, session
from pullback.frontends.python.slots import MISSING, NOTHING, AttributeSlot, is_member
from pullback.frontends.python.stand_ins import stand_in
from pullback.frontends.python.syntax import HOOKS, hook
from pullback.frontends.python.variables import (
    Assignable,
    borrowed,
    read_global,
    set_global,
    store_in,
)
from pullback.trace.tracer import Tracer


@hook
def imported(module: str, name: str) -> Any:
    package = sys._getframe(1).f_globals.get("__package__")
    return attribute(importlib.import_module(module, package), name)


@hook
def attribute(holder: Any, name: str) -> Any:
    if isinstance(holder, Tracer):
        return HOOKS.array_attribute(holder, name)
    if isinstance(holder, ModuleType):
        value = read_global(vars(holder), name)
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
        return trace.world.adopt(value) if not is_traceable(value) else borrowed(value)
    return borrowed(value)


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
    return borrowed(AttributeSlot(holder, name).get())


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
        set_global(vars(holder), name, value)
    elif isinstance(holder, type):
        store_in(session().world.attribute_box(holder, name), value)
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
        store_in(session().world.attribute_box(holder, name), value)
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
