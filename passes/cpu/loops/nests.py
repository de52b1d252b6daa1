"""Writing the loops of statements that share all of them."""

import itertools
import math
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import and_
from typing import TypeAlias

from pullback.dialect.masks import Mask
from pullback.passes.cpu import tuning
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Formula, Has
from pullback.passes.cpu.formulas.reading import scalar
from pullback.passes.cpu.formulas.rewriting import conditions, rewriter
from pullback.passes.cpu.loops.accumulators import (
    add_term,
    empty_accumulator,
    flush,
    terms_of,
    total_of,
)
from pullback.passes.cpu.loops.choices import choose_rows
from pullback.passes.cpu.loops.jamming import choose_jam
from pullback.passes.cpu.loops.masks import by_register, if_in_doubt, nan_tests
from pullback.passes.cpu.loops.spans import Span, add, carrying, remainder
from pullback.passes.cpu.loops.statements import Statement
from pullback.passes.cpu.loops.strategy import Strategy, choose_strategy, splits_at
from pullback.passes.cpu.loops.vectors import VectorWriter, lanes_of
from pullback.passes.ir import types
from pullback.passes.ir.control import branch
from pullback.passes.ir.expr import Expr, as_index, compare, select

# An f32 sum with more terms to a lane is taken in blocks, which are added in f64.
_MAX_TERMS, _TERMS_PER_BLOCK = 256, 64

Body: TypeAlias = Sequence[Statement]
Key: TypeAlias = tuple[int, int]  # a statement of the body, and one of its stores
Accumulators: TypeAlias = dict[Key, Expr]
_CURSOR: Key = (-1, -1)  # carried beside the accumulators, by a loop over pieces


def write_nest(
    writer: VectorWriter, body: Body, spans: Mapping[int, Span], strategy: Strategy | None = None
) -> None:
    """Runs `body` over `spans`."""
    strategy = strategy or choose_strategy(body, spans)
    if strategy.axis is not None:
        body = choose_rows(body, strategy.axis)
    if jam := choose_jam(body, spans, strategy):
        whole, left_over = spans[jam.loop].split(jam.copies)
        jammed, spans = jam.body(body), {**spans, jam.loop: left_over}
        with writer.scope():
            nest = _NestWriter(jammed, {**spans, jam.loop: whole}, strategy, {jam.loop: jam.copies})
            nest.level(0, writer, jammed, {})
        if left_over.counts == (0,):
            return
    _NestWriter(body, spans, strategy, {}).level(0, writer, body, {})


