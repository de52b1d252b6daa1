"""A linalg op on buffers, as stores of formulas over a space of loops."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.extents import Extent, Extents, estimate
from pullback.passes.cpu.formulas.nodes import Node, Source
from pullback.passes.cpu.formulas.reading import affine, read_body, scalar
from pullback.passes.cpu.formulas.reductions import as_reduction
from pullback.passes.cpu.formulas.rewriting import loads, mover, reachable
from pullback.passes.cpu.loops.buffers import Aliases, is_buffer, through_views
from pullback.passes.cpu.loops.gates import Gates
from pullback.passes.support import types
from pullback.passes.support.access import Access
from pullback.passes.support.structured import Structured

# Innermost loops of at most this many trips are written out, up to this many copies.
SHORT_LOOP, MAX_COPIES = 4, 16
# A reduction is split among tasks only if it has this many terms per result.
_TERMS_TO_SPLIT = 32
# Channels go outermost if there are enough for the threads, and each fills a few cache lines.
_MIN_CHANNELS, _MIN_PLANE = 8, 32


@dataclass(frozen=True)
class Store:
    """`target = value`, or with a combiner, `target = combiner(target, value)` in any order.

    The target is the load that would read the stored element back. If only later statements of
    the same nest do, the value need not be `kept` in memory.
    """

    target: Node
    value: Node
    combiner: str | None = None
    kept: bool = True

    @property
    def replaced(self) -> Node:
        """The load of what the target holds before this store."""
        buffer, version = self.target.data
        return nodes.load(Source(buffer, version - 1), self.target.args)

    @property
    def is_f32_sum(self) -> bool:
        """Whether it would lose too many digits if all its terms went into one accumulator."""
        return self.combiner == "arith.addf" and self.value.type == types.f32()

    def increment(self) -> Node | None:
        """What is added to the target, if that is all that happens to it."""
        if self.combiner is not None:
            return self.value if self.combiner == "arith.addf" else None
        is_sum = self.value.kind == "arith.addf" and self.value.args[0] is self.replaced
        return self.value.args[1] if is_sum else None

    def completed(self) -> "Store":
        """A reduction that has only one term, as a plain store."""
        if self.combiner is None:
            return self
        both = [self.replaced, self.value]
        return Store(self.target, nodes.operation(self.combiner, self.value.type, both))

    def rewritten(self, rewrite: Callable[[Node], Node]) -> "Store":
        return Store(rewrite(self.target), rewrite(self.value), self.combiner, self.kept)


@dataclass(frozen=True, eq=False)
class Statement:
    """Stores made at every point of `space`, whose loops are numbered from the outermost.

    The first `divisible` loops may be cut into tiles for different threads. If `ordered`, the
    others must run in order, as for an argmax. Where all `gates` are zero, nothing changes.
    """

    op: ir.Operation
    serial: int
    space: Sequence[Extent]
    stores: Sequence[Store]
    divisible: int
    ordered: bool
    gates: Sequence[Node] = ()

    @cached_property
    def reads(self) -> list[Node]:
        return loads(store.value for store in self.stores)

    @property
    def writes(self) -> list[Node]:
        return [store.target for store in self.stores]

    def rewritten(self, rewrite: Callable[[Node], Node]) -> "Statement":
        stores = [store.rewritten(rewrite) for store in self.stores]
        return replace(self, stores=stores, gates=[*map(rewrite, self.gates)])

    @cached_property
    def long_loops(self) -> int:
        """How many loops remain once the short innermost ones are written out."""
        count = len(self.space)
        while count > 1 and not (self.ordered and count > self.divisible):
            last = self.space[count - 1]
            if not isinstance(last, int) or last > SHORT_LOOP:
                break
            if (
                estimate(self.space[count - 1 :]) > MAX_COPIES
                or estimate(self.space[: count - 1]) < 16
            ):
                break
            count -= 1
        return count

    def unrolled(self) -> "Statement":
        """The same, with a store per trip of the short loops."""
        count = self.long_loops
        if count == len(self.space):
            return self
        merged: dict[Node, Store] = {}
        for point in itertools.product(*(range(estimate([size])) for size in self.space[count:])):
            move = mover({count + k: nodes.index(i) for k, i in enumerate(point)})
            for store in (store.rewritten(move) for store in self.stores):
                if store.combiner and (earlier := merged.get(store.target)):
                    both = nodes.operation(
                        store.combiner, store.value.type, [earlier.value, store.value]
                    )
                    store = replace(store, value=both)
                merged[store.target] = store
        stores = list(merged.values())
        moving = {tuple(i for i in store.target.args if i.loops) for store in stores}
        if len(moving) == 1 and all(separates(store.target, range(count)) for store in stores):
            stores = [store.completed() for store in stores]
        divisible = min(count, self.divisible)
        return Statement(self.op, self.serial, self.space[:count], stores, divisible, self.ordered)


def separating_axes(access: Node, loop: int) -> list[int]:
    """The axes along which an access is at different elements whenever `loop` is elsewhere."""
    return [
        axis
        for axis, index in enumerate(access.args)
        if index.loops == 1 << loop and nodes.stride(index, loop)
    ]


def separates(access: Node, loops: Iterable[int]) -> bool:
    return all(separating_axes(access, loop) for loop in loops)


class StatementReader:
    """Reads the linalg ops of one block, in order."""

    def __init__(self, aliases: Aliases, extents: Extents) -> None:
        self.aliases, self.extents = aliases, extents
        self._versions: Counter[Value] = Counter()
        self._serials = itertools.count()
        self._gates = Gates()
        self._channels: dict[Value, int] = {}  # buffers, each with the axis that was outermost

    def note_writes(self, buffers: Iterable[Value]) -> None:
        self._versions.update({self.aliases.group(buffer) for buffer in buffers})

    def load(self, buffer: Value, indices: Sequence[Node]) -> Node:
        base, indices = through_views(buffer, indices)
        return nodes.load(Source(base, self._versions[self.aliases.group(base)]), indices)

    def read(self, op: ir.Operation) -> Statement:
        view = Structured(op)
        space = self.extents.loops(view.loops, view.operands)
        at = [nodes.index(0) if size == 1 else nodes.loop(d) for d, size in enumerate(space)]

        def elements(accesses: Sequence[Access]) -> list[Node]:
            return [
                self.load(value, [affine(index, at) for index in indices])
                if is_buffer(value)
                else scalar(value)
                for value, indices in accesses
            ]

        arguments = elements(view.operands)
        values = read_body(view.body, arguments, at, self.load)
        self.note_writes(out.value for out in view.outs)
        loops = [d for d, size in enumerate(space) if size != 1]
        stores, ordered = _classify(elements(view.outs), arguments[len(view.ins) :], values, loops)
        order, divisible = self._order(stores, loops, space)
        ranges = {k: range(size) for k, d in enumerate(order) if isinstance(size := space[d], int)}
        renumber = mover({d: nodes.loop(k) for k, d in enumerate(order) if d != k}, ranges)
        stores = [] if 0 in space else [store.rewritten(renumber) for store in stores]
        space = [space[d] for d in order]
        added = [term for store in stores if (term := store.increment()) is not None]
        gates = self._gates.of_terms(added) if len(added) == len(stores) and not ordered else ()
        for store in stores:
            if store.combiner is None:
                self._gates.note_store(store.target, store.value, space)
        return Statement(op, next(self._serials), space, stores, divisible, ordered, gates)

    def _order(
        self, stores: Sequence[Store], loops: list[int], space: Sequence[Extent]
    ) -> tuple[list[int], int]:
        """The loops as memory has them, except that those that cannot be divided go inside."""

        def is_divisible(store: Store, loop: int) -> bool:
            if separating_axes(store.target, loop):
                return True
            results = estimate(self.extents.shape(store.target.data.value))
            return store.combiner is not None and results * _TERMS_TO_SPLIT <= estimate(space)

        divisible = [d for d in loops if all(is_divisible(store, d) for store in stores)]
        reads = sorted(loads(store.value for store in stores), key=lambda node: node.serial)
        accesses = [*(store.target for store in stores), *reads]
        if model := next((access for access in accesses if separates(access, loops)), None):
            divisible.sort(key=lambda d: separating_axes(model, d))
        if (channel := self._channel(stores, reads, divisible, space)) is not None:
            divisible.sort(key=lambda d: d != channel)
            for place in (store.target for store in stores):
                for axis in separating_axes(place, channel):
                    self._channels[place.data.value] = axis
        return divisible + [d for d in loops if d not in divisible], len(divisible)

    def _channel(
        self,
        stores: Sequence[Store],
        reads: Sequence[Node],
        order: Sequence[int],
        space: Sequence[Extent],
    ) -> int | None:
        """A middle loop to run outermost, as it is all that a reduction keeps.

        Whatever reads the result does the same, so a batch norm is one cluster over its channels.
        """
        for store in stores:
            kept = [d for d in order if store.target.moves_with(d)]
            if len(kept) == 1 and kept[0] != order[0]:
                plane = estimate(space[d] for d in order[order.index(kept[0]) + 1 :])
                if plane >= _MIN_PLANE and estimate([space[kept[0]]]) >= _MIN_CHANNELS:
                    return kept[0]
        for load in reads:
            if (axis := self._channels.get(load.data.value)) is not None:
                index = load.args[axis]
                if index.kind == nodes.LOOP and index.data in (order[:-1] or order):
                    return int(index.data)
        return None


def _classify(
    targets: Sequence[Node], previous: Sequence[Node], values: Sequence[Node], loops: Sequence[int]
) -> tuple[list[Store], bool]:
    """The stores of an op, and whether the order of its points matters."""
    plain = [Store(target, value) for target, value in zip(targets, values, strict=True)]
    revisited = {old for old in previous if not separates(old, loops)}
    stores = []
    for store, old in zip(plain, previous, strict=True):
        if old in revisited:
            if (split := as_reduction(store.value, old)) is None:
                return plain, True
            store = Store(store.target, split[1], split[0])
        stores.append(store)
    if revisited and not revisited.isdisjoint(reachable(store.value for store in stores)):
        return plain, True
    return stores, False
