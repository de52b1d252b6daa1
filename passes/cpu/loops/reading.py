"""Reading linalg ops on buffers as statements."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.analysis.aliases import Aliases, is_buffer
from pullback.passes.analysis.extents import Extents
from pullback.passes.analysis.structured import Structured
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Formula, Source
from pullback.passes.cpu.formulas.reading import affine, read_body, scalar
from pullback.passes.cpu.formulas.reductions import as_reduction
from pullback.passes.cpu.formulas.rewriting import mover, reachable
from pullback.passes.cpu.loops.buffers import through_views
from pullback.passes.cpu.loops.gates import Gates
from pullback.passes.cpu.loops.order import LoopOrder
from pullback.passes.cpu.loops.statements import Statement, Store, separates
from pullback.passes.ir.access import Access


class StatementReader:
    """Reads the linalg ops of one block, in order."""

    def __init__(self, aliases: Aliases, extents: Extents) -> None:
        self.aliases, self.extents = aliases, extents
        self._versions: Counter[Value] = Counter()
        self._serials = itertools.count()
        self._gates = Gates()
        self._order = LoopOrder(extents)

    def note_writes(self, buffers: Iterable[Value]) -> None:
        self._versions.update({self.aliases.group(buffer) for buffer in buffers})

    def load(self, buffer: Value, indices: Sequence[Formula]) -> Formula:
        base, indices = through_views(buffer, indices)
        return nodes.load(Source(base, self._versions[self.aliases.group(base)]), indices)

    def read(self, op: ir.Operation) -> Statement:
        view = Structured(op)
        space = self.extents.loops(view.loops, view.operands)
        at = [nodes.index(0) if size == 1 else nodes.loop(d) for d, size in enumerate(space)]

        def elements(accesses: Sequence[Access]) -> list[Formula]:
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
        order, divisible = self._order.choose(stores, loops, space)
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


def _classify(
    targets: Sequence[Formula],
    previous: Sequence[Formula],
    values: Sequence[Formula],
    loops: Sequence[int],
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
