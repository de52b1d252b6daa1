"""Unrolls a loop that swaps tensors, as `u, new = new, u` does, until each is back in its place.

Each can then be updated in place, and so can its cotangent.
"""

import math

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.analysis.aliases import destinations
from pullback.passes.analysis.ranges import Ranges
from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Loop, Values, repeat
from pullback.passes.ir.expr import Expr, apply, as_index
from pullback.passes.ir.walk import blocks, position, producer, walk, yielded

_MAX_PERIOD, _MAX_OPS = 3, 2000


def unroll_rotation(op: ir.Operation) -> Values | None:
    loop, ranges = Loop(op), Ranges()
    period = _period(loop)
    if not 1 < period <= _MAX_PERIOD or period * len(walk(op)) > _MAX_OPS:
        return None
    if ranges.is_natural(ranges.of(loop.start) + period - 1 - ranges.of(loop.stop)):
        return None  # this is the remainder of one that has been unrolled
    count = loop.trip_count()
    rounds, rest = (
        divmod(count, period)
        if isinstance(count, int)
        else (apply(f"arith.{name}", count, period) for name in ("divui", "remui"))
    )

    def run(first: Expr, carries: Values, trips: int) -> Values:
        for k in range(trips):
            carries = Mapping().inline(loop.body, [loop.induction_at(first + k), *carries])
        return carries

    carries = repeat(rounds, loop.inits, lambda i, carries: run(i * period, carries, period))
    done = as_index(rounds) * period
    return (
        repeat(rest, carries, lambda i, carries: run(done + i, carries, 1))
        if rest != 0
        else carries
    )


def _period(loop: Loop) -> int:
    """After how many iterations every tensor that the loop updates in place is where it began."""
    slots = {carry: k for k, carry in enumerate(loop.carries) if types.is_tensor(carry.type)}
    origin = {k: slots.get(Expr(_storage(loop.yielded[k]))) for k in slots.values()}
    period = 1
    for start in origin:
        cycle = [start]
        while (slot := origin[cycle[-1]]) is not None and slot not in cycle:
            cycle.append(slot)
        period = math.lcm(period, len(cycle) if slot == start else 1)
    return period


def _storage(tensor: Value) -> Value:
    """The earliest tensor of which this is an update."""
    while (op := producer(tensor)) is not None:
        if op.name in traits.BRANCH:
            tensor = yielded(blocks(op)[-1])[position(tensor)]
        elif op.name != "scf.while" and (updated := destinations(op)):
            tensor = op.operands[updated[position(tensor)]]
        else:
            break
    return tensor
