"""Following a running sum, maximum or minimum through the ops that update it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.traits import Trait
from pullback.dialect.value import Value
from pullback.passes.normalize.loops.space import Loops

ADDITION = Trait(traits.SUM, "arith.addi")
_COMBINER = Trait(ADDITION, traits.EXTREMUM, "arith.maxsi arith.minsi")


class Condition(NamedTuple):
    value: Value
    holds: bool


class Site(NamedTuple):
    """The loops around an op, and the conditions under which it runs."""

    loops: Loops = ()
    conditions: tuple[Condition, ...] = ()

    def under(self, *conditions: Condition) -> "Site":
        return Site(self.loops, tuple(dict.fromkeys((*self.conditions, *conditions))))

    @property
    def is_masked(self) -> bool:
        """Whether some points of the box do not run."""
        return bool(self.conditions) or any(counter.is_ragged for counter in self.loops)


@dataclass(frozen=True, eq=False)
class Contribution:
    """`so_far = combiner(so_far, operand)`, at each point of a site."""

    combiner: str
    operand: Value
    site: Site

    def under(self, *conditions: Condition) -> "Contribution":
        return replace(self, site=self.site.under(*conditions))

    @property
    def family(self) -> str:
        """Contributions of one family commute."""
        return "sum" if self.combiner in ADDITION else self.combiner


Contributions = tuple[Contribution, ...]


class Accumulations:
    """For each value, the starts from which updates alone lead to it."""

    def __init__(self) -> None:
        self._known: dict[Value, dict[Value, Contributions]] = {}

    def leading_to(self, value: Value) -> dict[Value, Contributions]:
        return self._known.get(value, {})

    def start(self, value: Value) -> None:
        self._known[value] = {value: ()}

    def extend(self, result: Value, so_far: Value, more: Contributions) -> None:
        found = {start: (*earlier, *more) for start, earlier in self.leading_to(so_far).items()}
        self._known[result] = found | self.leading_to(result)

    def choose(self, result: Value, condition: Value, arms: Sequence[Value]) -> None:
        found = self._known[result] = {}
        then, otherwise = map(self.leading_to, arms)
        for start in (start for start in then if start in otherwise):
            shared = tuple(update for update in then[start] if update in otherwise[start])
            found[start] = shared + tuple(
                update.under(Condition(condition, holds))
                for arm, holds in ((then, True), (otherwise, False))
                for update in arm[start][len(shared) :]
            )

    def follow(self, op: ir.Operation, site: Site) -> None:
        if op.name == "arith.select":
            self.choose(op.result, op.operands[0], [*op.operands][1:])
        elif op.name in _COMBINER:
            a, b = op.operands
            for so_far, operand in [(a, b)] if op.name == "arith.subf" else [(a, b), (b, a)]:
                self.extend(op.result, so_far, (Contribution(op.name, operand, site),))


def commute(updates: Contributions) -> bool:
    """Whether these may run in any order, with an identity in place of those that are masked."""
    if len(updates) == 1 and not updates[0].site.is_masked:
        return True
    # A maximum that is masked or regrouped would share its derivative otherwise at a tie.
    return {update.family for update in updates} == {"sum"}
