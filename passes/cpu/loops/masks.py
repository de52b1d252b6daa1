"""Taking the rule that zero times non-finite is zero off the hot path of loops."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.masks import Mask, Scale
from pullback.dialect.traits import Trait
from pullback.dialect.value import Value
from pullback.passes.analysis.aliases import Aliases
from pullback.passes.analysis.extents import TYPICAL_SIZE
from pullback.passes.builders.masks import (
    DEAD,
    as_live,
    dead_factor,
    expand,
    factors,
    is_dead,
    product,
)
from pullback.passes.builders.native.memory import compiler_barrier
from pullback.passes.builders.native.statements import unlikely
from pullback.passes.cpu import tuning
from pullback.passes.cpu.loops.vectors import across_lanes, lanes_of, shuffle
from pullback.passes.cpu.target import target
from pullback.passes.declaration import Pass
from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Loop, Values, branch
from pullback.passes.ir.expr import Expr, compare, select
from pullback.passes.ir.functions import Symbols
from pullback.passes.ir.rewrite import rewrite
from pullback.passes.ir.walk import attribute, before, blocks, captures, ops, users

_COLD = "pullback.cold"
_RECOMPUTED_DEPTH = 4
# A NaN that goes into one of these comes out, unless the result does not depend on it.
_PROPAGATING = Trait(traits.KEEPS_NAN, traits.CHOICE)
_CHEAP = Trait("arith.addf arith.subf arith.mulf arith.negf")
_IGNORES_STORES = Trait(traits.ELEMENTWISE, traits.CHECK, traits.VECTOR)


class SpeculateMasks(Pass, flag="ad-speculate-masks"):
    """Lowers `ad.scale`. A hot loop multiplies without masks, and again with them after a NaN.

    A mask changes only a NaN, and arithmetic passes a NaN on. So one test of what a run of
    arithmetic produces stands in for all the masks inside it.
    """

    def run(self, module: ir.Operation) -> None:
        for function in Symbols(module).functions():
            if hot := _hot_blocks(function, 1):
                aliases = Aliases(function)
                for block in hot:
                    _Speculator(block, aliases).run()
        rewrite(module, [Scale.name], lambda op: [expand(*factors(op), Mask.of(op))])


def if_in_doubt(doubts: Sequence[Expr], careful: Callable[[], Values], fast: Values) -> list[Expr]:
    """The `fast` values, unless any lane of a doubt is true."""
    by_type: dict[ir.Type, Expr] = {}
    for doubt in doubts:
        by_type[doubt.type] = by_type[doubt.type] | doubt if doubt.type in by_type else doubt
    in_doubt = reduce(or_, (across_lanes("arith.ori", doubt) for doubt in by_type.values()))
    results = branch(unlikely(in_doubt), careful, lambda: fast)
    results[0].owner.attributes[_COLD] = ir.UnitAttr.get()
    return results


def _hot_blocks(op: ir.Operation, runs: int) -> list[ir.Block]:
    if op.name in traits.LOOP or op.name in traits.PARALLEL_LOOP:
        trips = Loop(op).static_trip_count() if op.name == "scf.for" else None
        runs *= TYPICAL_SIZE if trips is None else trips
    found = []
    for block in blocks(op) if attribute(op, _COLD) is None else ():
        contents = ops(block)
        found += [
            hot for inner in contents if len(inner.regions) for hot in _hot_blocks(inner, runs)
        ]
        if runs >= tuning.HOT_BLOCK and any(inner.name == Scale.name for inner in contents):
            found.append(block)
    return found


class _Speculator:
    """Cuts a block into runs of arithmetic that depends on masks, and rewrites each."""

    def __init__(self, block: ir.Block, aliases: Aliases) -> None:
        self.ops, self.aliases = ops(block), aliases
        self.replaced: list[ir.Operation] = []
        self.current: dict[Value, ir.Operation] = {}  # the run so far
        self.stores: list[ir.Operation] = []  # which wait for its end
        self.written: set[Value] = set()  # by those stores: groups of buffers
        # Vectors that memory still holds, and cheap functions of them.
        self.inputs: dict[Value, ir.Operation] = {}

    def run(self) -> None:
        *contents, last = self.ops
        for op in contents:
            self._visit(op)
        self._finish_run(last)
        for op in reversed(self.replaced):
            op.erase()

    def _visit(self, op: ir.Operation) -> None:
        uses = captures([op]) if self.current and len(op.regions) else op.operands
        is_tainted = bool(self.current) and any(value in self.current for value in uses)
        if op.name == Scale.name or (is_tainted and op.name in _PROPAGATING):
            self.current[op.result] = op
        elif op.name in traits.STORE:
            group = self.aliases.group(op.operands[1])
            if is_tainted or group in self.written:
                self.stores.append(op)
                self.written.add(group)
            else:
                self._forget_loads({group})
        else:
            if is_tainted or (self.stores and self._must_see_stores(op)):
                self._finish_run(op)
            is_derived = op.name in _CHEAP and any(x in self.inputs for x in uses)
            if op.name == "vector.load" or is_derived:
                self.inputs[op.result] = op
            elif op.name not in traits.LOAD and op.name not in _IGNORES_STORES:
                self.inputs.clear()

    def _forget_loads(self, written: set[Value]) -> None:
        self.inputs = {
            x: op
            for x, op in self.inputs.items()
            if op.name in _CHEAP or self.aliases.group(op.operands[0]) not in written
        }

    def _must_see_stores(self, op: ir.Operation) -> bool:
        if op.name in traits.LOAD:
            return self.aliases.group(op.operands[0]) in self.written
        return op.name not in _IGNORES_STORES

    def _finish_run(self, end: ir.Operation) -> None:
        if results := [value for value in self.current if self._escapes(value)]:
            with before(end):
                self._speculate(results)
        for store in self.stores:
            store.move_before(end)
        self.replaced += self.current.values()
        if self.written:
            self._forget_loads(self.written)
        self.current, self.stores, self.written = {}, [], set()

    def _escapes(self, value: Value) -> bool:
        return not all(len(x.results) == 1 and x.result in self.current for x in users(value))

    def _speculate(self, results: list[Value]) -> None:
        def careful() -> list[Expr]:
            exact = self._loaded_again()
            exact.clone_all(self.current.values())
            return exact.all(results)

        fast = self._without_masks()
        doubts = nan_tests(fast.all(self._witnesses(results)))
        for old, new in zip(results, if_in_doubt(doubts, careful, fast.all(results)), strict=True):
            old.replace_all_uses_with(new)

    def _loaded_again(self) -> Mapping:
        """Spares the fast path the registers that would keep its inputs for the careful one."""
        inputs = {x: None for op in self.current.values() for x in op.operands if x in self.inputs}
        fresh = Mapping()

        def rebuild(value: Value, depth: int = _RECOMPUTED_DEPTH) -> None:
            if depth and value in self.inputs and value not in fresh:
                for operand in self.inputs[value].operands:
                    rebuild(operand, depth - 1)
                fresh.clone(self.inputs[value])

        registers = sum(max(lanes_of(Expr(x)) // _lanes_per_register(x), 1) for x in inputs)
        if registers > target().registers // 2:
            compiler_barrier()  # or LLVM finds that these have been loaded
            for value in inputs:
                rebuild(value)
        return fresh

    def _without_masks(self) -> Mapping:
        """Copies the run. A chain of signed products finds its dead zeros once, at its start."""
        fast = Mapping()
        chains: dict[Value, tuple[Expr, Expr]] = {}  # a product before it is signed, and if dead
        for value, op in self.current.items():
            if op.name != Scale.name:
                fast.clone(op)
                continue
            (derivative, factor), mask = fast.all(op.operands), Mask.of(op)
            if Mask.SIGNED_RESULT not in mask:
                fast[value] = product(derivative, factor, mask)
                continue
            derivative, dead = chains.get(op.operands[0]) or (derivative, is_dead(derivative))
            dead = dead if (also := dead_factor(factor, mask)) is None else dead | also
            chains[value] = product(derivative, factor, mask), dead
            fast[value] = select(dead, DEAD, as_live(chains[value][0]))
        return fast

    def _witnesses(self, results: Sequence[Value]) -> list[Value]:
        """The results to test: not those whose NaN is certain to reach another."""
        wanted, covered, found = set(results), set(), []
        for value, op in reversed(self.current.items()):
            if value in wanted and value not in covered:
                found.append(value)
                covered.add(value)
            is_signed = op.name == Scale.name and Mask.SIGNED_RESULT in Mask.of(op)
            if value in covered and op.name in traits.KEEPS_NAN and not is_signed:
                covered.update(op.operands)
        return found


def nan_tests(values: Sequence[Expr]) -> list[Expr]:
    by_type: dict[ir.Type, list[Expr]] = {}
    for value in dict.fromkeys(values):
        for part in by_register(value):
            by_type.setdefault(part.type, []).append(part)
    return [  # one comparison tests two values
        compare("uno", alike[k], alike[min(k + 1, len(alike) - 1)])
        for alike in by_type.values()
        for k in range(0, len(alike), 2)
    ]


def _lanes_per_register(value: Value) -> int:
    return 8 * target().vector_bytes // types.width(types.element(value.type))


def by_register(value: Expr) -> list[Expr]:
    """A vector in parts that fill a register each. The last may overlap the one before it."""
    lanes, width = lanes_of(value), _lanes_per_register(value)
    if lanes <= width or types.rank(value.type) != 1:
        return [value]
    starts = (min(start, lanes - width) for start in range(0, lanes, width))
    return [shuffle(value, value, range(start, start + width)) for start in starts]
