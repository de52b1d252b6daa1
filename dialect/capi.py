"""The C functions of Python and of MLIR's bindings, for the little that Python cannot reach."""

import ctypes
from ctypes import c_char_p, c_void_p, py_object
from functools import cache
from typing import Any

from mlir._mlir_libs import _mlir


def c_function(name: str, *prototype: Any, library: ctypes.CDLL = ctypes.pythonapi) -> Any:
    """A function that runs with the GIL. `prototype` is its result, then its parameters."""
    return ctypes.PYFUNCTYPE(*prototype)((name, library))


@cache
def bindings() -> ctypes.CDLL:
    """A search for a symbol goes on into the libraries of MLIR and LLVM that they depend on."""
    return ctypes.CDLL(_mlir.__file__)


capsule_name = c_function("PyCapsule_GetName", c_char_p, py_object)
new_capsule = c_function("PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
_capsule_pointer = c_function("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)


def pointer_in(capsule: object) -> int:
    return int(_capsule_pointer(capsule, capsule_name(capsule)))
