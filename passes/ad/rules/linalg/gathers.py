"""Sees a `tensor.extract` in a linalg body as a gather, whose transpose is a scatter-add."""

from dataclasses import dataclass

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.analysis.shapes import dim, same_size
from pullback.passes.analysis.structured import Structured
from pullback.passes.ir.expr import Size
from pullback.passes.ir.walk import attribute, captures, ops, producer, walk


@dataclass(frozen=True)
class GatherForm:
    """How the indices of an extract follow the loops."""

    computed: dict[int, Value]  # by axis: an index that must be computed
    loops: list[int]  # the loops that those depend on
    swept: list[int]  # for each other axis, the loop that runs along all of it


def loops_of_values(op: Structured) -> dict[Value, set[int]]:
    """The loops along which each value of the body changes."""
    found: dict[Value, set[int]] = {
        argument: access.loops for argument, access in zip(op.arguments, op.operands, strict=True)
    }
    for nested in ops(op.body):
        loops = {attribute(o, "dim").value for o in walk(nested) if o.name == "linalg.index"}
        loops.update(loop for value in captures([nested]) for loop in found.get(value, ()))
        found.update(dict.fromkeys(nested.results, loops))
    return found


def gather_form(
    extract: ir.Operation, varies: dict[Value, set[int]], sizes: list[Size]
) -> GatherForm:
    source, *indices = extract.operands
    computed, swept = {}, []
    for axis, index in enumerate(indices):
        others = {d for k, i in enumerate(indices) if k != axis for d in varies.get(i, ())}
        position = producer(index, "linalg.index")
        loop = None if position is None else attribute(position, "dim").value
        if loop is not None and loop not in others and same_size(sizes[loop], dim(source, axis)):
            swept.append(loop)
        else:
            computed[axis] = index
    loops = {loop for index in computed.values() for loop in varies.get(index, ())}
    return GatherForm(computed, sorted(loops), swept)
