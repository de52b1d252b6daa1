"""Joining short rows end to end where memory allows, so that vectors are full."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pullback.dialect.value import Value
from pullback.passes.analysis.extents import Axis, as_size
from pullback.passes.cpu import tuning
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Formula, Source
from pullback.passes.cpu.formulas.rewriting import mover, reachable
from pullback.passes.cpu.loops.buffers import flat_view, is_contiguous, memory_stride, strides_of
from pullback.passes.cpu.loops.spans import Span
from pullback.passes.cpu.loops.statements import Move, Statement, relocated, roots_of
from pullback.passes.ir import types


def can_collapse(statements: Sequence[Statement], inner: int) -> bool:
    """Whether the loop `inner` and the one around it only ever walk memory as one would."""
    length = statements[0].space[inner]
    if (
        inner < 1
        or not isinstance(length, int)
        or length >= tuning.COLLAPSED_ROW
        or statements[0].ordered
    ):
        return False

    def runs_through(access: Formula) -> bool:
        buffer, step = access.data.value, memory_stride(access, inner)
        is_plain = is_contiguous(buffer) and None not in strides_of(buffer)
        return is_plain and step is not None and memory_stride(access, inner - 1) == step * length

    def is_fine(node: Formula) -> bool:
        moves = node.moves_with(inner) or node.moves_with(inner - 1)
        return not moves or (node.kind == nodes.LOAD and runs_through(node))

    others = reachable(roots_of(statements), until=is_fine)
    return not any(node.kind in (nodes.LOOP, nodes.LOAD) for node in others)


def collapse_loops(
    statements: Sequence[Statement], spans: Mapping[int, Span]
) -> tuple[Sequence[Statement], dict[int, Span]]:
    """Makes one loop of the innermost ones, as far as every access runs straight through them."""
    collapsed = dict(spans)
    while (inner := max(collapsed, default=0)) - 1 in collapsed and can_collapse(statements, inner):
        row = collapsed[inner]
        if not isinstance(row.trips, int) or row.trips != statements[0].space[inner]:
            break
        accesses = (access for s in statements for access in (*s.reads, *s.writes))
        buffers = dict.fromkeys(
            a.data.value for a in accesses if a.moves_with(inner) and len(a.args) > 1
        )
        move = mover({inner - 1: nodes.index(0), inner: nodes.loop(inner - 1)})
        del collapsed[inner]
        collapsed[inner - 1] = span = collapsed[inner - 1].scaled(row.trips)
        space = [*statements[0].space[: inner - 1], span.trips]
        flat = relocated(statements, {buffer: _flattening(buffer) for buffer in buffers})
        statements = [replace(statement.rewritten(move), space=space) for statement in flat]
    return statements, collapsed


def _flattening(buffer: Value) -> Move:
    strides = [stride or 0 for stride in strides_of(buffer)]
    rows = types.static_shape(buffer.type)[0]
    flat = flat_view(buffer, as_size(Axis(buffer, 0) if rows is None else rows) * strides[0])
    return lambda load: nodes.load(
        Source(flat, load.data.version), [nodes.linear(zip(load.args, strides, strict=True))]
    )
