"""Passing what a region has written out of it: round a loop, or from either arm of a branch."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pullback.frontends.python.constants import folded, is_constant
from pullback.frontends.python.kinds import (
    FLAG,
    Exact,
    Kind,
    Lost,
    contents_kind,
    join,
    kind_of,
    split,
)
from pullback.frontends.python.session import (
    Region,
    Retreat,
    Unmerged,
    is_limitation,
    retreat,
    session,
)
from pullback.frontends.python.slots import Contents, Slot, Variables, no_variables
from pullback.trace.cell import Cell
from pullback.trace.graph import Spec, current_scope
from pullback.trace.integers import polynomial
from pullback.trace.primitives import asarray, measure_unknown_sizes
from pullback.trace.sizes import is_nonnegative
from pullback.trace.tracer import Size, Tracer
from pullback.trace.values import value_of

Key = tuple[Slot, int]  # a leaf of what a slot holds
Leaves = dict[Key, Tracer]


def _kind(slot: Slot, region: Region | None) -> Kind:
    return (contents_kind if isinstance(slot, Contents) else kind_of)(slot.get(), region)


class _Written:
    """Some slots, each with a kind that covers all that it may hold."""

    def __init__(self, variables: Variables | None) -> None:
        self.variables = variables or no_variables()
        self.kinds: dict[Slot, Kind] = {}

    @property
    def specs(self) -> list[Spec]:
        return [leaf.spec for kind in self.kinds.values() for leaf in kind.leaves()]

    def _slots(self, *regions: Region) -> list[Slot]:
        shared = (slot for region in regions for slot in region.shared_writes())
        return [*dict.fromkeys([*self.variables.kept(), *shared])]

    def _joined(self, slot: Slot, a: Kind, b: Kind, trips: int | None) -> Kind:
        if isinstance(a, Exact) and isinstance(a.value, Lost):
            return a
        is_own = slot in self.variables.all()
        try:
            return join(a, b, trips, may_be_absent=is_own)
        except Unmerged as clash:
            error = Unmerged(f"{slot.description} {clash.message}")
        if is_own and not self.variables.is_surely_read(slot):
            return Exact(Lost(error))
        raise Retreat(error)

    def _leaves(self) -> Leaves:
        """Of what the slots hold now."""
        return {
            (slot, k): asarray(leaf)
            for slot, kind in self.kinds.items()
            for k, leaf in enumerate(split(kind, slot.get()))
        }

    def _put(self, region: Region, leaves: Sequence[Any], *, inside: bool = False) -> None:
        remaining = iter(leaves)
        for slot, kind in self.kinds.items():
            region.publish(slot, kind.build(remaining, inside=inside))


class _Sharing:
    """Which leaves may share memory with each other, and with which arrays from outside."""

    def __init__(self) -> None:
        self._outside: dict[tuple[Key, int], Cell] = {}
        self._pairs: set[tuple[Key, Key]] = set()

    def __len__(self) -> int:
        return len(self._outside) + len(self._pairs)

    def note(self, leaves: Leaves) -> None:
        scopes = {*current_scope().outwards()}
        arrays = {key: leaf.root for key, leaf in leaves.items() if not leaf.is_scalar}
        for key, root in arrays.items():
            for cell in (root, *root.aliases):
                if cell._owner in scopes:
                    self._outside[key, id(cell)] = cell
        for (a, first), (b, second) in itertools.combinations(arrays.items(), 2):
            if any(cell is second for cell in (first, *first.aliases)):
                self._pairs.add((a, b))

    def link(self, leaves: Leaves) -> None:
        for (key, _), cell in self._outside.items():
            if key in leaves:
                leaves[key].may_be(cell)
        for a, b in self._pairs:
            if a in leaves and b in leaves:
                leaves[a].may_be(leaves[b])


class Merge(_Written):
    """What some regions, of which exactly one runs, have written. Each gives its `outputs`."""

    def __init__(self, regions: Sequence[Region], variables: Variables | None = None) -> None:
        super().__init__(variables)
        self._region, slots = regions[0], self._slots(*regions)
        for region in regions:
            with region.running():
                found = [_kind(slot, region) for slot in slots]
            for slot, kind in zip(slots, found, strict=True):
                self.kinds[slot] = self._joined(slot, self.kinds.get(slot, kind), kind, trips=1)
        self._sharing = _Sharing()
        self.outputs: list[list[Tracer]] = []
        for region in regions:
            with region.running():
                leaves = self._leaves()
                self.outputs.append([Tracer(leaf.node) for leaf in leaves.values()])
            self._sharing.note(leaves)
        self._keys = [*leaves]

    def publish(self, results: Sequence[Tracer]) -> None:
        """Makes the writes happen outside, from the results of the op that holds the regions."""
        self._sharing.link(dict(zip(self._keys, results, strict=True)))
        self._put(self._region, results)


@contextmanager
def running_once(region: Region) -> Iterator[None]:
    """`region.running()`, after which what was written before an exception stays written."""
    try:
        with region.running():
            yield
    except Exception as error:
        if not is_limitation(error) and region.shared_writes():
            writes = Merge([region])
            values = [value_of(leaf._node) for leaf in writes.outputs[0]]
            if any(x is None for x in values) or (session().catching and current_scope().levels):
                retreat(
                    "an exception leaves a transformed function that has written outside itself"
                )
            writes.publish([asarray(value).copied() for value in values])
        raise


def publish_invariant(region: Region, refusal: str) -> None:
    """Makes the writes of a region happen once, which none may do that depends on a parameter."""
    writes = Merge([region])
    writes.publish([region.outside(value, refusal) for value in writes.outputs[0]])


class Carries(_Written):
    """What the body of a loop writes. Only tracing it tells, so it is traced until that settles.

    `trips` bounds those of the loop, if that is known.
    """

    def __init__(self, variables: Variables | None = None, trips: int | None = None) -> None:
        super().__init__(variables)
        self._trips = trips
        self._anytime, self._at_end = _Sharing(), _Sharing()
        self._first: Leaves = {}
        self._spoiled_before = len(session().spoiled)

    @property
    def initial(self) -> list[Tracer]:
        return [*self._first.values()]

    def position(self, slot: Slot) -> int:
        """Among the carries, that of a slot's first leaf."""
        return [*self._first].index((slot, 0))

    def region(self, name: str) -> Region:
        with session().unspoiled(self._spoiled_before):
            leaves = self._leaves()
            self._first = {key: Tracer(leaf.node) for key, leaf in leaves.items()}
        self._anytime.note(leaves)
        self._before = len(self._anytime), self._spoiled_outside()
        return Region(name, self.variables)

    def enter(self, region: Region) -> None:
        """Adds the parameters to a region that is running, and puts them in their slots."""
        parameters = [region.parameter(spec, frozen=None) for spec in self.specs]
        for parameter in parameters:
            measure_unknown_sizes(parameter.node)
        self._anytime.link(given := dict(zip(self._first, parameters, strict=True)))
        self._put(region, parameters, inside=True)
        self._given = {key: polynomial(leaf) for key, leaf in given.items()}

    def accept(self, region: Region) -> list[Tracer] | None:
        """The next carries, or None if the body must be traced again with others."""
        slots = self._slots(region)
        with region.running():
            found = [_kind(slot, region) for slot in slots]
        is_settled = True
        for slot, new in zip(slots, found, strict=True):
            old = self.kinds.get(slot) or _kind(slot, None)
            if (kind := self._joined(slot, old, new, self._trips)) is not old:
                self.kinds[slot], is_settled = kind, False
        if not is_settled:
            return None
        with region.running():
            leaves = self._leaves()
            last = {key: Tracer(leaf.node) for key, leaf in leaves.items()}
            flags = {key: leaf for key, leaf in last.items() if leaf.spec == FLAG.spec}
            self._fixed = {key: bool(x.node.value) for key, x in flags.items() if is_constant(x)}
            ends = {key: (self._given[key], polynomial(leaf)) for key, leaf in last.items()}
            self._steps = {key: (b - a).constant for key, (a, b) in ends.items() if a and b}
        self._anytime.note(leaves)
        self._at_end.note(leaves)
        # What one trip spoils, the next must not read.
        is_settled = self._before == (len(self._anytime), self._spoiled_outside())
        return [*last.values()] if is_settled else None

    def _spoiled_outside(self) -> int:
        scopes = {*current_scope().outwards()}
        return sum(cell._owner in scopes for cell in session().spoiled)

    def publish(
        self, region: Region, results: Sequence[Tracer], trips: "Size | None", *, runs: bool
    ) -> None:
        """Makes the writes happen. `trips` is exact, or None; a loop that `runs` has some."""
        leaves = dict(zip(self._first, results, strict=True))
        (self._at_end if runs else self._anytime).link(leaves)
        self._put(region, [*self._simplified(leaves, trips, runs=runs)])

    def _simplified(self, leaves: Leaves, trips: "Size | None", *, runs: bool) -> Iterator[Any]:
        """The results, with what is known in the place of flags and of counts."""
        weak = (leaf.weak for kind in self.kinds.values() for leaf in kind.leaves())
        for (key, result), is_weak in zip(leaves.items(), weak, strict=True):
            step = self._steps.get(key) if is_weak else None
            if is_weak and runs and key in self._fixed:
                yield self._fixed[key]
            elif step is not None and trips is not None and is_nonnegative(trips):
                yield folded(Tracer(self._first[key].node, weak=True)) + step * trips
            else:
                yield result
