"""Finding the functions that compiled code declares: the native library's, and LAPACK's."""

import ctypes
import re
from collections.abc import Iterable
from ctypes import c_char_p, c_void_p, py_object
from typing import Any

from mlir import ir

from pullback.dialect.context import new_context, verify
from pullback.dialect.errors import Unsupported
from pullback.passes.cpu.convert import ConvertToLLVM
from pullback.passes.cpu.host_calls import LAPACK_PREFIX
from pullback.passes.cpu.library import LIBRARY, Builder
from pullback.passes.cpu.library.pool import PARALLEL, check_thread_setting
from pullback.passes.cpu.target import target
from pullback.runtime import disk_cache
from pullback.runtime.artifact import Artifact
from pullback.runtime.codegen import externals_of, object_file
from pullback.runtime.linker import Library

_libraries: dict[tuple[Builder, str], Library] = {}


def resolve(names: Iterable[str]) -> dict[str, int]:
    return {name: address_of(name) for name in names}


def address_of(name: str) -> int:
    if name.startswith(LAPACK_PREFIX):
        return _lapack(*name.removeprefix(LAPACK_PREFIX).rsplit("_", 1))
    if name == PARALLEL:
        check_thread_setting()
    return native_library(LIBRARY[name], name).address(name)


def native_library(build: Builder, name: str) -> Library:
    """The code of a builder, which defines `name`. It is compiled once and never unloaded."""
    key = (build, repr(target()))
    if key not in _libraries:
        first = next((symbol for symbol in LIBRARY if LIBRARY[symbol] is build), name)
        artifact = disk_cache.cached(first, lambda: _compile(build))
        # Threads may race to here. The first to finish wins, since a library may hold state.
        _libraries.setdefault(key, Library(artifact.code, resolve(artifact.externals)))
    return _libraries[key]


def _compile(build: Builder) -> Artifact:
    with new_context():
        module = ir.Module.create()
        build(module.operation)
        ConvertToLLVM().run(module.operation)
        verify(module.operation)
        return Artifact(object_file(module.operation), externals_of(module.operation))


def _lapack(routine: str, letters: str) -> int:
    from scipy.linalg import cython_lapack

    capsule = cython_lapack.__pyx_capi__.get(routine)
    if capsule is None:
        raise Unsupported(f"SciPy's LAPACK has no routine '{routine}'")
    name = _python_function("PyCapsule_GetName", c_char_p, py_object)(capsule)
    # The capsule is named after its prototype: `void (char *, int *, __pyx_t_..._d *)`.
    wanted = "".join(re.findall(r"(?:\b|_)([a-z])[a-z]* \*", name.decode()))
    if letters != wanted:
        raise Unsupported(
            f"LAPACK's {routine} takes the arguments '{wanted}', not '{letters}' "
            "(c is a character, i an int, s an f32 and d an f64)"
        )
    return int(
        _python_function("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)(capsule, name)
    )


def _python_function(name: str, *prototype: Any) -> Any:
    return ctypes.PYFUNCTYPE(*prototype)((name, ctypes.pythonapi))
