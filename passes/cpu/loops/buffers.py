"""What is known about buffers: which may overlap, how they are laid out, and who touches them."""

from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from pullback.dialect.signatures import DYNAMIC
from pullback.dialect.value import Value
from pullback.passes.analysis.aliases import is_buffer
from pullback.passes.analysis.structured import Structured
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Node
from pullback.passes.cpu.formulas.reading import positions_in
from pullback.passes.ir.expr import Expr, Size, emit, integer_attribute
from pullback.passes.ir.slices import Slice, split_sizes
from pullback.passes.ir.walk import blocks, producer, terminator, walk

# An access through one of these becomes an access to its source.
FOLDED_VIEWS = ("memref.subview", "memref.cast")
_NO_ACCESS = {
    *FOLDED_VIEWS,
    *("memref.collapse_shape", "memref.expand_shape", "memref.reinterpret_cast", "memref.dim"),
    *("memref.alloc", "memref.alloca", "memref.get_global", "linalg.index", "linalg.yield"),
}
CACHE_LINE = 64


class Aliases:
    """Sorts the buffers of a function into groups, so that those of two groups never overlap."""

    def __init__(self, function: ir.Operation) -> None:
        self._parent: dict[Value, Value] = {}
        for op in walk(function)[1:]:
            name = op.name
            if name.startswith(("linalg.", "math.")) or (
                name.startswith("arith.") and name != "arith.select"
            ):
                continue
            made = [*op.results, *(value for block in blocks(op) for value in block.arguments)]
            if made := [value for value in made if is_buffer(value)]:
                passed = [
                    value
                    for block in blocks(op)
                    for value in terminator(block).operands
                    if not is_allocated_in(block, value)  # and so is apart while the block runs
                ]
                first, *rest = {
                    self.group(v) for v in (*made, *op.operands, *passed) if is_buffer(v)
                }
                self._parent.update(dict.fromkeys(rest, first))

    def group(self, buffer: Value) -> Value:
        path = []
        while (parent := self._parent.get(buffer)) is not None:
            path.append(buffer)
            buffer = parent
        self._parent.update(dict.fromkeys(path, buffer))
        return buffer


def is_allocated_in(block: ir.Block, value: Value) -> bool:
    return (op := producer(value, "memref.alloc")) is not None and op.block == block


class Effects(NamedTuple):
    """The buffers that an op reads and writes. Nothing may overtake one that is a `fence`."""

    reads: list[Value]
    writes: list[Value]
    fence: bool


def effects_of(root: ir.Operation) -> Effects:
    reads: list[Value] = []
    writes: list[Value] = []
    fence = False
    for op in walk(root) if len(root.regions) else [root]:
        name = op.name
        if name in _NO_ACCESS or name.startswith(("arith.", "math.", "affine.apply", "scf.")):
            continue
        if name == "memref.load":
            reads.append(op.operands[0])
        elif name == "memref.store":
            writes.append(op.operands[1])
        elif Structured.matches(op):
            view = Structured(op)
            reads += [access.value for access in view.ins if is_buffer(access.value)]
            writes += [access.value for access in view.outs]
        else:
            writes += filter(is_buffer, op.operands)
            fence = True
    return Effects(reads, writes, fence)


def through_views(buffer: Value, indices: Sequence[Node]) -> tuple[Value, Sequence[Node]]:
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
def memory_stride(load: Node, along: int) -> int | None:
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
