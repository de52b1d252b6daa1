"""Chooses which primal values to save for the backward pass, and which to recompute.

Rules use primal values freely, even ones from inside a loop that has ended. The set that is
saved is a minimum cut, in bytes, between what cannot be recomputed and what they used.
"""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.analysis import flow
from pullback.passes.analysis.aliases import base_of
from pullback.passes.analysis.effects import Effects
from pullback.passes.analysis.mincut import minimum_cut
from pullback.passes.analysis.ranges import Ranges
from pullback.passes.analysis.structured import Structured
from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.expr import as_index, emit
from pullback.passes.ir.slices import Slice
from pullback.passes.ir.walk import (
    after,
    captures,
    constant_value,
    defining_block,
    ops,
    producer,
    replace,
    users,
    walk,
    walk_all,
)

_GUESSED_SIZE = 1000  # of a dynamic axis
_MARGIN = 16
_GUESSED_SHARE = 8  # a slice of dynamic size is taken to be this much smaller than its source


@dataclass(frozen=True)
class Plan:
    saved: list[Value]
    recomputed: list[ir.Operation]  # in their original order


def plan_residuals(
    block: ir.Block,
    primal: Sequence[ir.Operation],
    backward: Sequence[ir.Operation],
    effects: Effects,
    known: Container[Value] = (),
    tapes: Container[Value] = (),
) -> Plan:
    """Plans for `backward`, which uses values of `block` that only the `primal` ops have.

    The backward pass has the `known` arguments anyway. An inner loop's `tapes` are recomputed
    if that takes no saved value, which keeps them small and in cache.
    """
    local = {*block.arguments, *(result for op in primal for result in op.results)}
    inputs = [(op, [value for value in captures([op]) if value in local]) for op in primal]
    needed = [value for value in captures(backward) if value in local]

    free = {argument for argument in block.arguments if argument in known}
    recomputable: set[Value] = set()
    for op, used in inputs:
        if _is_cheap(op):
            recomputable.update(op.results)
        if all(value in free for value in used):
            if op.name == "scf.for" and not _reads_transient(op) and effects.within(op) <= 1:
                recomputable.update(result for result in op.results if result in tapes)
            free.update(result for result in op.results if result in recomputable)

    sources = {v: used for op, used in inputs for v in op.results if v in recomputable}
    candidates = [value for value in flow.reachable(needed, sources) if value not in free]
    number = {value: k for k, value in enumerate(candidates)}
    cut = minimum_cut(
        [_bytes(value) for value in candidates],
        [(number[s], number[v]) for v in candidates for s in sources.get(v, ()) if s in number],
        [number[value] for value in candidates if value not in recomputable],
        [number[value] for value in needed if value in number],
    )
    saved = [candidates[k] for k in cut]
    stop = set(saved)
    rebuilt = flow.reachable(needed, {v: s for v, s in sources.items() if v not in stop})
    return Plan(
        saved, [op for op in primal if any(r in rebuilt and r not in stop for r in op.results)]
    )


def restore(plan: Plan, mapping: Mapping, backward: Sequence[ir.Operation]) -> None:
    """Recomputes at the insertion point, from the saved values that `mapping` has restored."""
    for op in plan.recomputed:
        restored = {result: mapping[result] for result in op.results if result in mapping}
        mapping.clone(op)
        mapping.update(restored)
    substitute(mapping, backward)


def substitute(mapping: Mapping, backward: Sequence[ir.Operation]) -> None:
    for op in walk_all(backward):
        for position, operand in enumerate(op.operands):
            if operand in mapping:
                op.operands[position] = mapping[operand]


def move_size_queries(
    block: ir.Block, primal: Container[Value], backward: list[ir.Operation]
) -> None:
    """Asks a primal tensor for its size where it is defined, so that only the size is saved."""
    for op in [op for op in walk_all(backward) if op.name == "tensor.dim"]:
        source, axis = op.operands[0], constant_value(op.operands[1])
        if source in primal and isinstance(axis, int):
            definition = producer(source)
            with after(definition) if definition else ir.InsertionPoint(ops(block)[0]), op.location:
                replace(op, [emit("tensor.dim", types.index(), [source, as_index(axis)])])


def _bytes(value: Value) -> int:
    sizes = types.static_shape(value.type)
    size = math.prod(_GUESSED_SIZE if s is None else s for s in sizes)
    size *= (types.width(value.type) + 7) // 8
    if None in sizes and (view := producer(value, "tensor.extract_slice")) is not None:
        share = _GUESSED_SHARE if _cuts_dynamically(view) else 1
        size = min(size, _bytes(view.operands[0]) // share)
    return max(size, 1)


def _cuts_dynamically(view: ir.Operation) -> bool:
    """Whether a slice of dynamic size may leave out more than a margin, unlike `u[1:-1]`."""
    ranges, source = Ranges(), view.operands[0]
    return any(
        not ranges.is_natural(ranges.of(size) + _MARGIN - ranges.size(source, axis))
        for axis, size in enumerate(Slice.of(view).sizes)
        if not isinstance(size, int)
    )


def _is_cheap(op: ir.Operation) -> bool:
    for nested in walk(op) if len(op.regions) else [op]:
        if nested.name not in traits.RECOMPUTABLE:
            return False
        if Structured.matches(nested):
            view = Structured(nested)
            if not view.results or any(map(view.reduced, view.outs)):
                return False
    return not _reads_transient(op) and not (_rounds(op) and _is_compared(op))


def _reads_transient(op: ir.Operation) -> bool:
    """Whether `op` reads part of a tensor that an outer loop overwrites.

    Reading it again would make that loop save the whole tensor on every iteration.
    """
    inside, outside = walk(op), None
    for read in (nested for nested in inside if nested.name in traits.SPARSE_READ):
        maker = producer(source := base_of(read.operands[0]))
        if maker is not None and (maker.name in traits.LINALG or maker.name in traits.ELEMENTWISE):
            continue
        if op.name != "scf.for" and defining_block(source) == op.block:
            continue  # the cut weighs this one
        outside = set(captures([op])) if outside is None else outside
        if (source in outside or read.operands[0] in outside) and _is_in_loop(source):
            return True
    return False


def _is_in_loop(value: Value) -> bool:
    owner: ir.Operation | None = defining_block(value).owner.operation
    while owner is not None and owner.name not in traits.LOOP:
        owner = owner.parent
    return owner is not None


def _rounds(op: ir.Operation) -> bool:
    return any(nested.name in traits.SUM for nested in walk(op))


def _is_compared(op: ir.Operation) -> bool:
    """Whether a max or min reduction reads the result of `op`.

    Its adjoint compares the two, and a copy of `op` might be contracted to other FMAs.
    """
    pending = [user for result in op.results if types.rank(result.type) for user in users(result)]
    for user in pending:
        if user.name in traits.VIEW or user.name in ("tensor.pad", "linalg.transpose"):
            pending += users(user.results[0])
        elif Structured.matches(user):
            view = Structured(user)
            reduces = any(map(view.reduced, view.outs))
            if reduces and any(nested.name in traits.EXTREMUM for nested in ops(view.body)):
                return True
    return False
