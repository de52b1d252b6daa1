"""The `memref.global`s of a function that is being raised."""

from collections.abc import Iterator
from typing import Any

from mlir import ir

from pullback.dialect.errors import Unsupported
from pullback.passes.analysis.calls import functions_named
from pullback.passes.builders.buffers import write
from pullback.passes.ir.expr import Expr, create, emit
from pullback.passes.ir.functions import Symbols
from pullback.passes.ir.walk import attribute, by_name, walk
from pullback.passes.normalize.memory.boundary import snapshot
from pullback.passes.normalize.memory.buffers import OwnBuffer, refusal
from pullback.passes.normalize.memory.builder import tensor_type


class GlobalBuffers:
    """A function reads each of its globals once, and writes it back when it returns."""

    def __init__(self, function: ir.Operation, symbols: Symbols, variables: bool) -> None:
        self._variables, found = variables, by_name(function)
        self._uses = {attribute(op, "name").value: op for op in found["memref.get_global"]}
        table = ir.SymbolTable(symbols.module)
        self._definitions = {name: table[name].operation for name in self._uses}
        self.storages = {
            name: OwnBuffer(self._read(name), is_row_major=True) for name in self._uses
        }
        for op in walk(function) if self._uses else ():
            for name in functions_named(op):
                for shared in filter(self._is_variable, _globals_of(symbols, name, set())):
                    message = f"cannot share the global @{shared} with @{name}; pass it along"
                    raise Unsupported.at(op, message)

    def _is_variable(self, name: str) -> bool:
        return name in self._uses and self._constant(name) is None

    def _constant(self, name: str) -> ir.Attribute | None:
        value = attribute(self._definitions[name], "initial_value")
        is_constant = attribute(self._definitions[name], "constant") is not None
        return value if is_constant and not isinstance(value, ir.UnitAttr) else None

    def _read(self, name: str) -> Expr:
        type = tensor_type(self._uses[name].result.type)
        if (value := self._constant(name)) is not None:
            return emit("arith.constant", type, value=value)
        if self._variables:
            return emit("ml_program.global_load", type, **_naming(name))
        return snapshot(self._uses[name].clone().result, is_overwritten=True)

    def write_back(self) -> None:
        for name, storage in self.storages.items():
            if storage.is_written or storage.is_stale:
                if not self._is_variable(name):
                    raise refusal(f"the function writes the constant global @{name}")
                final = storage.read()
                if self._variables:
                    create("ml_program.global_store", [], [final], **_naming(name))
                else:
                    write(final, self._uses[name].clone().result)


def _naming(name: str) -> dict[str, Any]:
    return {"global": ir.FlatSymbolRefAttr.get(name)}


def _globals_of(symbols: Symbols, name: str, seen: set[str]) -> Iterator[str]:
    if name not in seen:
        seen.add(name)
        for op in walk(symbols[name]):
            if op.name == "memref.get_global":
                yield attribute(op, "name").value
            elif op.name.startswith("ml_program.global_"):
                yield attribute(op, "global").value
            for other in functions_named(op):
                yield from _globals_of(symbols, other, seen)
