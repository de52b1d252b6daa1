"""One function as files that need neither Pullback nor Python."""

from pathlib import PurePath

from mlir import ir

from pullback.compiler.c_header import c_header, check_callable_from_c
from pullback.compiler.codegen import FULL, LLVMModule, externals_of
from pullback.compiler.driver import Compilation
from pullback.compiler.externals import library_module
from pullback.dialect.context import verify
from pullback.dialect.errors import Unsupported
from pullback.passes.ad.lower import Lower
from pullback.passes.cpu.abi.symbols import ENTRY_PREFIX, entries, is_entry
from pullback.passes.cpu.host.c_interface import (
    RELEASE_SUFFIX,
    define_c_interface,
    return_updates_flat,
)
from pullback.passes.cpu.host.host_calls import routine_calls
from pullback.passes.cpu.library import LIBRARY
from pullback.passes.ir.functions import Symbols, is_declaration, name_of, type_of
from pullback.passes.normalize.memory.raising import RaiseMemory
from pullback.runtime.signature import Signature

FORMATS = {".mlir": "upstream MLIR", ".ll": "LLVM IR", ".o": "an object file"}


def standalone_files(program: Compilation, path: str, name: str | None = None) -> dict[str, bytes]:
    """What to write to `path`, in the format of its suffix, and to the C header beside it.

    `name` renames the function.
    """
    suffix, name = PurePath(path).suffix, name or program.name
    if suffix not in FORMATS:
        known = ", ".join(f"{suffix} for {meaning}" for suffix, meaning in FORMATS.items())
        raise Unsupported(f"cannot tell the format of '{path}' from its suffix; use {known}")
    with program.opened() as module:
        if suffix == ".mlir":
            _lower_self_contained(module)
            return {path: _as_mlir(module, name)}
        signature = Signature.of(Symbols(module)[program.name])
        check_callable_from_c(name, signature)
        RaiseMemory(variables=True).run(module)
        _lower_self_contained(module)
        llvm = _as_llvm(module, program, name, signature.written)
    code = llvm.text() if suffix == ".ll" else llvm.object_file()
    return {path: code, path.removesuffix(suffix) + ".h": c_header(name, signature).encode()}


def _lower_self_contained(module: ir.Operation) -> None:
    Lower().run(module)
    symbols = Symbols(module)
    for call, routine in routine_calls(symbols):
        what = f"LAPACK's {routine.name}" if routine.is_pure else "a hook or callback"
        needs = "a factorization needs SciPy" if routine.is_pure else "it needs Python"
        raise Unsupported.at(
            call, f"cannot export a call of {what}: {needs}; export the code around it"
        )
    for function in filter(is_declaration, symbols.functions()):
        raise Unsupported.at(
            function,
            f"cannot export @{name_of(function)}: it has no body; define it in this module",
        )


def _as_mlir(module: ir.Operation, name: str) -> bytes:
    (function,) = entries(module)
    if name != name_of(function) and name in Symbols(module):
        raise Unsupported(f"the function uses another @{name}; give the export another name")
    ir.SymbolTable.set_symbol_name(function, name)
    del function.attributes["sym_visibility"]
    verify(module)
    return str(module).encode()


def _as_llvm(
    module: ir.Operation, program: Compilation, name: str, written: list[int]
) -> LLVMModule:
    return_updates_flat(Symbols(module)[program.name], len(written))
    type = type_of(Symbols(module)[program.name])
    *stages, conversion = program.stages
    for stage in stages:
        stage.run(module)
    symbols = Symbols(module)
    for function in symbols.functions():  # the compiler's own names must not be in the way
        if name_of(function) in (name, name + RELEASE_SUFFIX) and not is_entry(function):
            raise Unsupported(f"the code has its own '{name}'; give the export another name")
    define_c_interface(symbols, name, ENTRY_PREFIX + program.name, type, written)
    conversion.run(module)
    verify(module)
    llvm, pending, linked = LLVMModule(module, FULL), list(externals_of(module)), set()
    while pending:
        if (build := LIBRARY[pending.pop()]) not in linked:
            linked.add(build)
            library = library_module(build)
            llvm.link(library.operation)
            pending += externals_of(library.operation)
    llvm.hide_all_but({name, name + RELEASE_SUFFIX})
    return llvm
