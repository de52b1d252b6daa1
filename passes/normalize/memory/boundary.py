"""Calls between code on buffers and code on tensors."""

from collections.abc import Mapping, Sequence

from mlir import ir

from pullback.dialect.fields import Callee
from pullback.dialect.signatures import DYNAMIC
from pullback.dialect.value import Value
from pullback.passes.analysis.aliases import is_buffer
from pullback.passes.analysis.shapes import shape
from pullback.passes.builders.buffers import buffer_type, write
from pullback.passes.ir import types
from pullback.passes.ir.control import Values
from pullback.passes.ir.expr import Expr, emit
from pullback.passes.ir.functions import (
    Symbols,
    call,
    inline,
    refresh_type,
)
from pullback.passes.ir.slices import cast
from pullback.passes.ir.walk import body
from pullback.passes.normalize.memory.builder import tensor_type


def snapshot(buffer: Value, *, is_overwritten: bool) -> Expr:
    """What a buffer holds now. Bufferization needs to be told if that will change."""
    type = tensor_type(buffer.type)
    tensor = emit("bufferization.to_tensor", type, [buffer], restrict=ir.UnitAttr.get())
    if not is_overwritten:
        return tensor
    segments = ir.DenseI32ArrayAttr.get([0, 1, 0])
    return emit("bufferization.alloc_tensor", type, [tensor], operandSegmentSizes=segments)


def new_buffer(tensor: Value, type: ir.Type) -> Expr:
    """An allocation of that type, with these elements."""
    tensor, layout = cast(tensor, tensor_type(type)), ir.MemRefType(type).layout
    sizes = [size for size in shape(tensor) if not isinstance(size, int)]
    is_open = isinstance(layout, ir.StridedLayoutAttr) and DYNAMIC in (
        layout.offset,
        *layout.strides,
    )
    segments = ir.DenseI32ArrayAttr.get([len(sizes), 0])
    allocated = buffer_type(type) if is_open else type
    buffer = emit("memref.alloc", allocated, sizes, operandSegmentSizes=segments)
    write(tensor, buffer)
    return buffer if allocated == type else emit("memref.cast", type, [buffer])


def call_on_tensors(callee: Callee, arguments: Values, written: Sequence[int]) -> list[Expr]:
    """Calls a function that takes buffers. What it has `written` follows its results."""
    passed = [
        new_buffer(x, type) if types.is_memref(type) else x
        for x, type in zip(arguments, callee.type.inputs, strict=True)
    ]
    found = [*call(callee, passed), *(passed[k] for k in written)]
    return [snapshot(x, is_overwritten=False) if is_buffer(x) else Expr(x) for x in found]


def on_buffers(
    function: ir.Operation,
    symbols: Symbols,
    inputs: Sequence[ir.Type],
    results: Sequence[ir.Type],
    writes: Mapping[int, int],
) -> None:
    """Gives a function on tensors these types. `writes` has the argument for some results."""

    def build(arguments: list[Expr]) -> Values:
        given = [
            snapshot(x, is_overwritten=k in writes.values()) if is_buffer(x) else x
            for k, x in enumerate(arguments)
        ]
        found = inline(function, given)
        returned = [x for k, x in enumerate(found) if k not in writes]
        buffers = [
            new_buffer(x, type) if types.is_memref(type) else x
            for x, type in zip(returned, results, strict=True)
        ]
        for result, argument in writes.items():
            write(cast(found[result], tensor_type(inputs[argument])), arguments[argument])
        return buffers

    with function.location:
        wrapper = symbols.define(symbols.fresh("on_buffers"), inputs, build)
    body(function).append_to(wrapper.regions[0])
    body(wrapper).append_to(function.regions[0])
    symbols.erase(wrapper)
    refresh_type(function)
