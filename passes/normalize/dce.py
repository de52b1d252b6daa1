"""Dead code elimination that sees through loop carries, calls and `ad` ops, unlike upstream's."""

from collections import defaultdict
from collections.abc import Iterable

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.analysis import flow
from pullback.passes.analysis.effects import Effect, Effects
from pullback.passes.ir import surgery
from pullback.passes.ir.walk import blocks, is_used, ops


class _OpKey:
    """An op, as a key. The bindings hash an op by its contents, so equal ops would collide."""

    def __init__(self, op: ir.Operation, parent: "_OpKey | None") -> None:
        self.op = op
        self.needs = [parent] if parent else []
        self.uses: Iterable[Value] = op.operands
        self.blocks: list[list[_OpKey]] = []


class _Liveness:
    def __init__(self, root: ir.Operation) -> None:
        self.nodes: list[_OpKey] = []
        self.values: set[Value] = set()
        self.live: set[_OpKey] = set()
        self._producers: dict[Value, _OpKey] = {}
        self._sources: defaultdict[Value, list[Value]] = defaultdict(list)
        self.root = self._add(root, None)

    def _add(self, op: ir.Operation, parent: _OpKey | None) -> _OpKey:
        node = _OpKey(op, parent)
        self.nodes.append(node)
        self._producers.update(dict.fromkeys(op.results, node))
        if len(op.regions):
            node.blocks = [[self._add(inner, node) for inner in ops(b)] for b in blocks(op)]
            if op.name in traits.CONTROL_FLOW:
                node.uses = flow.controls(op)
                for source, target in flow.links(op):
                    self._sources[target].append(source)
            else:
                node.needs += [contents[-1] for contents in node.blocks if contents]
        return node

    def mark(self, nodes: list[_OpKey], values: list[Value]) -> None:
        while nodes or values:
            if values:
                if (value := values.pop()) not in self.values:
                    self.values.add(value)
                    values += self._sources.get(value, ())
                    if value in self._producers:
                        nodes.append(self._producers[value])
            elif (node := nodes.pop()) not in self.live:
                self.live.add(node)
                nodes += node.needs
                values += node.uses

    def sweep(self, node: _OpKey) -> None:
        """Erases what is dead inside an op, last first, so that nothing erased has a use left."""
        op, trimmed = node.op, None
        if op.name in traits.CONTROL_FLOW:
            kept = surgery.kept_positions(op, self.values)
            inits = len(op.operands) - surgery.leading_operands(op)
            if (len(kept[0]), len(kept[1])) != (inits, len(op.results)):
                surgery.trim_yields(op, *(trimmed := kept))
        for contents in node.blocks:
            for inner in reversed(contents[:-1]):
                if inner not in self.live:
                    inner.op.erase()
                elif inner.blocks:
                    self.sweep(inner)
        if trimmed:
            surgery.trim(op, *trimmed)


def remove_dead_code(function: ir.Operation, effects: Effects) -> None:
    liveness = _Liveness(function)
    # The sweep relies on definitions standing before their uses, which branches do not promise.
    if all(len(region.blocks) < 2 for n in liveness.nodes if n.blocks for region in n.op.regions):
        liveness.mark([liveness.root, *(n for n in liveness.nodes if effects.of(n.op))], [])
        liveness.sweep(liveness.root)


def keep_only(op: ir.Operation, results: Iterable[Value], effects: Effects) -> bool:
    """Cuts a copy of a loop down to what `results` need. False if that has a side effect."""
    liveness = _Liveness(op)
    liveness.mark([], [*results])
    if any(effects.of(node.op) is Effect.STATE for node in liveness.live):
        return False
    liveness.sweep(liveness.root)
    return True


def erase_unused(
    candidates: list[ir.Operation], effects: Effects, *, up_to: Effect = Effect.NONE
) -> None:
    """Erases those of a run of ops that nothing uses, unless their effect is above `up_to`."""
    for op in reversed(candidates):
        if not any(map(is_used, op.results)) and effects.within(op) <= up_to:
            op.erase()
