"""Recognizing a tensor of indices that only counts along one of its axes."""

from pullback.dialect.value import Value
from pullback.passes.analysis.structured import Structured
from pullback.passes.ir import types
from pullback.passes.ir.expr import predicate
from pullback.passes.ir.walk import (
    attribute,
    constant_value,
    defining_block,
    position,
    producer,
    yielded,
)


def counted_axis(tensor: Value) -> int | None:
    """The axis whose position each element holds, if that is plain from the ops that make it."""
    if (op := producer(tensor, "linalg.generic")) is None:
        return None
    view = Structured(op)
    out, element = view.outs[position(tensor)], yielded(view.body)[position(tensor)]
    loop = _counted_loop(element, view)
    is_map = list(out.indices) == list(range(view.loops))
    return loop if is_map else None


def _counted_loop(value: Value, view: Structured) -> int | None:
    if defining_block(value) != view.body or types.width(value.type) < 64:
        return None
    if (op := producer(value)) is None:
        source = view.operands[position(value)]
        axis = counted_axis(source.value)
        return None if axis is None or not isinstance(loop := source.indices[axis], int) else loop
    if op.name == "linalg.index":
        return int(attribute(op, "dim").value)
    if op.name == "arith.index_cast":
        return _counted_loop(op.operands[0], view)
    if op.name == "arith.select" and _is_negative_test(op.operands[0], op.operands[2]):
        return _counted_loop(op.operands[2], view)  # a position is never negative
    return None


def _is_negative_test(condition: Value, tested: Value) -> bool:
    if (test := producer(condition, "arith.cmpi")) is None or predicate(test) != "slt":
        return False
    return bool(test.operands[0] == tested) and constant_value(test.operands[1]) == 0
