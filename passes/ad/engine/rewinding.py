"""Undoes a loop's updates in its adjoint, where that saves less than its reads would.

A factorization in place reads two rows for each element that it writes. Saving those rows takes
cubic memory. Instead the adjoint starts from the final matrix, puts back each element that was
overwritten, and reads the rows where they lie.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile, zip_longest
from typing import NamedTuple

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.traits import Trait
from pullback.dialect.value import Value
from pullback.passes.ad.engine.sweeps import Reversed, ReversedLoop
from pullback.passes.builders import tensors
from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Loop
from pullback.passes.ir.expr import Expr, create, exprs
from pullback.passes.ir.slices import Slice
from pullback.passes.ir.surgery import add_argument, extend
from pullback.passes.ir.walk import (
    after,
    ancestors,
    at_start,
    before,
    blocks,
    body,
    defining_block,
    position,
    producer,
    within,
    yielded,
)

_MIN_GAIN = 4  # elements read, to each that is written
_GUESSED_SIZE = 100  # of a dynamic axis, and of a loop
_READS = Trait(traits.VIEW, traits.PARTIAL_READ)

Pairs = dict[ir.Operation, Reversed]  # by the primal op


def rewind_carries(loop: ir.Operation, reversed_ops: Sequence[Reversed]) -> None:
    """Rewinds each tensor that an outermost loop updates in small parts and reads in large ones."""
    if any(parent.name in traits.LOOP for parent in ancestors(loop)):
        return
    inside = takewhile(lambda pair: within(body(loop), pair.primal), reversed(reversed_ops[:-1]))
    pairs = {pair.primal: pair for pair in (reversed_ops[-1], *inside)}
    for result in (result for result in loop.results if types.is_tensor(result.type)):
        step = _step_to(result, pairs)
        if step is not None and step.elements_read() > _MIN_GAIN * step.elements_written():
            step.undo(Expr(result))


class _Use(NamedTuple):
    """An operand in the backward pass, and the op of the adjoint's own block that holds it."""

    user: ir.Operation
    number: int
    value: Value
    holder: ir.Operation


@dataclass
class _Insertion:
    op: ir.Operation
    earlier: Value

    def elements_read(self) -> float:
        return 0

    def elements_written(self) -> float:
        return _elements(self.op.operands[0], self.op.block)

    def undo(self, state: Expr) -> Expr:
        """Builds that at the insertion point. The old part is one more residual."""
        if self.op.name == "tensor.insert":
            at = exprs(self.op.operands)[2:]
            with before(self.op):
                old = tensors.extract(self.earlier, at)
            return tensors.insert(old, state, at)
        part = Slice.of(self.op)
        with before(self.op):
            old = part.extract(self.earlier)
        return part.insert(old, state)


@dataclass
class _ControlFlow:
    """A loop or a branch that updates the tensor, with the history in each of its regions."""

    pair: Reversed
    earlier: Value
    histories: list["_History"]

    def elements_read(self) -> float:
        return sum(history.elements_read() for history in self.histories)

    def elements_written(self) -> float:
        return sum(step.elements_written() for each in self.histories for step in each.steps)

    def undo(self, state: Expr) -> Expr:
        """Passes the tensor through the adjoint."""
        pair, hollow = self.pair, self.pair.adjoint
        if isinstance(pair, ReversedLoop):
            carry, inits = add_argument(body(hollow), state.type), [state]
            with after(pair.iteration.owner.operation):
                yields = [[self.histories[0].rewind(carry)]]
        else:
            inits, yields = [], []
            for history in self.histories:
                with at_start(history.backward):
                    yields.append([history.rewind(state)])
        pair.adjoint = extend(hollow, inits, yields)
        hollow.erase()
        return exprs(pair.adjoint.results)[-1]


@dataclass
class _History:
    """The versions of a tensor in a block, latest first, and the steps between them."""

    backward: ir.Block
    versions: list[Value]
    steps: list[_Insertion | _ControlFlow]

    def elements_read(self) -> float:
        needed = {use.value for version in self.versions for use in self._uses(version)}
        own = sum(_elements(value, defining_block(value)) for value in needed)
        return own + sum(step.elements_read() for step in self.steps)

    def rewind(self, state: Expr) -> Expr:
        """Takes the last version back to the first, from the insertion point on."""
        cursor = create("ub.poison", [types.index()])
        for version, step in zip_longest(self.versions, self.steps):
            self._read_from(state, version, cursor)
            if step is not None:
                with before(cursor):
                    state = step.undo(state)
                if isinstance(step, _ControlFlow):
                    cursor.move_after(step.pair.adjoint)
        cursor.erase()
        return state

    def _read_from(self, state: Expr, version: Value, cursor: ir.Operation) -> None:
        """Serves the uses of a version behind the cursor, which moves past them."""
        uses = [use for use in self._uses(version) if cursor.is_before_in_block(use.holder)]
        for user, number, value, holder in uses:
            place = next(
                op
                for op in (user, *ancestors(user))
                if op.block.owner.operation.name in traits.CONTROL_FLOW
            )
            with before(place):
                user.operands[number] = _read_again(value, Mapping({version: state}))
            if cursor.is_before_in_block(holder):
                cursor.move_after(holder)

    def _uses(self, value: Value) -> Iterator[_Use]:
        """Where the backward pass needs a version, or a part of it."""
        for use in list(value.uses):
            user = use.owner.operation
            if (holder := within(self.backward, user)) is not None:
                if user.name not in traits.SIZE_QUERY:
                    yield _Use(user, use.operand_number, value, holder)
            elif user.name in _READS and types.is_tensor(value.type):
                yield from self._uses(user.result)


def _step_to(version: Value, pairs: Pairs) -> _Insertion | _ControlFlow | None:
    """The op that makes a version by updating the one before it."""
    op = producer(version)
    assert op is not None
    if op.name in traits.INSERTION:
        return _Insertion(op, op.operands[1])
    if op not in pairs or op.name == "scf.while":
        return None
    slot, histories = position(version), []
    for block, backward in zip(blocks(op), blocks(pairs[op].adjoint), strict=True):
        history = _History(backward, [end := yielded(block)[slot]], [])
        while producer(end) is not None and defining_block(end) == block:
            if (step := _step_to(end, pairs)) is None:
                return None
            history.steps.append(step)
            history.versions.append(end := step.earlier)
        histories.append(history)
    first, *others = {history.versions[-1] for history in histories}
    if op.name != "scf.for":
        return None if others else _ControlFlow(pairs[op], first, histories)
    loop = Loop(op)
    return (
        _ControlFlow(pairs[op], loop.inits[slot], histories)
        if first == loop.carries[slot]
        else None
    )


def _read_again(value: Value, versions: Mapping) -> Value:
    if value not in versions:
        read = producer(value)
        assert read is not None
        _read_again(read.operands[0], versions)
        versions.clone(read)
    return versions[value]


def _elements(part: Value, block: ir.Block) -> float:
    """About how many elements a tape has, with `part` in it for each run of a block."""
    sizes = types.static_shape(part.type)
    maker = block.owner.operation
    loops = (op for op in (maker, *ancestors(maker)) if op.name in traits.LOOP)
    trips = [Loop(op).static_trip_count() if op.name == "scf.for" else None for op in loops]
    return math.prod(_GUESSED_SIZE if n is None else n for n in (*sizes, *trips))
