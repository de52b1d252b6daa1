"""Choosing, for one loop nest, the order of its loops and which of them fills vectors."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pullback.passes.cpu import tuning
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Formula
from pullback.passes.cpu.formulas.rewriting import cost, reachable
from pullback.passes.cpu.loops.buffers import memory_stride
from pullback.passes.cpu.loops.spans import Span
from pullback.passes.cpu.loops.statements import Statement, separating_axes
from pullback.passes.cpu.loops.vectors import vector_stride
from pullback.passes.cpu.target import target
from pullback.passes.ir import types


class Strategy(NamedTuple):
    """Loops from the outermost. `axis` takes `lanes` trips at a time, `width` to a register."""

    order: list[int]
    axis: int | None = None
    width: int = 1
    lanes: int = 1
    cost: float = 0
    """About how many instructions a point then takes."""


def choose_strategy(statements: Sequence[Statement], spans: Mapping[int, Span]) -> Strategy:
    model = _Model(statements, spans)
    vectors = (model.along(axis) for axis in reversed(list(spans)) if model.allows(axis))
    return min([model.in_scalars(), *vectors], key=lambda strategy: strategy.cost)


def register_width(everything: Sequence[Formula]) -> int:
    """The lanes of one register, for the narrowest floats that are computed."""
    floats = {types.width(node.type) for node in everything if types.is_float(node.type)}
    widths = floats or {types.width(node.type) for node in everything if node.kind == nodes.LOAD}
    return target().vector_bytes * 8 // max(min(widths, default=64), 32)


def splits_at(condition: Formula, axis: int) -> bool:
    """Whether a condition changes only at one position along a loop, known before it starts."""
    return (
        condition.kind == nodes.NEGATIVE
        and not condition.has
        and nodes.stride(condition.args[0], axis) in (1, -1)
    )


class _Model:
    """Counts the instructions of a nest."""

    def __init__(self, statements: Sequence[Statement], spans: Mapping[int, Span]) -> None:
        self.statements, self.spans = statements, spans
        self.is_ordered = any(statement.ordered for statement in statements)
        stores = [store for statement in statements for store in statement.stores]
        self.targets = {store.target for store in stores}
        self.totals = [store.target for store in stores if store.combiner]
        self.stored = [store.target for store in stores if store.kept and not store.combiner]
        everything = list(reachable(store.value for store in stores))
        self.loads = [n for n in everything if n.kind == nodes.LOAD and n not in self.targets]
        self.choices = [node for node in everything if node.kind == nodes.CHOOSE]
        arithmetic = sum(cost(node) for node in everything if node.kind != nodes.LOAD)
        self.body = arithmetic + len(self.loads) + len(self.stored) + len(self.totals) + 1
        self.width = register_width([*everything, *self.targets])

    def allows(self, axis: int) -> bool:
        return all(
            (not statement.ordered or separating_axes(place, axis))
            and all(nodes.stride(index, axis) is not None for index in place.args)
            for statement in self.statements
            for place in statement.writes
        )

    def in_scalars(self) -> Strategy:
        order = list(self.spans)
        trips = {loop: span.typical for loop, span in self.spans.items()}
        flushes = sum(2 / _between_flushes(place, order, trips) for place in self.totals)
        return Strategy(order, cost=self.body + flushes)

    def along(self, axis: int) -> Strategy:
        order, points = self._order(axis), self.spans[axis].typical
        edges = len({c.args[0] for c in self.choices if splits_at(c.args[0], axis)})
        vectors = min(math.ceil(points / self.width) + edges, points)
        trips = {loop: span.typical for loop, span in self.spans.items()} | {axis: vectors}
        flushes = sum(
            (2 + 2 * self._by_lane(place, axis) if place.moves_with(axis) else tuning.ACROSS_LANES)
            / _between_flushes(place, order, trips)
            for place in self.totals
        )
        scattered = self._scattered(axis, order[-1])
        total = vectors * (self.body + flushes) + points / self.width * scattered + 2
        return Strategy(order, axis, self.width, self._lanes(axis, scattered), total / points)

    def _by_lane(self, access: Formula, axis: int) -> int:
        """The extra instructions of an access that has to be made one lane at a time."""
        return 2 * self.width * (access.moves_with(axis) and vector_stride(access, axis) != 1)

    def _scattered(self, axis: int, innermost: int) -> int:
        """The extra instructions per vector, for what is not contiguous."""
        extra = sum(self._by_lane(place, axis) for place in self.stored)
        for load in self.loads:
            step = vector_stride(load, axis)
            if not load.moves_with(innermost) or step in (0, 1):
                continue
            is_shuffled = step is not None and abs(step) <= tuning.MAX_SHUFFLED_STRIDE
            extra += abs(step or 0) + 1 if is_shuffled else self._by_lane(load, axis)
        for choice in self.choices:
            if choice.args[0].moves_with(axis) and not splits_at(choice.args[0], axis):
                extra += self.width * sum(map(cost, reachable([choice])))
        return extra

    def _order(self, axis: int) -> list[int]:
        others = [loop for loop in self.spans if loop != axis]
        if any(choice.args[0].moves_with(axis) for choice in self.choices):
            return [*others, axis]
        reduced = [d for d in others if not any(place.moves_with(d) for place in self.targets)]
        inside: list[int] = []
        if reduced and any(place.moves_with(axis) for place in self.targets):
            inside = reduced  # so that the accumulators stay in registers
        elif not reduced and not self.totals and not self.is_ordered:
            inside = [loop for loop in others if self._is_transposed(loop, axis)]
        outside = sorted((d for d in others if d not in inside), key=reduced.__contains__)
        if self.is_ordered and [*outside, *inside] != others:
            return [*others, axis]
        return [*outside, axis, *inside]

    def _is_transposed(self, loop: int, axis: int) -> bool:
        """Whether a short loop runs along the cache lines of an access that vectors run across."""
        return self.spans[loop].typical <= tuning.TRANSPOSED_TRIPS and any(
            memory_stride(access, loop) == 1 and memory_stride(access, axis) not in (0, 1, -1)
            for access in (*self.loads, *self.targets)
        )

    def _lanes(self, axis: int, scattered: int) -> int:
        """Several registers to a value hide latency, but cost compile time."""
        span, width = self.spans[axis], self.width
        by_lane = scattered or any(self._by_lane(place, axis) for place in self.totals)
        if (
            by_lane
            or self.body > tuning.HEAVY_BODY
            or (not self.totals and len(self.loads) > tuning.MANY_LOADS)
        ):
            return width
        most = 4 if self.totals and self.body <= tuning.LIGHT_BODY else 2
        while most > 1 and most * len(self.totals) > target().registers * 3 // 4:
            most //= 2
        needed = math.ceil(span.typical / width)
        return width * min(most, 1 << (needed - 1).bit_length())


def _between_flushes(place: Formula, order: Sequence[int], trips: Mapping[int, int]) -> int:
    """How many terms an accumulator gathers in a register, before it goes to memory."""
    count = 1
    for loop in reversed(order):
        if place.moves_with(loop):
            break
        count *= trips[loop]
    return count
