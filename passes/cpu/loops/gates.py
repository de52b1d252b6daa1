"""Finding the sums whose terms are nearly all zero, so that their inner loops can be skipped.

The cotangent of a minimum's candidates is zero for all but the winners. If each candidate came
from a loop of its own, as a distance does, then only the winners need that loop's adjoint.
"""

import math
from collections.abc import Callable, Container, Sequence
from functools import cache

from pullback.dialect import traits
from pullback.passes.analysis.extents import Extent, estimate
from pullback.passes.cpu import tuning
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Formula, Has, Source, is_comparison
from pullback.passes.cpu.formulas.rewriting import reachable


class Gates:
    """Follows which buffers of a block hold mostly zeros. A wrong guess only costs time."""

    def __init__(self) -> None:
        self._sparse: set[Source] = set()

    def note_store(self, target: Formula, value: Formula, space: Sequence[Extent]) -> None:
        @cache
        def is_mostly_zero(node: Formula) -> bool:
            if node.kind == "arith.select":
                condition, then, otherwise = node.args
                is_rare = _is_rare(condition, space) or (then.is_constant and math.isnan(then.data))
                return is_mostly_zero(otherwise) and (is_rare or is_mostly_zero(then))
            if node.kind in traits.KEEPS_ZERO:
                return all(map(is_mostly_zero, node.args))
            is_leaf = _is_zero(node) or self._is_sparse(node)
            return is_leaf or any(map(is_mostly_zero, _factors(node)))

        if value.has and is_mostly_zero(value):
            self._sparse.add(target.data)

    def of_terms(self, terms: Sequence[Formula]) -> Sequence[Formula]:
        """Loads that are mostly zero. Where all of them are, so are `terms`, for certain."""
        if not self._sparse or any(term.has & Has.GUARD for term in terms):
            return ()
        always = reachable(terms, until=lambda node: node.kind == nodes.CHOOSE)
        gates = [node for node in always if self._is_sparse(node)]
        return gates if all(map(_zero_test(gates), terms)) else ()

    def _is_sparse(self, node: Formula) -> bool:
        return node.kind == nodes.LOAD and node.data in self._sparse


def _is_zero(node: Formula) -> bool:
    return node.is_constant and node.data == 0


def _is_scale(node: Formula) -> bool:
    return node.is_constant and node.data != 0 and math.isfinite(node.data)


def _factors(node: Formula) -> Sequence[Formula]:
    kind = nodes.unmasked(node).kind
    return node.args if kind == "arith.mulf" else node.args[:1] if kind == "arith.divf" else ()


def _is_rare(condition: Formula, space: Sequence[Extent]) -> bool:
    """NaNs are rare, and so is being equal to the one value that a whole row is compared with."""
    if condition.kind in ("arith.andi", "arith.ori"):
        combine = any if condition.kind == "arith.andi" else all
        return combine(_is_rare(side, space) for side in condition.args)
    if is_comparison(condition, "oeq") or is_comparison(condition, "eq"):
        a, b = condition.args
        row = (size for d, size in enumerate(space) if a.moves_with(d) != b.moves_with(d))
        return estimate(row) >= tuning.MIN_CANDIDATES and not (a.is_constant or b.is_constant)
    return is_comparison(condition, "uno")


def _zero_test(gates: Container[Formula]) -> Callable[[Formula], bool]:
    """Tells whether a node is zero for certain, given that `gates` are."""

    @cache
    def is_zero(node: Formula) -> bool:
        if _is_zero(node) or node in gates:
            return True
        if node.kind == "arith.select":
            return all(map(is_zero, node.args[1:]))
        if nodes.mask_of(node) is not None:
            return is_zero(node.args[0])
        if any(map(_is_scale, node.args)) and any(map(is_zero, _factors(node))):
            return True
        return node.kind in traits.KEEPS_ZERO and all(map(is_zero, node.args))

    return is_zero
