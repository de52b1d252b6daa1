"""Merging the statements of a cluster into as few loop nests as their dependences allow."""

from collections.abc import Sequence
from dataclasses import dataclass

from pullback.dialect.value import Value
from pullback.passes.analysis.aliases import Aliases
from pullback.passes.analysis.extents import Extent, estimate
from pullback.passes.cpu import tuning
from pullback.passes.cpu.formulas.nodes import Formula
from pullback.passes.cpu.formulas.rewriting import cost, reachable
from pullback.passes.cpu.loops.clusters import Footprint
from pullback.passes.cpu.loops.collapsing import can_collapse
from pullback.passes.cpu.loops.spans import spans_of
from pullback.passes.cpu.loops.statements import Statement, roots_of
from pullback.passes.cpu.loops.strategy import choose_strategy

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
    def everything(self) -> list[Formula]:
        return list(reachable(roots_of(self.statements)))

    @property
    def cost(self) -> int:
        """About how many instructions one point takes."""
        return sum(map(cost, self.everything)) + 1

    def fetched(self) -> list[Formula]:
        """The loads that no earlier store of the nest answers, and the targets of reductions."""
        stored: set[Formula] = set()
        found = []
        for statement in self.statements:
            found += [load for load in statement.reads if load not in stored]
            found += [store.target for store in statement.stores if store.combiner]
            stored.update(store.target for store in statement.stores if not store.combiner)
        return found

    def in_memory(self) -> list[Formula]:
        """The accesses that reach memory."""
        stores = (store for statement in self.statements for store in statement.stores)
        return [*self.fetched(), *(store.target for store in stores if store.kept)]


def form_nests(statements: Sequence[Statement], aliases: Aliases) -> list[Nest]:
    """Puts each statement in the earliest nest that can take it."""
    short = (s for s in statements if s.long_loops < len(s.space))
    if not all(can_collapse([s], len(s.space) - 1) for s in short):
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
    rows = max(tuning.TYPICAL_TILE // estimate(statement.space[1:]), 1)
    sizes = [estimate([size]) for size in statement.space]
    spans = spans_of([min(sizes[0], rows), *sizes[1:]])
    apart = sum(choose_strategy(part, spans).cost for part in (earlier, [statement]))
    return choose_strategy([*earlier, statement], spans).cost <= apart * tuning.MERGE_ALLOWANCE
