"""How buffers are laid out, and how to make one."""

from collections.abc import Sequence

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.signatures import DYNAMIC
from pullback.dialect.traits import Trait
from pullback.dialect.value import Value
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Formula
from pullback.passes.cpu.formulas.reading import positions_in
from pullback.passes.ir.expr import Expr, Size, emit, integer_attribute
from pullback.passes.ir.slices import Slice, split_sizes
from pullback.passes.ir.walk import producer

# An access through one of these becomes an access to its source.
FOLDED_VIEWS = Trait(traits.SLICE, traits.CAST)
CACHE_LINE = 64


def through_views(buffer: Value, indices: Sequence[Formula]) -> tuple[Value, Sequence[Formula]]:
    """The same element, of the buffer that `buffer` is a slice of."""
    while (op := producer(buffer)) is not None and op.name in FOLDED_VIEWS:
        if not isinstance(op.operands[0].type, ir.MemRefType):
            break
        if op.name == "memref.subview":
            indices = positions_in(Slice.of(op), indices)
        buffer = op.operands[0]
    return buffer, indices


@nodes.remembered
def strides_of(buffer: Value) -> list[int | None]:
    strides, _ = ir.MemRefType(buffer.type).get_strides_and_offset()
    return [None if stride == DYNAMIC else stride for stride in strides]


def is_contiguous(buffer: Value) -> bool:
    return isinstance(ir.MemRefType(buffer.type).layout, ir.AffineMapAttr)


@nodes.remembered
def memory_stride(load: Formula, along: int) -> int | None:
    """How many elements a load moves per step of a loop, or None if that is not one number."""
    total = 0
    if load.moves_with(along):
        for index, stride in zip(load.args, strides_of(load.data.value), strict=True):
            if (step := nodes.stride(index, along)) == 0:
                continue
            if step is None or stride is None:
                return None
            total += step * stride
    return total


def allocate(sizes: Sequence[Size], element: ir.Type, *, on_stack: bool = False) -> Expr:
    dynamic = split_sizes(sizes)[1]
    return emit(
        "memref.alloca" if on_stack else "memref.alloc",
        ir.MemRefType.get([size if isinstance(size, int) else DYNAMIC for size in sizes], element),
        dynamic,
        alignment=integer_attribute(CACHE_LINE),
        operandSegmentSizes=ir.DenseI32ArrayAttr.get([len(dynamic), 0]),
    )


def flat_view(buffer: Value, count: Size) -> Expr:
    """A contiguous buffer of `count` elements, as one row."""
    static, dynamic = split_sizes([count])
    return emit(
        "memref.reinterpret_cast",
        ir.MemRefType.get([DYNAMIC if dynamic else count], ir.MemRefType(buffer.type).element_type),
        [buffer, *dynamic],
        static_offsets=ir.DenseI64ArrayAttr.get([0]),
        static_sizes=static,
        static_strides=ir.DenseI64ArrayAttr.get([1]),
        operandSegmentSizes=ir.DenseI32ArrayAttr.get([1, 0, len(dynamic), 0]),
    )
