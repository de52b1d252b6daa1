"""A finished trace as a function of the runtime, with NumPy's dtypes at its boundary."""

import io
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from mlir import ir

from pullback.dialect.context import new_context, verify
from pullback.passes.cpu.pipeline import choose_pipeline
from pullback.runtime.compiler import compile_function
from pullback.runtime.module import LoadedFunction
from pullback.trace.dtypes import DType
from pullback.trace.emission import emit_module
from pullback.trace.graph import Body

Runner = Callable[..., Sequence[Any]]


def bytecode_of(module: ir.Module) -> bytes:
    verify(module.operation)
    module.operation.write_bytecode(stream := io.BytesIO())
    return stream.getvalue()


class Program:
    """`body` as a function of its parameters and then its captures. It compiles when first run."""

    def __init__(self, body: Body, name: str) -> None:
        with new_context():
            self._bytecode = bytecode_of(emit_module(body, name))
        self._name = name
        self._inputs = [node.dtype for node in (*body.parameters, *body.captures)]
        self._results = [node.dtype for node in body.results]

    @property
    def function(self) -> LoadedFunction:
        return LoadedFunction(self._bytecode, self._name, choose_pipeline(None))

    @cached_property
    def run(self) -> Runner:
        return with_signs(compile_function(self._bytecode, self._name), self._inputs, self._results)


def with_signs(run: Runner, inputs: Sequence[DType], results: Sequence[DType]) -> Runner:
    """Passes unsigned integers as the signless ones of the IR. Later values pass as they are."""
    if not any(dtype.kind == "u" for dtype in (*inputs, *results)):
        return run

    def converted(*arguments: Any) -> Sequence[Any]:
        signless = list(arguments)
        for k, dtype in enumerate(inputs):
            if dtype.kind == "u":
                signless[k] = np.asarray(signless[k], dtype).view(f"i{dtype.itemsize}")
        returned = list(run(*signless))
        for k, dtype in enumerate(results):
            if dtype.kind == "u":
                returned[k] = returned[k].view(dtype)
        return returned

    return converted
