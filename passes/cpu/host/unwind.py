"""Failing without dying: a failed check sets the status, and every function returns.

Nothing needs cleaning up on the way out, since the state owns all memory.
"""

from collections.abc import Callable

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.errors import Place
from pullback.dialect.value import Value
from pullback.passes.builders.native.addresses import pointer
from pullback.passes.builders.native.calls import call_c
from pullback.passes.builders.native.statements import unlikely
from pullback.passes.cpu.abi.state import CURRENT_STATE, Field, Status, current_state
from pullback.passes.cpu.abi.symbols import is_entry
from pullback.passes.declaration import Pass
from pullback.passes.ir.clone import rebuild
from pullback.passes.ir.control import branch
from pullback.passes.ir.expr import Expr, create, emit
from pullback.passes.ir.functions import Symbols, is_declaration, name_of, refresh_type
from pullback.passes.ir.walk import after, ancestors, attribute, before, body, ops, replace, walk

# Structured control flow cannot return early, so a call to this marks where that will happen.
UNWIND = "pullback.unwind"


def unwind_if(symbols: Symbols, condition: Value, first: Callable[[], None] = lambda: None) -> None:
    """Returns from the function if `condition` holds, after building `first`."""

    def leave() -> list[Value]:
        first()
        call_c(UNWIND, None, symbols=symbols)
        return []

    branch(unlikely(condition), leave)


def unwind_if_failed(symbols: Symbols) -> None:
    unwind_if(symbols, Field.STATUS.get(current_state(symbols)).ne(0))


class Unwind(Pass, flag="ad-unwind"):
    """Turns `cf.assert` into a status and an early return, and passes the state around."""

    def run(self, module: ir.Operation) -> None:
        symbols = Symbols(module)
        messages = _Messages(module)
        for op in walk(module):
            if op.name == "cf.assert":
                _lower_assertion(op, symbols, messages)
        if CURRENT_STATE not in symbols:
            return
        _propagate_failure(symbols)
        _pass_state(symbols)
        symbols.erase(symbols[CURRENT_STATE])


class _Messages:
    """One global string for each distinct message."""

    def __init__(self, module: ir.Operation) -> None:
        self._module = module
        self._names: dict[bytes, str] = {}

    def address(self, text: bytes) -> Expr:
        if text not in self._names:
            name = self._names[text] = f"pullback.message.{len(self._names)}"
            with ir.InsertionPoint.at_block_begin(body(self._module)):
                create(
                    "llvm.mlir.global",
                    regions=1,
                    sym_name=ir.StringAttr.get(name),
                    global_type=ir.TypeAttr.get(
                        ir.Type.parse(f"!llvm.array<{len(text) + 1} x i8>")
                    ),
                    value=ir.StringAttr.get(text + b"\0"),
                    constant=ir.UnitAttr.get(),
                    linkage=ir.Attribute.parse("#llvm.linkage<private>"),
                )
        symbol = ir.FlatSymbolRefAttr.get(self._names[text])
        return emit("llvm.mlir.addressof", pointer(), global_name=symbol)


def _lower_assertion(op: ir.Operation, symbols: Symbols, messages: _Messages) -> None:
    kind = attribute(op, "pullback.error")
    name = kind.value.upper() if isinstance(kind, ir.StringAttr) else ""
    status = Status.__members__.get(name) or Status.ASSERTION
    place = Place.of(op.location)
    text = (f"{place}: " if place else "").encode() + attribute(op, "msg").value_bytes

    def record() -> None:
        state = current_state(symbols)
        Field.MESSAGE.set(state, messages.address(text))
        Field.STATUS.set(state, status)

    with before(op):
        unwind_if(symbols, ~Expr(op.operands[0]), record)
    op.erase()


def _calls(symbols: Symbols) -> dict[str, list[tuple[ir.Operation, ir.Operation]]]:
    """For each function's name, the calls to it and the functions that hold them."""
    found: dict[str, list[tuple[ir.Operation, ir.Operation]]] = {}
    for function in symbols.functions():
        for op in walk(function):
            if op.name == "func.call":
                found.setdefault(attribute(op, "callee").value, []).append((op, function))
    return found


def _propagate_failure(symbols: Symbols) -> None:
    """Checks the status after each call, and each parallel loop, that may have returned early."""
    calls = _calls(symbols)
    pending, seen = [UNWIND], {UNWIND}
    checked: set[ir.Operation] = set()
    while pending:
        callee = pending.pop()
        for call, caller in calls.get(callee, []):
            for op in (call, *ancestors(call)):
                returns_early = op.name in traits.PARALLEL_LOOP or (op == call and callee != UNWIND)
                if returns_early and op not in checked:
                    checked.add(op)
                    with after(op):
                        unwind_if_failed(symbols)
            if name_of(caller) not in seen:
                seen.add(name_of(caller))
                pending.append(name_of(caller))


def _pass_state(symbols: Symbols) -> None:
    calls = _calls(symbols)
    states: dict[str, Value] = {}

    def state_in(function: ir.Operation) -> Value:
        if (name := name_of(function)) in states:
            return states[name]
        if is_entry(function):
            return body(function).arguments[0]
        states[name] = body(function).add_argument(pointer(), function.location)
        refresh_type(function)
        if (each := attribute(function, "arg_attrs")) is not None:
            function.attributes["arg_attrs"] = ir.ArrayAttr.get([*each, ir.DictAttr.get()])
        for call, caller in calls.get(name, []):
            results = [result.type for result in call.results]
            replace(call, rebuild(call, results, [*call.operands, state_in(caller)]).results)
        return states[name]

    for call, caller in calls.get(CURRENT_STATE, []):
        replace(call, [state_in(caller)])


def return_at_markers(module: ir.Operation) -> None:
    """Ends each block that unwinds with a return. Control flow must be unstructured by now."""
    symbols = Symbols(module)
    if UNWIND not in symbols:
        return
    for marker, function in _calls(symbols).get(UNWIND, []):
        assert not is_declaration(function)
        contents = ops(marker.block)
        with before(marker):
            results = attribute(function, "function_type").value.results
            create("func.return", [], [emit("ub.poison", type) for type in results])
        for op in reversed(contents[contents.index(marker) :]):
            op.erase()
    symbols.erase(symbols[UNWIND])
