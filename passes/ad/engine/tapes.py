"""Carries saved values from a loop or branch to its adjoint.

A tape is an ordinary tensor, written by insert and read by extract, so a higher derivative
needs no rule for it.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.errors import Unsupported
from pullback.dialect.value import Value
from pullback.passes.ad.engine.residuals import Plan, move_size_queries, plan_residuals
from pullback.passes.analysis.effects import Effects
from pullback.passes.analysis.shapes import product, shape
from pullback.passes.builders import tensors
from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Loop, for_op
from pullback.passes.ir.expr import Expr, Size, as_index, constant, emit, exprs, maximum
from pullback.passes.ir.slices import Slice, cast
from pullback.passes.ir.surgery import add_argument, extend, hoist
from pullback.passes.ir.walk import (
    after,
    before,
    blocks,
    body,
    ops,
    producer,
    terminator,
    users,
    walk_all,
)
from pullback.passes.normalize.dce import erase_unused, keep_only


@dataclass(frozen=True)
class ReversedLoop:
    """A loop and its adjoint, whose body computes `iteration` first."""

    primal: ir.Operation
    adjoint: ir.Operation
    count: Size
    iteration: Expr


@dataclass(frozen=True)
class ReversedBranch:
    primal: ir.Operation
    adjoint: ir.Operation


def connect(pairs: Sequence[ReversedLoop | ReversedBranch], effects: Effects) -> None:
    """Gives each adjoint, innermost first, a legal way to the primal values that it uses."""
    tapes: set[Value] = set()
    for pair in pairs:
        if isinstance(pair, ReversedLoop):
            tapes.update(_LoopTapes(pair, effects).connect(tapes))
        else:
            _connect_branch(pair, effects)
        if not blocks(pair.primal):
            pair.primal.erase()


def _plan(
    block: ir.Block,
    backward: ir.Block,
    effects: Effects,
    known: Sequence[Value] = (),
    tapes: set[Value] | None = None,
) -> Plan:
    erase_unused([op for op in ops(backward)[2 * len(known) : -1] if not len(op.regions)], effects)
    defined = {*block.arguments, *(result for op in ops(block) for result in op.results)}
    move_size_queries(block, defined, ops(backward))
    plan = plan_residuals(block, ops(block)[:-1], ops(backward), effects, set(known), tapes or ())
    for value in plan.saved:
        if not types.is_number(value.type):
            raise Unsupported.at(
                producer(value) or block.owner.operation,
                f"cannot save a value of type {value.type} for the backward pass",
            )
    return plan


def restore(plan: Plan, mapping: Mapping, backward: Sequence[ir.Operation]) -> None:
    """Recomputes at the insertion point, from the saved values that `mapping` has restored."""
    for op in plan.recomputed:
        restored = {result: mapping[result] for result in op.results if result in mapping}
        mapping.clone(op)
        mapping.update(restored)
    for op in walk_all(backward):
        for position, operand in enumerate(op.operands):
            if operand in mapping:
                op.operands[position] = mapping[operand]


def _hoist_sizes(sizes: Sequence[Size], op: ir.Operation) -> bool:
    dynamic = [size for size in sizes if not isinstance(size, int)]
    return hoist(dynamic, op, lambda moved: moved.name in traits.SIZE_ARITHMETIC)


def _clamped(sizes: Sequence[Size]) -> list[Size]:
    """A size that was hoisted out of code that does not run may be negative."""

    def is_safe(size: Size) -> bool:
        return isinstance(size, int) or producer(size, "tensor.dim") is not None

    return [size if is_safe(size) else maximum(size, 0) for size in sizes]


def _connect_branch(pair: ReversedBranch, effects: Effects) -> None:
    arms = list(zip(blocks(pair.primal), blocks(pair.adjoint), strict=True))
    plans = [_plan(arm, backward, effects) for arm, backward in arms]
    fillers = []
    for (arm, _), plan in zip(arms, plans, strict=True):
        fillers += [_filler(value, arm, pair.primal) for value in plan.saved]
    saved = [value for plan in plans for value in plan.saved]
    results: Sequence[Value] = []
    if saved:
        yields = [
            [
                value if value in own else filler
                for value, filler in zip(saved, fillers, strict=True)
            ]
            for own in (set(plan.saved) for plan in plans)
        ]
        results = list(extend(pair.primal, [], yields).results)[-len(saved) :]
    for (_, backward), plan in zip(arms, plans, strict=True):
        contents = ops(backward)
        with before(contents[0]):
            restore(plan, Mapping().bind(saved, results), contents)


def _filler(value: Value, arm: ir.Block, branch: ir.Operation) -> Expr:
    """What the other arms yield in place of a saved value."""
    with before(terminator(arm)):
        sizes = shape(value)
    outside = _hoist_sizes(sizes, branch)
    with before(branch):
        if not types.is_tensor(value.type):
            return constant(0, value.type)
        if not outside:
            sizes = [size if isinstance(size, int) else as_index(0) for size in sizes]
        return tensors.empty(_clamped(sizes), types.element(value.type))


@dataclass(frozen=True)
class _Slots:
    """A tape with a slot per iteration, for a value whose shape does not change."""

    carry: int
    sizes: Sequence[Size]


@dataclass(frozen=True)
class _Entries:
    """Where the tensor of each iteration lies on a flat tape. That is taped too."""

    start: Expr  # in the loop's body
    offset: _Slots
    sizes: Sequence[int | _Slots]


@dataclass(frozen=True)
class _Ragged:
    """A flat tape, for a tensor whose shape changes."""

    carry: int
    entries: _Entries


class _LoopTapes:
    def __init__(self, pair: ReversedLoop, effects: Effects) -> None:
        self.pair, self.effects = pair, effects
        self.loop = Loop(pair.primal)
        self.inits: list[Value] = []
        self.yields: list[Value] = []

    def connect(self, inner_tapes: set[Value]) -> list[Expr]:
        """Returns the tapes that the loop now has among its results."""
        pair, loop, backward = self.pair, self.loop, body(self.pair.adjoint)
        plan = _plan(loop.body, backward, self.effects, [loop.induction], inner_tapes)
        with before(terminator(loop.body)):
            shapes = [tuple(shape(value)) for value in plan.saved]
        # Tapes of one shape share their entries, or else each loop of a nest would triple them.
        ragged = [sizes for sizes in dict.fromkeys(shapes) if not _hoist_sizes(sizes, loop.op)]
        # Counting copies the loop, so it comes before the first tape is added to it.
        totals = dict(zip(ragged, self._totals(ragged), strict=True))
        with before(ops(loop.body)[0]):
            self.iteration = loop.iteration()
        entries = {sizes: self._push_entries(sizes) for sizes in ragged}
        layouts = [
            self._push_ragged(value, entries[sizes], totals[sizes])
            if sizes in entries
            else self._push(value, sizes)
            for value, sizes in zip(plan.saved, shapes, strict=True)
        ]
        self.tapes: list[Expr] = []
        if layouts:
            self.tapes = exprs(extend(loop.op, self.inits, [self.yields]).results)[
                -len(self.inits) :
            ]

        definition = producer(pair.iteration)
        assert definition is not None
        contents = ops(backward)
        with after(definition):
            mapping = Mapping({loop.induction: loop.induction_at(pair.iteration)})
            for value, layout in zip(plan.saved, layouts, strict=True):
                mapping[value] = cast(self._pop(layout), value.type)
            restore(plan, mapping, contents)
        return self.tapes

    def _carry(self, init: Value) -> Expr:
        self.inits.append(init)
        return add_argument(self.loop.body, init.type)

    def _push_point(self, value: Value) -> ir.Operation:
        """A value is saved before its next reader, which may overwrite it in place."""
        last = terminator(self.loop.body)
        if not types.is_tensor(value.type):
            return last
        readers = []
        for user in users(value):
            while (parent := user.parent) is not None and parent != self.loop.op:
                user = parent
            if parent is not None:
                readers.append(user)
        for reader in readers:
            last = reader if reader.is_before_in_block(last) else last
        return last

    def _push(self, value: Value, sizes: Sequence[Size]) -> _Slots:
        with before(self.loop.op):
            slots = [self.pair.count, *_clamped(sizes)]
            tape = self._carry(tensors.empty(slots, types.element(value.type)))
        with before(self._push_point(value)):
            self.yields.append(
                Slice.at({0: self.iteration}, [1, *sizes]).insert(value, tape)
                if types.is_tensor(value.type)
                else tensors.insert(value, tape, [self.iteration])
            )
        return _Slots(len(self.inits) - 1, sizes)

    def _push_entries(self, sizes: Sequence[Size]) -> _Entries:
        with before(self.loop.op):
            start = self._carry(as_index(0))
        with before(terminator(self.loop.body)):
            self.yields.append(start + as_index(product(sizes)))
        saved = [size if isinstance(size, int) else self._push(size, []) for size in sizes]
        return _Entries(start, self._push(start, []), saved)

    def _push_ragged(self, value: Value, entries: _Entries, total: Expr) -> _Ragged:
        with before(self.loop.op):
            tape = self._carry(tensors.empty([total], types.element(value.type)))
        with before(self._push_point(value)):
            flat = tensors.flatten(value)
            length = emit("tensor.dim", types.index(), [flat, as_index(0)])
            self.yields.append(Slice.box([entries.start], [length]).insert(flat, tape))
        return _Ragged(len(self.inits) - 1, entries)

    def _pop(self, layout: _Slots | _Ragged) -> Expr:
        tape, iteration = self.tapes[layout.carry], self.pair.iteration
        if isinstance(layout, _Ragged):
            sizes = [s if isinstance(s, int) else self._pop(s) for s in layout.entries.sizes]
            entry = Slice.box([self._pop(layout.entries.offset)], [product(sizes)]).extract(tape)
            return tensors.reshape(entry, sizes)
        if producer(self.yields[layout.carry], "tensor.insert"):
            return tensors.extract(tape, [iteration])
        return Slice.at({0: iteration}, [1, *layout.sizes]).extract(tape)

    def _totals(self, shapes: Sequence[Sequence[Size]]) -> list[Expr]:
        """The elements of all iterations together, from a copy of the loop that only counts."""
        if not shapes:
            return []
        first = len(self.loop.inits)
        with before(terminator(self.loop.body)):
            lengths = [as_index(product(sizes)) for sizes in shapes]

        def count(i: Expr, carries: list[Expr]) -> list[Expr]:
            mapping = Mapping()
            values = mapping.inline(self.loop.body, [i, *carries[:first]])
            return [*values, *map(operator.add, carries[first:], mapping.all(lengths))]

        with before(self.loop.op):
            bounds = (self.loop.start, self.loop.stop, self.loop.stride)
            inits = [*self.loop.inits, *[as_index(0)] * len(shapes)]
            copy = for_op(bounds, inits, count, like=self.loop.op)
            sums = exprs(copy.results)[first:]
            totals = [maximum(total, 0) for total in sums]
        if not keep_only(copy, sums, self.effects):
            raise Unsupported.at(
                self.loop.op,
                "cannot size the tape of this loop: a shape in it depends on a side effect",
            )
        return totals
