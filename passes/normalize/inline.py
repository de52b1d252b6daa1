"""Inlining and outlining. Upstream's inliner gives up on a function that holds an `ad` op."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from mlir import ir

from pullback.dialect.errors import InvalidIR, Unsupported
from pullback.dialect.value import Value
from pullback.passes.analysis.effects import callee_name
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.expr import create, emit
from pullback.passes.ir.functions import Symbols, inline, is_declaration, name_of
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


def _inlinable_calls(function: ir.Operation) -> Iterator[tuple[ir.Operation, str]]:
    for op in walk(function):
        direct = op.name == "func.call" or (
            op.name == "func.call_indirect" and producer(op.operands[0], "func.constant")
        )
        if direct and (name := callee_name(op)):
            yield op, name


class Inliner:
    """Inlines every call that is neither recursive nor to a declaration."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self._sizes: dict[str, int | None] = {}

    def flatten(self, function: ir.Operation) -> None:
        """Makes `function` one block without calls, as far as that can be done."""
        _lift_branches(function)
        while calls := [c for c in _inlinable_calls(function) if self._size(c[1]) is not None]:
            if (total := sum(self._sizes[name] or 0 for _, name in calls)) > MAX_INLINED_OPS:
                raise Unsupported.at(
                    function,
                    f"inlining the calls of @{name_of(function)} would give {total:,} ops, "
                    f"over the limit of {MAX_INLINED_OPS:,}; write the repetition as a loop",
                )
            for call, name in calls:
                arguments = list(call.operands)[call.name != "func.call" :]
                with before(call):
                    replace(call, self._inline(self._symbols[name], arguments))

    def _inline(self, callee: ir.Operation, arguments: Sequence[Value]) -> Sequence[Value]:
        if len(callee.regions[0].blocks) == 1:
            return inline(callee, arguments)
        copy = callee.clone(ip=False).operation
        _lift_branches(copy)
        return inline(copy, arguments)

    def _size(self, root: str) -> int | None:
        """How many ops a function has once flattened; None if its calls must stay."""
        pending: list[tuple[str, list[str] | None]] = [(root, None)]
        path: set[str] = set()
        recursive: set[str] = set()
        while pending:
            name, callees = pending.pop()
            if callees is not None:
                path.remove(name)
                if name not in recursive:
                    own = len(walk(self._symbols[name]))
                    self._sizes[name] = own + sum(self._sizes[c] or 0 for c in callees)
            elif name in path:
                recursive.add(name)  # keeping the calls to one function breaks its cycle
            elif name not in self._sizes:
                self._sizes[name] = None
                if not is_declaration(function := self._symbols[name]):
                    path.add(name)
                    callees = [callee for _, callee in _inlinable_calls(function)]
                    pending += [(name, callees), *((callee, None) for callee in callees)]
        return self._sizes[root]


def _lift_branches(function: ir.Operation) -> None:
    def has_branches() -> bool:
        return any(len(op.successors) for op in walk(function))

    if has_branches():
        with suppress(InvalidIR):
            run_upstream(function, "lift-cf-to-scf")
    if has_branches():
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
