"""Contexts that know the `ad` dialect, and the verifier that completes IRDL's."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from mlir import ir
from mlir.dialects import irdl

from pullback.dialect.declaration import OPS, enclosing_module, function_types
from pullback.dialect.errors import InvalidIR, Place
from pullback.dialect.visitors import visit

# The dialects whose ops we build. Parsing and upstream passes load any other when they need it.
_preloaded: list[str] | None = [
    *("affine", "arith", "bufferization", "cf", "func", "index", "linalg", "llvm", "math"),
    *("memref", "scf", "tensor", "ub", "vector"),
]


def preload_every_dialect() -> None:
    """Lets new contexts build any upstream op. They then take four times as long to make."""
    global _preloaded
    _preloaded = None


def definition() -> str:
    """The dialect in IRDL, as `mlir-opt --irdl-file` reads it."""
    return "irdl.dialect @ad {\n" + "".join(op.irdl() for op in OPS.values()) + "}\n"


@contextmanager
def new_context(*, allow_unregistered: bool = False) -> Iterator[ir.Context]:
    """Enters a fresh context with `ad` loaded. Use one per compile, on one thread."""
    context = ir.Context(load_on_create_dialects=[])  # type: ignore[call-arg]
    with entered(context):
        for name in _preloaded or ():
            context.get_dialect_descriptor(name)
        if _preloaded is None:
            context.load_all_available_dialects()
        context.enable_multithreading(False)  # a context's thread pool hangs after fork
        context.allow_unregistered_dialects = allow_unregistered
        irdl.load_dialects(ir.Module.parse(definition()))  # type: ignore[attr-defined]
        yield context


@contextmanager
def entered(context: ir.Context) -> Iterator[ir.Context]:
    """Makes `context` the current one."""
    with visit(), context, ir.Location.unknown():
        yield context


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
    verify_upstream(module)
    if found := problems(module):
        raise found[0]


def verify_upstream(module: ir.Operation) -> None:
    """The same at a third of the cost, for a module that has no `ad` op left."""
    with reported_errors():
        module.verify()
