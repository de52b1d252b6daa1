"""The places that Python code writes to. Loops carry them, and failed attempts restore them."""

import contextlib
import copy
from collections.abc import Callable
from dataclasses import dataclass
from types import CellType, MemberDescriptorType
from typing import Any

from pullback.frontends.python.syntax import hook
from pullback.trace.tracer import Tracer


@dataclass(frozen=True)
class Marker:
    name: str


MISSING = Marker("missing")  # what a place holds that is unbound or absent
NOTHING = Marker("nothing")  # what no path will read, as a function's result before it returns


class Slot:
    """Two slots are equal if they are the same place."""

    def __init__(self, holder: Any, name: str = "") -> None:
        self.holder, self.name = holder, name

    def __hash__(self) -> int:
        return id(self.holder)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.holder is self.holder

    @property
    def description(self) -> str:
        if self.name:
            return "the result" if self.name.startswith(".") else f"`{self.name}`"
        return f"what a {type(self.holder).__name__} holds"

    def get(self) -> Any:
        raise NotImplementedError

    def put(self, value: Any) -> None:
        raise NotImplementedError


class VariableSlot(Slot):
    """The cell of a closure."""

    def get(self) -> Any:
        try:
            return self.holder.cell_contents
        except ValueError:
            return MISSING

    def put(self, value: Any) -> None:
        if value is MISSING:
            del self.holder.cell_contents
        else:
            self.holder.cell_contents = value


class AttributeSlot(Slot):
    __hash__ = Slot.__hash__

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, AttributeSlot) and super().__eq__(other) and other.name == self.name
        )

    def get(self) -> Any:
        return own_attribute(self.holder, self.name)

    def put(self, value: Any) -> None:
        if value is not MISSING:
            object.__setattr__(self.holder, self.name, value)
            return
        with contextlib.suppress(AttributeError):
            object.__delattr__(self.holder, self.name)


def is_member(descriptor: Any) -> bool:
    """Whether it is one of a class's `__slots__`."""
    return type(descriptor) is MemberDescriptorType


def own_attribute(instance: Any, name: str) -> Any:
    """What an object itself holds under a name, in its `__dict__` or its `__slots__`."""
    member: Any = getattr(type(instance), name, None)
    if is_member(member):
        try:
            return member.__get__(instance)
        except AttributeError:
            return MISSING
    try:
        return object.__getattribute__(instance, "__dict__").get(name, MISSING)
    except AttributeError:
        return MISSING


class Contents(Slot):
    """All the items of a list or a dict."""

    def get(self) -> Any:
        return list(self.holder) if isinstance(self.holder, list) else dict(self.holder)

    def put(self, value: Any) -> None:
        if isinstance(self.holder, list):
            self.holder[:] = value
        else:
            self.holder.clear()
            for key, item in value.items():  # the `update` of a Counter adds
                self.holder[key] = item


class Elements(Slot):
    """All the elements of an array that is not a view."""

    def get(self) -> Any:
        return Tracer(self.holder._node)

    def put(self, value: Any) -> None:
        self.holder.rebind(value.node)


def cells(capturing: Callable[[], Any]) -> dict[str, CellType]:
    """The variables that a function from `syntax.cells_of` mentions."""
    names, closure = capturing.__code__.co_freevars, capturing.__closure__
    return dict(zip(names, closure or (), strict=True))


def variable(capturing: Callable[[], Any]) -> VariableSlot:
    [(name, cell)] = cells(capturing).items()
    return VariableSlot(cell, name)


@hook
class Variables:
    """The function's own variables that a loop or branch assigns.

    Only those that are `kept` matter afterwards, and those `captured` by a function perhaps.
    """

    def __init__(
        self, capturing: Callable[[], Any], kept: tuple[str, ...], captured: tuple[str, ...]
    ) -> None:
        self._capturing, self._kept, self._captured = capturing, kept, captured
        self._extra: list[VariableSlot] = []  # ours, which are all kept

    def adding(self, *extra: VariableSlot) -> "Variables":
        more = copy.copy(self)
        more._extra = [*self._extra, *extra]
        return more

    def _own(self) -> list[VariableSlot]:
        return [VariableSlot(cell, name) for name, cell in cells(self._capturing).items()]

    def all(self) -> list[VariableSlot]:
        return self._own() + self._extra

    def kept(self) -> list[VariableSlot]:
        names = {*self._kept, *self._captured}
        return [slot for slot in self._own() if slot.name in names] + self._extra

    def is_surely_read(self, slot: Slot) -> bool:
        return slot.name in self._kept or slot in self._extra


def no_variables() -> Variables:
    return Variables(lambda: None, (), ())


@hook
def nothing() -> Marker:
    return NOTHING
