"""Choosing, for one loop nest, the order of its loops and which of them fills vectors."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Node
from pullback.passes.cpu.formulas.rewriting import cost, reachable
from pullback.passes.cpu.loops.buffers import memory_stride
from pullback.passes.cpu.loops.spans import Span
from pullback.passes.cpu.loops.statements import Statement, separating_axes
from pullback.passes.cpu.loops.vectors import MAX_SHUFFLED_STRIDE, vector_stride
from pullback.passes.cpu.target import target
from pullback.passes.support import types

_ACROSS_LANES = 10  # the instructions that combine the lanes of an accumulator


class Strategy(NamedTuple):
    """Loops from the outermost. `axis` takes `lanes` trips at a time, `width` to a register."""

    order: list[int]
    axis: int | None = None
    width: int = 1
    lanes: int = 1


def register_width(everything: Sequence[Node]) -> int:
    """The lanes of one register, for the narrowest floats that are computed."""
    floats = {types.width(node.type) for node in everything if types.is_float(node.type)}
    widths = floats or {types.width(node.type) for node in everything if node.kind == nodes.LOAD}
    return target().vector_bytes * 8 // max(min(widths, default=64), 32)


def splits_at(condition: Node, axis: int) -> bool:
    """Whether a condition changes only at one position along a loop, known before it starts."""
    return (
        condition.kind == nodes.NEGATIVE
        and not condition.has
        and nodes.stride(condition.args[0], axis) in (1, -1)
    )


class _Nest:
    def __init__(self, statements: Sequence[Statement], spans: Mapping[int, Span]) -> None:
        self.statements, self.spans = statements, spans
        self.stores = [store for statement in statements for store in statement.stores]
        self.targets = {store.target for store in self.stores}
        everything = list(reachable(store.value for store in self.stores))
        self.loads = [
            node for node in everything if node.kind == nodes.LOAD and node not in self.targets
        ]
        self.choices = [node for node in everything if node.kind == nodes.CHOOSE]
        self.arithmetic = sum(cost(node) for node in everything if node.kind != nodes.LOAD)
        self.width = register_width([*everything, *self.targets])

    def allows(self, axis: int) -> bool:
        for statement in self.statements:
            for place in statement.writes:
                if statement.ordered and not separating_axes(place, axis):
                    return False
                if any(nodes.stride(index, axis) is None for index in place.args):
                    return False
        return True

    def scattered(self, axis: int) -> int:
        """The extra instructions per vector, for accesses that are not contiguous."""
        extra = 0
        for load in self.loads:
            step = vector_stride(load, axis)
            if step is None or abs(step) > MAX_SHUFFLED_STRIDE:
                extra += 2 * self.width * load.moves_with(axis)
            elif step not in (0, 1):
                extra += abs(step) + 1
        for store in self.stores:
            if (
                store.kept
                and store.target.moves_with(axis)
                and vector_stride(store.target, axis) != 1
            ):
                extra += 2 * self.width
        for choice in self.choices:
            if choice.args[0].moves_with(axis) and not splits_at(choice.args[0], axis):
                extra += self.width * sum(map(cost, reachable([choice])))
        return extra

    @property
    def scalar_cost(self) -> int:
        return self.arithmetic + len(self.loads) + sum(store.kept for store in self.stores) + 1

    def vector_cost(self, axis: int) -> float:
        """The instructions per point, with vectors along `axis`."""
        trips = self.spans[axis].typical
        edges = len({c.args[0] for c in self.choices if splits_at(c.args[0], axis)})
        vectors = min(math.ceil(trips / self.width) + edges, trips)
        total = vectors * self.scalar_cost + trips / self.width * self.scattered(axis) + 2
        for store in self.stores:
            if store.combiner and not store.target.moves_with(axis):
                others = (
                    s.typical
                    for d, s in self.spans.items()
                    if d != axis and not store.target.moves_with(d)
                )
                total += _ACROSS_LANES / math.prod(others)
        return total / trips

    def order(self, axis: int) -> list[int]:
        others = [loop for loop in self.spans if loop != axis]
        if any(choice.args[0].moves_with(axis) for choice in self.choices):
            return [*others, axis]
        reduced = [d for d in others if not any(place.moves_with(d) for place in self.targets)]
        if reduced and any(place.moves_with(axis) for place in self.targets):
            inside = reduced  # so that the accumulators stay in registers
        elif reduced:
            return [*(d for d in others if d not in reduced), *reduced, axis]
        else:  # a transposed access uses up each cache line while it has it
            strided = [
                a for a in (*self.loads, *self.targets) if memory_stride(a, axis) not in (0, 1, -1)
            ]
            inside = [
                d
                for d in others
                if self.spans[d].typical <= 32 and any(memory_stride(a, d) == 1 for a in strided)
            ]
            if any(
                statement.ordered or store.combiner
                for statement in self.statements
                for store in statement.stores
            ):
                inside = []
        return [*(d for d in others if d not in inside), axis, *inside]

    def registers(self, axis: int) -> int:
        """How many registers each value takes. Several hide latency, but cost compile time."""
        if self.scattered(axis):
            return 1
        is_light_reduction = self.scalar_cost <= 24 and any(s.combiner for s in self.stores)
        most = 4 if is_light_reduction else 2 if self.scalar_cost <= 160 else 1
        span = self.spans[axis]
        most = min(most, max(span.typical // self.width, 1))
        usual = span.counts[0] if span.counts else 0
        return next((n for n in range(most, most // 2, -1) if usual % (n * self.width) == 0), most)


def choose_strategy(statements: Sequence[Statement], spans: Mapping[int, Span]) -> Strategy:
    nest = _Nest(statements, spans)
    costs = {axis: nest.vector_cost(axis) for axis in reversed(list(spans)) if nest.allows(axis)}
    axis = min(costs, key=costs.__getitem__, default=None)
    if axis is None or costs[axis] >= nest.scalar_cost:
        return Strategy(list(spans))
    order = nest.order(axis)
    if any(statement.ordered for statement in statements) and [d for d in order if d != axis] != [
        d for d in spans if d != axis
    ]:
        order = [*(d for d in spans if d != axis), axis]
    return Strategy(order, axis, nest.width, nest.width * nest.registers(axis))
