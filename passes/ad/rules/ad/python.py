"""Calls of `ad.python`."""

from typing import NoReturn

from mlir import ir

from pullback.dialect.errors import Unsupported
from pullback.dialect.python import Python
from pullback.passes.ad.engine.batch import Batch
from pullback.passes.ad.engine.registry import Mode, batch, forward, lowering, reverse, stops
from pullback.passes.analysis.calls import python_callee
from pullback.passes.analysis.shapes import shape
from pullback.passes.builders import tensors
from pullback.passes.builders.arrays import broadcast
from pullback.passes.builders.runtime_calls import call_python, callback
from pullback.passes.ir import types
from pullback.passes.ir.control import Values
from pullback.passes.ir.expr import Expr, Size, constant, emit, exprs
from pullback.passes.ir.functions import Symbols


def _result_shapes(python: Python, arguments: list[Expr]) -> list[list[Size]]:
    given = iter(arguments[python.input_count :])
    return [
        [next(given) if size is None else size for size in types.static_shape(type)]
        for type in python.type.results
    ]


@lowering(Python)
def define_caller(op: Python) -> Values:
    symbols = Symbols.here()

    def build(arguments: list[Expr]) -> Values:
        like = [
            tensors.empty(sizes, types.element(type))
            if types.is_tensor(type)
            else constant(0, type)
            for type, sizes in zip(op.type.results, _result_shapes(op, arguments), strict=True)
        ]
        return callback(symbols, op.callback, arguments[: op.input_count], like)

    symbols.define(name := symbols.fresh("call_python"), op.type.inputs, build)
    return [emit("func.constant", op.type, value=ir.FlatSymbolRefAttr.get(name))]


@stops(Python)
def effects_are_constants(op: ir.Operation, mode: Mode) -> bool:
    python = python_callee(op)
    return python is None or not python.pure


@reverse(Python)
@forward(Python)
def refuse(ctx: object, op: ir.Operation, *_: Expr | None) -> NoReturn:
    raise Unsupported.at(
        op,
        "cannot differentiate a pure_callback, or a method of a Function that cannot be traced; "
        "apply it in a Function with a derivative, or pass its arguments through stop_gradient",
    )


@batch(Python)
def all_lanes_at_once(ctx: Batch, op: ir.Operation) -> Values | None:
    python, arguments = python_callee(op), exprs(op.operands)[1:]
    if python is None or python.batching == "sequential":
        return None

    def passed(argument: Expr) -> Expr:
        if ctx.is_batched(argument) or python.batching == "broadcast_all":
            return ctx.lanes(argument)
        return broadcast(ctx[argument], [1, *shape(ctx[argument])], range(1, argument.rank + 1))

    like = [
        ([ctx.size, *ctx.sizes(sizes)], types.element(type))
        for type, sizes in zip(python.type.results, _result_shapes(python, arguments), strict=True)
    ]
    inputs = [*map(passed, arguments[: python.input_count])]
    return call_python(python.callback, inputs, like, pure=True, batching=python.batching)
