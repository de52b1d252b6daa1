"""A linalg op on buffers, as stores of formulas over a space of loops."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.analysis.extents import Extent, estimate
from pullback.passes.cpu import tuning
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Formula, Has, Source
from pullback.passes.cpu.formulas.rewriting import loads, mover, rewriter
from pullback.passes.cpu.target import target
from pullback.passes.ir import types

Move = Callable[[Formula], Formula]


@dataclass(frozen=True)
class Store:
    """`target = value`, or with a combiner, `target = combiner(target, value)` in any order.

    The target is the load that would read the stored element back. If only later statements of
    the same nest do, the value need not be `kept` in memory.
    """

    target: Formula
    value: Formula
    combiner: str | None = None
    kept: bool = True

    @property
    def replaced(self) -> Formula:
        """The load of what the target holds before this store."""
        buffer, version = self.target.data
        return nodes.load(Source(buffer, version - 1), self.target.args)

    @property
    def is_f32_sum(self) -> bool:
        """Whether it would lose too many digits if all its terms went into one accumulator."""
        return self.combiner == "arith.addf" and self.value.type == types.f32()

    def increment(self) -> Formula | None:
        """What is added to the target, if that is all that happens to it."""
        if self.combiner is not None:
            return self.value if self.combiner == "arith.addf" else None
        is_sum = self.value.kind == "arith.addf" and self.value.args[0] is self.replaced
        return self.value.args[1] if is_sum else None

    def followed_by(self, term: Formula) -> "Store":
        """A reduction with one more term."""
        assert self.combiner
        name, operands = self.combiner, [self.value, term]
        if self.is_fusable_with(term):
            name, operands = "math.fma", [*term.args, self.value]
        return replace(self, value=nodes.operation(name, term.type, operands))

    def is_fusable_with(self, term: Formula) -> bool:
        """Whether one instruction can multiply out a term and add it."""
        is_dot = (self.combiner, term.kind) == ("arith.addf", "arith.mulf")
        return is_dot and types.width(term.type) >= 32 and target().has_fma

    def completed(self) -> "Store":
        """A reduction that has only one term, as a plain store."""
        if self.combiner is None:
            return self
        both = [self.replaced, self.value]
        return Store(self.target, nodes.operation(self.combiner, self.value.type, both))

    def rewritten(self, rewrite: Callable[[Formula], Formula]) -> "Store":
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
    gates: Sequence[Formula] = ()

    @cached_property
    def reads(self) -> list[Formula]:
        return loads(store.value for store in self.stores)

    @property
    def writes(self) -> list[Formula]:
        return [store.target for store in self.stores]

    def rewritten(self, rewrite: Callable[[Formula], Formula]) -> "Statement":
        stores = [store.rewritten(rewrite) for store in self.stores]
        return replace(self, stores=stores, gates=[*map(rewrite, self.gates)])

    def unmasked(self) -> "Statement":
        """The same, with plain products for the terms of its sums."""
        stores = [
            replace(store, value=nodes.unmasked(store.value))
            if store.combiner == "arith.addf"
            else store
            for store in self.stores
        ]
        return replace(self, stores=stores)

    @cached_property
    def long_loops(self) -> int:
        """How many loops remain once the short innermost ones are unrolled."""
        count = len(self.space)
        while count > 1 and not (self.ordered and count > self.divisible):
            outer, inner = self.space[: count - 1], self.space[count - 1 :]
            is_short = (
                estimate(inner[:1]) <= tuning.UNROLLED_TRIPS
                and estimate(inner) <= tuning.UNROLLED_COPIES
            )
            if not is_short or estimate(outer) < tuning.MIN_OUTER_TRIPS:
                break
            count -= 1
        return count

    def unrolled(self) -> "Statement":
        """The same, with a store per trip of the short loops."""
        count = self.long_loops
        if count == len(self.space):
            return self
        merged: dict[Formula, Store] = {}
        for point in itertools.product(*(range(estimate([size])) for size in self.space[count:])):
            move = mover({count + k: nodes.index(i) for k, i in enumerate(point)})
            for store in (store.rewritten(move) for store in self.stores):
                if store.combiner and (earlier := merged.get(store.target)):
                    store = earlier.followed_by(store.value)
                merged[store.target] = store
        stores = list(merged.values())
        if _are_apart([*merged], count):
            stores = [store.completed() for store in stores]
        divisible = min(count, self.divisible)
        return Statement(self.op, self.serial, self.space[:count], stores, divisible, self.ordered)


def _are_apart(targets: Sequence[Formula], loops: int) -> bool:
    """Whether no two of `targets` are ever one element, at the same or different points."""
    patterns = {tuple(None if i.is_constant else i for i in place.args) for place in targets}
    return len(patterns) == 1 and separates(targets[0], range(loops))


def separating_axes(access: Formula, loop: int) -> list[int]:
    """The axes along which an access is at different elements whenever `loop` is elsewhere."""
    return [
        axis
        for axis, index in enumerate(access.args)
        if index.loops == 1 << loop and nodes.stride(index, loop)
    ]


def separates(access: Formula, loops: Iterable[int]) -> bool:
    return all(separating_axes(access, loop) for loop in loops)


def roots_of(statements: Sequence[Statement]) -> list[Formula]:
    return [node for s in statements for store in s.stores for node in (store.target, store.value)]


def relocated(statements: Sequence[Statement], moves: Mapping[Value, Move]) -> list[Statement]:
    """The statements, with each access to a buffer in `moves` replaced by what that makes of it."""

    def moved(node: Formula) -> Formula:
        move = moves.get(node.data.value) if node.kind == nodes.LOAD else None
        return move(node) if move else node

    rewrite = rewriter({}, lambda node: node.has & Has.LOAD, finish=moved)
    return [statement.rewritten(rewrite) for statement in statements] if moves else list(statements)
