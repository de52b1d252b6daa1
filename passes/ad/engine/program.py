"""What the engines share while they work on one module."""

from collections.abc import Hashable
from functools import cached_property

from mlir import ir

from pullback.dialect.budget import TapeBudget
from pullback.dialect.declaration import OPS
from pullback.dialect.fields import Callee
from pullback.passes.ad.engine.registry import RULES, lowered
from pullback.passes.analysis.effects import Effect, Effects
from pullback.passes.ir.control import Values, with_regions
from pullback.passes.ir.expr import Expr
from pullback.passes.ir.functions import (
    Symbols,
    call,
    inline,
    is_declaration,
    name_of,
    refresh_type,
)
from pullback.passes.ir.upstream import run_upstream
from pullback.passes.ir.walk import before, body
from pullback.passes.normalize.dce import remove_dead_code
from pullback.passes.normalize.inline import Inliner
from pullback.passes.normalize.loops.raising import raise_loops
from pullback.passes.normalize.memory.functions import needs_raising, raise_function, takes_buffers


class Workspace:
    """A module under transformation. With `masked`, zero times non-finite is zero."""

    def __init__(self, module: ir.Operation, *, masked: bool = True) -> None:
        self.symbols = Symbols(module)
        self.effects = Effects(self.symbols, self._effect_of_lowering)
        self.masked = masked
        self.tape_budget = TapeBudget.of(module).bytes
        self.derived: dict[Hashable, Callee] = {}
        self._inliner = Inliner(self.symbols)

    @cached_property
    def _has_memory(self) -> bool:
        return needs_raising(self.symbols.module)

    def _effect_of_lowering(self, op: ir.Operation) -> Effect:
        """An op that has no trait does what its lowering does, or else anything."""
        if op.name in OPS or op.name not in RULES or RULES[op.name].lowering is None:
            return Effect.STATE
        with before(op):
            scratch = with_regions("scf.execute_region", [], [lambda: lowered(op) or []])
        effect = self.effects.within(scratch)
        scratch.erase()
        return effect

    def flat_copy(self, function: ir.Operation, name: str) -> ir.Operation:
        """A private copy of `function` with its calls inlined, for an engine to rewrite."""
        with ir.InsertionPoint(body(self.symbols.module)):
            copy = function.clone().operation
        for stale in {"arg_attrs", "res_attrs", "no_inline"} & set(copy.attributes):
            del copy.attributes[stale]
        self._inliner.flatten(copy)
        self.symbols.enrol(copy, name)
        if self._has_memory and not takes_buffers(copy) and needs_raising(copy):
            raise_function(copy, self.symbols)
        self.simplify(copy)
        if raise_loops(copy, may_mask=self.masked):
            self.simplify(copy)
        return copy

    def scratch_copy(self, function: ir.Operation) -> ir.Operation:
        return self.flat_copy(function, self.symbols.fresh(f"{name_of(function)}_copy"))

    def inline(self, callee: Callee, arguments: Values) -> list[Expr]:
        """Copies a function to the insertion point, flat; a declaration is called instead."""
        if is_declaration(function := self.symbols[callee.name]):
            return call(callee, arguments)
        flat = self.scratch_copy(function)
        results = inline(flat, arguments)
        self.symbols.erase(flat)
        return results

    def simplify(self, function: ir.Operation) -> None:
        run_upstream(function, "canonicalize", "cse")

    def finish(self, function: ir.Operation) -> None:
        """Gives a rewritten function its type, and removes what it does not need."""
        refresh_type(function)
        remove_dead_code(function, self.effects)
        run_upstream(function, "canonicalize", "cse", "canonicalize")