class _NestWriter:
    """Each method writes the loop at `level` and all inside it, and returns the accumulators."""

    def __init__(
        self, body: Body, spans: Mapping[int, Span], strategy: Strategy, steps: Mapping[int, int]
    ) -> None:
        self.order, self.axis, self.width, self.lanes, _ = strategy
        self.steps = [self.lanes if d == self.axis else steps.get(d, 1) for d in self.order]
        self.spans = [spans[loop] for loop in self.order]
        self.reductions = {
            (i, k): store
            for i, statement in enumerate(body)
            for k, store in enumerate(statement.stores)
            if store.combiner
        }

    def level(
        self, level: int, writer: VectorWriter, body: Body, outer: Accumulators
    ) -> Accumulators:
        if level == len(self.order):
            return _write_point(writer, body, outer)
        # A reduction lives in a register from the first level below which its target stays put.
        opened = {
            key: store
            for key, store in self.reductions.items()
            if key not in outer and not any(map(store.target.moves_with, self.order[level:]))
        }
        lanes = self.lanes if self.axis in self.order[level:] else writer.lanes
        state = outer | {key: empty_accumulator(store, lanes) for key, store in opened.items()}
        _hoist(writer, body, self.order[level:])
        state = self._sums(level, writer, body, state, opened)
        for key, store in opened.items():
            flush(writer, store, state.pop(key))
        return state

    def _sums(
        self,
        level: int,
        writer: VectorWriter,
        body: Body,
        state: Accumulators,
        opened: Container[Key],
    ) -> Accumulators:
        """Sums a derivative's products without their masks, and again if that may have mattered."""
        written = {place.data.value for statement in body for place in statement.writes}
        repeatable = [
            i
            for i, statement in enumerate(body)
            if all((i, k) in opened for k in range(len(statement.stores)))
            and written.isdisjoint(load.data.value for load in statement.reads)
        ]
        masks = {
            (i, k): mask
            for i in repeatable
            for k, store in enumerate(body[i].stores)
            if store.combiner == "arith.addf" and (mask := nodes.mask_of(store.value)) is not None
        }
        if not masks:
            return self._multiples(level, writer, body, state)
        keys = [key for key in state if key[0] in repeatable]

        def totals(sums: Accumulators) -> list[Expr]:
            return [total_of(writer, self.reductions[key], sums[key]) for key in keys]

        def careful() -> list[Expr]:
            alone = [s if i in repeatable else replace(s, stores=[]) for i, s in enumerate(body)]
            with writer.scope():
                return totals(self._blocks(level, writer, alone, {key: state[key] for key in keys}))

        unmasked = [s.unmasked() if i in repeatable else s for i, s in enumerate(body)]
        with writer.scope():
            sums = self._multiples(level, writer, unmasked, state)
        fast = totals(sums)
        masked = [(x, masks[key]) for key, x in zip(keys, fast, strict=True) if key in masks]
        signed = [total for total, mask in masked if Mask.SIGNED_RESULT in mask]
        doubts = nan_tests([total for total, mask in masked if Mask.SIGNED_RESULT not in mask])
        doubts += [compare("ueq", part, 0) for total in signed for part in by_register(total)]
        return sums | dict(zip(keys, if_in_doubt(doubts, careful, fast), strict=True))

    def _multiples(
        self, level: int, writer: VectorWriter, body: Body, state: Accumulators
    ) -> Accumulators:
        """Adds a multiple of a row without a mask, if the one factor is neither 0 nor infinite."""
        loop = self.order[level]
        terms = (store.increment() for statement in body for store in statement.stores)
        is_row = loop == self.axis and level == len(self.order) - 1 > 0
        factors = {term: x for term in terms if is_row and term and (x := _one_factor(term, loop))}
        if not factors:
            return self._blocks(level, writer, body, state)

        def run(statements: Body) -> list[Expr]:
            with writer.scope():
                return [*self._blocks(level, writer, statements, state).values()]

        unmask = rewriter({term: nodes.unmasked(term) for term in factors}, lambda _: True)
        sizes = map(abs, writer.all([*factors.values()]))
        are_regular = reduce(and_, ((size > 0) & (size < math.inf) for size in sizes))
        plain = [statement.rewritten(unmask) for statement in body]
        results = branch(are_regular, lambda: run(plain), lambda: run(body))
        return dict(zip(state, results, strict=True))

    def _blocks(
        self, level: int, writer: VectorWriter, body: Body, state: Accumulators
    ) -> Accumulators:
        """Keeps the rounding error of long f32 sums from growing with their length."""
        span, sums = self.spans[level], [key for key in state if self.reductions[key].is_f32_sum]
        is_short = self._terms(level) <= _MAX_TERMS
        if all(state[key].element == types.f32() for key in sums) and (is_short or not sums):
            return self._pieces(level, writer, body, state, span)
        state = state | {key: state[key].astype(types.f64()) for key in sums}
        if (inner := self._terms(level + 1)) > _MAX_TERMS:
            return self._pieces(level, writer, body, state, span)
        length = max(int(_TERMS_PER_BLOCK / inner), 1) * self.steps[level]

        def block(offset: Expr, state: Accumulators) -> Accumulators:
            fresh = {k: empty_accumulator(self.reductions[k], lanes_of(state[k])) for k in sums}
            after = self._pieces(level, writer, body, state | fresh, span.part(offset, length))
            return after | {key: state[key] + after[key].astype(types.f64()) for key in sums}

        return carrying(0, span.trips, length, state, block)

    def _terms(self, level: int) -> float:
        """At most how many terms the loops from `level` inwards add to one lane."""
        return math.prod(
            math.ceil(max(span.counts) / self.steps[k]) if span.counts else math.inf
            for k, span in enumerate(self.spans[level:], level)
        )

    def _pieces(
        self, level: int, writer: VectorWriter, body: Body, state: Accumulators, span: Span
    ) -> Accumulators:
        """Runs the vector loop in pieces, within which each choice goes one way in all lanes."""
        axis, (start, count, *_) = self.order[level], span
        if axis != self.axis:
            trip = self._trip(level, writer, body, 1)
            return carrying(start, count, self.steps[level], state, trip)
        tests = conditions(store.value for statement in body for store in statement.stores)
        edges = {test: _edge(test, axis) for test in tests if splits_at(test, axis)}
        if not edges:
            return self._vectors(level, writer, body, state, span)
        is_static = all(edge.is_constant for edge in edges.values())
        if isinstance(start, int) and isinstance(count, int) and is_static:
            inside = {edge.data for edge in edges.values() if start < edge.data < start + count}
            if len(inside) < tuning.MAX_PIECES:
                for low, high in itertools.pairwise(sorted({start, start + count, *inside})):
                    settle = rewriter({}, lambda _: False, {axis: range(low, high)})
                    piece = [statement.rewritten(settle) for statement in body]
                    part = Span(low, high - low, high - low)
                    state = self._vectors(level, writer, piece, state, part)
                return state
        limits = writer.all(list(dict.fromkeys(edges.values())))

        def next_piece(_: Expr, state: Accumulators) -> Accumulators:
            low, high = state.pop(_CURSOR), as_index(add(start, count))
            for limit in limits:
                high = select((limit > low) & (limit < high), limit, high)
            there = writer.at(axis, low, 1)
            outcomes = {test: scalar(there(test)) for test in edges}
            settle = rewriter(outcomes, lambda node: node.has & Has.CHOICE)
            piece = [statement.rewritten(settle) for statement in body]
            part = Span(low, high - low, span.typical)
            return self._vectors(level, writer, piece, state, part) | {_CURSOR: high}

        state = carrying(0, len(limits) + 1, 1, state | {_CURSOR: as_index(start)}, next_piece)
        del state[_CURSOR]
        return state

    def _vectors(
        self, level: int, writer: VectorWriter, body: Body, state: Accumulators, span: Span
    ) -> Accumulators:
        """Runs any number of trips: wide vectors first, then what is left over."""
        start, count = span.start, span.trips
        tails = {n % self.lanes for n in span.counts} - {0}
        if span.counts and len(tails) <= 1:
            widths = [self.lanes, *tails] if max(span.counts) >= self.lanes else [*tails]
        elif self.order == [0]:  # no loop repeats this one, so its tail matters little
            widths = [self.lanes, 1]
        else:
            widths = list(dict.fromkeys([self.lanes, self.width, 1]))
        for lanes in widths[:-1]:
            left_over = remainder(count, lanes)
            whole = count - left_over
            state = carrying(start, whole, lanes, state, self._trip(level, writer, body, lanes))
            start, count = add(start, whole), left_over
        for lanes in widths[-1:]:
            state = carrying(start, count, lanes, state, self._trip(level, writer, body, lanes))
        return state

    def _trip(
        self, level: int, writer: VectorWriter, body: Body, lanes: int
    ) -> Callable[[Expr, Accumulators], Accumulators]:
        """The body of a loop that makes `lanes` trips at a time."""
        return lambda position, state: self.level(
            level + 1, writer.at(self.order[level], position, lanes), body, state
        )


