"""Reading and writing bytecode in memory."""

import ctypes
import io
import mmap
from typing import Any, cast

from mlir import ir

from pullback.dialect.capi import bindings, c_function, new_capsule, pointer_in


class _StringRef(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("length", ctypes.c_size_t))


def to_bytecode(module: ir.Operation) -> bytes:
    stream = io.BytesIO()
    module.write_bytecode(stream)
    return stream.getvalue()


def from_bytecode(bytecode: bytes) -> ir.Module:
    """Parses in the current context, with errors reported to its diagnostic handlers.

    The reader refuses a buffer that is aligned less than a resource inside it, and the bindings
    take only `bytes`, which we cannot align. So this calls the C API on a page of its own.
    """
    pointer = ctypes.c_void_p
    parse = c_function("mlirModuleCreateParse", pointer, pointer, _StringRef, library=bindings())
    context: Any = ir.Context.current
    with mmap.mmap(-1, len(bytecode) + 1, flags=mmap.MAP_PRIVATE) as pages:
        pages.write(bytecode)
        start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        module = parse(pointer_in(context._CAPIPtr), _StringRef(start, len(bytecode)))
    if not module:
        message = "cannot read the bytecode; write it again with MLIR 22 or earlier, or as text"
        raise ir.MLIRError(message, [])  # type: ignore[attr-defined]
    capsule = new_capsule(module, b"mlir.ir.Module._CAPIPtr", None)
    return cast(ir.Module, ir.Module._CAPICreate(capsule))
