"""The types of Python values, wide enough for all that a variable holds in a loop or a branch.

A kind splits a value into traced arrays, its leaves, and builds one from them. Joining two kinds
gives the first one itself if that already covers the second.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from pullback.frontends.python.constants import (
    fields_of,
    is_number,
    is_ordinary,
    is_same,
    with_fields,
)
from pullback.frontends.python.session import Region, Unmerged, session
from pullback.frontends.python.slots import MISSING, NOTHING
from pullback.trace import layout
from pullback.trace.dtypes import BOOL, INT64, DType
from pullback.trace.graph import Spec
from pullback.trace.polynomials import GREATEST, LEAST
from pullback.trace.primitives import asarray, astype, full, whole_of
from pullback.trace.sizes import describe, same_size
from pullback.trace.tracer import Size, Tracer, is_weak

_FEWEST_ROWS = 64


class Maybe(NamedTuple):
    """In a variable: `value` if the traced flag `has_value`, and else None or MISSING."""

    has_value: Any
    value: Any
    otherwise: Any


class Lost(NamedTuple):
    """In a variable: a value that could not be kept, which is fine until it is read."""

    error: Unmerged


@dataclass(eq=False)
class Stack:
    """As the only item of a list: its first `count` items, stacked leaf by leaf in `buffers`.

    `most` bounds the count, if that is known. It `is_reserved` if a loop has left room for more.
    """

    element: "Kind"
    buffers: list[Tracer]
    count: Size
    capacity: int
    most: int | None
    is_reserved: bool = False


@dataclass(eq=False)
class Unread:
    """As the first item of a list: the `count` items of a captured one, which nothing has read."""

    original: list[Any]
    count: int


def run_of(items: list[Any]) -> Stack | None:
    return items[-1] if items and type(items[-1]) is Stack else None


def unread_of(items: list[Any]) -> list[Unread]:
    return items[:1] if items and type(items[0]) is Unread else []


class Kind:
    def join(self, other: Any, trips: int | None) -> "Kind":
        """`other` is of the same class. `trips` bounds those of a loop, and is 1 for a branch."""
        raise NotImplementedError

    def leaves(self) -> "list[Array]":
        raise NotImplementedError

    def split(self, value: Any) -> list[Tracer]:
        raise NotImplementedError

    def build(self, leaves: Iterator[Tracer], *, inside: bool = False) -> Any:
        """A value, for after the loop or `inside` it."""
        raise NotImplementedError


@dataclass(eq=False)
class Exact(Kind):
    """Always one value. `wider` is the kind of others like it."""

    value: Any
    wider: Kind | None = None

    def __str__(self) -> str:
        if self.value is MISSING:
            return "no value"
        return str(self.wider or ("None" if self.value is None else type(self.value).__name__))

    def leaves(self) -> "list[Array]":
        return []

    def split(self, value: Any) -> list[Tracer]:
        return []

    def build(self, leaves: Iterator[Tracer], *, inside: bool = False) -> Any:
        return self.value


@dataclass(frozen=True, eq=False)
class Array(Kind):
    """An array or a number. A size of None differs from path to path."""

    shape: tuple[Any, ...]
    dtype: DType
    weak: bool = False
    is_ndarray: bool = False
    labels: tuple[Any, ...] = ()

    def __str__(self) -> str:
        return f"{self.dtype}{describe(self.shape) if self.shape else ''}"

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype)

    def join(self, other: "Array", trips: int | None) -> Kind:
        if not self.shape and not other.shape:
            return self._joined_number(other)
        alike = (len(self.shape), self.dtype, self.labels)
        if alike != (len(other.shape), other.dtype, other.labels):
            _clash(self, other)
        shape = []
        for a, b in zip(self.shape, other.shape, strict=True):
            if isinstance(a, int) and isinstance(b, int) and a != b:
                _clash(self, other)
            shape.append(a if a is not None and b is not None and same_size(a, b) else None)
        is_kept = all(a is b for a, b in zip(self.shape, shape, strict=True))
        return self if is_kept else replace(self, shape=tuple(shape))

    def _joined_number(self, other: "Array") -> Kind:
        weak = self.weak and other.weak
        given = (x.dtype.type(0).item() if x.weak and not weak else x.dtype for x in (self, other))
        dtype = np.result_type(*given)
        if dtype.kind == "f" and "f" not in (self.dtype.kind, other.dtype.kind):
            _clash(self, other)
        is_ndarray = self.is_ndarray and other.is_ndarray
        if (dtype, weak, is_ndarray) == (self.dtype, self.weak, self.is_ndarray):
            return self
        return Array((), dtype, weak, is_ndarray)

    def leaves(self) -> "list[Array]":
        return [self]

    def split(self, value: Any) -> list[Tracer]:
        return [value if self.shape else astype(asarray(value), self.dtype)]

    def placeholder(self) -> Tracer:
        return full([0 if size is None else size for size in self.shape], self.dtype.type(0))

    def build(self, leaves: Iterator[Tracer], *, inside: bool = False) -> Any:
        if isinstance(leaf := next(leaves), Tracer):
            leaf.weak, leaf.is_ndarray, leaf.labels = self.weak, self.is_ndarray, self.labels
        return leaf


FLAG, COUNT = Array((), BOOL, weak=True), Array((), INT64, weak=True)


@dataclass(frozen=True, eq=False)
class Tree(Kind):
    """A tuple, a list, a dict or an object, with a child for each of its `keys`."""

    type: type
    keys: tuple[Any, ...]
    children: tuple[Kind, ...]

    def __str__(self) -> str:
        return f"a {self.type.__name__} of {len(self.keys)}"

    def join(self, other: "Tree", trips: int | None) -> Kind:
        if (self.type, self.keys) != (other.type, other.keys):
            _clash(self, other)
        pairs = zip(self.children, other.children, strict=True)
        children = tuple(join(a, b, trips) for a, b in pairs)
        return self if children == self.children else replace(self, children=children)

    def leaves(self) -> list[Array]:
        return [leaf for child in self.children for leaf in child.leaves()]

    def split(self, value: Any) -> list[Tracer]:
        pairs = zip(self.children, _children(_sealed(value)).values(), strict=True)
        return [leaf for child, item in pairs for leaf in split(child, item)]

    def build(self, leaves: Iterator[Tracer], *, inside: bool = False) -> Any:
        items = [child.build(leaves, inside=inside) for child in self.children]
        return _sealed(self.holding(items))

    def holding(self, items: list[Any]) -> Any:
        if issubclass(self.type, tuple):
            return tuple.__new__(self.type, items)
        named = zip(self.keys, items, strict=True)
        if self.type in (list, dict):
            return items if self.type is list else dict(named)
        return with_fields(self.type, named)


def _sealed(container: Any) -> Any:
    """A container that is split or built has a twin, which a write to it would not reach."""
    if not isinstance(container, tuple):
        session().sealed[id(container)] = session().bear(container)
    return container


def _children(value: Any) -> dict[Any, Any]:
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else fields_of(value)


@dataclass(frozen=True, eq=False)
class Optional(Kind):
    """What a `Maybe` holds."""

    present: Kind
    otherwise: Any

    def __str__(self) -> str:
        return f"perhaps {self.present}"

    def join(self, other: "Optional", trips: int | None) -> Kind:
        present = join(self.present, other.present, trips)
        if self.otherwise is not other.otherwise:
            # Where the variable is None, a read of it is left to a slower tier, as if it had none.
            return Optional(present, MISSING) if self.otherwise is None else self._with(present)
        return self._with(present)

    def _with(self, present: Kind) -> Kind:
        return self if present is self.present else replace(self, present=present)

    def leaves(self) -> list[Array]:
        return [FLAG, *self.present.leaves()]

    def split(self, value: Any) -> list[Tracer]:
        if not isinstance(value, Maybe):
            is_absent = value is MISSING or value is None
            value = Maybe(not is_absent, NOTHING if is_absent else value, None)
        return [asarray(value.has_value), *split(self.present, value.value)]

    def build(self, leaves: Iterator[Tracer], *, inside: bool = False) -> Any:
        has_value, value = FLAG.build(leaves), self.present.build(leaves, inside=inside)
        return value if has_value is True else Maybe(has_value, value, self.otherwise)


@dataclass(frozen=True, eq=False)
class ListKind(Kind):
    """A list as a `Stack`. It has at most `first` items, and each trip adds at most `growth`."""

    element: Kind
    first: int | None
    growth: int | None = 0
    trips: int | None = 1
    least_capacity: int = 0
    is_reserved: bool = False
    unread: tuple[Unread, ...] = ()

    def __str__(self) -> str:
        return f"a list of {self.element}"

    @property
    def most(self) -> int | None:
        if self.first is None or self.growth is None or (self.growth and self.trips is None):
            return None
        return self.first + self.growth * (self.trips or 0)

    @property
    def capacity(self) -> int:
        if (wanted := self.most) is None:
            size = sum(int(np.prod(leaf.shape)) for leaf in self.element.leaves())
            wanted = session().plan.room // min(max(size, 1), 2**16 // _FEWEST_ROWS)
        return self.least_capacity if self.is_reserved else max(wanted, self.least_capacity, 1)

    def join(self, other: "ListKind", trips: int | None) -> Kind:
        if self.unread != other.unread:
            _clash(self, other)
        element = _stackable(join(self.element, other.element, trips=1))
        growth = None
        if self.first is not None and self.growth is not None and other.most is not None:
            growth = max(self.growth, other.most - self.first)
        is_reserved = self.is_reserved or (other.is_reserved and trips == 1)
        is_alike = (element, growth, is_reserved) == (self.element, self.growth, self.is_reserved)
        if is_alike and other.least_capacity <= self.capacity:
            return self
        least = max(self.least_capacity, other.least_capacity)
        return ListKind(element, self.first, growth, trips, least, is_reserved, self.unread)

    def leaves(self) -> list[Array]:
        capacity = self.capacity
        return [COUNT, *(Array((capacity, *x.shape), x.dtype) for x in self.element.leaves())]

    def split(self, value: Any) -> list[Tracer]:
        items = _sealed(value)[len(self.unread) :]
        run = refitted(run_of(items) or stacked(items, self.element), self.element, self.capacity)
        return [asarray(run.count), *run.buffers]

    def build(self, leaves: Iterator[Tracer], *, inside: bool = False) -> Any:
        count, *buffers = (leaf.build(leaves) for leaf in self.leaves())
        most, is_reserved = self.first if inside else self.most, self.is_reserved or inside
        most = count if isinstance(count, int) and not is_reserved else most
        run = Stack(self.element, buffers, count, self.capacity, most, is_reserved)
        return _sealed([*self.unread, run])


def stacked(items: Sequence[Any], element: Kind) -> Stack:
    """Items that are all of a kind."""
    if isinstance(element, Array) and all(map(is_number, items)):
        buffers = [asarray(np.array(items, element.dtype))]
    elif not items:
        buffers = [full((0, *leaf.shape), leaf.dtype.type(0)) for leaf in element.leaves()]
    else:
        columns = zip(*(split(element, item) for item in items), strict=True)
        buffers = [linked(_stack(column), column) for column in columns]
    return Stack(element, buffers, len(items), len(items), len(items))


def _stack(column: Sequence[Tracer]) -> Tracer:
    nodes = [leaf.node for leaf in column]
    if all(node.value is not None and not node.depends for node in nodes):
        return asarray(np.stack([node.value for node in nodes]))  # type: ignore[misc]
    if (whole := whole_of(column)) is not None:
        return whole
    return layout.concat([layout.reshape(leaf, (1, *leaf.shape)) for leaf in column], 0)


def linked(copy: Tracer, originals: Sequence[Tracer]) -> Tracer:
    """`copy`, as the arrays that it stands for. A write to one side spoils the other."""
    for original in originals:
        if not original.is_scalar:
            for cell in (original.root, *original.root.aliases):
                copy.may_be(cell)
    return copy


def refitted(run: Stack, element: Kind, capacity: int) -> Stack:
    """The same items, as a wider kind and with more room."""
    buffers = []
    if not run.element.leaves():
        run = replace(run, buffers=stacked([], element).buffers)
    for old, leaf in zip(run.buffers, element.leaves(), strict=True):
        new = astype(old, leaf.dtype)
        if not all(map(same_size, new.shape, shape := (capacity, *leaf.shape))):
            box = [layout.Window(0, size) for size in new.shape]
            new = layout.write_box(full(shape, leaf.dtype.type(0)), box, new)
        buffers.append(new if new is old else succeeding(new, old))
    return replace(run, element=element, buffers=buffers, capacity=capacity)


def succeeding(new: Tracer, old: Tracer) -> Tracer:
    """`new`, as a buffer that stands for all that `old` does."""
    for alias in old.aliases:
        new.may_be(alias)
    return new


def _clash(a: Kind, b: Kind) -> NoReturn:
    raise Unmerged(f"is {a} on one path, and {b} on another")


def kind_of(value: Any, region: Region | None = None, seen: set[int] | None = None) -> Kind:
    """The narrowest kind of a value, as it is seen from outside `region`."""
    if isinstance(value, Tracer):
        shape = tuple(None if region and region.owns(size) else size for size in value.shape)
        kind = Array(shape, value.dtype, value.weak, value.is_ndarray and not shape, value.labels)
        inner = value._node.scope if value.is_scalar else value._owner
        return kind if region and inner is region else Exact(value, kind)
    if is_number(value) and (type(value) is not int or LEAST <= value <= GREATEST):
        return Exact(value, Array((), np.asarray(value).dtype, is_weak(value)))
    if isinstance(value, Lost):
        return Exact(value)
    seen = set() if seen is None else seen
    if isinstance(value, Maybe):
        return Optional(kind_of(value.value, region, seen), value.otherwise)
    if not isinstance(value, tuple):
        if id(value) in seen or not _is_container(value):
            return Exact(value)
        seen.add(id(value))
    kind_ = contents_kind(value, region, seen)
    is_new = isinstance(value, tuple) or (region and session().is_born(value, region.start))
    return kind_ if is_new else Exact(value, kind_)


def _is_container(value: Any) -> bool:
    kind = type(value)
    if kind in (list, dict):
        return True
    return is_ordinary(kind) and session().is_born(value) and bool(fields_of(value))


def contents_kind(value: Any, region: Region | None, seen: set[int] | None = None) -> Kind:
    """The kind of other containers that hold the same."""
    if isinstance(value, list) and (run := run_of(value)):
        unread = tuple(unread_of(value))
        return ListKind(run.element, run.most, 0, 1, run.capacity, run.is_reserved, unread)
    children = _children(value)
    kinds = tuple(kind_of(child, region, seen) for child in children.values())
    return Tree(type(value), tuple(children), kinds)


def join(a: Kind, b: Kind, trips: int | None, *, may_be_absent: bool = False) -> Kind:
    """The kind that covers two. Only a variable `may_be_absent`, since its reads are checked."""
    if isinstance(b, Exact) and b.value is NOTHING:
        return a
    if isinstance(a, Exact) and a.value is NOTHING:
        return b
    if isinstance(a, Exact) and isinstance(b, Exact) and is_same(a.value, b.value):
        return a
    if may_be_absent and any(isinstance(x, Optional) or _is_absent(x) for x in (a, b)):
        a, b = _optional(a, b), _optional(b, a)
    x, y = _wider(a), _wider(b)
    if _is_list(x) and _is_list(y) and not _have_one_length(x, y):
        x, y = _as_rows(x), _as_rows(y)
    if type(x) is not type(y) or isinstance(x, Exact):
        _clash(a, b)
    return x.join(y, trips)


def _is_absent(kind: Kind) -> bool:
    return isinstance(kind, Exact) and (kind.value is None or kind.value is MISSING)


def _optional(kind: Kind, other: Kind) -> Kind:
    if isinstance(kind, Optional):
        return kind
    if isinstance(kind, Exact) and _is_absent(kind):
        return Optional(Exact(NOTHING), kind.value)
    return Optional(kind, other.otherwise if isinstance(other, Optional) else other.value)  # type: ignore[attr-defined]


def _wider(kind: Kind) -> Kind:
    return kind.wider if isinstance(kind, Exact) and kind.wider else kind


def _is_list(kind: Kind) -> bool:
    return isinstance(kind, ListKind) or (isinstance(kind, Tree) and kind.type is list)


def _have_one_length(a: Kind, b: Kind) -> bool:
    return isinstance(a, Tree) and isinstance(b, Tree) and a.keys == b.keys


def _as_rows(kind: Any) -> ListKind:
    if isinstance(kind, ListKind):
        return kind
    items = [*kind.children]
    unread = unread_of([getattr(item, "value", None) for item in items[:1]])
    items = items[len(unread) :]
    return ListKind(common_kind(items), len(items), unread=tuple(unread))


def common_kind(kinds: Sequence[Kind]) -> Kind:
    """The kind of the elements of a `Stack` that can hold all of these."""
    element: Kind = Exact(NOTHING)
    for kind in kinds:
        if (joined := join(element, kind, trips=1)) is not element:
            element = _stackable(joined)
    return element


def _stackable(kind: Kind) -> Kind:
    """The kind with a leaf for each number and array, so that a wider one has the same leaves."""
    kind = _wider(kind)
    if isinstance(kind, Tree):
        children = tuple(map(_stackable, kind.children))
        return kind if children == kind.children else replace(kind, children=children)
    if isinstance(kind, Array) and not all(isinstance(size, int) for size in kind.shape):
        raise Unmerged("holds arrays whose sizes are not known")
    return kind


def split(kind: Kind, value: Any) -> list[Tracer]:
    if value is NOTHING:
        return [leaf.placeholder() for leaf in kind.leaves()]
    return kind.split(value)
