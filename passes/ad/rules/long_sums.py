"""Keeping the sums that a long loop's adjoint makes in f64, as a reduction keeps its own."""

import math
from collections.abc import Iterator

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.ad.engine.spaces import derivative_element
from pullback.passes.ad.rules.scf_while import WhileLoop
from pullback.passes.analysis.structured import Structured
from pullback.passes.ir import types
from pullback.passes.ir.control import Loop
from pullback.passes.ir.walk import ancestors, blocks, is_inside, ops, producer, users

# Summing this many equal terms in f32 one by one loses about two of its seven digits.
LONG_SUM = 1024


def is_long(op: ir.Operation) -> bool:
    return _trips(op) > LONG_SUM


def _trips(op: ir.Operation) -> float:
    """At most how often anything inside `op` runs."""
    inner = (x for block in blocks(op) for x in ops(block) if x.name in traits.CONTROL_FLOW)
    count = Loop(op).static_trip_count() if op.name == "scf.for" else 1
    count = None if op.name == "scf.while" else count
    return math.inf if count is None else count * max(map(_trips, inner), default=1)


def is_summed_over(value: Value, loop: ir.Operation) -> bool:
    """Whether many iterations add to one f32 element of the cotangent of a captured value.

    Of the loops around such a use, the outermost answers for all.
    """
    around = [op for op in ancestors(loop) if op.name in traits.LOOP and not is_inside(value, op)]
    if derivative_element(value) != types.f32() or around:
        return False
    return any(loop in ancestors(user) and not _sweeps(user, value) for user in users(value))


def _sweeps(user: ir.Operation, value: Value) -> bool:
    """Whether an op reads another part of `value` in each iteration of each loop around it."""
    if user.name not in traits.PARTIAL_READ:
        return user.name in traits.SIZE_QUERY
    loops = (op for op in ancestors(user) if op.name in traits.LOOP and not is_inside(value, op))
    indices = list(user.operands)[1:]
    return all(op.name == "scf.for" and any(map(Loop(op).is_fresh, indices)) for op in loops)


def running_total(loop: Loop | WhileLoop, slot: int) -> list[tuple[ir.Operation, Value]]:
    """The additions that make an f32 carry its next value, last first, each with its addend.

    There are none if anything else happens to it, or if nothing reads it on the way.
    """
    carry, value = loop.carries[slot], loop.yielded[slot]
    chain = next(_chains(value, carry, loop.body), []) if carry.element == types.f32() else []
    is_read = any(len(users(total)) > 1 for total in (value, *(addend for _, addend in chain)))
    return chain if is_read else []


def _chains(
    value: Value, carry: Value, block: ir.Block, depth: int = 4
) -> Iterator[list[tuple[ir.Operation, Value]]]:
    if value == carry:
        yield []
    elif depth and (op := producer(value)) is not None and op.block == block:
        for addend in _addends(op):
            yield from ([(op, addend), *rest] for rest in _chains(addend, carry, block, depth - 1))


def _addends(op: ir.Operation) -> list[Value]:
    """The operands that an op only adds something else to, element by element."""
    if Structured.matches(op) and len(op.results) == 1:
        view = Structured(op)
        (out,), (step, *rest) = view.outs, ops(view.body)
        if len(rest) != 1 or view.reduced(out) or not view.covers(out):
            return []
        inner = _addends(step) if list(step.results) == view.yielded else []
        read = [access.value for k, access in enumerate(view.operands) if view.reads(k)]
        pairs = zip(view.arguments, view.operands, strict=True)
        alike = (x.value for element, x in pairs if element in inner and x.is_same(out.on(x.value)))
        return [value for value in alike if read.count(value) == 1]
    if op.name not in traits.SUM or op.operands[0] == op.operands[1]:
        return []
    return list(op.operands)[: 2 if op.name == "arith.addf" else 1]
