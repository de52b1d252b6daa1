"""Taking the rule that zero times non-finite is zero off the hot path of loops."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.analysis.aliases import Aliases
from pullback.passes.analysis.extents import TYPICAL_SIZE
from pullback.passes.builders.native.statements import unlikely
from pullback.passes.cpu.loops.vectors import across_lanes
from pullback.passes.declaration import Pass
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Loop, branch
from pullback.passes.ir.expr import Expr, compare, predicate
from pullback.passes.ir.functions import Symbols
from pullback.passes.ir.walk import before, blocks, captures, ops, producer, users

# A block that runs fewer times than this is not worth compiling twice.
_HOT = 200
# A NaN that goes into one of these comes out.
_ARITHMETIC = {
    *(f"arith.{name}" for name in ("addf", "subf", "mulf", "divf", "negf", "extf", "truncf")),
    *("math.fma", "vector.broadcast"),
}
# So it does from these, unless the result does not depend on it.
_PROPAGATING = {*_ARITHMETIC, "arith.select", "vector.shuffle", "vector.insert", "vector.extract"}
_TESTS = {"arith.cmpf", "arith.andi", "arith.ori", "math.absf", "vector.broadcast"}
_LOADS, _STORES = ("memref.load", "vector.load"), ("memref.store", "vector.store")


class SpeculateMasks(Pass, flag="ad-speculate-masks"):
    """Computes derivatives in hot loops without their masks, and again with them after a NaN.

    A mask, `select(vanishes & isnan(x), 0, x)`, changes only a NaN, and arithmetic passes a NaN
    on. So one test of what a run of arithmetic produces stands in for all the masks inside it.
    """

    def run(self, module: ir.Operation) -> None:
        for function in Symbols(module).functions():
            if hot := _hot_blocks(function, 1):
                aliases = Aliases(function)
                for block in hot:
                    _Speculator(block, aliases).run()


def _hot_blocks(op: ir.Operation, runs: int) -> list[ir.Block]:
    if op.name in ("scf.for", "scf.while", "scf.forall"):
        trips = Loop(op).static_trip_count() if op.name == "scf.for" else None
        runs *= TYPICAL_SIZE if trips is None else trips
    inner = (nested for block in blocks(op) for nested in ops(block) if len(nested.regions))
    found = [block for nested in inner for block in _hot_blocks(nested, runs)]
    return found + blocks(op) if runs >= _HOT else found


def _is_mask(op: ir.Operation) -> bool:
    if op.name != "arith.select" or (both := producer(op.operands[0], "arith.andi")) is None:
        return False
    tests = (producer(side, "arith.cmpf") for side in both.operands)
    raw = op.operands[2]
    return any(t and predicate(t) == "uno" and list(t.operands) == [raw, raw] for t in tests)


def _find_tests(contents: Sequence[ir.Operation], masks: set[Value]) -> dict[Value, set[Value]]:
    """The values that nothing but the conditions of masks needs, each with those masks."""
    tests: dict[Value, set[Value]] = {}

    def served(test: Value, user: ir.Operation) -> set[Value] | None:
        if len(user.results) != 1:
            return None
        is_condition = user.result in masks and user.operands[0] == test
        return {user.result} if is_condition else tests.get(user.result)

    for op in reversed(contents):
        if op.name in _TESTS:
            each = [served(op.result, user) for user in users(op.result)]
            if each and all(each):
                tests[op.result] = set().union(*filter(None, each))
    return tests


class _Speculator:
    """Cuts a block into runs of arithmetic that depends on masks, and rewrites each."""

    def __init__(self, block: ir.Block, aliases: Aliases) -> None:
        self.ops, self.aliases = ops(block), aliases
        self.masks = {op.result for op in self.ops if _is_mask(op)}
        self.tests = _find_tests(self.ops, self.masks) if self.masks else {}
        self.replaced = set(self.tests)
        self.current: dict[Value, ir.Operation] = {}  # the run so far
        self.stores: list[ir.Operation] = []  # which wait for its end
        self.written: set[Value] = set()  # by those stores: groups of buffers

    def run(self) -> None:
        if not self.masks:
            return
        *contents, last = self.ops
        for op in contents:
            if _result(op) not in self.tests:
                self._visit(op)
        self._finish_run(last)
        for op in reversed(contents):
            if _result(op) in self.replaced:
                op.erase()

    def _visit(self, op: ir.Operation) -> None:
        uses = captures([op]) if self.current and len(op.regions) else op.operands
        is_tainted = bool(self.current) and any(value in self.current for value in uses)
        if _result(op) in self.masks or (is_tainted and op.name in _PROPAGATING):
            self.current[op.result] = op
        elif op.name in _STORES:
            group = self.aliases.group(op.operands[1])
            if is_tainted or group in self.written:
                self.stores.append(op)
                self.written.add(group)
        elif is_tainted or self._must_see_stores(op):
            self._finish_run(op)

    def _must_see_stores(self, op: ir.Operation) -> bool:
        if not self.stores or op.name.startswith(("arith.", "math.", "cf.assert")):
            return False
        if op.name in _LOADS:
            return self.aliases.group(op.operands[0]) in self.written
        return op.name not in traits.VECTOR

    def _finish_run(self, end: ir.Operation) -> None:
        if results := [value for value in self.current if self._escapes(value)]:
            with before(end):
                self._speculate(results)
        for store in self.stores:
            store.move_before(end)
        self.replaced.update(self.current)
        self.current, self.stores, self.written = {}, [], set()

    def _escapes(self, value: Value) -> bool:
        """Whether anything needs `value` but this run and the conditions of its masks."""
        return not all(
            result is not None and self.tests.get(result, {result}) <= self.current.keys()
            for result in map(_result, users(value))
        )

    def _speculate(self, results: list[Value]) -> None:
        fast = Mapping()
        for value, op in self.current.items():
            if value in self.masks:
                fast[value] = fast[op.operands[2]]
            else:
                fast.clone(op)

        def careful() -> list[Expr]:
            exact = Mapping()
            for op in self.current.values():
                self._clone_with_tests(op, exact)
            return exact.all(results)

        guesses, has_nan = fast.all(results), _any_nan(fast.all(self._witnesses(results)))
        checked = branch(unlikely(has_nan), careful, lambda: guesses)
        for old, new in zip(results, checked, strict=True):
            old.replace_all_uses_with(new)

    def _witnesses(self, results: Sequence[Value]) -> list[Value]:
        """The results to test: not those whose NaN is certain to reach another."""
        wanted, covered, found = set(results), set(), []
        for value, op in reversed(self.current.items()):
            if value in wanted and value not in covered:
                found.append(value)
                covered.add(value)
            if value in covered and op.name in _ARITHMETIC:
                covered.update(op.operands)
            elif value in covered and value in self.masks:
                covered.add(op.operands[2])
        return found

    def _clone_with_tests(self, op: ir.Operation, mapping: Mapping) -> None:
        for operand in op.operands:
            if operand in self.tests and operand not in mapping:
                self._clone_with_tests(ir.OpResult(operand).owner.operation, mapping)
        mapping.clone(op)


def _result(op: ir.Operation) -> Value | None:
    return op.result if len(op.results) == 1 else None


def _any_nan(values: Sequence[Expr]) -> Expr:
    by_type: dict[ir.Type, list[Expr]] = {}
    for value in dict.fromkeys(values):
        by_type.setdefault(value.type, []).append(value)
    answers = []
    for alike in by_type.values():  # one comparison tests two values
        pairs = (
            compare("uno", alike[k], alike[min(k + 1, len(alike) - 1)])
            for k in range(0, len(alike), 2)
        )
        answers.append(across_lanes("arith.ori", reduce(or_, pairs)))
    return reduce(or_, answers)
