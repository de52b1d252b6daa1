"""Loading object files into this process."""

import ctypes
import sys
import weakref
from collections.abc import Iterable, Mapping
from ctypes import byref, c_uint8, c_uint64, c_void_p

from pullback.runtime.llvm.api import api, raise_if_error

_EXPORTED = 1
# Python may not have loaded these. Searching a library makes its symbols global, so MLIR's own
# must not stand in for them: a second LLVM, such as torch-mlir's, would then abort on import.
_SUPPORT_LIBRARIES = (b"libm.so.6", b"libgcc_s.so.1") if sys.platform == "linux" else ()


class _SymbolAddress(ctypes.Structure):
    _fields_ = (("name", c_void_p), ("address", c_uint64), ("flags", c_uint8), ("arch", c_uint8))


class Library:
    """Machine code in memory, for as long as this object lives.

    An undefined symbol is looked for in `externals`, then in the process. `needs` is kept alive.
    """

    def __init__(
        self, objects: Iterable[bytes], externals: Mapping[str, int], needs: object = None
    ) -> None:
        jit = c_void_p()
        raise_if_error(api.OrcCreateLLJIT(byref(jit), None), "start its linker")
        self._jit, self._needs = jit, needs
        # At exit, another thread may still be running the code.
        weakref.finalize(self, api.OrcDisposeLLJIT, jit).atexit = False
        main = api.OrcLLJITGetMainJITDylib(jit)
        prefix = api.OrcLLJITGetGlobalPrefix(jit)
        for library in _SUPPORT_LIBRARIES:
            search = c_void_p()
            error = api.OrcCreateDynamicLibrarySearchGeneratorForPath(
                byref(search), library, prefix, None, None
            )
            raise_if_error(error, f"open {library.decode()}")
            api.OrcJITDylibAddGenerator(main, search)
        if externals:
            definitions = (_SymbolAddress * len(externals))()
            for definition, (name, address) in zip(definitions, externals.items(), strict=True):
                definition.name = api.OrcLLJITMangleAndIntern(jit, name.encode())
                definition.address, definition.flags = address, _EXPORTED
            unit = api.OrcAbsoluteSymbols(definitions, len(definitions))
            raise_if_error(api.OrcJITDylibDefine(main, unit), "define a symbol")
        for code in objects:
            buffer = api.CreateMemoryBufferWithMemoryRangeCopy(code, len(code), b"pullback")
            raise_if_error(api.OrcLLJITAddObjectFile(jit, main, buffer), "load the code")

    def address(self, name: str) -> int:
        found = c_uint64()
        raise_if_error(api.OrcLLJITLookup(self._jit, byref(found), name.encode()), "link the code")
        return found.value
