"""Subscripts and keys, as rewritten code reads and writes them."""

import collections
import operator
import sys
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from pullback.frontends.python import lists, natives
from pullback.frontends.python.calls import call_numeric, callee
from pullback.frontends.python.constants import ATOMS, folded, known, needed, rebuilt
from pullback.frontends.python.libraries import Origin, class_attribute, origin_of, users_method
from pullback.frontends.python.session import session
from pullback.frontends.python.slots import MISSING, Contents
from pullback.frontends.python.stand_ins import as_ours, stand_in
from pullback.frontends.python.syntax import HOOKS, hook
from pullback.frontends.python.variables import Assignable, borrowed
from pullback.trace.sizes import as_position, wrap_position
from pullback.trace.tracer import Tracer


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
        return borrowed(holder[as_key(key)])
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
