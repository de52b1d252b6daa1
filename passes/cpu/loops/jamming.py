"""Running several trips of an outer loop side by side, as a small matrix product wants.

Their accumulators are independent, which hides latency, and what they all read is loaded once.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pullback.passes.cpu import tuning
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.rewriting import mover
from pullback.passes.cpu.loops.spans import Span
from pullback.passes.cpu.loops.statements import Statement, separating_axes
from pullback.passes.cpu.loops.strategy import Strategy
from pullback.passes.cpu.target import target


class Jam(NamedTuple):
    """Each step of `loop` makes `copies` trips."""

    loop: int
    copies: int

    def body(self, statements: Sequence[Statement]) -> list[Statement]:
        shifts = (nodes.linear([(nodes.loop(self.loop), 1)], k) for k in range(self.copies))
        moves = [mover({self.loop: shifted}) for shifted in shifts]
        return [statement.rewritten(move) for move in moves for statement in statements]


def choose_jam(
    statements: Sequence[Statement], spans: Mapping[int, Span], strategy: Strategy
) -> Jam | None:
    order, axis, width, lanes, cost = strategy
    stores = [store for statement in statements for store in statement.stores]
    if axis is None or cost * width > tuning.JAM_BODY * len(stores):
        return None
    if not all(store.combiner and not store.target.moves_with(order[-1]) for store in stores):
        return None
    sizes = {loop: span.typical for loop, span in spans.items()}
    if sizes[order[-1]] < tuning.JAM_MIN_TERMS or math.prod(sizes.values()) < tuning.JAM_MIN_POINTS:
        return None
    vectors = [load for s in statements for load in s.reads if load.moves_with(axis)]
    registers = len(stores) * math.ceil(lanes / width)
    most = min(target().registers * 3 // 4 // registers, tuning.JAM_COPIES)
    for loop in reversed(order):
        is_apart = loop != axis and all(separating_axes(s.target, loop) for s in stores)
        shares = not all(load.moves_with(loop) for load in vectors)
        if is_apart and shares and (copies := _copies(spans[loop], most)) > 1:
            return Jam(loop, copies)
    return None


def _copies(span: Span, most: int) -> int:
    """Trips that are left over need a nest of their own, so a few less is better than that."""
    most, counts = min(most, span.typical), span.counts or [span.typical]
    even = (n for n in range(most, most // 2, -1) if all(count % n == 0 for count in counts))
    return next(even, most)
