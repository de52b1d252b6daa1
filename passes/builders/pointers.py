"""Raw pointers, calls to C, and the way between pointers and memrefs."""

from collections.abc import Sequence

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.analysis.shapes import product
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, Size, as_index, constant, create, emit
from pullback.passes.ir.functions import Symbols
from pullback.passes.ir.slices import split_sizes

_DYNAMIC_INDEX = -(2**31)


def pointer() -> ir.Type:
    return ir.Type.parse("!llvm.ptr")


def word() -> ir.Type:
    return types.integer(64)


def as_word(value: Value | int) -> Expr:
    """A number, an integer or a pointer as `i64`."""
    if not isinstance(value, ir.Value):
        return constant(value, word())
    if value.type == pointer():
        return emit("llvm.ptrtoint", word(), [value])
    return Expr(value).astype(word())


def as_pointer(address: Value | int) -> Expr:
    return emit("llvm.inttoptr", pointer(), [as_word(address)])


def is_null(address: Value) -> Expr:
    return as_word(address).eq(0)


def advance(base: Value, count: Value | int, unit: ir.Type | None = None) -> Expr:
    """The address `count` units after `base`. A unit is a word unless given."""
    if isinstance(count, int) and count == 0:
        return Expr(base)
    small = isinstance(count, int) and abs(count) < 2**28
    return emit(
        "llvm.getelementptr",
        pointer(),
        [base] if small else [base, as_word(count)],
        rawConstantIndices=ir.DenseI32ArrayAttr.get([count if small else _DYNAMIC_INDEX]),
        elem_type=ir.TypeAttr.get(word() if unit is None else unit),
    )


def load(address: Value, type: ir.Type | None = None, *, volatile: bool = False) -> Expr:
    flags = {"volatile_": ir.UnitAttr.get()} if volatile else {}
    return emit("llvm.load", word() if type is None else type, [address], **flags)


def store(value: Value | int, address: Value) -> None:
    """Stores a value. A Python number is a word."""
    create("llvm.store", [], [value if isinstance(value, ir.Value) else as_word(value), address])


def stack_words(count: int) -> Expr:
    """Room for `count` words, until the function returns. Build it in the entry block."""
    return emit("llvm.alloca", pointer(), [as_word(count)], elem_type=ir.TypeAttr.get(word()))


def words_on_stack(values: Sequence[Value | int]) -> Expr:
    """The address of an array that holds these words."""
    array = stack_words(len(values))
    for position, value in enumerate(values):
        store(value, advance(array, position))
    return array


def unlikely(condition: Value) -> Expr:
    """`condition`, with the hint to lay out the code for its being false."""
    return emit("llvm.intr.expect", condition.type, [condition, constant(0, condition.type)])


def call_external(
    symbols: Symbols, name: str, arguments: Sequence[Value], result: ir.Type | None = None
) -> ir.Operation:
    """Calls a function by name, and declares it if the module does not have it."""
    results = [] if result is None else [result]
    if name not in symbols:
        symbols.declare(name, ir.FunctionType.get([value.type for value in arguments], results))
    return create("func.call", results, arguments, callee=ir.FlatSymbolRefAttr.get(name))


def call_pointer(target: Value, arguments: Sequence[Value], *results: ir.Type) -> ir.Operation:
    return create(
        "llvm.call",
        results,
        [target, *arguments],
        operandSegmentSizes=ir.DenseI32ArrayAttr.get([1 + len(arguments), 0]),
        op_bundle_sizes=ir.DenseI32ArrayAttr.get([]),
    )


def address_of(buffer: Value) -> Expr:
    """Where the storage of a memref starts, before any offset of its layout."""
    return as_pointer(emit("memref.extract_aligned_pointer_as_index", types.index(), [buffer]))


def buffer_sizes(buffer: Value) -> list[Size]:
    return [
        emit("memref.dim", types.index(), [buffer, as_index(axis)]) if size is None else size
        for axis, size in enumerate(types.static_shape(buffer.type))
    ]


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
