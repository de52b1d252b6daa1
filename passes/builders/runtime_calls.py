"""Calls from tensor code to Python and to LAPACK: the only external functions that may run.

Each is a `func.call` of a private declaration whose `pullback.routine` names what it does, and
whose `pullback.results` says which operand gives each result its shape.
"""

from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from pullback.dialect.python import Python
from pullback.dialect.value import Value
from pullback.passes.analysis.routines import CALLBACK
from pullback.passes.builders.native.addresses import as_word
from pullback.passes.ir import types
from pullback.passes.ir.control import Values
from pullback.passes.ir.expr import Expr, Size, constant
from pullback.passes.ir.functions import Symbols, as_callee, call, call_through
from pullback.passes.ir.slices import Slice


class Updated(NamedTuple):
    """A tensor that a routine overwrites. The routine gets a copy, which becomes a result."""

    tensor: Value


def call_python(
    id: int,
    inputs: Values,
    like: Sequence[tuple[Sequence[Size], ir.Type]],
    *,
    pure: bool = False,
    batching: str = "sequential",
) -> list[Expr]:
    """Calls `ad.python`. `like` has the sizes and element type of each result."""
    results = [types.tensor(sizes, element) if sizes else element for sizes, element in like]
    dynamic = [size for sizes, _ in like for size in sizes if not isinstance(size, int)]
    type = ir.FunctionType.get([value.type for value in (*inputs, *dynamic)], results)
    found = call_through(Python(id, type, pure, batching), [*inputs, *dynamic])
    # The slice shows the sizes to any analysis, which must not need the call to learn them.
    return [
        Slice.box([0] * len(sizes), sizes).extract(x) if None in types.static_shape(x.type) else x
        for x, (sizes, _) in zip(found, like, strict=True)
    ]


def callback(symbols: Symbols, id: int | Value, inputs: Values, like: Values = ()) -> list[Expr]:
    """Calls the Python callable with that id. Its results have the types and sizes of `like`."""
    operands = [as_word(id), *inputs, *like]
    return _call(symbols, CALLBACK, operands, range(1 + len(inputs), len(operands)))


def lapack(symbols: Symbols, routine: str, *arguments: str | int | Value | Updated) -> list[Expr]:
    """Calls a LAPACK routine, and returns the tensors that it updated.

    A `str` is a character and an integer is a C `int`. Tensors are row-major, so LAPACK sees
    the transpose of a matrix.
    """
    updated = [k for k, argument in enumerate(arguments) if isinstance(argument, Updated)]
    return _call(symbols, routine, [*map(_fortran_operand, arguments)], updated)


def _fortran_operand(argument: str | int | Value | Updated) -> Value:
    if isinstance(argument, Updated):
        return argument.tensor
    if isinstance(argument, str):
        return constant(ord(argument), types.integer(8))
    if isinstance(argument, int):
        return constant(argument, types.integer(32))
    if types.is_tensor(argument.type) or types.is_float(argument.type):
        return argument
    return Expr(argument).astype(types.integer(32))


def _call(symbols: Symbols, name: str, operands: Values, results: Sequence[int]) -> list[Expr]:
    inputs = [operand.type for operand in operands]
    type = ir.FunctionType.get(inputs, [inputs[position] for position in results])
    declaration = symbols.declare(symbols.fresh(f"pullback.{name}"), type)
    declaration.attributes["pullback.routine"] = ir.StringAttr.get(name)
    declaration.attributes["pullback.results"] = ir.DenseI64ArrayAttr.get(list(results))
    return call(as_callee(declaration), operands)
