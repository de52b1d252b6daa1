"""Finding the functions that compiled code declares: the native library's, and LAPACK's."""

import ctypes
import os
import re
import threading
from collections.abc import Iterable
from functools import partial

from mlir import ir

from pullback.compiler import background, disk_cache
from pullback.compiler.artifact import Artifact
from pullback.compiler.codegen import TIDY, LLVMModule, externals_of
from pullback.dialect.capi import capsule_name, pointer_in
from pullback.dialect.context import new_context, verify_upstream
from pullback.dialect.errors import Unsupported
from pullback.passes.cpu.abi.symbols import NEW_NAN
from pullback.passes.cpu.host.host_calls import LAPACK_PREFIX
from pullback.passes.cpu.library import LIBRARY, Builder, heap
from pullback.passes.cpu.library.pool import PARALLEL, THREADS, check_thread_setting
from pullback.passes.cpu.llvm.convert import ConvertToLLVM
from pullback.passes.cpu.target import Target, target
from pullback.passes.ir.functions import Symbols
from pullback.runtime import nans
from pullback.runtime.calling import states
from pullback.runtime.calling.trampoline import TRAMPOLINE, build_trampoline
from pullback.runtime.llvm.linker import Library

_libraries: dict[tuple[Builder, Target], Library] = {}
_compiling: dict[tuple[Builder, Target], threading.Lock] = {}
os.register_at_fork(after_in_child=_compiling.clear)


def resolve(names: Iterable[str]) -> dict[str, int]:
    return {name: address_of(name) for name in names}


def address_of(name: str) -> int:
    if name.startswith(LAPACK_PREFIX):
        return _lapack(*name.removeprefix(LAPACK_PREFIX).rsplit("_", 1))
    if name == NEW_NAN:
        return ctypes.cast(nans.new_nan, ctypes.c_void_p).value or 0
    if name == TRAMPOLINE:
        return native_library(build_trampoline, name).address(name)
    if name in (PARALLEL, THREADS):
        check_thread_setting()
    return native_library(LIBRARY[name], name).address(name)


def thread_count() -> int:
    """How many threads the pool runs."""
    return int(ctypes.CFUNCTYPE(ctypes.c_int64)(address_of(THREADS))())


def release_memory() -> None:
    """Frees the temporaries that finished calls have left for reuse."""
    states.release_idle(free_all=lambda: address_of(heap.FREE_ALL))


class Prefetch:
    """Compiles the parts of the native library that a module declares, while it is compiled."""

    def __init__(self) -> None:
        self._jobs: dict[Builder, background.Job[Library]] = {}

    def look_at(self, module: ir.Operation) -> None:
        symbols = Symbols(module)
        for name, build in LIBRARY.items():
            if name in symbols and build not in self._jobs and _key(build) not in _libraries:
                self._jobs[build] = background.Job(partial(native_library, build, name))

    def wait(self) -> None:
        for job in self._jobs.values():
            job.result()


def native_library(build: Builder, name: str) -> Library:
    """The code of a builder, which defines `name`. It is compiled once and never unloaded."""
    key = _key(build)
    with _compiling.setdefault(key, threading.Lock()):
        if key not in _libraries:
            first = next((symbol for symbol in LIBRARY if LIBRARY[symbol] is build), name)
            artifact = disk_cache.cached(first, lambda: _compile(build))
            _libraries[key] = Library(artifact.objects, resolve(artifact.externals))
    return _libraries[key]


def _key(build: Builder) -> tuple[Builder, Target]:
    return build, target()


def library_module(build: Builder) -> ir.Module:
    """The code of a builder in the LLVM dialect, in the current context."""
    module = ir.Module.create()
    build(module.operation)
    ConvertToLLVM().run(module.operation)
    verify_upstream(module.operation)
    return module


def _compile(build: Builder) -> Artifact:
    with new_context():
        module = library_module(build)
        llvm, externals = LLVMModule(module.operation, TIDY), externals_of(module.operation)
        code = background.Job(llvm.object_file)
        resolve(externals)
        return Artifact((code.result(),), externals)


def _lapack(routine: str, letters: str) -> int:
    from scipy.linalg import cython_lapack

    capsule = cython_lapack.__pyx_capi__.get(routine)
    if capsule is None:
        raise Unsupported(f"SciPy's LAPACK has no routine '{routine}'")
    # The capsule is named after its prototype: `void (char *, int *, __pyx_t_..._d *)`.
    wanted = "".join(re.findall(r"(?:\b|_)([a-z])[a-z]* \*", capsule_name(capsule).decode()))
    if letters != wanted:
        raise Unsupported(
            f"LAPACK's {routine} takes the arguments '{wanted}', not '{letters}' "
            "(c is a character, i an int, s an f32 and d an f64)"
        )
    return pointer_in(capsule)
