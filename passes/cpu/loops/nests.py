"""Writing the loops of statements that share all of them."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from mlir import ir

from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Has, Node
from pullback.passes.cpu.formulas.reading import scalar
from pullback.passes.cpu.formulas.reductions import neutral
from pullback.passes.cpu.formulas.rewriting import conditions, rewriter
from pullback.passes.cpu.loops.counts import remainder
from pullback.passes.cpu.loops.statements import Statement, Store
from pullback.passes.cpu.loops.strategy import Span, choose_strategy, splits_at
from pullback.passes.cpu.loops.vectors import (
    VectorWriter,
    across_lanes,
    lanes_of,
    padded,
    vector_stride,
    wide,
)
from pullback.passes.cpu.target import target
from pullback.passes.support import types
from pullback.passes.support.control import Values, branch, for_op
from pullback.passes.support.expr import (
    Expr,
    Size,
    apply,
    as_index,
    constant,
    exprs,
    fma,
    is_nan,
    select,
)
from pullback.passes.support.pointers import unlikely

# Beyond this many, the pieces of a loop share one copy of its body.
_MAX_PIECES = 6
_GATES_AT_ONCE = 8
_LEAVE_ALONE = "#llvm.loop_annotation<disableNonforced = true>"

Body: TypeAlias = Sequence[Statement]
Key: TypeAlias = tuple[int, int]  # a statement of the body, and one of its stores
Accumulators: TypeAlias = dict[Key, Expr]


def write_nest(writer: VectorWriter, body: Body, spans: Mapping[int, Span]) -> None:
    """Runs `body` over `spans`."""
    gate, *others = {statement.gate for statement in body}
    if gate is None or others or all(map(gate.moves_with, spans)):
        _NestWriter(body, spans).level(0, writer, body, {})
    else:
        _write_gated(writer, body, spans, gate)


def _write_gated(writer: VectorWriter, body: Body, spans: Mapping[int, Span], gate: Node) -> None:
    """Runs the loops that move `gate` first, and the others only where it is not zero."""

    def if_open(writer: VectorWriter, build: Callable[[], object]) -> None:
        def inside() -> Values:
            with writer.scope():
                build()
            return []

        branch(unlikely(across_lanes("arith.ori", ~writer(gate).eq(0))), inside)

    moving = [d for d in spans if gate.moves_with(d)]
    if not moving:
        if_open(writer, lambda: _NestWriter(body, spans).level(0, writer, body, {}))
        return
    rest = dict(spans)
    start, trips, _ = rest.pop(loop := moving[0])

    def one_by_one(start: Size, trips: Size) -> None:
        _each(start, trips, 1, lambda i: _write_gated(writer.at(loop, i, 1), body, rest, gate))

    def by_block(i: Expr) -> None:
        if_open(writer.at(loop, i, _GATES_AT_ONCE), lambda: one_by_one(i, _GATES_AT_ONCE))

    is_row = len(moving) == 1 and vector_stride(gate, loop) == 1
    left_over = remainder(trips, _GATES_AT_ONCE) if is_row else trips
    if is_row:
        _each(start, trips - left_over, _GATES_AT_ONCE, by_block)
    one_by_one(start + trips - left_over, left_over)


def _each(start: Size, count: Size, step: int, build: Callable[[Expr], None]) -> None:
    def trip(position: Expr, _: Values) -> Values:
        build(position)
        return []

    if not isinstance(count, int) or count:
        finished_loop((start, start + count, step), [], trip)


class _NestWriter:
    def __init__(self, body: Body, spans: Mapping[int, Span]) -> None:
        self.spans = spans
        self.order, self.axis, self.width, self.lanes = choose_strategy(body, spans)
        stores = {
            (i, k): s for i, statement in enumerate(body) for k, s in enumerate(statement.stores)
        }
        # A reduction lives in a register from the first level below which its target stays put.
        self.reductions = {
            key: (
                store,
                max(
                    (n + 1 for n, d in enumerate(self.order) if store.target.moves_with(d)),
                    default=0,
                ),
            )
            for key, store in stores.items()
            if store.combiner
        }

    def level(
        self, level: int, writer: VectorWriter, body: Body, outer: Accumulators
    ) -> Accumulators:
        if level == len(self.order):
            return self._point(writer, body, outer)
        lanes = self.lanes if self.axis in self.order[level:] else writer.lanes
        opened = {key: store for key, (store, first) in self.reductions.items() if first == level}
        state = outer | {
            key: constant(_neutral(store), wide(store.value.type, lanes))
            for key, store in opened.items()
        }
        self._hoist(level, writer, body)
        span = self.spans[self.order[level]]
        if self.order[level] == self.axis:
            state = self._pieces(level, writer, body, state, span)
        else:
            state = self._trips(level, writer, body, state, span.start, span.trips, 1)
        for key, store in opened.items():
            _accumulate(writer, store, state.pop(key))
        return state

    def _hoist(self, level: int, writer: VectorWriter, body: Body) -> None:
        """Builds, ahead of a loop, the loads that it would repeat and what depends only on them."""
        moving = sum(1 << loop for loop in self.order[level:])
        pending = [
            store.value for statement in body if not statement.ordered for store in statement.stores
        ]
        seen = set(pending)
        while pending:
            node = pending.pop()
            if not node.loops & moving:
                if node.has & Has.LOAD:
                    writer(node)
                continue
            fresh = [
                arg
                for arg in (node.args[:1] if node.kind == nodes.CHOOSE else node.args)
                if arg not in seen
            ]
            seen.update(fresh)
            pending += fresh

    def _trips(
        self,
        level: int,
        writer: VectorWriter,
        body: Body,
        state: Accumulators,
        start: Size,
        count: Size,
        lanes: int,
    ) -> Accumulators:
        """Runs `count` trips of a loop, a multiple of `lanes`, that many at a time."""

        def step(position: Expr, state: Accumulators) -> Accumulators:
            return self.level(level + 1, writer.at(self.order[level], position, lanes), body, state)

        if isinstance(count, int) and count <= lanes:
            return step(as_index(start), state) if count else state
        return _loop((start, start + count, lanes), state, step)

    def _vectors(
        self,
        level: int,
        writer: VectorWriter,
        body: Body,
        state: Accumulators,
        start: Size,
        count: Size,
    ) -> Accumulators:
        """Runs any number of trips: wide vectors first, then what is left over."""
        if isinstance(count, int):
            widths = [self.lanes, count % self.lanes]
        else:
            widths = list(dict.fromkeys([self.lanes, self.width, 1]))
        for lanes in filter(None, widths):
            whole = count - remainder(count, lanes) if lanes > 1 else count
            state = self._trips(level, writer, body, state, start, whole, lanes)
            start, count = start + whole, count - whole
        return state

    def _pieces(
        self, level: int, writer: VectorWriter, body: Body, state: Accumulators, span: Span
    ) -> Accumulators:
        """Runs the vector loop in pieces, within which each choice goes one way in all lanes."""
        axis, (start, count, _) = self.order[level], span
        tests = conditions(store.value for statement in body for store in statement.stores)
        edges = {test: _edge(test, axis) for test in tests if splits_at(test, axis)}
        if not edges:
            return self._vectors(level, writer, body, state, start, count)
        if (
            isinstance(start, int)
            and isinstance(count, int)
            and all(e.is_constant for e in edges.values())
        ):
            inside = {edge.data for edge in edges.values() if start < edge.data < start + count}
            if len(inside) < _MAX_PIECES:
                for low, high in itertools.pairwise(sorted({start, start + count, *inside})):
                    settle = rewriter({}, lambda _: False, {axis: range(low, high)})
                    piece = [statement.rewritten(settle) for statement in body]
                    state = self._vectors(level, writer, piece, state, low, high - low)
                return state
        limits, cursor = writer.all(list(dict.fromkeys(edges.values()))), (-1, -1)

        def step(_: Expr, state: Accumulators) -> Accumulators:
            low, high = state.pop(cursor), as_index(start + count)
            for limit in limits:
                high = select((limit > low) & (limit < high), limit, high)
            there = writer.at(axis, low, 1)
            settle = rewriter(
                {test: scalar(there(test)) for test in edges}, lambda node: node.has & Has.CHOICE
            )
            piece = [statement.rewritten(settle) for statement in body]
            return self._vectors(level, writer, piece, state, low, high - low) | {cursor: high}

        state = _loop((0, len(limits) + 1, 1), state | {cursor: as_index(start)}, step)
        del state[cursor]
        return state

    def _point(self, writer: VectorWriter, body: Body, outer: Accumulators) -> Accumulators:
        state = dict(outer)
        for i, statement in enumerate(body):
            values = {}
            for k, store in enumerate(statement.stores):
                if (i, k) in state:
                    state[i, k] = _add_term(writer, store, state[i, k])
                else:
                    values[k] = writer.vector(store.value)
            for k, value in values.items():
                store = statement.stores[k]
                if store.combiner:
                    _accumulate(writer, store, value)
                    continue
                if store.kept:
                    writer.store(store.target, value)
                writer.known[store.target] = value
        return state


def finished_loop(
    bounds: Sequence[Size], inits: Values, step: Callable[[Expr, list[Expr]], Values]
) -> list[Expr]:
    """A loop that LLVM must not unroll or vectorize again, which would take most of its time."""
    op = for_op(bounds, inits, step)
    op.attributes["loop_annotation"] = ir.Attribute.parse(_LEAVE_ALONE)
    return exprs(op.results)


def _loop(
    bounds: Sequence[Size], state: Accumulators, step: Callable[[Expr, Accumulators], Accumulators]
) -> Accumulators:
    def trip(position: Expr, carries: list[Expr]) -> list[Expr]:
        after = step(position, dict(zip(state, carries, strict=True)))
        return [after[key] for key in state]

    return dict(zip(state, finished_loop(bounds, list(state.values()), trip), strict=True))


def _edge(test: Node, axis: int) -> Node:
    """The first position along `axis` at which a test of an index's sign has changed."""
    index = test.args[0]
    if nodes.stride(index, axis) == 1:
        return nodes.linear([(nodes.loop(axis), 1), (index, -1)])
    return nodes.linear([(nodes.loop(axis), 1), (index, 1)], 1)


