"""All that lies outside a traced function: globals, closures, and the objects that they lead to.

A trace never writes to those. It works on stand-ins: a traced array for an array, a shadow for a
list, dict or dataclass, and a box for a variable or attribute. What it reads is guarded, and what
differs at the end is written back after each call.
"""

import collections
import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from pullback.frontends.python.constants import (
    ATOMS,
    fields_of,
    is_number,
    is_record,
    is_traceable,
    rebuilt,
    traced_array,
    with_fields,
)
from pullback.frontends.python.guards import Guards, Route, fingerprint
from pullback.frontends.python.kinds import Unread
from pullback.frontends.python.libraries import Origin, class_attribute, origin_of
from pullback.frontends.python.session import Opaque, Retreat, Session
from pullback.frontends.python.slots import (
    MISSING,
    AttributeSlot,
    Marker,
    VariableSlot,
    is_member,
)
from pullback.trace.dispatch import Indirect
from pullback.trace.dtypes import supported
from pullback.trace.graph import Node, Spec
from pullback.trace.polynomials import GREATEST, LEAST
from pullback.trace.recording import hidden_argument
from pullback.trace.tracer import Tracer, is_weak

UNLOADED = Marker("unloaded")  # in a box that nothing has read

DICTS = (dict, collections.OrderedDict, collections.defaultdict, collections.Counter)
_FIXED = (
    FunctionType,
    CodeType,
    type,
    ModuleType,
    np.ufunc,
    Indirect,
    property,
    functools.partial,
    slice,
)
_ITEM = "{}[{}]"


@dataclass(eq=False)
class Box:
    """Stands for a global, a closure's variable or an attribute. It starts with `first`."""

    slot: VariableSlot
    holder: Route
    name: str
    template: str
    fetch: Callable[[Any], Any]
    store: Callable[[Any, str, Any], None]
    first: Any = UNLOADED
    seen: Any = UNLOADED  # what the real one held then


@dataclass(eq=False)
class Shadow:
    """Stands for a container. It starts with the `first` children."""

    source: Route
    local: Any
    first: dict[Any, Any]


@dataclass(eq=False)
class Captured:
    """Stands for an array. It starts with the `first` node."""

    source: Route
    tracer: Tracer
    first: Node


def children_of(container: Any) -> dict[Any, Any]:
    if isinstance(container, list | tuple):
        return dict(enumerate(container))
    return dict(container) if isinstance(container, dict) else fields_of(container)


def is_shadowed(value: Any) -> bool:
    return type(value) is list or type(value) in DICTS or is_record(value)


class World:
    def __init__(self, trace: Session) -> None:
        self.trace, plan = trace, trace.plan
        self.guards = Guards(are_needed=not plan.eager and not plan.snapshot)
        self.boxes: dict[tuple[int, str], Box] = {}
        self.shadows: list[Shadow] = []
        self.arrays: list[Captured] = []
        self.passes_arrays = False  # whether a captured array is an argument of the program
        self._stand_ins: dict[int, Any] = {}  # by the id of the real object
        self._sources: dict[int, Route] = {}  # by the id of its stand-in
        self._read: dict[int, list[Any]] = {}

    def source_of(self, local: Any) -> Route | None:
        """Where an object of the trace's comes from, if it stands for one outside."""
        return self._sources.get(id(local))

    def captured_arrays(self) -> list[Any]:
        return [x.source.value for x in self.arrays if not x.source.is_argument]

    def is_foreign(self, value: Any) -> bool:
        """Whether it is itself an object from outside."""
        return (source := self.source_of(value)) is not None and source.value is value

    def adopt(self, value: Any) -> Any:
        """The stand-in for an object that every call reaches in the same way."""
        return value if isinstance(value, ATOMS) else self.imported(self.guards.root(value))

    def imported(self, source: Route) -> Any:
        """The stand-in for what a source leads to."""
        value, guards = source.value, self.guards
        if isinstance(value, Tracer) or self.trace.is_born(value):
            return value
        if is_number(value):
            return self._number(source)
        if isinstance(value, ATOMS):
            guards.add("({0} is {1} or is_same({0}, {1}))", source, value)
            return value
        if id(value) in self._stand_ins:
            first = self._sources[id(local := self._stand_ins[id(value)])]
            if first.text != source.text and not first.is_argument:
                guards.add(f"{{}} is {first.text}", source)
            return local
        if is_traceable(value):
            return self._array(source)
        if isinstance(value, MethodType) or _is_container_method(value):
            return self._method(source)
        if isinstance(value, _FIXED) or not _has_state(value) or _is_library_function(value):
            guards.pin(source)
            return value
        guards.add("type({}) is {}", source, type(value))
        if isinstance(value, tuple):
            return rebuilt(value, self._items(source))
        if is_shadowed(value):
            return self._shadow(source)
        return self._register(source, value)

    def _register(self, source: Route, local: Any) -> Any:
        self._sources[id(local)] = source
        if self.trace.eager or not source.is_argument:
            self._stand_ins[id(source.value)] = local
        return local

    def _number(self, source: Route) -> Any:
        value, plan = source.value, self.trace.plan
        fits = type(value) is not int or LEAST <= value <= GREATEST
        is_passed = source.key in plan.varying and not (plan.freezes and type(value) is int)
        if not is_passed or not fits or not self.guards.are_needed:
            self.guards.add("({0} is {1} or is_same({0}, {1}))", source, value)
            self.guards.numbers.append(source)
            return value
        self.guards.add("type({}) is {}", source, type(value))
        if type(value) is int:
            self.guards.add("{1} <= {0} <= {2}", source, LEAST, GREATEST)
            self.passes_arrays = True
        spec = Spec((), np.asarray(value).dtype)
        node = hidden_argument(spec, self.guards.compiled(source.text))
        return Tracer(node, weak=is_weak(value))

    def _array(self, source: Route) -> Tracer:
        array = source.value
        with self.trace.root.entered():
            if self.guards.are_needed and not self.trace.plan.freezes:
                self.guards.add("has_type({}, {}, {})", source, array.shape, array.dtype)
                spec = Spec(array.shape, supported(array.dtype))
                node = hidden_argument(spec, self.guards.compiled(source.text))
                tracer, self.passes_arrays = Tracer(node).as_ndarray(), True
            else:
                if self.guards.are_needed:
                    self.guards.add("has_elements({}, {})", source, array.copy())
                tracer = traced_array(array)
        return self.standing_for(source, tracer)

    def standing_for(self, source: Route, tracer: Tracer) -> Tracer:
        """Makes writes to a traced array reach the real one."""
        if not source.value.flags.writeable and self.trace.eager:
            tracer.frozen = "an array that is read-only"
        self.arrays.append(Captured(source, tracer, tracer.node))
        return self._register(source, tracer)  # type: ignore[no-any-return]

    def _method(self, source: Route) -> Any:
        method, step = source.value, self.guards.step
        receiver = self.imported(step(source, "getattr({}, {})", "__self__", method.__self__))
        if not isinstance(method, MethodType):
            self.guards.add("{}.__name__ == {}", source, method.__name__)
            return getattr(receiver, method.__name__)
        self.guards.add("{}.__func__ is {}", source, method.__func__)
        return MethodType(method.__func__, receiver)

    def _items(self, source: Route) -> list[Any]:
        items = source.value
        if len(items) > 16 and all(isinstance(item, ATOMS) for item in items):
            self.guards.add("has_items({}, {})", source, tuple(items))
            return [*items]
        self.guards.add("len({}) == {}", source, len(items))
        return [self.imported(self.guards.step(source, _ITEM, *item)) for item in enumerate(items)]

    def _shadow(self, source: Route) -> Any:
        real = source.value
        if isinstance(real, list):
            local: Any = [Unread(real, len(real))]
        else:
            local = copy.copy(real) if isinstance(real, dict) else with_fields(type(real), {})
        self.shadowing(source, local)
        shadow = self.shadows[-1]
        if not isinstance(real, list):
            if isinstance(real, dict):
                self.guards.add("has_items([*{}], {})", source, [*real])
            self.fill(local, source, lambda child, _: self.imported(child))
        shadow.first = children_of(local)
        return local

    def shadowing(self, source: Route, local: Any) -> None:
        """Makes changes to a container of the trace's reach the real one."""
        self._register(source, self.trace.bear_early(local))
        self.shadows.append(Shadow(source, local, {}))

    def fill(self, local: Any, source: Route, stand_in: Callable[[Route, Any], Any]) -> None:
        """Gives a shadow a stand-in for each child of the real container."""
        is_object = not isinstance(local, list | dict)
        template, old = "getattr({}, {})" if is_object else _ITEM, children_of(local)
        for key, child in children_of(source.value).items():
            item = stand_in(self.guards.step(source, template, key, child), old.get(key))
            if is_object:
                object.__setattr__(local, key, item)
            else:
                local[key] = item

    def argument(self, source: Route, traced: Any) -> Any:
        """The stand-in for an argument, given a copy of it whose arrays are traced."""
        real = source.value
        if id(real) in self._stand_ins and self.trace.eager:
            return self._stand_ins[id(real)]
        if isinstance(traced, Tracer):
            if type(real) is not np.ndarray or self.trace.plan.snapshot:
                return traced
            traced.frozen, traced.is_ndarray = None, True
            return self.standing_for(source, traced)
        if traced is real:
            return self.adopt(real)
        if isinstance(real, tuple):
            steps = (self.guards.step(source, _ITEM, *item) for item in enumerate(real))
            return rebuilt(traced, [*map(self.argument, steps, traced)])
        if is_shadowed(real):
            self.shadowing(source, traced)
            shadow = self.shadows[-1]
            self.fill(traced, source, self.argument)
            shadow.first = children_of(traced)
        return self.trace.bear_early(traced)

    def _source_of_list(self, unread: Unread) -> Route:
        return self._sources[id(self._stand_ins[id(unread.original)])]

    def items_of(self, unread: Unread) -> list[Any]:
        if id(unread) not in self._read:
            source = self._source_of_list(unread)
            items = self._items(source._replace(value=unread.original[: unread.count]))
            self._read[id(unread)] = [unread, *items]
        return self._read[id(unread)][1:]

    def length_of(self, unread: Unread) -> Any:
        source = self._source_of_list(unread)
        return self._number(self.guards.step(source, "len({})", len, unread.count))

    def was_read(self, unread: Unread) -> list[Any] | None:
        return self.items_of(unread) if id(unread) in self._read else None

    def global_box(self, namespace: dict[str, Any], name: str) -> Box:
        template = "{}.get({}, MISSING)"
        return self._box(namespace, name, template, lambda x: x.get(name, MISSING), _store_item)

    def cell_box(self, cell: CellType) -> Box:
        return self._box(cell, "", "{}.cell_contents", lambda x: VariableSlot(x).get(), _store_cell)

    def attribute_box(self, holder: Any, name: str) -> Box:
        """Of a class, or of a foreign object's own attribute."""
        if isinstance(holder, type):
            template = "getattr({}, {}, MISSING)"
            return self._box(holder, name, template, lambda x: getattr(x, name, MISSING), _store)
        in_slot = is_member(class_attribute(type(holder), name))
        template = "getattr({}, {}, MISSING)" if in_slot else "{}.__dict__.get({}, MISSING)"
        return self._box(holder, name, template, lambda x: AttributeSlot(x, name).get(), _store)

    def _box(self, holder: Any, name: str, template: str, fetch: Any, store: Any) -> Box:
        if (box := self.boxes.get((id(holder), name))) is None:
            source = self.source_of(holder) if self.is_foreign(holder) else None
            slot = VariableSlot(CellType(UNLOADED), name)
            box = Box(slot, source or self.guards.root(holder), name, template, fetch, store)
            self.boxes[id(holder), name] = box
        return box

    def load(self, box: Box) -> Any:
        if (value := box.slot.get()) is not UNLOADED:
            return value
        box.seen = box.fetch(box.holder.value)
        source = self.guards.step(box.holder, box.template, box.name, box.seen)
        if box.seen is MISSING:
            self.guards.pin(source)
        box.first = MISSING if box.seen is MISSING else self.imported(source)
        box.slot.put(box.first)
        return box.first

    def watch(self, value: Any) -> None:
        """Guards all that is in a foreign object, which code that we do not see will read."""
        source = self._sources[id(value)]
        own = (box for box in self.boxes.values() if box.holder.value is value)
        if any(box.slot.get() is not box.first for box in own):
            raise Retreat(Opaque(f"a library reads a {type(value).__name__} that has changed"))
        if not self.guards.are_needed:
            return
        try:
            self.guards.add("fingerprint({}) == {}", source, fingerprint(value))
        except Exception:
            if origin_of(value) is not Origin.NUMERIC:
                message = f"a library reads a {type(value).__name__}, which may change unseen"
                raise Retreat(Opaque(message)) from None
            self.guards.pin(source)  # a factorization, say


def _has_state(value: Any) -> bool:
    return type(value) is not object and not isinstance(value, BuiltinMethodType | Marker)


def _is_library_function(value: Any) -> bool:
    return callable(value) and hasattr(value, "__wrapped__") and origin_of(value) is not Origin.USER


def _is_container_method(value: Any) -> bool:
    return isinstance(value, BuiltinMethodType) and (
        is_shadowed(value.__self__) or isinstance(value.__self__, set | collections.deque)
    )


def _store_item(namespace: dict[str, Any], name: str, value: Any) -> None:
    if value is MISSING:
        namespace.pop(name, None)
    else:
        namespace[name] = value


def _store_cell(cell: CellType, _: str, value: Any) -> None:
    VariableSlot(cell).put(value)


def _store(holder: Any, name: str, value: Any) -> None:
    if not isinstance(holder, type):
        AttributeSlot(holder, name).put(value)
    elif value is MISSING:
        delattr(holder, name)
    else:
        setattr(holder, name, value)
