"""Lowering the calls to Python and LAPACK, just before the rest is bufferized.

The host gets one array of words: its size in bytes, the id of the callable, the counts of inputs
and of results, then each of those as its element type's name packed in a word, its rank, its
address and sizes.
"""

from collections.abc import Iterator

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.analysis.routines import Routine
from pullback.passes.builders.buffers import adopt, allocate_like, buffer_sizes, buffer_type, write
from pullback.passes.builders.native.addresses import as_word, pointer
from pullback.passes.builders.native.calls import call_c, call_pointer
from pullback.passes.builders.native.memory import record
from pullback.passes.builders.native.memrefs import address_of
from pullback.passes.cpu.abi.state import Field, current_state
from pullback.passes.cpu.host.unwind import unwind_if_failed
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, emit
from pullback.passes.ir.functions import Symbols, as_callee, call
from pullback.passes.ir.walk import attribute, before, replace, walk

# The symbol goes on with the routine and a letter for each argument, for the linker to check.
LAPACK_PREFIX = "pullback_lapack_"
_C_TYPES = {"i8": "c", "i32": "i", "f32": "s", "f64": "d"}


def routine_calls(symbols: Symbols) -> list[tuple[ir.Operation, Routine]]:
    """Each call of a reserved declaration, in order."""
    routines = {
        attribute(function, "sym_name").value: routine
        for function in symbols.functions()
        if (routine := Routine.of(function))
    }
    calls = [op for op in walk(symbols.module) if op.name == "func.call"] if routines else []
    named = [(op, attribute(op, "callee").value) for op in calls]
    return [(op, routines[name]) for op, name in named if name in routines]


def lower_host_calls(symbols: Symbols) -> None:
    for op, routine in routine_calls(symbols):
        with before(op):
            _lower(symbols, op, routine)
    for function in symbols.functions():
        if Routine.of(function):
            symbols.erase(function)


def _lower(symbols: Symbols, op: ir.Operation, routine: Routine) -> None:
    def forward(buffers: list[Expr]) -> list[Value]:
        if routine.is_pure:
            letters = "".join(_C_TYPES.get(str(buffer.element), "x") for buffer in buffers)
            symbol = f"{LAPACK_PREFIX}{routine.name}_{letters}"
            call_c(symbol, None, *map(address_of, buffers), symbols=symbols)
        else:
            _call_python(symbols, buffers, len(routine.results))
        return []

    written = routine.results
    buffers = [
        _buffer(x, is_read=routine.is_pure or k not in written, is_written=k in written)
        for k, x in enumerate(op.operands)
    ]
    name = symbols.fresh(f"pullback.call_{routine.name}")
    call(as_callee(symbols.define(name, [buffer.type for buffer in buffers], forward)), buffers)
    replace(op, [adopt(buffers[k], op.operands[k].type) for k in written])


def _buffer(value: Value, *, is_read: bool, is_written: bool) -> Expr:
    if types.is_tensor(value.type) and not is_written:
        type = buffer_type(value.type)
        return emit("bufferization.to_buffer", type, [value], read_only=ir.UnitAttr.get())
    buffer = allocate_like(value)
    if is_read:
        write(value, buffer)
    return buffer


def _call_python(symbols: Symbols, buffers: list[Expr], results: int) -> None:
    id, *arrays = buffers
    header: list[Value | int] = [emit("memref.load", id.element, [id])]
    header += [len(arrays) - results, results]
    words = [*header, *(word for array in arrays for word in _describe(array))]
    request = record([8 * (1 + len(words)), *words])
    call_pointer(Field.HOST.get(current_state(symbols), pointer()), None, request)
    unwind_if_failed(symbols)


def _describe(buffer: Expr) -> Iterator[Value | int]:
    yield int.from_bytes(str(buffer.element).encode()[:7], "little")
    yield buffer.rank
    yield address_of(buffer)
    yield from map(as_word, buffer_sizes(buffer))
