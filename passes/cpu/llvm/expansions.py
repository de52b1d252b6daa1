"""Lowering the reshapes on which upstream's `expand-strided-metadata` aborts."""

from mlir import ir

from pullback.dialect.signatures import DYNAMIC
from pullback.passes.analysis.shapes import product
from pullback.passes.builders.tensors import groups_of
from pullback.passes.ir import types
from pullback.passes.ir.expr import Size, as_index, create, emit, exprs
from pullback.passes.ir.slices import join_sizes, split_sizes
from pullback.passes.ir.walk import attribute, before, replace


def lower_dynamic_expansions(reshapes: list[ir.Operation]) -> None:
    """Rewrites each `memref.expand_shape` that splits an axis into several dynamic ones."""
    for op in reshapes:
        sizes = types.static_shape(op.result.type)
        if any([sizes[axis] for axis in group].count(None) > 1 for group in groups_of(op)):
            with before(op):
                _reinterpret(op)


def restore_empty_strides(views: list[ir.Operation]) -> None:
    """`canonicalize` calls a stride of zero dynamic in an empty view, and gives it no operand."""
    for op in views:
        if len(op.operands) == 1 and DYNAMIC in (given := attribute(op, "static_strides")):
            strides = [0 if stride == DYNAMIC else stride for stride in given]
            op.attributes["static_strides"] = ir.DenseI64ArrayAttr.get(strides)


def _reinterpret(op: ir.Operation) -> None:
    type, groups = ir.MemRefType(op.result.type), groups_of(op)
    parts = [ir.MemRefType.get([], type.element_type), *[types.index()] * (1 + 2 * len(groups))]
    base, offset, *rest = exprs(
        create("memref.extract_strided_metadata", parts, [op.operands[0]]).results
    )
    (sizes,) = join_sizes(op, 1, "static_output_shape")
    strides = [
        product([stride, *sizes[axis + 1 : group[-1] + 1]])
        for group, stride in zip(groups, rest[len(groups) :], strict=True)
        for axis in group
    ]

    def as_typed(values: list[Size], static: list[int]) -> list[Size]:
        return [as_index(v) if s == DYNAMIC else s for v, s in zip(values, static, strict=True)]

    static_strides, static_offset = type.get_strides_and_offset()
    lists = [as_typed([offset], [static_offset]), sizes, as_typed(strides, static_strides)]
    static, dynamic = zip(*map(split_sizes, lists), strict=True)
    view = emit(
        "memref.reinterpret_cast",
        type,
        [base, *(value for values in dynamic for value in values)],
        operandSegmentSizes=ir.DenseI32ArrayAttr.get([1, *map(len, dynamic)]),
        **dict(zip(("static_offsets", "static_sizes", "static_strides"), static, strict=True)),
    )
    replace(op, [view])
