"""Merging the statements of a cluster into as few loop nests as their dependences allow."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from pullback.dialect.value import Value
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.extents import Axis, Extent, as_size, estimate
from pullback.passes.cpu.formulas.nodes import Has, Node, Source
from pullback.passes.cpu.formulas.rewriting import cost, mover, reachable, rewriter
from pullback.passes.cpu.loops.buffers import (
    Aliases,
    flat_view,
    is_contiguous,
    memory_stride,
    strides_of,
)
from pullback.passes.cpu.loops.clusters import Footprint
from pullback.passes.cpu.loops.spans import Span, spans_of
from pullback.passes.cpu.loops.statements import Statement
from pullback.passes.cpu.loops.strategy import choose_strategy
from pullback.passes.support import types

# Rows shorter than this are joined end to end where memory allows, so that vectors are full.
_SHORT_ROW = 128
# One nest may take this many times the instructions of two, since it also saves memory traffic.
_WORTH_MERGING = 1.1
_TYPICAL_TILE = 2048  # points
_MAX_WEIGHED = 16  # statements of a nest, which keeps the pass linear


@dataclass
class Nest:
    """Statements that run together at each point, and pass values in registers."""

    statements: list[Statement]
    footprint: Footprint

    @property
    def space(self) -> Sequence[Extent]:
        return self.statements[0].space

    @property
    def buffers(self) -> set[Value]:
        return {access.data.value for found in self.footprint.accesses.values() for access in found}

    @property
    def everything(self) -> list[Node]:
        return list(reachable(_roots(self.statements)))

    @property
    def cost(self) -> int:
        """About how many instructions one point takes."""
        return sum(map(cost, self.everything)) + 1

    def fetched(self) -> list[Node]:
        """The loads that no earlier store of the nest answers, and the targets of reductions."""
        stored: set[Node] = set()
        found = []
        for statement in self.statements:
            found += [load for load in statement.reads if load not in stored]
            found += [store.target for store in statement.stores if store.combiner]
            stored.update(store.target for store in statement.stores if not store.combiner)
        return found


def _roots(statements: Sequence[Statement]) -> list[Node]:
    return [node for s in statements for store in s.stores for node in (store.target, store.value)]


def form_nests(statements: Sequence[Statement], aliases: Aliases) -> list[Nest]:
    """Puts each statement in the earliest nest that can take it."""
    if not all(
        s.long_loops == len(s.space) or _rows_join([s], len(s.space) - 1) for s in statements
    ):
        statements = [statement.unrolled() for statement in statements]
    nests: list[Nest] = []
    for statement in statements:
        footprint = Footprint(statement, aliases)
        last = max(
            (k for k, nest in enumerate(nests) if nest.footprint.conflicts(footprint)), default=-1
        )
        for nest in nests[max(last, 0) :]:
            if _can_join(nest, statement, footprint) and _gains(nest.statements, statement):
                nest.statements.append(statement)
                nest.footprint.absorb(footprint)
                break
        else:
            nests.insert(last + 1, Nest([statement], footprint))
    return nests


def _can_join(nest: Nest, statement: Statement, footprint: Footprint) -> bool:
    loops = len(statement.space)
    return (
        not statement.ordered
        and not nest.statements[0].ordered
        and nest.space == statement.space
        and nest.footprint.shared_depth(footprint, loops) == loops
    )


def _gains(earlier: Sequence[Statement], statement: Statement) -> bool:
    """Whether one nest beats two. It may not, where they would order their loops differently."""
    if len(statement.space) < 2 or len(earlier) > _MAX_WEIGHED:
        return True
    rows = max(_TYPICAL_TILE // estimate(statement.space[1:]), 1)
    sizes = [estimate([size]) for size in statement.space]
    spans = spans_of([min(sizes[0], rows), *sizes[1:]])
    apart = sum(choose_strategy(part, spans).cost for part in (earlier, [statement]))
    return choose_strategy([*earlier, statement], spans).cost <= apart * _WORTH_MERGING


def relocated(
    statements: Sequence[Statement], moves: Mapping[Value, Callable[[Node], Node]]
) -> list[Statement]:
    """The statements, with each access to a buffer in `moves` replaced by what that makes of it."""
    rewrite = rewriter(
        {}, lambda node: node.has & Has.LOAD, finish=lambda node: _moved(node, moves)
    )
    return [statement.rewritten(rewrite) for statement in statements] if moves else list(statements)


def _moved(node: Node, moves: Mapping[Value, Callable[[Node], Node]]) -> Node:
    return (
        moves[node.data.value](node)
        if node.kind == nodes.LOAD and node.data.value in moves
        else node
    )


def _rows_join(statements: Sequence[Statement], inner: int) -> bool:
    """Whether the loop `inner` and the one around it only ever walk memory as one would."""
    length = statements[0].space[inner]
    if inner < 1 or not isinstance(length, int) or length >= _SHORT_ROW or statements[0].ordered:
        return False

    def runs_through(access: Node) -> bool:
        buffer, step = access.data.value, memory_stride(access, inner)
        is_plain = is_contiguous(buffer) and None not in strides_of(buffer)
        return is_plain and step is not None and memory_stride(access, inner - 1) == step * length

    both = 3 << inner - 1
    roots = _roots(statements)
    for node in reachable(
        roots, lambda n: not n.loops & both or (n.kind == nodes.LOAD and runs_through(n))
    ):
        if node.kind in (nodes.LOOP, nodes.LOAD):
            return False
    return True


def join_rows(
    statements: Sequence[Statement], spans: Mapping[int, Span]
) -> tuple[Sequence[Statement], dict[int, Span]]:
    """Makes one loop of the innermost ones, as far as every access runs straight through them."""
    joined = dict(spans)
    while (inner := max(joined, default=0)) - 1 in joined and _rows_join(statements, inner):
        row = joined[inner]
        if not isinstance(row.trips, int) or row.trips != statements[0].space[inner]:
            break
        accesses = (access for s in statements for access in (*s.reads, *s.writes))
        buffers = dict.fromkeys(
            a.data.value for a in accesses if a.moves_with(inner) and len(a.args) > 1
        )
        move = mover({inner - 1: nodes.index(0), inner: nodes.loop(inner - 1)})
        del joined[inner]
        joined[inner - 1] = span = joined[inner - 1].scaled(row.trips)
        statements = [
            replace(statement.rewritten(move), space=[*statement.space[: inner - 1], span.trips])
            for statement in relocated(
                statements, {buffer: _flattening(buffer) for buffer in buffers}
            )
        ]
    return statements, joined


def _flattening(buffer: Value) -> Callable[[Node], Node]:
    strides = [stride or 0 for stride in strides_of(buffer)]
    rows = types.static_shape(buffer.type)[0]
    flat = flat_view(buffer, as_size(Axis(buffer, 0) if rows is None else rows) * strides[0])
    return lambda load: nodes.load(
        Source(flat, load.data.version), [nodes.linear(zip(load.args, strides, strict=True))]
    )
