"""Crossing between tensors and buffers by hand, where bufferization cannot see inside an op."""

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.analysis.shapes import shape
from pullback.passes.builders.generics import generic_op
from pullback.passes.ir import types
from pullback.passes.ir.access import Access
from pullback.passes.ir.control import Values
from pullback.passes.ir.expr import Expr, Size, as_index, create, emit
from pullback.passes.ir.slices import split_sizes


def buffer_type(type: ir.Type) -> ir.MemRefType:
    """The row-major memref for a tensor or a memref. A scalar's has rank 0."""
    sizes = type.shape if isinstance(type, ir.RankedTensorType | ir.MemRefType) else []
    return ir.MemRefType.get(sizes, types.element(type))


def allocate(type: ir.Type, dynamic_sizes: Values = ()) -> Expr:
    segments = ir.DenseI32ArrayAttr.get([len(dynamic_sizes), 0])
    return emit("memref.alloc", buffer_type(type), dynamic_sizes, operandSegmentSizes=segments)


def allocate_like(value: Value) -> Expr:
    return allocate(value.type, split_sizes(shape(value))[1])


def write(value: Value, buffer: Value) -> None:
    """Stores a tensor or a scalar."""
    if types.is_tensor(value.type):
        writable = ir.UnitAttr.get()
        create("bufferization.materialize_in_destination", [], [value, buffer], writable=writable)
    else:
        create("memref.store", [], [value, buffer])


def adopt(buffer: Value, type: ir.Type) -> Expr:
    """The tensor or scalar in a buffer that nothing else will use."""
    if not types.is_tensor(type):
        return emit("memref.load", type, [buffer])
    unit = ir.UnitAttr.get()
    return emit("bufferization.to_tensor", type, [buffer], restrict=unit, writable=unit)


def copy_buffer(source: Value, target: Value) -> None:
    sizes = [0] * types.rank(target.type)  # never read, since the operands pin every loop
    ins, outs = [Access.whole(Expr(source))], [Access.whole(Expr(target))]
    generic_op(sizes, ins, outs, lambda elements: elements[:1])


def buffer_sizes(buffer: Value) -> list[Size]:
    return [
        emit("memref.dim", types.index(), [buffer, as_index(axis)]) if size is None else size
        for axis, size in enumerate(types.static_shape(buffer.type))
    ]
