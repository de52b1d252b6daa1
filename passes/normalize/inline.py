"""Inlining and outlining. Upstream's inliner gives up on a function that holds an `ad` op."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.errors import InvalidIR, Unsupported
from pullback.dialect.value import Value
from pullback.passes.analysis.calls import CallGraph, plain_callee
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Values
from pullback.passes.ir.expr import create, emit
from pullback.passes.ir.functions import Symbols, inline, name_of
from pullback.passes.ir.rewrite import rewrite
from pullback.passes.ir.upstream import run_upstream
from pullback.passes.ir.walk import (
    before,
    body,
    captures,
    is_used,
    ops,
    producer,
    replace,
    users,
    walk,
)

# Each level of calls can double the size of a function.
MAX_INLINED_OPS = 2_000_000


Keeps = Callable[[ir.Operation, ir.Operation], bool]  # of a call and its callee


class Inliner:
    """Inlines every call that is neither recursive nor to a declaration."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self.graph = CallGraph(symbols)

    def flatten(self, function: ir.Operation, keeps: Keeps = lambda *_: False) -> None:
        """Makes `function` one block, with no calls but those that must stay or that it `keeps`."""

        def inlined(call: ir.Operation) -> Values | None:
            name = plain_callee(call)
            if name is None or self.graph.inlined_size(name) is None:
                return None
            callee, arguments = self._symbols[name], list(call.operands)[call.name != "func.call" :]
            if keeps(call, callee):
                return None
            if len(callee.regions[0].blocks) > 1:
                callee = callee.clone(ip=False).operation
                lift_branches(callee)
            return inline(callee, arguments)

        contents = walk(function)
        if names := [
            name for op in contents if op.name in traits.CALL and (name := plain_callee(op))
        ]:
            self._check_size(function, names)
        if any(op.name in traits.JUMP for op in contents):
            lift_branches(function)
        if names:
            rewrite(function, traits.CALL, inlined)

    def _check_size(self, function: ir.Operation, callees: list[str]) -> None:
        if (total := sum(self.graph.inlined_size(name) or 0 for name in callees)) > MAX_INLINED_OPS:
            raise Unsupported.at(
                function,
                f"inlining the calls of @{name_of(function)} would give {total:,} ops, "
                f"over the limit of {MAX_INLINED_OPS:,}; write the repetition as a loop",
            )


def lift_branches(function: ir.Operation) -> None:
    with suppress(InvalidIR):
        run_upstream(function, "lift-cf-to-scf")
    if any(len(op.successors) for op in walk(function)):
        raise Unsupported.at(
            ops(body(function))[-1],
            f"the branches of @{name_of(function)} cannot be lifted to scf; "
            "write them with scf.if and scf.while",
        )


def outline(op: ir.Operation, symbols: Symbols, stem: str) -> tuple[ir.Operation, list[Value]]:
    """Copies `op` into a new function, and returns that with the arguments to call it on."""
    used = captures([op])
    constants = [source for value in used if (source := producer(value, "arith.constant"))]
    arguments = [value for value in used if not producer(value, "arith.constant")]

    def build(parameters: Sequence[Value]) -> Sequence[Value]:
        mapping = Mapping().bind(arguments, parameters)
        return list(mapping.clone_all([*constants, op])[-1].results)

    return symbols.define(symbols.fresh(stem), [a.type for a in arguments], build), arguments


def make_direct(op: ir.Operation, name: str, **attributes: Any) -> None:
    """Replaces an op that returns a function by the function `name`, and calls to it by calls."""
    symbol = ir.FlatSymbolRefAttr.get(name)
    for user in dict.fromkeys(users(op.result)):
        function, *arguments = user.operands
        if user.name == "func.call_indirect" and function == op.result:
            with before(user):
                results = [result.type for result in user.results]
                direct = create("func.call", results, arguments, callee=symbol, **attributes)
                replace(user, direct.results)
    if is_used(op.result):
        with before(op):
            op.result.replace_all_uses_with(emit("func.constant", op.result.type, value=symbol))
    op.erase()
