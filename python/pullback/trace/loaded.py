"""Calling a function of a loaded module from traced code."""

import hashlib
import operator
from collections.abc import Sequence
from typing import Any

from mlir import ir

from pullback.compiler.module import LoadedFunction
from pullback.compiler.source.bytecode import from_bytecode
from pullback.dialect.errors import BadType, NotTraceable
from pullback.passes.builders import arrays
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr
from pullback.passes.ir.functions import Symbols, as_callee, call
from pullback.passes.ir.walk import attribute, body, ops
from pullback.runtime.signature import ArrayType
from pullback.trace.dispatch import obeying_modes
from pullback.trace.emission import MODULE, conform
from pullback.trace.graph import Spec
from pullback.trace.nesting import checked
from pullback.trace.primitives import asarray, record_many
from pullback.trace.table import implements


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

    def build(symbols: Symbols, _: LoadedFunction, values: list[Expr]) -> list[Expr]:
        callee = as_callee(_imported(symbols, bytecode, name))
        passed = [
            conform(arrays.convert(value, types.element(type)), type)
            for value, type in zip(values, callee.type.inputs, strict=True)
        ]
        return [
            arrays.convert(y, types.integer(64)) if y.element == types.index() else y
            for y in call(callee, passed)
        ]

    like = [_spec(type) for type in signature.results]
    results = obeying_modes(record_many(build, MODULE, function, operands, like=like))
    return results[0] if len(results) == 1 else tuple(results)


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
