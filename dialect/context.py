"""Contexts that know the `ad` dialect, and the verifier that completes IRDL's."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from mlir import ir
from mlir._mlir_libs import _mlir
from mlir.dialects import irdl

from pullback.dialect.declaration import OPS, enclosing_module, function_types
from pullback.dialect.errors import InvalidIR, Place


def definition() -> str:
    """The dialect in IRDL, as `mlir-opt --irdl-file` reads it."""
    return "irdl.dialect @ad {\n" + "".join(op.irdl() for op in OPS.values()) + "}\n"


@contextmanager
def new_context(*, allow_unregistered: bool = False) -> Iterator[ir.Context]:
    """Enters a fresh context with `ad` loaded. Use one per compile, on one thread."""
    with entered(ir.Context()) as context:
        context.enable_multithreading(False)  # a context's thread pool hangs after fork
        context.allow_unregistered_dialects = allow_unregistered
        irdl.load_dialects(ir.Module.parse(definition()))  # type: ignore[attr-defined]
        yield context


@contextmanager
def entered(context: ir.Context) -> Iterator[ir.Context]:
    """Makes `context` the current one."""
    with context, ir.Location.unknown(), _without_typed_views:
        yield context


class _WithoutTypedViews:
    """Keeps the bindings from importing a dialect's Python classes when they meet one of its ops.

    We use none of them, and they take longer to import than a small function to compile. The
    setting is the whole process's, so it lasts only while some thread is inside.
    """

    def __init__(self) -> None:
        self._globals: Any = _mlir.globals
        self._inside = 0
        self._packages: list[str] = []

    def __enter__(self) -> None:
        self._inside += 1
        self._packages += self._globals.dialect_search_modules
        self._globals.dialect_search_modules = []

    def __exit__(self, *_: object) -> None:
        self._inside -= 1
        if not self._inside:
            self._globals.dialect_search_modules, self._packages = self._packages, []


_without_typed_views = _WithoutTypedViews()


@contextmanager
def reported_errors() -> Iterator[None]:
    """Raises the first error that MLIR reports inside the block as InvalidIR."""
    context: Any = ir.Context.current
    errors: list[InvalidIR] = []

    def collect(diagnostic: ir.Diagnostic) -> bool:
        if diagnostic.severity == ir.DiagnosticSeverity.ERROR:
            errors.append(InvalidIR(diagnostic.message, Place.of(diagnostic.location)))
        return True

    # Without this, the bindings abort when a pass reports an error and then succeeds.
    context.emit_error_diagnostics = True
    handler = context.attach_diagnostic_handler(collect)
    try:
        yield
    except ir.MLIRError as failure:  # type: ignore[attr-defined]
        errors.append(InvalidIR(str(failure)))
    finally:
        handler.detach()
    if errors:
        raise errors[0]


def problems(module: ir.Operation) -> list[InvalidIR]:
    """What is wrong with the `ad` ops of a module that MLIR's own verifier accepts."""
    ops: list[ir.Operation] = []

    def collect(op: ir.Operation) -> ir.WalkResult:
        if op.name in OPS:
            ops.append(op)
        return ir.WalkResult.ADVANCE

    module.walk(collect, ir.WalkOrder.PRE_ORDER)
    functions = cache(lambda scope: cache(function_types(scope)))
    found = []
    for op in ops:
        try:
            OPS[op.name].verify(op, functions(enclosing_module(op)))
        except InvalidIR as error:
            found.append(error)
    return found


def verify(module: ir.Operation) -> None:
    """Raises InvalidIR at the first op, upstream or ours, that is malformed."""
    with reported_errors():
        module.verify()
    if found := problems(module):
        raise found[0]
