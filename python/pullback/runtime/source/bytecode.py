"""Reading and writing bytecode in memory."""

import ctypes
import io
import mmap
from functools import cache
from typing import Any, cast

from mlir import ir
from mlir._mlir_libs import _mlir


class _StringRef(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("length", ctypes.c_size_t))


@cache
def native_library() -> ctypes.PyDLL:
    """The library behind the bindings, for the little that they leave out."""
    return ctypes.PyDLL(_mlir.__file__)


def _function(library: ctypes.PyDLL, name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, library))


def to_bytecode(module: ir.Operation) -> bytes:
    stream = io.BytesIO()
    module.write_bytecode(stream)
    return stream.getvalue()


def from_bytecode(bytecode: bytes) -> ir.Module:
    """Parses in the current context, with errors reported to its diagnostic handlers.

    The reader refuses a buffer that is aligned less than a resource inside it, and the bindings
    take only `bytes`, which we cannot align. So this calls the C API on a page of its own.
    """
    pointer, text, python = ctypes.c_void_p, ctypes.c_char_p, ctypes.pythonapi
    parse = _function(native_library(), "mlirModuleCreateParse", pointer, pointer, _StringRef)
    unwrap = _function(python, "PyCapsule_GetPointer", pointer, ctypes.py_object, text)
    wrap = _function(python, "PyCapsule_New", ctypes.py_object, pointer, text, pointer)
    context: Any = ir.Context.current
    with mmap.mmap(-1, len(bytecode) + 1, flags=mmap.MAP_PRIVATE) as pages:
        pages.write(bytecode)
        start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        handle = unwrap(context._CAPIPtr, b"mlir.ir.Context._CAPIPtr")
        module = parse(handle, _StringRef(start, len(bytecode)))
    if not module:
        raise ir.MLIRError("cannot read the bytecode", [])  # type: ignore[attr-defined]
    return cast(ir.Module, ir.Module._CAPICreate(wrap(module, b"mlir.ir.Module._CAPIPtr", None)))
