"""Turning a choice between two like formulas into one formula, of chosen indices.

The two halves of a roll differ only in the row that they read. Choosing that row ahead of the
vector loop leaves one copy of the formula in it, and no branch.
"""

from collections.abc import Sequence
from functools import cache

from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Formula, Has
from pullback.passes.cpu.formulas.rewriting import rewriter
from pullback.passes.cpu.loops.statements import Statement


def choose_rows(statements: Sequence[Statement], axis: int) -> list[Statement]:
    """Merges the sides of each choice that stays the same along `axis`, if they are alike."""
    written = {place.data.value for statement in statements for place in statement.writes}

    @cache
    def merged(condition: Formula, a: Formula, b: Formula) -> Formula | None:
        if a is b:
            return a
        if (a.kind, a.type, a.data, len(a.args)) != (b.kind, b.type, b.data, len(b.args)):
            return None
        # What the nest writes may reach its readers in a register, which no index can choose.
        if (
            not a.args
            or a.kind == nodes.GUARD
            or (a.kind == nodes.LOAD and a.data.value in written)
        ):
            return None
        merge = chosen_index if a.kind == nodes.LOAD else merged
        args = [merge(condition, x, y) for x, y in zip(a.args, b.args, strict=True)]
        return None if None in args else nodes.rebuild(a, list(filter(None, args)))

    def chosen_index(condition: Formula, a: Formula, b: Formula) -> Formula | None:
        if a is not b and any(index.has or index.moves_with(axis) for index in (a, b)):
            return None
        return nodes.operation("arith.select", a.type, [condition, a, b])

    def finish(node: Formula) -> Formula:
        if node.kind != nodes.CHOOSE or node.args[0].has or node.args[0].moves_with(axis):
            return node
        return merged(*node.args) or node

    rewrite = rewriter({}, lambda node: node.has & Has.CHOICE, finish=finish)
    return [statement.rewritten(rewrite) for statement in statements]