def _neutral(store: Store) -> int | float:
    assert store.combiner
    return neutral(store.combiner, store.value.type)


def _combine(combiner: str, so_far: Expr, term: Expr) -> Expr:
    # A third of the instructions of the op itself, which also orders the two zeros.
    if combiner in ("arith.maximumf", "arith.minimumf"):
        better = term > so_far if combiner == "arith.maximumf" else term < so_far
        return select(is_nan(term), term, select(better, term, so_far))
    return apply(combiner, so_far, term)


def _add_term(writer: VectorWriter, store: Store, so_far: Expr) -> Expr:
    assert store.combiner
    term, lanes = store.value, lanes_of(so_far)
    is_dot = (store.combiner, term.kind) == ("arith.addf", "arith.mulf") and types.width(
        term.type
    ) >= 32
    if is_dot and lanes == writer.lanes and target().has_fma and term not in writer.known:
        return fma(*map(writer.vector, term.args), so_far)
    return _combine(store.combiner, so_far, padded(writer.vector(term), lanes, _neutral(store)))


def _accumulate(writer: VectorWriter, store: Store, value: Expr) -> None:
    """Combines `value` into the memory of a reduction's target."""
    assert store.combiner
    place = store.target
    if not writer.varies(place):
        value = across_lanes(store.combiner, value)
    writer.store(place, _combine(store.combiner, writer.fetch(place), value.astype(place.type)))