def _one_factor(term: Formula, loop: int) -> Formula | None:
    """If a term is the masked product of two loads, the one that stays put along `loop`."""
    mask = nodes.mask_of(term)
    if mask is None or Mask.SIGNED_RESULT in mask or any(x.kind != nodes.LOAD for x in term.args):
        return None
    return next((x for x in term.args if not x.moves_with(loop)), None)


def _write_point(writer: VectorWriter, body: Body, outer: Accumulators) -> Accumulators:
    state = dict(outer)
    for i, statement in enumerate(body):
        values = {}
        for k, store in enumerate(statement.stores):
            if (i, k) in state:
                state[i, k] = add_term(writer, store, state[i, k])
            elif store.combiner:
                values[k] = terms_of(writer, store, writer.lanes)
            else:
                values[k] = writer.vector(store.value)
        for k, value in values.items():  # only now, as a store may change what another reads
            store = statement.stores[k]
            if store.combiner:
                flush(writer, store, value)
                continue
            if store.kept:
                writer.store(store.target, value)
            writer.known[store.target] = value
    return state


def _hoist(writer: VectorWriter, body: Body, loops: Sequence[int]) -> None:
    """Builds, ahead of `loops`, the loads that they would repeat and what depends only on them."""
    moving = sum(1 << loop for loop in loops)
    pending = [store.value for s in body if not s.ordered for store in s.stores]
    seen = set(pending)
    while pending:
        node = pending.pop()
        if node.loops & moving:
            certain = node.args[:1] if node.kind == nodes.CHOOSE else node.args
            fresh = [arg for arg in certain if arg not in seen]
            seen.update(fresh)
            pending += fresh
        elif node.has & Has.LOAD:
            writer(node)


def _edge(test: Formula, axis: int) -> Formula:
    """The first position along `axis` at which a test of an index's sign has changed."""
    index = test.args[0]
    if nodes.stride(index, axis) == 1:
        return nodes.linear([(nodes.loop(axis), 1), (index, -1)])
    return nodes.linear([(nodes.loop(axis), 1), (index, 1)], 1)
