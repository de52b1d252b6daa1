"""Dead code elimination that sees through loop carries, calls and `ad` ops, unlike upstream's."""

from collections import defaultdict
from collections.abc import Iterable

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.support import flow, surgery
from pullback.passes.support.effects import Effect, Effects
from pullback.passes.support.walk import blocks, is_used, ops, walk

Node = Value | ir.Operation


class _Needs:
    """A graph over numbered ops and values: the bindings raise if the two meet in one dict."""

    def __init__(self) -> None:
        self.values: dict[Value, int] = {}
        self.ops: dict[ir.Operation, int] = {}
        self.needs: defaultdict[int, list[int]] = defaultdict(list)

    def node(self, item: Node) -> int:
        fresh = len(self.values) + len(self.ops)
        if isinstance(item, ir.Operation):
            return self.ops.setdefault(item, fresh)
        return self.values.setdefault(item, fresh)

    def require(self, item: Node, needed: Iterable[Node]) -> None:
        self.needs[self.node(item)] += map(self.node, needed)


def _live(inside: list[ir.Operation], roots: list[Node]) -> tuple[set[Value], set[ir.Operation]]:
    graph = _Needs()
    for op in inside:
        for result in op.results:
            graph.require(result, [op])
        if not len(op.regions):
            graph.require(op, op.operands)
            continue
        transparent = op.name in flow.CONTROL_FLOW
        graph.require(op, flow.controls(op) if transparent else op.operands)
        for block in blocks(op):
            contents = ops(block)
            for nested in contents:
                graph.require(nested, [op])
            if not transparent:
                graph.require(op, contents[-1:])
        if transparent:
            for source, target in flow.links(op):
                graph.require(target, [source])
    live = flow.reachable(map(graph.node, roots), graph.needs)
    return (
        {value for value, node in graph.values.items() if node in live},
        {op for op, node in graph.ops.items() if node in live},
    )


def _sweep(op: ir.Operation, values: set[Value], live: set[ir.Operation]) -> None:
    """Erases what is dead inside `op`, last op first, so that nothing erased has a use left."""
    trimmed = None
    if op.name in flow.CONTROL_FLOW:
        kept = surgery.kept_positions(op, values)
        inits = len(op.operands) - (3 if op.name == "scf.for" else op.name != "scf.while")
        if (len(kept[0]), len(kept[1])) != (inits, len(op.results)):
            surgery.trim_yields(op, *(trimmed := kept))
    for block in blocks(op):
        for nested in reversed(ops(block)[:-1]):
            if nested not in live:
                nested.erase()
            elif len(nested.regions):
                _sweep(nested, values, live)
    if trimmed:
        surgery.trim(op, *trimmed)


def remove_dead_code(function: ir.Operation, effects: Effects) -> None:
    inside = walk(function)
    if any(len(region.blocks) > 1 for op in inside for region in op.regions):
        return  # the sweep relies on a definition standing before its uses
    roots: list[Node] = [function, *(op for op in inside if effects.of(op))]
    _sweep(function, *_live(inside, roots))


def keep_only(op: ir.Operation, result: Value, effects: Effects) -> bool:
    """Cuts a copy of a loop down to what `result` needs. False if that has a side effect."""
    values, live = _live(walk(op), [result])
    if any(effects.of(needed) is Effect.STATE for needed in live):
        return False
    _sweep(op, values, live)
    return True


def erase_unused(
    candidates: list[ir.Operation], effects: Effects, *, up_to: Effect = Effect.NONE
) -> None:
    """Erases those of a run of ops that nothing uses, unless their effect is above `up_to`."""
    for op in reversed(candidates):
        if not any(map(is_used, op.results)) and effects.within(op) <= up_to:
            op.erase()
