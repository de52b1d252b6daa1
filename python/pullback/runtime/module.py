"""Modules of MLIR whose functions are Python callables."""

import io
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from mlir import ir

from pullback.passes.cpu.pipeline import choose_pipeline
from pullback.passes.support.functions import Symbols, is_declaration, name_of
from pullback.runtime.compiler import compile_function
from pullback.runtime.errors import UnknownFunction
from pullback.runtime.executable import Executable
from pullback.runtime.source.file import Source
from pullback.runtime.source.parser import opened


class LoadedFunction:
    """A function of a module. It compiles when first called."""

    def __init__(self, bytecode: bytes, name: str, pipeline: str) -> None:
        self._bytecode, self.__name__, self._pipeline = bytecode, name, pipeline

    @cached_property
    def _executable(self) -> Executable:
        return compile_function(self._bytecode, self.__name__, self._pipeline)

    def __call__(self, *arguments: Any) -> Any:
        for argument in arguments:
            if call := getattr(type(argument), "__pullback_call__", None):
                return call(argument, self, arguments)
        results = self._executable(*arguments)
        return results[0] if len(results) == 1 else results


class Module(Mapping[str, LoadedFunction]):
    """The functions of an MLIR module, by name."""

    def __init__(self, module: ir.Operation, pipeline: str | None) -> None:
        stream = io.BytesIO()
        module.write_bytecode(stream)
        bytecode, chosen = stream.getvalue(), choose_pipeline(pipeline)
        names = [name_of(f) for f in Symbols(module).functions() if not is_declaration(f)]
        self._functions = {name: LoadedFunction(bytecode, name, chosen) for name in names}

    def __getitem__(self, name: str) -> LoadedFunction:
        if name not in self._functions:
            known = ", ".join(f"@{known}" for known in list(self)[:20])
            raise UnknownFunction(f"no function @{name} in the module; it has: {known or 'none'}")
        return self._functions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __len__(self) -> int:
        return len(self._functions)


def load(path: str | os.PathLike[str], *, pipeline: str | None = None) -> Module:
    """Reads a file of MLIR text or bytecode."""
    return _read(Source.of_path(path), pipeline)


def parse(text: str | bytes, *, pipeline: str | None = None) -> Module:
    """Reads MLIR text, or bytecode."""
    return _read(Source.of_text(text, "<string>"), pipeline)


def _read(source: Source, pipeline: str | None) -> Module:
    with opened(source) as module:
        return Module(module, pipeline)
