"""Calling a function of a loaded module from traced code."""

import hashlib
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from mlir import ir

from pullback.compiler.module import LoadedFunction
from pullback.compiler.source.bytecode import from_bytecode
from pullback.dialect.errors import BadType, BadWrite, NotTraceable
from pullback.passes.builders import arrays
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr
from pullback.passes.ir.functions import Symbols, as_callee
from pullback.passes.ir.walk import attribute, body, ops
from pullback.passes.normalize.memory.boundary import call_on_tensors
from pullback.passes.normalize.memory.builder import tensor_type
from pullback.runtime.calling.executable import overlap
from pullback.runtime.signature import ArrayType, Signature
from pullback.trace.cell import Cell
from pullback.trace.dispatch import obeying_modes
from pullback.trace.emission import MODULE, conform
from pullback.trace.graph import Spec
from pullback.trace.nesting import checked
from pullback.trace.primitives import asarray, record_many
from pullback.trace.table import implements
from pullback.trace.tracer import Tracer
from pullback.trace.values import value_of


@implements(operator.call)
def call_loaded(function: LoadedFunction, arguments: Sequence[Any]) -> Any:
    name, bytecode, signature = function.__name__, function.bytecode, function.signature
    if len(arguments) != len(signature.inputs):
        raise BadType(f"@{name} takes {len(signature.inputs)} arguments, got {len(arguments)}")
    if any(type.element[:2] in ("si", "ui") for part in signature for type in part):
        raise NotTraceable(f"@{name} cannot be traced: its integers must be signless, as in i32")
    operands = [
        checked(asarray(argument), _spec(type), f"argument {k} of @{name}")
        for k, (argument, type) in enumerate(zip(arguments, signature.inputs, strict=True))
    ]

    written = signature.written
    for k in written:
        _check_writable(name, k, arguments, signature)

    def build(symbols: Symbols, _: LoadedFunction, values: list[Expr]) -> list[Expr]:
        callee = as_callee(_imported(symbols, bytecode, name))
        passed = [
            conform(arrays.convert(value, types.element(type)), tensor_type(type))
            for value, type in zip(values, callee.type.inputs, strict=True)
        ]
        return [
            arrays.convert(y, types.integer(64)) if y.element == types.index() else y
            for y in call_on_tensors(callee, passed, written)
        ]

    like = [*map(_spec, signature.results), *(operands[k].spec for k in written)]
    found = obeying_modes(record_many(build, MODULE, function, operands, like=like))
    results, finals = found[: len(signature.results)], found[len(signature.results) :]
    for k, final in zip(written, finals, strict=True):
        arguments[k].assign(final)
    return results[0] if len(results) == 1 else tuple(results)


def _check_writable(name: str, k: int, arguments: Sequence[Any], signature: Signature) -> None:
    if not isinstance(target := arguments[k], Tracer) or target.weak:
        raise BadWrite(
            f"argument {k} of @{name} is updated in place, so it must be a traced array; "
            "make it with pullback.numpy.array"
        )
    for other, (argument, type) in enumerate(zip(arguments, signature.inputs, strict=True)):
        if other != k and type.is_buffer and _overlap(target, argument):
            raise overlap(name, k, other)


def _overlap(a: Tracer, b: Any) -> bool:
    """Whether two arrays may share elements: the same views are taken of numbered ones."""

    def root(cell: Cell) -> Cell:
        return cell if cell._view is None else root(cell._view.base)

    def numbers(cell: Cell) -> Cell:
        if (view := cell._view) is None:
            shape = cell._node.shape
            return asarray(np.arange(math.prod(shape)).reshape(shape))
        return view.read(numbers(view.base)) if view.read else numbers(view.base)

    if not isinstance(b, Tracer) or root(a) is not root(b):
        return False
    if not all(isinstance(size, int) for size in root(a)._node.shape):
        return True
    first, second = (value_of(numbers(cell).node) for cell in (a, b))
    return first is None or second is None or bool(np.isin(first, second).any())


def _spec(type: ArrayType) -> Spec:
    sizes: Sequence[Any] = type.shape
    return Spec(sizes, type.dtype)


def _imported(symbols: Symbols, bytecode: bytes, name: str) -> ir.Operation:
    """Moves a module's symbols in, once, under names that no other module has."""
    suffix = hashlib.blake2b(bytecode, digest_size=6).hexdigest()
    if f"{name}.{suffix}" not in symbols:
        module = from_bytecode(bytecode)
        named = [op for op in ops(body(module.operation)) if attribute(op, "sym_name") is not None]
        for op in named:
            old = attribute(op, "sym_name").value
            for user in named:
                ir.SymbolTable.replace_all_symbol_uses(old, f"{old}.{suffix}", user)
            ir.SymbolTable.set_symbol_name(op, f"{old}.{suffix}")
        for op in named:
            op.attributes["sym_visibility"] = ir.StringAttr.get("private")
            symbols.adopt(op)
    return symbols[f"{name}.{suffix}"]
