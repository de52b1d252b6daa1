"""The way between memrefs and addresses."""

from collections.abc import Sequence

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.analysis.shapes import product
from pullback.passes.builders.native.addresses import as_pointer, as_word
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, as_index, emit
from pullback.passes.ir.slices import split_sizes


def is_just_an_address(type: ir.Type) -> bool:
    """Whether a type is a memref whose sizes, strides and offset it states itself."""
    if not isinstance(type, ir.MemRefType) or not type.has_static_shape:
        return False
    return bool(type == ir.MemRefType.get(type.shape, type.element_type))


def address_of(buffer: Value) -> Expr:
    """Where the storage of a memref starts, before any offset of its layout."""
    return as_pointer(emit("memref.extract_aligned_pointer_as_index", types.index(), [buffer]))


def buffer_at(address: Value, type: ir.Type, dynamic_sizes: Sequence[Value] = ()) -> Expr:
    """The row-major memref of this type that starts at `address`."""
    descriptor = emit("llvm.mlir.poison", ir.Type.parse("!llvm.struct<(ptr, ptr, i64)>"))
    for field, value in enumerate([address, address, as_word(0)]):
        where = ir.DenseI64ArrayAttr.get([field])
        descriptor = emit("llvm.insertvalue", descriptor.type, [descriptor, value], position=where)
    cell_type = ir.MemRefType.get([], types.element(type))
    cell = emit("builtin.unrealized_conversion_cast", cell_type, [descriptor])
    if type == cell_type:
        return cell
    given = iter(dynamic_sizes)
    sizes = [as_index(next(given)) if s is None else s for s in types.static_shape(type)]
    static_sizes, size_operands = split_sizes(sizes)
    static_strides, strides = split_sizes([product(sizes[k + 1 :]) for k in range(len(sizes))])
    return emit(
        "memref.reinterpret_cast",
        type,
        [cell, *size_operands, *strides],
        static_offsets=ir.DenseI64ArrayAttr.get([0]),
        static_sizes=static_sizes,
        static_strides=static_strides,
        operandSegmentSizes=ir.DenseI32ArrayAttr.get([1, 0, len(size_operands), len(strides)]),
    )
