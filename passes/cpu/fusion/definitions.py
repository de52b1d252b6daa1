"""Tensors that are known by a formula, and the choice between storing and recomputing them."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.analysis.aliases import base_of
from pullback.passes.analysis.extents import Extent, Extents, as_size, estimate
from pullback.passes.builders import tensors
from pullback.passes.cpu import tuning
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Formula, Has, Source
from pullback.passes.cpu.formulas.reading import MAX_DEPTH, scalar
from pullback.passes.cpu.formulas.rewriting import Ranges, conditions, cost, moved_to, reachable
from pullback.passes.cpu.formulas.writing import Writer
from pullback.passes.cpu.fusion.generics import write_generic
from pullback.passes.cpu.target import target
from pullback.passes.ir import types
from pullback.passes.ir.access import Access
from pullback.passes.ir.slices import cast
from pullback.passes.ir.walk import before, is_used

Element = Callable[[Sequence[Formula]], Formula]


class Readers(NamedTuple):
    """How the elements of a tensor are used."""

    times: float
    """How often each is read: infinitely often, if some op needs the tensor in memory."""
    shifted: bool = False
    """Whether through a slice."""
    compared: bool = False
    """Whether for equality with another element, as the adjoint of a maximum does."""


def is_tiny(shape: Sequence[object]) -> bool:
    sizes = [size for size in shape if isinstance(size, int)]
    return len(sizes) == len(shape) and 0 < math.prod(sizes) <= tuning.TINY_TENSOR


def points(shape: Sequence[object]) -> Iterator[tuple[int, ...]]:
    """The positions in a static shape, in row-major order."""
    return itertools.product(*(range(size) for size in shape if isinstance(size, int)))


def loops_over(shape: Sequence[Extent]) -> list[Formula]:
    """A loop per axis, except that an axis of size 1 has only position 0."""
    return [nodes.index(0) if size == 1 else nodes.loop(d) for d, size in enumerate(shape)]


def ranges_of(shape: Sequence[Extent]) -> Ranges:
    return {d: range(size) for d, size in enumerate(shape) if isinstance(size, int)}


@dataclass(eq=False)
class Definition:
    """A result of `op`: `node` at each position, or else the scalars in `elements`."""

    op: ir.Operation
    value: Value
    shape: list[Extent]
    extents: Extents
    time: int
    node: Formula | None = None
    elements: dict[tuple[int, ...], Formula] = field(default_factory=dict)
    stored: Value | None = None

    @cached_property
    def is_free(self) -> bool:
        """Whether reading it through its formula costs no more than reading it from memory."""
        if self.node is None:
            return True
        if self.node.kind == nodes.LOAD:  # a view, or a gather of whole rows
            return not any(position.has for position in self.node.args[-1:])
        return not self.node.has and self.costs_at_most(1)

    def costs_at_most(self, limit: int) -> bool:
        total = 0
        for count, node in enumerate(reachable([self.node] if self.node else [])):
            total += cost(node)
            if total > limit or count > 16 * (limit + 1):
                return False
        return True


class Definitions:
    """The tensors of one function that are known by a formula.

    A tensor that has to be stored is computed where its op stood, whenever that is decided, so
    no read ever moves past a write.
    """

    def __init__(self, readers: Callable[[Value], Readers]) -> None:
        self._readers = readers
        self._known: dict[Value, Definition] = {}
        self._clock = itertools.count()
        self._overwritten: dict[Value, int] = {}
        self._sources: dict[Formula, frozenset[Value]] = {}
        self.extents = Extents()

    def __contains__(self, value: Value) -> bool:
        return value in self._known

    def get(self, value: Value) -> Definition | None:
        return self._known.get(value)

    def define(
        self, op: ir.Operation, value: Value, shape: Sequence[Extent], element: Element
    ) -> None:
        """Says that `value` holds `element(position)`."""
        shape = [self.extents.canonical(extent) for extent in shape]
        self.extents.declare(value, shape)
        found = Definition(op, value, shape, self.extents, next(self._clock))
        if is_tiny(shape):
            writer = Writer()
            for point in points(shape):
                found.elements[point] = _computed(element([*map(nodes.index, point)]), writer)
            if len(set(found.elements.values())) == 1:
                found.node = next(iter(found.elements.values()))
        else:
            node = element(loops_over(shape))
            visited = all(isinstance(size, int) and size > 0 for size in shape)
            is_splat = not node.loops and (visited or not node.has)
            found.node = _computed(node, Writer()) if is_splat else node
        self._known[value] = found
        if self._must_store(found):
            self._store(found)

    def replace(self, value: Value, stored: Value) -> None:
        """Makes every reader of `value` read the real tensor `stored`."""
        value.replace_all_uses_with(cast(stored, value.type))

    def read(
        self,
        value: Value,
        indices: Sequence[Formula],
        ranges: Ranges | None = None,
        *,
        repeated: bool = False,
    ) -> Formula:
        """An element of any tensor. A `repeated` read visits elements more than once."""
        sizes = types.static_shape(value.type)
        indices = [
            nodes.index(0) if size == 1 else i for i, size in zip(indices, sizes, strict=True)
        ]
        if (found := self._known.get(value)) is None:
            return nodes.load(Source(value), indices)
        if found.node is None:
            if all(position.is_constant for position in indices):
                # A position outside the tensor is one that a check or a choice rules out.
                point = tuple(position.data for position in indices)
                return found.elements.get(point) or nodes.nothing(types.element(value.type))
        elif self.can_inline(found) and (found.is_free or not repeated):
            return moved_to(found.node, indices, ranges)
        return nodes.load(Source(self._store(found)), indices)

    def can_inline(self, found: Definition) -> bool:
        return (found.stored is None or found.is_free) and not self._is_stale(found)

    def in_memory(self, value: Value, *, fresh: bool = False) -> Value:
        """A real tensor for `value`. With `fresh`, one of a single number is built anew."""
        if (found := self._known.get(value)) is None:
            return value
        if fresh and found.node is not None and not found.node.loops and not found.node.has:
            return self._build(found, self.extents)
        return self._store(found)

    def copy(self, value: Value) -> Value:
        """A real tensor for `value` that is no view of another."""
        if (found := self._known.get(value)) is None:
            shape = self.extents.shape(value)
            out = Access.whole(tensors.empty([*map(as_size, shape)], types.element(value.type)))
            element = nodes.load(Source(value), loops_over(shape))
            return write_generic(self.extents, shape, [out], [element], {})[0]
        if found.op.name not in traits.VIEW:
            return self._store(found)
        with before(found.op):
            return self._build(found, found.extents)

    def overwrite(self, value: Value) -> None:
        """Notes that an op updates `value` in place, so that earlier reads must stay earlier."""
        self._overwritten[base_of(value)] = next(self._clock)

    def sources(self, node: Formula) -> frozenset[Value]:
        """The tensors that a formula reads."""
        if not node.has & Has.LOAD:
            return frozenset()
        if (known := self._sources.get(node)) is None:
            own = [base_of(node.data.value)] if node.kind == nodes.LOAD else []
            known = self._sources[node] = frozenset(own).union(*map(self.sources, node.args))
        return known

    def _is_stale(self, found: Definition) -> bool:
        if found.node is None or not self._overwritten:
            return False
        return any(self._overwritten.get(s, -1) > found.time for s in self.sources(found.node))

    def _must_store(self, found: Definition) -> bool:
        node = found.node
        if node is None or found.is_free:
            return False
        if node.depth > MAX_DEPTH // 2 or len(conditions([node])) > tuning.MAX_CHOICES:
            return True
        readers = self._readers(found.value)
        if node.has & Has.GUARD and not is_used(found.value):
            return True  # for its assertion
        # Two copies of a formula may be simplified differently, and then round differently.
        if readers.times <= 1 or readers.times == math.inf or readers.compared:
            return readers.times > 1
        size = estimate(found.shape) * types.width(node.type) // 8
        spare = (
            tuning.RECOMPUTE_COST_SHIFTED
            if readers.shifted and size > target().l2_bytes
            else tuning.RECOMPUTE_COST
        )
        return not found.costs_at_most(max(int(spare / (readers.times - 1)), 3))

    def _store(self, found: Definition) -> Value:
        if found.stored is None:
            with before(found.op):
                view = self._keep_view(found)
                found.stored = self._build(found, found.extents) if view is None else view
        return found.stored

    def _keep_view(self, found: Definition) -> Value | None:
        """The op's own result, if that is a view of something in memory and needs no copy."""
        if found.op.name not in traits.VIEW or found.elements or self._is_stale(found):
            return None
        source = self._known.get(found.op.operands[0])
        if source is not None:
            stored = self._keep_view(source) if source.stored is None else source.stored
            if stored is None:
                return None
            found.op.operands[0] = stored
        return found.value

    def _build(self, found: Definition, extents: Extents) -> Value:
        node, element = found.node, types.element(found.value.type)
        sizes = [as_size(extent) for extent in found.shape]
        if found.op.name == "tensor.empty":
            built = tensors.empty(sizes, element)
        elif node is None:
            static = [size for size in sizes if isinstance(size, int)]
            built = tensors.from_elements(Writer().all(list(found.elements.values())), static)
        elif not node.loops and not node.has:
            built = tensors.full(sizes, Writer()(node))
        else:
            out = Access.whole(tensors.empty(sizes, element))
            built = write_generic(extents, found.shape, [out], [node], {})[0]
        return cast(built, found.value.type)


def _computed(node: Formula, writer: Writer) -> Formula:
    """A formula without loops as a scalar, computed here and now."""
    return node if node.is_constant or node.kind == nodes.VALUE else scalar(writer(node))
