"""Writing formulas out as `linalg.generic`."""

from collections.abc import Mapping, Sequence

from pullback.passes.analysis.extents import Extent, Extents, as_size
from pullback.passes.builders.generics import generic, loop_index
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Formula
from pullback.passes.cpu.formulas.rewriting import loads, reachable
from pullback.passes.cpu.formulas.writing import Writer
from pullback.passes.ir.access import Access, Index, fixed
from pullback.passes.ir.expr import Expr


def write_generic(
    extents: Extents,
    space: Sequence[Extent],
    outs: Sequence[Access],
    values: Sequence[Formula],
    accumulators: Mapping[Formula, int],
) -> list[Expr]:
    """Stores `values` to `outs` all over `space`. `accumulators` stand for elements of `outs`."""
    space = [extents.canonical(extent) for extent in space]
    operands = {
        load: access
        for load in sorted(loads(values), key=lambda node: node.serial)
        if load not in accumulators and (access := _as_operand(load, space, extents))
    }

    def build(arguments: list[Expr]) -> list[Expr]:
        writer = Writer()
        for loop in _positions_needed(values, {*operands, *accumulators}):
            writer.known[loop] = loop_index(loop.data)  # never inside an `scf.if`
        writer.known.update(zip(operands, arguments, strict=False))
        writer.known.update(
            (node, arguments[len(operands) + k]) for node, k in accumulators.items()
        )
        return writer.all(values)

    results = generic([*map(as_size, space)], list(operands.values()), outs, build)
    for result, out in zip(results, outs, strict=True):
        extents.declare(result, extents.shape(out.value))
    return results


def _positions_needed(values: Sequence[Formula], given: set[Formula]) -> list[Formula]:
    found = reachable(values, until=lambda node: not node.loops or node in given)
    return sorted((node for node in found if node.kind == nodes.LOOP), key=lambda node: node.data)


def _as_operand(load: Formula, space: Sequence[Extent], extents: Extents) -> Access | None:
    """A load as an operand, if loops run over whole axes. Any other becomes `tensor.extract`."""
    source = load.data.value
    indices: list[Index] = []
    for position, extent in zip(load.args, extents.shape(source), strict=True):
        if position.kind == nodes.LOOP and space[position.data] == extent:
            indices.append(position.data)
        elif position.is_constant and isinstance(extent, int) and 0 <= position.data < extent:
            indices.append(fixed(position.data))
        else:
            return None
    return Access(Expr(source), indices)
