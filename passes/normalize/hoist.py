"""Loop-invariant code motion. Upstream's also moves reads that a check in the loop protects."""

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.traits import Trait
from pullback.dialect.value import Value
from pullback.passes.analysis.effects import Effect, Effects
from pullback.passes.analysis.structured import Structured
from pullback.passes.ir import types
from pullback.passes.ir.control import Loop, Values, branch
from pullback.passes.ir.expr import as_index
from pullback.passes.ir.walk import (
    after,
    body,
    captures,
    constant_value,
    defining_block,
    ops,
    producer,
    walk,
    walk_all,
)

_MOVABLE = Trait(
    traits.ELEMENTWISE,
    traits.LINALG,
    traits.ALLOCATION,
    traits.ASSEMBLY,
    traits.RESHAPE,
    traits.PARTIAL_READ,
    traits.SIZE_QUERY,
    traits.CHECK,
)


def hoist_invariants(function: ir.Operation, effects: Effects) -> None:
    """Moves out of each loop what every iteration would compute again."""
    for loop in reversed([op for op in walk(function) if op.name in traits.LOOP]):
        block = body(loop, len(loop.regions) - 1)
        safe = _invariants(block, effects, may_fail=False)
        more = _invariants(block, effects, may_fail=loop.name == "scf.for")
        # What may fail must not run unless the loop does. That is worth a test for tensor work.
        is_worth_it = sum(map(Structured.matches, more)) > sum(map(Structured.matches, safe))
        if is_worth_it and not Loop(loop).static_trip_count():
            _skip_when_empty(Loop(loop))
        for op in more if is_worth_it else safe:
            op.move_before(loop)


def _invariants(block: ir.Block, effects: Effects, *, may_fail: bool) -> list[ir.Operation]:
    found, fixed = list[ir.Operation](), set[Value]()
    for op in ops(block)[:-1]:
        uses = captures([op]) if len(op.regions) else op.operands
        is_invariant = all(value in fixed or defining_block(value) != block for value in uses)
        if is_invariant and all(can_move(nested, may_fail) for nested in walk_all([op])):
            found.append(op)
            fixed.update(op.results)
        elif may_fail and effects.within(op) is Effect.STATE:
            may_fail = False  # an error must not overtake an effect
    # A fresh destination stays with its writer, which would otherwise have to copy it.
    needed, moved = set[Value](), []
    for op in reversed(found):
        if not _is_fresh(op) or op.result in needed:
            needed.update(captures([op]))
            moved.append(op)
    return moved[::-1]


def _is_fresh(op: ir.Operation) -> bool:
    is_fill = op.name == "linalg.fill" and producer(op.operands[1], "tensor.empty") is not None
    return is_fill or op.name == "tensor.empty"


def can_move(op: ir.Operation, may_fail: bool) -> bool:
    name = op.name
    if name not in _MOVABLE or name in traits.TRAPPING or name in traits.BUFFER_ALLOCATION:
        return False
    if name in traits.LINALG and name not in traits.LINALG_BODY and not len(op.results):
        return False
    if name in traits.PARTIAL_READ and not _reads_in_bounds(op):
        return False
    is_dynamic = any(None in types.static_shape(x.type) for x in (*op.operands, *op.results))
    return may_fail or not (is_dynamic or name in traits.CHECK)


def _reads_in_bounds(read: ir.Operation) -> bool:
    """Whether a read stays inside its tensor, whatever a check in the loop says."""
    source, *indices = read.operands
    sizes = types.static_shape(source.type)
    if read.name in traits.SLICE:
        return not indices and None not in sizes
    known = map(constant_value, indices)
    return all(k is not None and 0 <= k < (n or 0) for k, n in zip(known, sizes, strict=True))


def _skip_when_empty(loop: Loop) -> None:
    """Puts a loop in a branch that is taken if it has any iteration."""
    uses = [list(result.uses) for result in loop.results]

    def run() -> Values:
        ir.InsertionPoint.current.block.append(loop.op)
        return loop.results

    with after(loop.op):
        results = branch(as_index(loop.trip_count()).ne(0), run, lambda: loop.inits)
    for result, earlier in zip(results, uses, strict=True):
        for use in earlier:
            use.owner.operands[use.operand_number] = result
