"""Marking the ops of a backward pass by their locations, which later passes carry along."""

from collections.abc import Iterable

from mlir import ir

_NAME = "backward"


def mark_backward(ops: Iterable[ir.Operation]) -> None:
    for op in ops:
        op.location = ir.Location.name(_NAME, op.location)


def is_backward(location: ir.Location) -> bool:
    if location.is_a_name():
        return location.name_str == _NAME or is_backward(location.child_loc)
    if location.is_a_callsite():
        return is_backward(location.callee) or is_backward(location.caller)
    return location.is_a_fused() and any(map(is_backward, location.locations))
