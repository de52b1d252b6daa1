"""Grouping the statements that can share outer loops, and ordering a block around the groups."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.analysis.aliases import Accesses, Aliases
from pullback.passes.analysis.extents import Axis, estimate
from pullback.passes.cpu import tuning
from pullback.passes.cpu.formulas.nodes import Formula
from pullback.passes.cpu.loops.statements import Statement, separating_axes
from pullback.passes.ir.walk import captures

# These bound the search, which keeps the pass linear.
_MAX_STATEMENTS, _MAX_DISTANCE, _CANDIDATES = 256, 600, 4


class Footprint:
    """The accesses of some statements, by group of buffers."""

    def __init__(self, statement: Statement, aliases: Aliases) -> None:
        self.accesses: dict[Value, set[Formula]] = defaultdict(set)
        for access in (*statement.reads, *statement.writes):
            self.accesses[aliases.group(access.data.value)].add(access)
        self.written = {aliases.group(access.data.value) for access in statement.writes}

    def absorb(self, other: "Footprint") -> None:
        for group, accesses in other.accesses.items():
            self.accesses[group] |= accesses
        self.written |= other.written

    def conflicts(self, other: "Footprint") -> list[Value]:
        """The groups that one side writes and the other touches."""
        common = self.accesses.keys() & other.accesses.keys()
        return [group for group in common if group in self.written or group in other.written]

    def shared_depth(self, other: "Footprint", limit: int) -> int:
        """How many outer loops the two can share: those whose trips touch different elements."""
        for group in self.conflicts(other):
            first, *rest = self.accesses[group] | other.accesses[group]
            if any(access.data.value != first.data.value for access in rest):
                return 0
            for loop in range(limit):
                axes = separating_axes(first, loop)
                if not any(all(a.args[axis] is first.args[axis] for a in rest) for axis in axes):
                    limit = loop
                    break
        return limit


@dataclass(eq=False)
class Unit:
    """An op that stays as it is, or a cluster of statements that share `depth` outer loops."""

    position: int
    op: ir.Operation | None = None
    statements: list[Statement] = field(default_factory=list)
    footprint: Footprint | None = None
    depth: int = 0
    needs: set["Unit"] = field(default_factory=set)
    merged_into: "Unit | None" = None

    @property
    def current(self) -> "Unit":
        unit = self
        while unit.merged_into is not None:
            unit = unit.merged_into
        return unit


class Schedule:
    """The ops of a block, in an order that respects their dependences, with statements merged."""

    def __init__(self, aliases: Aliases) -> None:
        self._aliases = aliases
        self._order: list[Unit] = []
        self._definers: dict[Value, Unit] = {}
        self._writer: dict[Value, Unit] = {}
        self._readers: dict[Value, list[Unit]] = defaultdict(list)
        self._fence: Unit | None = None

    @property
    def units(self) -> list[Unit]:
        return [unit for unit in self._order if unit.merged_into is None]

    def add_op(self, op: ir.Operation, accesses: Accesses) -> None:
        unit = Unit(len(self._order), op)
        self._append(unit, captures([op]) if len(op.regions) else op.operands, accesses)
        self._definers.update(dict.fromkeys(op.results, unit))

    def add_statement(self, statement: Statement) -> None:
        footprint = Footprint(statement, self._aliases)
        depth = min(statement.divisible, statement.long_loops)
        unit = Unit(len(self._order), None, [statement], footprint, depth)
        candidates = self._neighbours(footprint)
        sizes = [
            e.value if isinstance(e, Axis) else e for e in statement.space if not isinstance(e, int)
        ]
        accesses = Accesses(list(footprint.accesses), list(footprint.written), False)
        self._append(unit, [*captures([statement.op]), *sizes], accesses)
        for candidate in candidates:
            self._try_merging(*sorted((unit.current, candidate.current), key=lambda u: u.position))

    def _append(self, unit: Unit, uses: Iterable[Value], accesses: Accesses) -> None:
        reads, writes = ({*map(self._aliases.group, buffers)} for buffers in accesses[:2])
        needs = [
            self._fence,
            *map(self._definers.get, uses),
            *map(self._writer.get, reads | writes),
        ]
        for group in writes:
            needs += self._readers.pop(group, [])
            self._writer[group] = unit
        for group in reads - writes:
            self._readers[group].append(unit)
        unit.needs = {need for need in needs if need is not None}
        self._order.append(unit)
        if accesses.fence:
            self._fence = unit

    def _neighbours(self, footprint: Footprint) -> list[Unit]:
        """The clusters that touch the same buffers: producers first, and the latest first."""
        producers = {self._writer[g].current for g in footprint.accesses if g in self._writer}
        siblings = {u.current for g in footprint.accesses for u in self._readers[g][-_CANDIDATES:]}
        found = [unit for unit in producers | siblings if unit.statements]
        return sorted(found, key=lambda unit: (unit not in producers, -unit.position))

    def _try_merging(self, early: Unit, late: Unit) -> None:
        if early is late or late.position - early.position > _MAX_DISTANCE:
            return
        if not (depth := _common_depth(early, late)) or (between := _between(early, late)) is None:
            return
        assert early.footprint and late.footprint
        early.statements = sorted(early.statements + late.statements, key=lambda s: s.serial)
        early.footprint.absorb(late.footprint)
        early.depth, late.merged_into = depth, early
        early.needs = {need.current for need in early.needs | late.needs} - {early}
        start, stop = early.position, late.position
        self._order[start:stop] = sorted(self._order[start:stop], key=lambda u: u not in between)
        for position in range(start, stop):
            self._order[position].position = position


def _common_depth(a: Unit, b: Unit) -> int:
    """The outer loops that two clusters would share, or 0 if they are better apart."""
    assert a.footprint and b.footprint
    statements: Sequence[Statement] = [*a.statements, *b.statements]
    spaces, limit = (a.statements[0].space, b.statements[0].space), min(a.depth, b.depth)
    limit = next((d for d in range(limit) if spaces[0][d] != spaces[1][d]), limit)
    if not limit or len(statements) > _MAX_STATEMENTS:
        return 0
    depth = a.footprint.shared_depth(b.footprint, limit)
    row = max(estimate(statement.space[depth:]) for statement in statements)
    is_dynamic = any(not isinstance(size, int) for s in statements for size in s.space[depth:])
    longest = (
        tuning.SHARED_LONG_ROW
        if estimate(spaces[0][:depth]) >= tuning.MANY_ROWS
        else tuning.SHARED_ROW
    )
    return depth if row <= longest or is_dynamic else 0


def _between(early: Unit, late: Unit) -> set[Unit] | None:
    """What must move in front of `early` for `late` to join it; None if some of that needs it."""
    found: set[Unit] = set()
    pending = [late]
    while pending:
        unit = pending.pop()
        for need in (need.current for need in unit.needs):
            if need is early and unit is not late:
                return None
            if need.position > early.position and need not in found:
                found.add(need)
                pending.append(need)
    return found
