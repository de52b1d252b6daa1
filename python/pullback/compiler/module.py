"""Modules of MLIR whose functions are Python callables."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from mlir import ir

from pullback.compiler.checkpointing import Checkpointing
from pullback.compiler.driver import Compilation, Variables
from pullback.compiler.hooks import renumber_hooks
from pullback.compiler.nan_finder import NanFinder
from pullback.compiler.source.bytecode import from_bytecode, to_bytecode
from pullback.compiler.source.file import SourceFile
from pullback.compiler.source.parser import opened
from pullback.dialect.context import new_context
from pullback.dialect.errors import UnknownFunction
from pullback.passes.ir.functions import Symbols, is_declaration, name_of
from pullback.passes.to_llvm import choose_pipeline
from pullback.runtime.callbacks import Registration
from pullback.runtime.calling.executable import Executable
from pullback.runtime.nans import watch
from pullback.runtime.signature import Signature


class LoadedFunction:
    """A function of a module. It compiles when first called, and returns one result bare."""

    def __init__(
        self,
        bytecode: bytes,
        name: str,
        pipeline: str | None = None,
        hooks: Sequence[Registration] = (),
        variables: Variables | None = None,
    ) -> None:
        self.__name__ = name
        self.program = Compilation(bytecode, name, choose_pipeline(pipeline), is_foreign=True)
        self.hooks = hooks  # the code calls them by number, for as long as they live
        self._variables = variables
        self._run: Checkpointing | Executable | None = None

    def __call__(self, *arguments: Any) -> Any:
        run = self._run
        if run is None or watch.depth or (results := run.fast(*arguments)) is None:
            for argument in arguments:
                if call := getattr(type(argument), "__pullback_call__", None):
                    return call(argument, self, arguments)
            if run is None:  # with a hook, it must not run twice
                start = Compilation.executable if self.hooks else Checkpointing
                run = self._run = start(self.program, self._variables)
            finder = NanFinder(self.program, None, self._variables) if watch.depth else None
            results = (finder or run)(*arguments)
        return results[0] if len(results) == 1 else results

    def __repr__(self) -> str:
        return f"<pullback function @{self.__name__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        hooks = {hook.id: hook.function for hook in self.hooks}
        return _restored, (self.bytecode, self.__name__, self.program.pipeline, hooks)

    @property
    def bytecode(self) -> bytes:
        """The module that holds the function."""
        return self.program.bytecode

    @cached_property
    def signature(self) -> Signature:
        """The types of the `inputs` and the `results`, each with a `shape` and a `dtype`."""
        return self.program.signature()

    def ir(self, stage: str = "input") -> str:
        """The function as text, after a stage of its pipeline such as "lower" or "bufferize"."""
        return self.program.safely(Compilation.ir_after, stage)


def _restored(
    bytecode: bytes, name: str, pipeline: str, functions: Mapping[int, Callable[..., Any]]
) -> LoadedFunction:
    hooks = {number: Registration(function) for number, function in functions.items()}
    if hooks:
        with new_context(allow_unregistered=True):
            module = from_bytecode(bytecode)
            renumber_hooks(module.operation, {number: hook.id for number, hook in hooks.items()})
            bytecode = to_bytecode(module.operation)
    return LoadedFunction(bytecode, name, pipeline, [*hooks.values()])


class Module(Mapping[str, LoadedFunction]):
    """The functions of an MLIR module, by name."""

    def __init__(self, module: ir.Operation, pipeline: str | None = None) -> None:
        renumber_hooks(module, {})
        names = [name_of(f) for f in Symbols(module).functions() if not is_declaration(f)]
        self.__setstate__((to_bytecode(module), names, choose_pipeline(pipeline)))

    def __getstate__(self) -> tuple[bytes, list[str], str]:
        return self._contents

    def __setstate__(self, contents: tuple[bytes, list[str], str]) -> None:
        bytecode, names, pipeline = self._contents = contents
        variables: Variables = {}
        self._functions = {
            name: LoadedFunction(bytecode, name, pipeline, (), variables) for name in names
        }

    def __getitem__(self, name: str) -> LoadedFunction:
        if name not in self._functions:
            known = ", ".join(f"@{known}" for known in list(self)[:20])
            raise UnknownFunction(f"no function @{name} in the module; it has: {known or 'none'}")
        return self._functions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __len__(self) -> int:
        return len(self._functions)

    def __repr__(self) -> str:
        return f"<pullback module of {', '.join(f'@{name}' for name in self) or 'no functions'}>"


def load(path: str | os.PathLike[str], *, pipeline: str | None = None) -> Module:
    """Reads a file of MLIR text or bytecode."""
    return _read(SourceFile.of_path(path), pipeline)


def parse(text: str | bytes, *, pipeline: str | None = None) -> Module:
    """Reads MLIR text, or bytecode."""
    return _read(SourceFile.of_text(text, "<string>"), pipeline)


def _read(source: SourceFile, pipeline: str | None) -> Module:
    with opened(source) as module:
        return Module(module, pipeline)
