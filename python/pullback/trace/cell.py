"""Mutation and aliasing. A traced array is a cell that holds one immutable node at a time."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, Self

from pullback.dialect.errors import BadWrite, Place, user_place
from pullback.trace.graph import Node, current_scope
from pullback.trace.state import DERIVATIVES, in_modes, state

_UNCLEAR = (
    "this array may share memory with one that was written{}; that depends on memory layout or on "
    "the path taken, which a trace cannot know. Call .copy() on one of them first"
)


@dataclass(eq=False)
class View:
    """How a cell follows its base. Without `read` and `write`, it only may share its memory."""

    base: "Cell"
    seen: Node
    read: Callable[[Any], "Cell"] | None
    write: Callable[[Any, Any], "Cell"] | None


class Cell:
    """`frozen` says why writes are refused.

    With rank 0, a cell stands for a Python number if it is `weak`, for an array if it
    `is_ndarray`, and otherwise for a NumPy scalar. One with `labels` stands for a pandas object.
    `order` lists the axes as NumPy would lay them out in memory, outermost first, if that is known.
    `aliases` are the arrays that it may be, depending on a branch or on the trips of a loop.
    """

    __slots__ = (
        *("_node", "_owner", "_spoiled", "_view"),
        *("aliases", "frozen", "is_ndarray", "labels", "order", "weak"),
    )

    def __init__(self, node: Node, *, weak: bool = False, frozen: str | None = None) -> None:
        self._node = node
        self._owner = state.scope
        self._view: View | None = None
        self._spoiled: Place | bool = False
        self.aliases: tuple[Cell, ...] = ()
        self.weak = weak
        self.frozen = frozen
        self.is_ndarray = False
        self.labels: tuple[Hashable, ...] = ()
        self.order: tuple[int, ...] | None = None

    @property
    def is_scalar(self) -> bool:
        """Whether it stands for a number, which unlike an array of rank 0 never changes."""
        return not self._node.shape and not self.is_ndarray

    @property
    def node(self) -> Node:
        """What the array holds now."""
        chain = [self]
        while (view := chain[-1]._view) is not None:
            chain.append(view.base)
        for cell in reversed(chain):
            cell._refresh()
        return self._node

    def _refresh(self) -> None:
        """Catches up with the base, which is up to date."""
        if self._spoiled:
            raise BadWrite(_UNCLEAR.format("" if self._spoiled is True else f" at {self._spoiled}"))
        if (view := self._view) is not None:
            current, scope = view.base._node, self._node.scope
            if current is not view.seen or (scope is not None and not scope.is_running):
                if view.read is None:
                    raise BadWrite(_UNCLEAR.format(""))
                with in_modes(DERIVATIVES):  # the modes that count are those it was made in
                    self._node, view.seen = view.read(view.base).node, current
        self._node.check_visible()

    def copied(self) -> Self:
        """A new array with the same elements, at no cost in the IR."""
        copy = type(self)(self.node, weak=self.weak)
        copy.is_ndarray, copy.labels = self.is_ndarray, self.labels
        return copy

    def as_ndarray(self) -> Self:
        """A new array, which `+=` overwrites even if it has rank 0."""
        array = type(self)(self.node)
        array.is_ndarray = True
        return array

    def through(self, identity: Callable[[Node], Node]) -> Self:
        """The same elements, or the same view of them, passed through an op that keeps values."""
        other = type(self)(identity(self.node), weak=self.weak)
        other.is_ndarray, other.labels, other.order = self.is_ndarray, self.labels, self.order
        if view := self._view:
            other._view, other.frozen = replace(view), self.frozen
            if read := view.read:
                other._view.read = lambda base: read(base).copied().through(identity)
        return other

    def viewing(
        self,
        base: "Cell",
        read: Callable[[Any], "Cell"] | None = None,
        write: Callable[[Any, Any], "Cell"] | None = None,
    ) -> Self:
        """These elements as a view, which is `read(base)` whatever is written to `base`.

        `write(base, new)` returns `base` with the viewed elements replaced; without it the view
        is read-only. With neither, as for a reshape, a write to one array spoils the other.
        """
        view = self.as_ndarray()
        if base.is_scalar:
            return view
        view._view = View(base, base.node, read, write)
        if read and not write:
            view.frozen = "a read-only view; write to a .copy() of it"
        return view

    def assign(self, new: "Cell") -> None:
        """Overwrites every element, with `new` of the same shape and dtype."""
        node, root = new.node, self._writable_root()
        for alias in root.aliases:
            alias._spoil()
        if self is root:
            self.rebind(node)
            return
        view = self._view
        assert view is not None
        if view.write is None:
            if self._owner is not state.scope:
                raise BadWrite(_UNCLEAR.format(""))
            root._spoil()
            self._view, self._node = None, node
            return
        with in_modes(DERIVATIVES):  # the elements that stay keep their derivatives
            view.base.assign(view.write(view.base, new))
        self._node, view.seen = node, view.base.node

    def _writable_root(self) -> "Cell":
        cell = self
        while cell.frozen is None and cell._view is not None:
            cell = cell._view.base
        if cell.frozen is not None:
            raise BadWrite(f"cannot write to {cell.frozen}; write to a .copy()")
        for scope in current_scope().outwards():
            if scope is cell._owner:
                return cell
            if scope.written is None:
                break
        cell.node.check_visible()
        raise BadWrite(
            f"cannot write to an array from outside this {scope.name}; "
            "pass it in and return it, or write to a .copy()"
        )

    def rebind(self, node: Node) -> None:
        """Changes what an array that is no view holds, in a way that its scope can undo."""
        if self._owner is not state.scope and state.scope.written is not None:
            state.scope.written.setdefault(id(self), (self, self._node))
        self._node = node

    def _spoil(self) -> None:
        if not self._spoiled:
            self._spoiled = user_place() or True
            current_scope().trace.spoiled.append(self)

    @property
    def root(self) -> "Cell":
        """The array that owns the elements."""
        cell = self
        while cell._view is not None:
            cell = cell._view.base
        return cell

    def may_be(self, other: "Cell") -> None:
        """Says that two arrays may share memory, so that a write to one spoils the other."""
        a, b = self.root, other.root
        if a is not b and all(alias is not b for alias in a.aliases):
            a.aliases, b.aliases = (*a.aliases, b), (*b.aliases, a)
