"""Which dynamic sizes are known to be equal, at some point of a block."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.ir import types
from pullback.passes.ir.access import Access
from pullback.passes.ir.expr import Expr, Size, as_index, emit
from pullback.passes.ir.slices import join_sizes
from pullback.passes.ir.walk import constant_value, producer


class Axis(NamedTuple):
    """The size of an axis of a tensor or buffer, which no op needs to have asked for."""

    value: Value
    axis: int


Extent: TypeAlias = int | Axis | Value


class Extents:
    """Names equal sizes alike, by the one that was seen first.

    A linalg op is only defined where its operands agree, and is checked before it runs, so from
    there on they are equal.
    """

    def __init__(self, outer: "Extents | None" = None) -> None:
        self._outer = outer
        self._equal: dict[Extent, Extent] = {}
        self._age: dict[Extent, int] = outer._age if outer else {}

    def canonical(self, extent: Extent) -> Extent:
        while not isinstance(extent, int):
            scope: Extents | None = self
            while scope is not None and extent not in scope._equal:
                scope = scope._outer
            earlier = defined_as(extent) if scope is None else scope._equal[extent]
            if earlier is None:
                self._age.setdefault(extent, len(self._age))
                break
            extent = earlier
        return extent

    def shape(self, value: Value) -> list[Extent]:
        return [
            self.canonical(Axis(value, axis)) if size is None else size
            for axis, size in enumerate(types.static_shape(value.type))
        ]

    def unify(self, extents: Iterable[Extent]) -> Extent:
        distinct = {self.canonical(extent) for extent in extents}
        first = min(distinct, key=lambda e: -1 if isinstance(e, int) else self._age[e])
        for extent in distinct - {first}:
            if not isinstance(extent, int):
                self._equal[extent] = first
        return first

    def declare(self, value: Value, shape: Iterable[Extent]) -> None:
        """Records the shape of a new value."""
        sizes = types.static_shape(value.type)
        for axis, extent in enumerate(shape):
            if sizes[axis] is None and extent != Axis(value, axis):
                self._equal[Axis(value, axis)] = extent

    def loops(self, count: int, operands: Iterable[Access]) -> list[Extent]:
        """The trip counts of a linalg op."""
        tied: list[list[Extent]] = [[] for _ in range(count)]
        for value, indices in operands:
            for position, extent in zip(indices, self.shape(value), strict=True):
                if isinstance(position, int):
                    tied[position].append(extent)
        return [self.unify(extents) for extents in tied]


def defined_as(extent: Axis | Value) -> Extent | None:
    """What the op that makes a size, or the tensor that has it, says that it is."""
    if not isinstance(extent, Axis):
        op = producer(extent)
        if op is not None and op.name in traits.SIZE_QUERY and len(op.operands) == 2:
            axis = constant_value(op.operands[1])
            known = isinstance(axis, int) and 0 <= axis < types.rank(op.operands[0].type)
            return Axis(op.operands[0], int(axis or 0)) if known else None
        size = constant_value(extent)
        return size if isinstance(size, int) and size >= 0 else None
    value, axis = extent
    sizes = types.static_shape(value.type)
    if sizes[axis] is not None or (op := producer(value)) is None:
        return sizes[axis]
    later = sizes[axis:].count(None)
    if op.name in traits.ALLOCATION:
        return list(op.operands)[-later]
    if op.name in traits.SLICE:
        stated = join_sizes(op, 1, "static_offsets", "static_sizes")[1]
        return [size for size in stated if not isinstance(size, int)][-later]
    if op.name in traits.CAST and types.rank(op.operands[0].type) == len(sizes):
        return Axis(op.operands[0], axis)
    return None


def as_size(extent: Extent) -> Size:
    """An extent as a number, or as a value at the insertion point."""
    if isinstance(extent, int):
        return extent
    if isinstance(extent, Axis):
        name = "memref.dim" if isinstance(extent.value.type, ir.MemRefType) else "tensor.dim"
        return emit(name, types.index(), [extent.value, as_index(extent.axis)])
    return Expr(extent)


# What a dynamic size is taken to be, where a choice depends on it.
TYPICAL_SIZE = 256


def estimate(extents: Iterable[Extent]) -> int:
    """The number of points in a space."""
    count = 1
    for extent in extents:
        count *= extent if isinstance(extent, int) else TYPICAL_SIZE
    return count


def is_static(extents: Iterable[Extent]) -> bool:
    return all(isinstance(extent, int) for extent in extents)
