"""Compiling one function of a module that is given as trusted bytecode."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from mlir import ir

from pullback.dialect.context import new_context, verify
from pullback.dialect.errors import InvalidIR
from pullback.passes.cpu.isolate import ENTRY_PREFIX, keep_only
from pullback.passes.cpu.pipeline import PIPELINES, choose_pipeline
from pullback.passes.support.functions import Symbols
from pullback.runtime.codegen import object_file
from pullback.runtime.executable import Executable
from pullback.runtime.linker import Library
from pullback.runtime.signature import Signature
from pullback.runtime.source.bytecode import from_bytecode


@contextmanager
def _function_alone(bytecode: bytes, name: str) -> Iterator[ir.Operation]:
    with new_context(allow_unregistered=True):
        module = from_bytecode(bytecode)
        keep_only(module.operation, name)
        yield module.operation


def compile_function(bytecode: bytes, name: str, pipeline: str | None = None) -> Executable:
    return _compile(bytecode, name, choose_pipeline(pipeline))


@lru_cache(128)
def _compile(bytecode: bytes, name: str, pipeline: str) -> Executable:
    with _function_alone(bytecode, name) as module:
        signature = Signature.of(Symbols(module)[name])
        for stage in PIPELINES[pipeline]:
            stage.run(module)
        verify(module)
        library = Library(object_file(module), {})
    return Executable(name, signature, library, library.address(ENTRY_PREFIX + name))


def stages(pipeline: str | None = None) -> list[str]:
    """The names that `ir_after` takes, in order."""
    flags = (stage.flag.removeprefix("ad-") for stage in PIPELINES[choose_pipeline(pipeline)])
    return ["input", *dict.fromkeys(flags)]


def ir_after(stage: str, bytecode: bytes, name: str, pipeline: str | None = None) -> str:
    """The function as text, after that stage of the pipeline."""
    if stage not in stages(pipeline):
        raise InvalidIR(f"no stage {stage!r}; the stages are: {', '.join(stages(pipeline))}")
    with _function_alone(bytecode, name) as module:
        for step in () if stage == "input" else PIPELINES[choose_pipeline(pipeline)]:
            step.run(module)
            if step.flag == f"ad-{stage}":
                break
        return str(module)
