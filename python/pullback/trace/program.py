"""A finished trace as a function of the runtime, with NumPy's dtypes at its boundary."""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from mlir import ir

from pullback.compiler.driver import Compilation, run_safely
from pullback.compiler.module import LoadedFunction
from pullback.compiler.nan_finder import NanFinder
from pullback.compiler.source.bytecode import from_bytecode, to_bytecode
from pullback.dialect.budget import TapeBudget
from pullback.dialect.context import entered, new_context, verify
from pullback.dialect.declaration import OPS
from pullback.passes.declaration import Pass
from pullback.passes.ir import walk
from pullback.passes.ir.functions import Symbols, refresh_type
from pullback.passes.to_llvm import choose_pipeline
from pullback.runtime.callbacks import Registration
from pullback.trace.dtypes import DType, supported
from pullback.trace.emission import MODULE, emit_module, literal
from pullback.trace.graph import Array, Body

Runner = Callable[..., Sequence[Any]]

_CONTEXT_USES = 100
_BYTES_REMEMBERED = 2**20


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
        with new_context(allow_unregistered=True):
            yield
        return
    if _recycled.context is None or _recycled.uses >= _CONTEXT_USES or _recycled.ops < len(OPS):
        with new_context(allow_unregistered=True) as _recycled.context:
            _recycled.uses, _recycled.ops = 0, len(OPS)
    _recycled.uses += 1
    with entered(_recycled.context):
        yield


class Program:
    """`body` as a function of its parameters and then its captures, and what a pass adds to it."""

    def __init__(
        self, body: Body, name: str, step: Pass | None = None, budget: TapeBudget | None = None
    ) -> None:
        with _context_for(body):
            module = emit_module(body, name)
            if budget:
                budget.attach(module.operation)
            verify(module.operation)
            self._bytecode = to_bytecode(module.operation)
        self._name = name
        used = [x for x in body.arguments() if isinstance(x, Registration | LoadedFunction)]
        self._is_foreign = any(isinstance(x, LoadedFunction) for x in used)
        if step is not None:
            run = _remembered if len(self._bytecode) <= _BYTES_REMEMBERED else _after
            self._bytecode = run(step, self._bytecode, name, self._is_foreign)
        # The code calls hooks by number, for as long as these are alive.
        self._hooks = [h for x in used for h in ([x] if isinstance(x, Registration) else x.hooks)]
        self._inputs = [node.dtype for node in (*body.parameters, *body.captures)]
        self._results = [node.dtype for node in body.results]

    def function(self, suffix: str = "", fixed: Sequence[Array] = ()) -> LoadedFunction:
        """One of the functions, with signless integers, and its last arguments `fixed`."""
        name = self._name + suffix
        bytecode = _with_constants(self._bytecode, name, fixed) if fixed else self._bytecode
        return LoadedFunction(bytecode, name, hooks=self._hooks)

    def compile(self, suffix: str = "", *, finds_nans: bool = False) -> Runner:
        """A function whose arguments and results start as the body's. This must outlive it."""
        program = Compilation(
            self._bytecode, self._name + suffix, choose_pipeline(), self._is_foreign
        )
        if not finds_nans:
            return _with_signs(program.executable(), self._inputs, self._results)
        # The residuals of a forward half need their tags too.
        usual = None if self._hooks or suffix else program.executable()
        run = NanFinder(program, usual, count=len(self._results))
        return _with_signs(run, self._inputs, self._results)


def _after(step: Pass, bytecode: bytes, name: str, is_foreign: bool) -> bytes:
    return run_safely(name, functools.partial(_apply, step, bytecode), is_foreign=is_foreign)


def _apply(step: Pass, bytecode: bytes) -> bytes:
    with new_context(allow_unregistered=True):
        module = from_bytecode(bytecode)
        step.run(module.operation)
        return to_bytecode(module.operation)


_remembered = functools.lru_cache(maxsize=32)(_after)


def _with_constants(bytecode: bytes, name: str, last: Sequence[Array]) -> bytes:
    with new_context():
        module = from_bytecode(bytecode)
        function = Symbols(module.operation)[name]
        block = walk.body(function)
        with walk.at_start(block):
            for array in reversed(last):
                native = np.array(array, supported(array.dtype), order="C")
                position = len(block.arguments) - 1
                block.arguments[position].replace_all_uses_with(literal(native))
                block.erase_argument(position)
        refresh_type(function)
        return to_bytecode(module.operation)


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
