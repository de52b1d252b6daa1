"""Taking the rule that zero times non-finite is zero off the hot path of loops."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.cpu.formulas.extents import TYPICAL_SIZE
from pullback.passes.cpu.loops.buffers import Aliases
from pullback.passes.cpu.loops.vectors import across_lanes
from pullback.passes.declaration import Pass
from pullback.passes.support.clone import Mapping
from pullback.passes.support.control import branch
from pullback.passes.support.expr import Expr, compare, predicate
from pullback.passes.support.functions import Symbols
from pullback.passes.support.pointers import unlikely
from pullback.passes.support.walk import (
    before,
    blocks,
    captures,
    constant_value,
    ops,
    producer,
    users,
)

# A block that runs fewer times than this is not worth compiling twice.
_HOT = 200
# A NaN that goes into one of these comes out, unless the result does not depend on it.
_PROPAGATING = {
    *(f"arith.{name}" for name in ("addf", "subf", "mulf", "divf", "negf", "extf", "truncf")),
    *("arith.select", "math.fma", "vector.broadcast", "vector.shuffle", "vector.insert"),
    "vector.extract",
}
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
        bounds = [constant_value(bound) for bound in list(op.operands)[:3]]
        known = [bound for bound in bounds if isinstance(bound, int)]
        is_counted = op.name == "scf.for" and len(known) == 3 and known[2] > 0
        runs *= len(range(*known)) if is_counted else TYPICAL_SIZE
    inner = (nested for block in blocks(op) for nested in ops(block) if len(nested.regions))
    found = [block for nested in inner for block in _hot_blocks(nested, runs)]
    return found + blocks(op) if runs >= _HOT else found


def _is_mask(op: ir.Operation) -> bool:
    if op.name != "arith.select" or (both := producer(op.operands[0], "arith.andi")) is None:
        return False
    tests = (producer(side, "arith.cmpf") for side in both.operands)
    raw = op.operands[2]
    return any(t and predicate(t) == "uno" and list(t.operands) == [raw, raw] for t in tests)


class _Speculator:
    """Cuts a block into runs of arithmetic that depends on masks, and rewrites each."""

    def __init__(self, block: ir.Block, aliases: Aliases) -> None:
        self.ops, self.aliases = ops(block), aliases
        self.masks = {op for op in self.ops if _is_mask(op)}
        self.tests: dict[ir.Operation, set[ir.Operation]] = {}  # each with the masks it serves
        self.run_ops: list[ir.Operation] = []
        self.tainted: set[Value] = set()
        self.delayed: dict[ir.Operation, Value] = {}  # stores, and their groups of buffers
        self.replaced: set[ir.Operation] = set()

    def run(self) -> None:
        if not self.masks:
            return
        self._find_tests()
        for op in self.ops:
            if op not in self.tests:
                self._visit(op)
        for op in reversed(self.ops):
            if op in self.replaced or op in self.tests:
                op.erase()

    def _find_tests(self) -> None:
        """Finds the ops that nothing but the conditions of masks needs."""
        for op in reversed(self.ops):
            if op.name in _TESTS:
                served = [
                    {user}
                    if user in self.masks and user.operands[0] == op.result
                    else self.tests.get(user)
                    for user in users(op.result)
                ]
                if served and all(served):
                    self.tests[op] = set().union(*filter(None, served))

    def _visit(self, op: ir.Operation) -> None:
        name = op.name
        uses = captures([op]) if len(op.regions) else op.operands
        is_tainted = bool(self.tainted) and any(value in self.tainted for value in uses)
        if op in self.masks or (is_tainted and name in _PROPAGATING):
            self.run_ops.append(op)
            self.tainted.add(op.result)
        elif name in _STORES:
            group = self.aliases.group(op.operands[1])
            if is_tainted or group in self.delayed.values():
                self.delayed[op] = group
        elif is_tainted or op == self.ops[-1] or self._must_see_stores(op):
            self._finish_run(op)

    def _must_see_stores(self, op: ir.Operation) -> bool:
        if not self.delayed or op.name.startswith(("arith.", "math.", "cf.assert")):
            return False
        if op.name in _LOADS:
            return self.aliases.group(op.operands[0]) in self.delayed.values()
        return not op.name.startswith("vector.")

    def _finish_run(self, end: ir.Operation) -> None:
        members = set(self.run_ops)
        results = [
            op.result
            for op in self.run_ops
            if any(not self.tests.get(user, {user}) <= members for user in users(op.result))
        ]
        if results:
            with before(end):
                self._speculate(results)
        for store in self.delayed:
            store.move_before(end)
        self.replaced |= members
        self.run_ops, self.tainted, self.delayed = [], set(), {}

    def _speculate(self, results: list[Value]) -> None:
        fast = Mapping()
        for op in self.run_ops:
            if op in self.masks:
                fast[op.result] = fast[op.operands[2]]
            else:
                fast.clone(op)

        def careful() -> list[Expr]:
            exact = Mapping()
            for op in self.run_ops:
                self._clone_with_tests(op, exact)
            return exact.all(results)

        guesses = fast.all(results)
        checked = branch(unlikely(_any_nan(guesses)), careful, lambda: guesses)
        for old, new in zip(results, checked, strict=True):
            old.replace_all_uses_with(new)

    def _clone_with_tests(self, op: ir.Operation, mapping: Mapping) -> None:
        for operand in op.operands:
            if operand not in mapping and (test := producer(operand)) in self.tests:
                assert test is not None
                self._clone_with_tests(test, mapping)
        mapping.clone(op)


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
