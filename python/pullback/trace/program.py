"""A finished trace as a function of the runtime, with NumPy's dtypes at its boundary."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from mlir import ir

from pullback.dialect.context import entered, new_context, verify
from pullback.dialect.declaration import OPS
from pullback.passes.declaration import Pass
from pullback.runtime.callbacks import Callback
from pullback.runtime.compiler import compile_function
from pullback.runtime.module import LoadedFunction
from pullback.runtime.source.bytecode import to_bytecode
from pullback.trace.dtypes import DType
from pullback.trace.emission import MODULE, emit_module
from pullback.trace.graph import Body

Runner = Callable[..., Sequence[Any]]

_CONTEXT_USES = 100


class _Recycled(threading.local):
    context: ir.Context | None = None
    uses = 0
    ops = 0  # how many the dialect had then


_recycled = _Recycled()


@contextmanager
def _context_for(body: Body) -> Iterator[None]:
    """A context takes longer to make than a small function to trace, so a thread keeps one.

    It never frees what was made in it: so it is replaced now and then, and holds no weights.
    """
    if any(argument is MODULE for argument in body.arguments()):
        with new_context():
            yield
        return
    if _recycled.context is None or _recycled.uses >= _CONTEXT_USES or _recycled.ops < len(OPS):
        with new_context() as _recycled.context:
            _recycled.uses, _recycled.ops = 0, len(OPS)
    _recycled.uses += 1
    with entered(_recycled.context):
        yield


class Program:
    """`body` as a function of its parameters and then its captures, and what `passes` add to it."""

    def __init__(self, body: Body, name: str, *passes: Pass) -> None:
        with new_context() if passes else _context_for(body):
            module = emit_module(body, name)
            verify(module.operation)
            for step in passes:
                step.run(module.operation)
            self._bytecode = to_bytecode(module.operation)
        self._name = name
        self._callbacks = [x for x in body.arguments() if isinstance(x, Callback)]
        self._inputs = [node.dtype for node in (*body.parameters, *body.captures)]
        self._results = [node.dtype for node in body.results]

    @property
    def function(self) -> LoadedFunction:
        return LoadedFunction(self._bytecode, self._name, keep=self._callbacks)

    def compile(self, suffix: str = "", *, like_body: bool = True) -> Runner:
        """One of the functions, which this object must outlive.

        `like_body` says that its arguments and results start as those of the body do.
        """
        run = compile_function(self._bytecode, self._name + suffix)
        return _with_signs(run, self._inputs, self._results) if like_body else run


def _with_signs(run: Runner, inputs: Sequence[DType], results: Sequence[DType]) -> Runner:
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
