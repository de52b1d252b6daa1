"""Running passes without the GIL, so that other threads compile the native library meanwhile."""

from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, c_int, c_int8, c_size_t, c_uint64, c_void_p, string_at
from typing import Any

from mlir import ir
from mlir.passmanager import PassManager

from pullback.dialect.capi import bindings, c_function, new_capsule, pointer_in
from pullback.dialect.errors import InvalidIR, Place

_REF, _ERROR, _HANDLED = c_void_p, 0, 1
_Handler = CFUNCTYPE(c_int8, _REF, _REF)
_Writer = CFUNCTYPE(None, _REF, c_size_t, _REF)


def _mlir(name: str, *prototype: Any) -> Any:
    return c_function(f"mlir{name}", *prototype, library=bindings())


_run = CFUNCTYPE(c_int8, _REF, _REF)(("mlirPassManagerRunOnOp", bindings()))
_attach = _mlir("ContextAttachDiagnosticHandler", c_uint64, _REF, _Handler, _REF, _REF)
_detach = _mlir("ContextDetachDiagnosticHandler", None, _REF, c_uint64)
_severity = _mlir("DiagnosticGetSeverity", c_int, _REF)
_location = _mlir("DiagnosticGetLocation", _REF, _REF)
_print = _mlir("DiagnosticPrint", None, _REF, _Writer, _REF)


def run_unlocked(manager: PassManager, op: ir.Operation) -> None:
    """Runs passes that are written in C++, and raises the first error that they report."""
    with _errors_of(op.context) as errors:
        succeeded = _run(pointer_in(manager._CAPIPtr), pointer_in(op._CAPIPtr))
    if errors or not succeeded:
        raise errors[0] if errors else InvalidIR(f"{manager} failed, and did not say why")


@contextmanager
def _errors_of(context: ir.Context) -> Iterator[list[InvalidIR]]:
    """Keeps every diagnostic from the bindings' handlers, which abort without the GIL."""
    errors = []

    def collect(diagnostic: int, _: None) -> int:
        if _severity(diagnostic) == _ERROR:
            errors.append(_as_error(diagnostic))
        return _HANDLED

    handler, pointer = _Handler(collect), pointer_in(context._CAPIPtr)
    number = _attach(pointer, handler, None, None)
    try:
        yield errors
    finally:
        _detach(pointer, number)


def _as_error(diagnostic: int) -> InvalidIR:
    parts = []
    _print(diagnostic, _Writer(lambda data, size, _: parts.append(string_at(data, size))), None)
    capsule = new_capsule(_location(diagnostic), b"mlir.ir.Location._CAPIPtr", None)
    place = Place.of(ir.Location._CAPICreate(capsule))
    return InvalidIR(b"".join(parts).decode(errors="replace"), place)
