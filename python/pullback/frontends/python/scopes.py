"""Calling the user's function in a scope of a transform's, with copies of its arguments."""

import functools
from collections.abc import Callable
from types import BuiltinMethodType, CellType, FunctionType, MethodType
from typing import Any

from pullback.frontends.python.changes import have_same_children
from pullback.frontends.python.constants import as_python, is_constant, is_same, rebuilt
from pullback.frontends.python.kinds import linked
from pullback.frontends.python.session import session
from pullback.frontends.python.slots import MISSING, AttributeSlot, Contents, VariableSlot
from pullback.frontends.python.world import children_of, is_shadowed
from pullback.trace.tracer import Tracer


class Copies:
    """Pairs a nesting with its `copy`, so that what is written to that reaches the original."""

    def __init__(self, original: Any, copy: Any) -> None:
        self._originals: dict[int, tuple[Any, Any]] = {}
        self._arrays: list[tuple[Tracer, Tracer, Any]] = []
        self._containers: list[tuple[Any, Any, dict[Any, Any]]] = []
        self._pair(original, copy)

    def _pair(self, original: Any, copy: Any) -> None:
        self._originals[id(copy)] = original, copy
        if isinstance(original, Tracer) and isinstance(copy, Tracer):
            if not original.is_scalar:
                copy.frozen, copy.is_ndarray, copy.order = original.frozen, True, original.order
                self._arrays.append((original, linked(copy, [original]), copy.node))
        elif type(original) is type(copy) and (is_shadowed(copy) or isinstance(copy, tuple)):
            theirs, ours = children_of(original), children_of(copy)
            if not isinstance(copy, tuple):
                self._containers.append((original, session().bear(copy), ours))
            for key in ours.keys() & theirs.keys():
                self._pair(theirs[key], ours[key])

    def write_back(self) -> None:
        trace = session()
        for original, copy, first in self._arrays:
            if copy._node is not first:
                new, original.root._spoiled = copy.copied(), False
                original.assign(new)
        for original, copy, first in self._containers:
            if have_same_children(now := children_of(copy), first):
                continue
            now = {key: self._originals.get(id(x), [x])[0] for key, x in now.items()}
            if isinstance(copy, list | dict):
                trace.write(Contents(original), now if isinstance(copy, dict) else [*now.values()])
                continue
            for name in now.keys() | first.keys():
                trace.write(AttributeSlot(original, name), now.get(name, MISSING))


def detached(value: Any, seen: frozenset[int] = frozenset()) -> Any:
    """A callback as the plain function would have made it, for when the trace is over."""
    trace = session()
    if source := trace.world.source_of(value):
        trace.world.guards.pin(source)
        return source.value
    if id(value) in seen:
        return value
    inner = functools.partial(detached, seen=seen | {id(value)})
    if isinstance(value, Tracer) and is_constant(value):
        return as_python(value, value.node.value.copy())  # type: ignore[union-attr]
    if isinstance(value, tuple):
        return rebuilt(value, [*map(inner, value)])
    if isinstance(value, MethodType | BuiltinMethodType):
        receiver = inner(value.__self__)
        return value if receiver is value.__self__ else getattr(receiver, value.__name__)
    if isinstance(value, functools.partial):
        named = {name: inner(x) for name, x in value.keywords.items()}
        return functools.partial(inner(value.func), *inner(value.args), **named)
    return _with_cells(value, inner) if isinstance(value, FunctionType) else value


def _with_cells(function: FunctionType, convert: Callable[[Any], Any]) -> FunctionType:
    def cell(old: CellType) -> CellType:
        held = VariableSlot(old).get()
        return old if held is MISSING or (new := convert(held)) is held else CellType(new)

    cells, defaults = tuple(map(cell, function.__closure__ or ())), convert(function.__defaults__)
    if defaults is function.__defaults__ and all(map(is_same, cells, function.__closure__ or ())):
        return function
    twin = FunctionType(function.__code__, function.__globals__, function.__name__, defaults, cells)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin
