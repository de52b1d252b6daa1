"""Python values with holes, which the compiled code's results fill when it runs."""

import copy
from collections.abc import Callable, Sequence
from types import CellType, FunctionType, MethodType
from typing import Any

from pullback.dialect.errors import NeedsValue
from pullback.frontends.python import kinds, lists
from pullback.frontends.python.constants import (
    ATOMS,
    fields_of,
    is_constant,
    is_ordinary,
    rebuilt,
    with_fields,
)
from pullback.frontends.python.guards import Route
from pullback.frontends.python.libraries import Origin, origin_of
from pullback.frontends.python.session import Opaque, Retreat, session
from pullback.frontends.python.slots import Marker
from pullback.frontends.python.world import children_of
from pullback.trace.dispatch import direct
from pullback.trace.graph import substitute
from pullback.trace.primitives import asarray
from pullback.trace.tracer import Tracer
from pullback.trace.values import value_of


class Text:
    """The string `function(*args, **kwargs)`, which needs values that are not there yet."""

    def __init__(self, function: Callable[..., str], args: Any, kwargs: Any) -> None:
        self.call = function, args, kwargs

    def _refuse(self, *_: Any) -> Any:
        raise NeedsValue(
            "a string that shows a traced value can only be printed, logged or raised; "
            "return the value, and format it outside"
        )

    __str__ = __repr__ = __format__ = __eq__ = __hash__ = __bool__ = __len__ = _refuse
    __getitem__ = __iter__ = __contains__ = __float__ = __int__ = _refuse

    def with_gaps(self) -> str:
        """The string, with dots for what is missing."""
        function, args, _ = self.call
        if function != "".join:
            return "..."
        return "".join(x.with_gaps() if isinstance(x, Text) else x for x in args[0])

    def __getattr__(self, name: str) -> Any:
        return self._refuse() if hasattr(str, name) else object.__getattribute__(self, name)


class Filling:
    """The `values` of the leaves, and the `objects` that the sources lead to, for one call."""

    def __init__(self, values: Sequence[Any], objects: Sequence[Any] = ()) -> None:
        self.values, self.objects = values, objects
        self.built: dict[object, Any] = {}


Builder = Callable[[Filling], Any]


class Blueprint:
    """Gathers the traced `leaves` of values, and the `sources` of the outside objects in them.

    One that only `shows` values copies those objects as they are now, and so has no sources.
    If it `is_early`, it is filled while tracing.
    """

    def __init__(self, *, shows: bool = False, is_early: bool = False) -> None:
        self.leaves: list[Tracer] = []
        self.sources: list[Route] = []
        self._shows, self._is_early = shows, is_early
        self._builders: dict[int, tuple[Builder, Any]] = {}

    def values(self) -> list[Any] | None:
        """Of the leaves, if all are known now."""
        found: list[Any] = [value_of(leaf.node) for leaf in self.leaves]
        return None if any(x is None for x in found) else [x.copy()[()] for x in found]

    def leading_to(self, source: Route) -> Builder:
        position = len(self.sources)
        self.sources.append(source)
        return lambda filling: filling.objects[position]

    def of(self, value: Any) -> Builder:
        if isinstance(value, (*ATOMS, type, Marker, slice)):
            return lambda _: value
        if id(value) not in self._builders:
            self._builders[id(value)] = _circular, value
            self._builders[id(value)] = _once(self._new(value)), value
        if (builder := self._builders[id(value)][0]) is _circular:
            raise Retreat(Opaque(f"a {type(value).__name__} that holds itself leaves the trace"))
        return builder

    def _new(self, value: Any) -> Builder:
        trace = session()
        if source := trace.world.source_of(value):
            if not self._shows:
                return self.leading_to(source)
            if source.value is value:
                trace.world.guards.pin(source)
                if self._is_early:
                    trace.world.watch(value)
                return lambda _: value
        if isinstance(value := direct(value) if self._shows else value, Tracer):
            return self._leaf(value)
        if isinstance(value, kinds.Lost):
            raise Retreat(value.error)
        if isinstance(value, Text):
            function, arguments = value.call[0], self.of(value.call[1:])
            return lambda filling: function(*(given := arguments(filling))[0], **given[1])
        if isinstance(value, list):
            return self.items(lists.read(value))
        if isinstance(value, tuple):
            items = self.items([*value])
            return lambda filling: rebuilt(value, items(filling))
        if isinstance(value, dict):
            return self._dict(value)
        return self._object(value)

    def _leaf(self, tracer: Tracer) -> Builder:
        position, weak = len(self.leaves), tracer.weak
        self.leaves.append(Tracer(tracer.node))
        if weak:
            return lambda filling: filling.values[position].item()
        return lambda filling: filling.values[position]

    def items(self, items: list[Any]) -> Builder:
        """For a list with nothing unread."""
        if (run := kinds.run_of(items)) is None:
            builders = [*map(self.of, items)]
            return lambda filling: [build(filling) for build in builders]
        count, buffers = self._leaf(asarray(run.count)), [*map(self._leaf, run.buffers)]
        element = self._element(run.element)

        def build(filling: Filling) -> list[Any]:
            columns = [buffer(filling) for buffer in buffers]
            rows = (iter([column[k] for column in columns]) for k in range(count(filling)))
            return [element(row, filling) for row in rows]

        return build

    def _element(self, kind: kinds.Kind) -> Callable[[Any, Filling], Any]:
        if isinstance(kind, kinds.Exact):
            exact = self.of(kind.value)
            return lambda _, filling: exact(filling)
        if isinstance(kind, kinds.Array):
            return lambda row, _: next(row).item() if kind.weak else next(row).copy()
        if not isinstance(kind, kinds.Tree):
            raise Retreat(NeedsValue("a list of lists whose lengths are traced leaves the trace"))
        children = [*map(self._element, kind.children)]
        return lambda row, filling: kind.holding([child(row, filling) for child in children])

    def _dict(self, value: dict[Any, Any]) -> Builder:
        items, empty = self.items([*value.items()]), copy.copy(value)
        empty.clear()

        def build(filling: Filling) -> Any:
            new = copy.copy(empty)
            for key, item in items(filling):
                new[key] = item
            return new

        return build

    def _object(self, value: Any) -> Builder:
        trace, kind = session(), type(value)
        if trace.is_born(value) and is_ordinary(kind) and origin_of(value) is not Origin.NUMERIC:
            fields = self._dict(fields_of(value))
            return lambda filling: with_fields(kind, fields(filling))
        if id(value) in trace.streams:
            raise Retreat(Opaque("a generator that compiled code draws from leaves the trace"))
        if isinstance(value, set):
            return lambda _: set(value)
        if self._shows or trace.eager or trace.plan.snapshot or not _is_of_this_trace(value):
            return lambda _: value
        raise Retreat(Opaque(f"each call must store a new {kind.__name__} outside the function"))


def shown(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The string `function(*args, **kwargs)`, or a `Text` if that must wait for values."""
    template = Blueprint(shows=True, is_early=True)
    arguments = template.of((args, kwargs))
    is_due = not session().plan.defers or all(map(is_constant, template.leaves))
    if is_due and (values := template.values()) is not None:
        given, named = arguments(Filling(values))
        return function(*given, **named)
    session().has_texts = True
    return Text(function, *substitute((args, kwargs), _as_it_is_now))


def _as_it_is_now(value: Any) -> Any:
    return value.copied() if isinstance(value, Tracer) else value


def _is_of_this_trace(value: Any) -> bool:
    if isinstance(value, MethodType):
        return True
    cells: Sequence[CellType] = (isinstance(value, FunctionType) and value.__closure__) or ()
    return any(map(session().is_born, (value, *cells)))


def _circular(_: Filling) -> None:
    """Marks a value whose builder is being made."""


def _once(build: Builder) -> Builder:
    """What is in two places is one object."""

    def shared(filling: Filling) -> Any:
        if build not in filling.built:
            filling.built[build] = build(filling)
        return filling.built[build]

    return shared


def reachable(value: Any, seen: dict[int, Any]) -> None:
    """Adds the objects of this trace that a value holds to `seen`, with the value itself."""
    if isinstance(value, ATOMS) or id(value) in seen:
        return
    seen[id(value)] = value
    children: Any = ()
    if isinstance(value, kinds.Stack):
        children = [value.count, *value.buffers]
    elif isinstance(value, Text):
        children = value.call[1:]
    elif isinstance(value, list | tuple | dict):
        children = children_of(value).values()
    elif session().is_born(value) and is_ordinary(type(value)):
        children = fields_of(value).values()
    for child in children:
        reachable(child, seen)
