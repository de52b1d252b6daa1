"""Calls from native code: to C, through a pointer, and to a piece that stands on its own."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.builders.native.addresses import as_value, pointer
from pullback.passes.builders.native.memory import Pointer
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, create, emit
from pullback.passes.ir.functions import Symbols, advise, as_callee, call, type_of

Argument: TypeAlias = Value | int | Pointer


def _values(arguments: Sequence[Argument]) -> list[Value]:
    return [a.address if isinstance(a, Pointer) else as_value(a) for a in arguments]


def call_c(
    name: str, result: ir.Type | None, *arguments: Argument, symbols: Symbols | None = None
) -> Any:
    """Calls a function by name, which it declares if need be, and returns its result, if any.

    A pass gives its `symbols`, which would otherwise go stale, and be read again for each call.
    """
    symbols, values = symbols or Symbols.here(), _values(arguments)
    results = [] if result is None else [result]
    if name not in symbols:
        symbols.declare(name, ir.FunctionType.get([value.type for value in values], results))
    op = create("func.call", results, values, callee=ir.FlatSymbolRefAttr.get(name))
    return None if result is None else Expr(op.result)


def libc(name: str, *arguments: Argument) -> Expr:
    """Calls a function that returns an `int`."""
    return Expr(call_c(name, types.integer(32), *arguments))


def call_pointer(target: Value, result: ir.Type | None, *arguments: Argument) -> Any:
    op = create(
        "llvm.call",
        [] if result is None else [result],
        [target, *_values(arguments)],
        operandSegmentSizes=ir.DenseI32ArrayAttr.get([1 + len(arguments), 0]),
        op_bundle_sizes=ir.DenseI32ArrayAttr.get([]),
    )
    return None if result is None else Expr(op.result)


def call_outlined(name: str, build: Callable[..., None], *arguments: Argument) -> None:
    """Calls `build(*arguments)` as a function of its own, which is built at the first call."""
    symbols, values = Symbols.here(), _values(arguments)

    def define(parameters: list[Expr]) -> list[Value]:
        pairs = zip(parameters, arguments, strict=True)
        build(*(Pointer(p, a.element) if isinstance(a, Pointer) else p for p, a in pairs))
        return []

    if name not in symbols:
        advise(symbols.define(name, [value.type for value in values], define), "noinline")
    call(as_callee(symbols[name]), values)


def function_address(function: ir.Operation) -> Expr:
    symbol = ir.FlatSymbolRefAttr.get(as_callee(function).name)
    reference = emit("func.constant", type_of(function), value=symbol)
    return emit("builtin.unrealized_conversion_cast", pointer(), [reference])
