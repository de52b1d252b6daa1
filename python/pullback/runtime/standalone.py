"""One function as files that need neither Pullback nor Python."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
from mlir import ir

from pullback.dialect.context import verify
from pullback.dialect.errors import Unsupported
from pullback.passes.cpu.c_interface import RELEASE_SUFFIX, define_c_interface
from pullback.passes.cpu.host_calls import erase_unused_calls, routine_calls
from pullback.passes.cpu.isolate import ENTRY_PREFIX, entries, is_entry
from pullback.passes.cpu.library import LIBRARY
from pullback.passes.lower import Lower
from pullback.passes.support import types
from pullback.passes.support.expr import emit
from pullback.passes.support.functions import (
    Symbols,
    is_declaration,
    name_of,
    refresh_type,
    type_of,
)
from pullback.passes.support.walk import at_start, body
from pullback.runtime.arrays import Array
from pullback.runtime.c_header import c_header, check_callable_from_c
from pullback.runtime.codegen import FULL, LLVMModule, externals_of
from pullback.runtime.compiler import Program
from pullback.runtime.externals import library_module
from pullback.runtime.signature import Signature

FORMATS = {".mlir": "upstream MLIR", ".ll": "LLVM IR", ".o": "an object file"}


def standalone_files(
    program: Program, path: str, name: str | None = None, constants: Sequence[Array] = ()
) -> dict[str, bytes]:
    """What to write to `path`, in the format of its suffix, and to the C header beside it.

    `name` renames the function, and `constants` take the place of its last arguments.
    """
    suffix, name = PurePath(path).suffix, name or program.name
    if suffix not in FORMATS:
        known = ", ".join(f"{suffix} for {meaning}" for suffix, meaning in FORMATS.items())
        raise Unsupported(f"cannot tell the format of '{path}' from its suffix; use {known}")
    with program.opened() as module:
        _embed(Symbols(module)[program.name], constants)
        _lower_self_contained(module)
        if suffix == ".mlir":
            return {path: _as_mlir(module, name)}
        signature = Signature.of(Symbols(module)[program.name])
        check_callable_from_c(name, signature)
        llvm = _as_llvm(module, program, name)
    code = llvm.text() if suffix == ".ll" else llvm.object_file()
    return {path: code, path.removesuffix(suffix) + ".h": c_header(name, signature).encode()}


def _embed(function: ir.Operation, constants: Sequence[Array]) -> None:
    block = body(function)
    for array in reversed(constants):
        position = len(block.arguments) - 1
        argument = block.arguments[position]
        type = types.tensor(array.shape, types.element(argument.type))
        data: Any = np.array(array, array.dtype.newbyteorder("="), order="C")
        if data.dtype == bool:
            stored = ir.DenseElementsAttr.get(data)
        else:  # as bits, since a bf16 array has no buffer
            stored = ir.DenseElementsAttr.get(data.view(f"u{data.itemsize}"), type=type)
        with at_start(block):
            value = emit("arith.constant", type, value=stored)
            if not types.is_tensor(argument.type):
                value = emit("tensor.extract", argument.type, [value])
        argument.replace_all_uses_with(value)
        block.erase_argument(position)
        refresh_type(function)


def _lower_self_contained(module: ir.Operation) -> None:
    Lower().run(module)
    erase_unused_calls(module)
    symbols = Symbols(module)
    for call, routine in routine_calls(symbols):
        what = f"LAPACK's {routine.name}" if routine.is_pure else "a hook"
        needs = "a factorization needs SciPy" if routine.is_pure else "it needs Python"
        raise Unsupported.at(call, f"cannot export a call of {what}: {needs}")
    for function in filter(is_declaration, symbols.functions()):
        raise Unsupported.at(function, f"cannot export @{name_of(function)}: it has no body")


def _as_mlir(module: ir.Operation, name: str) -> bytes:
    (function,) = entries(module)
    if name != name_of(function) and name in Symbols(module):
        raise Unsupported(f"the function uses another @{name}; give the export another name")
    ir.SymbolTable.set_symbol_name(function, name)
    del function.attributes["sym_visibility"]
    verify(module)
    return str(module).encode()


def _as_llvm(module: ir.Operation, program: Program, name: str) -> LLVMModule:
    type = type_of(Symbols(module)[program.name])
    *stages, conversion = program.stages
    for stage in stages:
        stage.run(module)
    symbols = Symbols(module)
    for function in symbols.functions():  # the compiler's own names must not be in the way
        if name_of(function) in (name, name + RELEASE_SUFFIX) and not is_entry(function):
            raise Unsupported(f"the code has its own '{name}'; give the export another name")
    define_c_interface(symbols, name, ENTRY_PREFIX + program.name, type)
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
