"""The C API of the LLVM that MLIR's bindings have loaded.

MLIR's own `ExecutionEngine` can neither load an object file nor choose LLVM's passes, and holds
the GIL while it compiles.
"""

import ctypes
from ctypes import POINTER, c_char, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import mlir._mlir_libs

from pullback.dialect.capi import bindings
from pullback.dialect.errors import Unsupported

_REF, _OUT = c_void_p, POINTER(c_void_p)
# The result type of each function, then its parameters.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "ContextCreate": (_REF,),
    "ContextDispose": (None, _REF),
    "ContextSetDiscardValueNames": (None, _REF, c_int),
    "CreateMemoryBufferWithMemoryRangeCopy": (_REF, c_char_p, c_size_t, c_char_p),
    "CreatePassBuilderOptions": (_REF,),
    "CreateTargetDataLayout": (_REF, _REF),
    "CreateTargetMachine": (_REF, _REF, c_char_p, c_char_p, c_char_p, c_int, c_int, c_int),
    "DisposeErrorMessage": (None, _REF),
    "DisposeMemoryBuffer": (None, _REF),
    "DisposeMessage": (None, _REF),
    "DisposePassBuilderOptions": (None, _REF),
    "DisposeTargetData": (None, _REF),
    "DisposeTargetMachine": (None, _REF),
    "GetBufferSize": (c_size_t, _REF),
    "GetBufferStart": (_REF, _REF),
    "GetDefaultTargetTriple": (_REF,),
    "GetErrorMessage": (_REF, _REF),
    "GetFirstFunction": (_REF, _REF),
    "GetFirstGlobal": (_REF, _REF),
    "GetHostCPUFeatures": (_REF,),
    "GetHostCPUName": (_REF,),
    "GetNextFunction": (_REF, _REF),
    "GetNextGlobal": (_REF, _REF),
    "GetTargetFromTriple": (c_int, c_char_p, _OUT, _OUT),
    "GetValueName2": (c_char_p, _REF, POINTER(c_size_t)),
    "IsDeclaration": (c_int, _REF),
    "LinkModules2": (c_int, _REF, _REF),
    "OrcAbsoluteSymbols": (_REF, _REF, c_size_t),
    "OrcCreateDynamicLibrarySearchGeneratorForPath": (_REF, _OUT, c_char_p, c_char, _REF, _REF),
    "OrcCreateLLJIT": (_REF, _OUT, _REF),
    "OrcDisposeLLJIT": (_REF, _REF),
    "OrcJITDylibAddGenerator": (None, _REF, _REF),
    "OrcJITDylibDefine": (_REF, _REF, _REF),
    "OrcLLJITAddObjectFile": (_REF, _REF, _REF, _REF),
    "OrcLLJITGetGlobalPrefix": (c_char, _REF),
    "OrcLLJITGetMainJITDylib": (_REF, _REF),
    "OrcLLJITLookup": (_REF, _REF, POINTER(c_uint64), c_char_p),
    "OrcLLJITMangleAndIntern": (_REF, _REF, c_char_p),
    "PassBuilderOptionsSetSLPVectorization": (None, _REF, c_int),
    "PrintModuleToString": (_REF, _REF),
    "RunPasses": (_REF, _REF, c_char_p, _REF, _REF),
    "SetLinkage": (None, _REF, c_int),
    "SetModuleDataLayout": (None, _REF, _REF),
    "SetTarget": (None, _REF, c_char_p),
    "TargetMachineEmitToMemoryBuffer": (c_int, _REF, _REF, c_int, _OUT, _OUT),
}


@cache
def library_path() -> Path:
    return next(Path(mlir._mlir_libs.__file__).parent.glob("libMLIRPythonCAPI.*"))


@cache
def _initialized() -> ctypes.CDLL:
    for family in ("AArch64", "X86"):
        for part in ("TargetInfo", "Target", "TargetMC", "AsmPrinter", "AsmParser"):
            if initialize := getattr(bindings(), f"LLVMInitialize{family}{part}", None):
                initialize()
    return bindings()


class _Functions:
    """`api.ContextCreate` is `LLVMContextCreate`. Each releases the GIL."""

    def __getattr__(self, name: str) -> Any:
        function = _initialized()[f"LLVM{name}"]
        function.restype, *function.argtypes = _PROTOTYPES[name]
        setattr(self, name, function)
        return function


api = _Functions()


def take_message(address: int | None) -> bytes:
    """The text of a string that LLVM allocated, which is freed."""
    text = ctypes.string_at(address) if address else b""
    api.DisposeMessage(address)
    return text


def raise_if_error(error: int | None, doing: str) -> None:
    if error:
        address = api.GetErrorMessage(error)
        text = ctypes.string_at(address).decode(errors="replace")
        api.DisposeErrorMessage(address)
        raise Unsupported(f"LLVM could not {doing}: {text}")
