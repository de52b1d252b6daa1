"""Lets a while loop grow a tensor without copying it on every trip.

Upstream copies each carry of an `scf.while` that is not sure to keep its buffer, but not those of
an `scf.for`. So such a loop is bufferized as a marked `scf.for`, whose first carry is the test.
"""

from mlir import ir

from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Loop, Values, for_op, rotated, while_loop
from pullback.passes.ir.walk import attribute

_MARK = "pullback.while"


def disguise_while(op: ir.Operation) -> Values | None:
    if not any(None in types.static_shape(result.type) for result in op.results):
        return None
    inits, step = rotated(op)
    loop = for_op((0, 2**62, 1), inits, lambda _, carries: step(carries[1:]))
    loop.attributes[_MARK] = ir.UnitAttr.get()
    return list(loop.results)[1:]


def reveal_while(op: ir.Operation) -> Values | None:
    if attribute(op, _MARK) is None:
        return None
    loop = Loop(op)
    return while_loop(
        loop.inits,
        lambda carries: (carries[0], carries),
        lambda carries: Mapping().inline(loop.body, [loop.start, *carries]),
    )
