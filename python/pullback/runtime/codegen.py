"""From the LLVM dialect to an object file for the host."""

import ctypes
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_char_p, c_void_p, py_object
from functools import cache
from typing import NamedTuple

from mlir import ir

from pullback.dialect.context import reported_errors
from pullback.dialect.errors import Unsupported
from pullback.passes.support.functions import is_declaration, name_of
from pullback.passes.support.walk import body, ops
from pullback.runtime.llvm import api, library, raise_if_error, take_message

_UNOPTIMIZED, _AGGRESSIVE, _POSITION_INDEPENDENT, _SMALL_CODE, _OBJECT_FILE = 0, 3, 2, 3, 1
_LIGHT_PASSES = "function(instsimplify,simplifycfg,adce)"

_unwrap = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Host(NamedTuple):
    triple: bytes
    cpu: bytes
    features: bytes


@cache
def host() -> Host:
    queries = (api.GetDefaultTargetTriple, api.GetHostCPUName, api.GetHostCPUFeatures)
    return Host(*(take_message(query()) for query in queries))


class LLVMModule(NamedTuple):
    """LLVM IR, and the target that it is for."""

    handle: int
    machine: int

    def optimize(self, passes: str = "default<O3>") -> None:
        options = api.CreatePassBuilderOptions()
        api.PassBuilderOptionsSetSLPVectorization(options, True)
        error = api.RunPasses(self.handle, passes.encode(), self.machine, options)
        api.DisposePassBuilderOptions(options)
        raise_if_error(error, "optimize the function")

    def text(self) -> str:
        return take_message(api.PrintModuleToString(self.handle)).decode()

    def object_file(self) -> bytes:
        message, buffer = c_void_p(), c_void_p()
        if api.TargetMachineEmitToMemoryBuffer(
            self.machine, self.handle, _OBJECT_FILE, byref(message), byref(buffer)
        ):
            raise Unsupported(f"LLVM could not emit code: {take_message(message.value).decode()}")
        code = ctypes.string_at(api.GetBufferStart(buffer), api.GetBufferSize(buffer))
        api.DisposeMemoryBuffer(buffer)
        return code


@contextmanager
def translated(module: ir.Operation, *, tuned: bool = True) -> Iterator[LLVMModule]:
    """The LLVM IR of a module in the LLVM dialect."""
    with ExitStack() as cleanup:
        context = api.ContextCreate()
        cleanup.callback(api.ContextDispose, context)  # with the module in it
        api.ContextSetDiscardValueNames(context, True)
        machine = _target_machine(_AGGRESSIVE if tuned else _UNOPTIMIZED)
        cleanup.callback(api.DisposeTargetMachine, machine)
        translate = ctypes.PYFUNCTYPE(c_void_p, c_void_p, c_void_p)(
            ("mlirTranslateModuleToLLVMIR", library())
        )
        with reported_errors():
            handle = translate(_unwrap(module._CAPIPtr, b"mlir.ir.Operation._CAPIPtr"), context)
        if not handle:
            raise Unsupported.at(module, "the function does not translate to LLVM IR")
        layout = api.CreateTargetDataLayout(machine)
        api.SetModuleDataLayout(handle, layout)
        api.DisposeTargetData(layout)
        api.SetTarget(handle, host().triple)
        yield LLVMModule(handle, machine)


def object_file(module: ir.Operation, *, tuned: bool = True) -> bytes:
    """Machine code for a module in the LLVM dialect; unless `tuned`, as soon as possible."""
    with translated(module, tuned=tuned) as llvm:
        llvm.optimize("default<O3>" if tuned else _LIGHT_PASSES)
        return llvm.object_file()


def externals_of(module: ir.Operation) -> tuple[str, ...]:
    """The functions of ours that a module in the LLVM dialect declares and does not define."""
    declared = (op for op in ops(body(module)) if op.name == "llvm.func" and is_declaration(op))
    return tuple(name for name in map(name_of, declared) if name.startswith("pullback_"))


def _target_machine(level: int) -> int:
    target, message = c_void_p(), c_void_p()
    if api.GetTargetFromTriple(host().triple, byref(target), byref(message)):
        raise Unsupported(f"LLVM does not know this machine: {take_message(message.value)!r}")
    return int(api.CreateTargetMachine(target, *host(), level, _POSITION_INDEPENDENT, _SMALL_CODE))
