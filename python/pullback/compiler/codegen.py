"""From the LLVM dialect to an object file."""

import ctypes
import weakref
from collections.abc import Container
from ctypes import byref, c_void_p
from functools import cache
from typing import NamedTuple

from mlir import ir

from pullback.compiler import background
from pullback.compiler.partition import partition
from pullback.dialect.capi import bindings, c_function, pointer_in
from pullback.dialect.context import reported_errors
from pullback.dialect.errors import Unsupported
from pullback.passes.cpu.target import target
from pullback.passes.ir.functions import is_declaration, name_of
from pullback.passes.ir.walk import body, ops
from pullback.runtime.llvm.api import api, raise_if_error, take_message

_POSITION_INDEPENDENT, _SMALL_CODE, _ASSEMBLY, _OBJECT_FILE, _INTERNAL = 2, 3, 0, 1, 8
_MOST_PARTS = 8


class Host(NamedTuple):
    triple: bytes
    cpu: bytes
    features: bytes


@cache
def host() -> Host:
    queries = (api.GetDefaultTargetTriple, api.GetHostCPUName, api.GetHostCPUFeatures)
    return Host(*(take_message(query()) for query in queries))


def machine() -> Host:
    """What the code is for."""
    chosen = target()
    return (
        Host(chosen.triple.encode(), chosen.cpu.encode(), b"")
        if chosen.triple and chosen.cpu
        else host()
    )


class Effort(NamedTuple):
    """LLVM's passes, and the level of its code generator."""

    passes: str
    level: int


FULL = Effort("default<O3>", 3)
# For loops that come fused, tiled and vectorized, where O3 takes five times as long to no gain.
LEAN = Effort(
    "function(lower-expect,sroa,early-cse,simplifycfg),cgscc(inline),globaldce,"
    "function(early-cse,loop-mssa(loop-rotate,licm),loop(loop-unroll-full),sroa,"
    "instcombine<no-verify-fixpoint>,simplifycfg,loop-vectorize,simplifycfg)",
    3,
)
QUICK = Effort("function(instcombine<no-verify-fixpoint>,simplifycfg,adce)", 0)
# For code that was vectorized and unrolled by hand.
TIDY = Effort(
    "function(sroa,early-cse,simplifycfg,instcombine<no-verify-fixpoint>,"
    "loop-mssa(loop-rotate,licm),simplifycfg)",
    3,
)


class LLVMModule:
    """LLVM IR for the target, in a context of its own. One thread at a time may use it."""

    def __init__(self, module: ir.Operation, effort: Effort) -> None:
        self._passes = effort.passes
        self._context, self._machine = api.ContextCreate(), _target_machine(effort.level)
        weakref.finalize(self, api.ContextDispose, self._context).atexit = False
        weakref.finalize(self, api.DisposeTargetMachine, self._machine).atexit = False
        api.ContextSetDiscardValueNames(self._context, True)
        self._handle = self._translate(module)

    def _translate(self, module: ir.Operation) -> int:
        translate = c_function("mlirTranslateModuleToLLVMIR", *[c_void_p] * 3, library=bindings())
        with reported_errors():
            handle: int = translate(pointer_in(module._CAPIPtr), self._context)
        if not handle:
            raise Unsupported.at(
                module, "the function does not translate to LLVM IR; lower its other dialects first"
            )
        layout = api.CreateTargetDataLayout(self._machine)
        api.SetModuleDataLayout(handle, layout)
        api.DisposeTargetData(layout)
        api.SetTarget(handle, machine().triple)
        return handle

    def link(self, module: ir.Operation) -> None:
        """Adds the definitions of another module."""
        failed = api.LinkModules2(self._handle, self._translate(module))
        assert not failed

    def hide_all_but(self, names: Container[str]) -> None:
        """Makes every other definition local to this module."""
        for kind in ("Function", "Global"):
            value = getattr(api, f"GetFirst{kind}")(self._handle)
            while value:
                name = api.GetValueName2(value, byref(ctypes.c_size_t())).decode()
                # The code generator calls helpers such as `__truncsfbf2` after unused code is gone.
                if not (api.IsDeclaration(value) or name in names or name.startswith("__")):
                    api.SetLinkage(value, _INTERNAL)
                value = getattr(api, f"GetNext{kind}")(value)

    def optimize(self) -> None:
        options = api.CreatePassBuilderOptions()
        api.PassBuilderOptionsSetSLPVectorization(options, True)
        error = api.RunPasses(self._handle, self._passes.encode(), self._machine, options)
        api.DisposePassBuilderOptions(options)
        raise_if_error(error, "optimize the function")

    def text(self) -> bytes:
        """The optimized IR."""
        self.optimize()
        return take_message(api.PrintModuleToString(self._handle))

    def object_file(self) -> bytes:
        return self._emit(_OBJECT_FILE)

    def assembly(self) -> bytes:
        return self._emit(_ASSEMBLY)

    def _emit(self, kind: int) -> bytes:
        self.optimize()
        message, buffer = c_void_p(), c_void_p()
        if api.TargetMachineEmitToMemoryBuffer(
            self._machine, self._handle, kind, byref(message), byref(buffer)
        ):
            raise Unsupported(f"LLVM could not emit code: {take_message(message.value).decode()}")
        code = ctypes.string_at(api.GetBufferStart(buffer), api.GetBufferSize(buffer))
        api.DisposeMemoryBuffer(buffer)
        return code


def object_files(module: ir.Operation, effort: Effort) -> tuple[bytes, ...]:
    """Machine code for a module in the LLVM dialect, which is used up. Each core takes a part."""
    *others, last = partition(module, min(background.cores(), _MOST_PARTS))
    jobs = [background.Job(LLVMModule(part, effort).object_file) for part in others]
    return LLVMModule(last, effort).object_file(), *(job.result() for job in jobs)


def externals_of(module: ir.Operation) -> tuple[str, ...]:
    """The functions of ours that a module in the LLVM dialect declares and does not define."""
    declared = (op for op in ops(body(module)) if op.name == "llvm.func" and is_declaration(op))
    return tuple(name for name in map(name_of, declared) if name.startswith("pullback_"))


def _target_machine(level: int) -> int:
    backend, message, wanted = c_void_p(), c_void_p(), machine()
    if api.GetTargetFromTriple(wanted.triple, byref(backend), byref(message)):
        raise Unsupported(f"LLVM does not know this machine: {take_message(message.value)!r}")
    return int(api.CreateTargetMachine(backend, *wanted, level, _POSITION_INDEPENDENT, _SMALL_CODE))
