"""The `tensor` ops that are transformed through simpler ones."""

from mlir import ir

from pullback.dialect.composites import Gather, Scatter
from pullback.passes.ad.engine.prepare import Expansion
from pullback.passes.ad.engine.registry import expansion, lowering
from pullback.passes.analysis.shapes import shape
from pullback.passes.builders import arrays, tensors
from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Values, branch
from pullback.passes.ir.expr import Expr, as_index, exprs
from pullback.passes.ir.slices import Slice, cast
from pullback.passes.ir.surgery import is_inside
from pullback.passes.ir.walk import attribute, body


@expansion("tensor.pad")
def pad_with_a_computed_value(ctx: Expansion, op: ir.Operation) -> Values | None:
    source, (low, high, value) = op.operands[0], tensors.padding_of(op)
    if not is_inside(value, op) and not (ctx.mode is None and ctx.is_active(value)):
        return None
    inside = Slice.box(low, shape(source))
    sizes = [a + size + b for a, size, b in zip(low, inside.sizes, high, strict=True)]

    def element(*at: Expr) -> Expr:
        offsets = [i - start for i, start in zip(at, low, strict=True)]
        within = as_index(0).eq(0)
        for offset, size in zip(offsets, inside.sizes, strict=True):
            within &= (offset >= 0) & (offset < size)
        border = lambda: Mapping().inline(body(op), at)  # noqa: E731
        return branch(within, lambda: [tensors.zeros_like(value)], border)[0]

    return [
        cast(inside.insert(source, arrays.tabulate(sizes, value.type, element)), op.result.type)
    ]


@lowering("tensor.generate")
def generate(op: ir.Operation) -> Values:
    element = types.element(op.result.type)
    build = lambda *at: Mapping().inline(body(op), at)[0]  # noqa: E731
    return [arrays.tabulate(shape(op.result), element, build)]


@lowering("tensor.splat")
def splat(op: ir.Operation) -> Values:
    return [tensors.full(shape(op.result), op.operands[0])]


@lowering("tensor.reshape")
def reshape(op: ir.Operation) -> Values | None:
    source, sizes = exprs(op.operands)
    if not types.is_tensor(source.type) or not types.is_tensor(op.result.type):
        return None
    target = [
        as_index(tensors.extract(sizes, [axis])) if size is None else size
        for axis, size in enumerate(types.static_shape(op.result.type))
    ]
    return [tensors.reshape(source, target)]


@lowering("tensor.rank")
def rank(op: ir.Operation) -> Values | None:
    type = op.operands[0].type
    return [as_index(types.rank(type))] if types.is_tensor(type) else None


def _coordinates(indices: Expr) -> list[Expr]:
    """Splits a tensor of index tuples into a tensor per axis."""
    sizes = shape(indices)
    count = sizes[-1]
    assert isinstance(count, int)
    return [Slice.at({len(sizes) - 1: k}, sizes).extract(indices) for k in range(count)]


@lowering("tensor.gather")
def gather(op: ir.Operation) -> Values:
    source, indices = exprs(op.operands)
    axes = tuple(attribute(op, "gather_dims"))
    slices = Expr(Gather(source, _coordinates(indices), axes).emit().result)
    if slices.rank == types.rank(op.result.type):
        return [cast(slices, op.result.type)]
    kept = [1 if axis in axes else size for axis, size in enumerate(shape(source))]
    return [cast(tensors.reshape(slices, shape(indices)[:-1] + kept), op.result.type)]


@lowering("tensor.scatter")
def scatter(op: ir.Operation) -> Values:
    updates, dest, indices = exprs(op.operands)
    axes = tuple(attribute(op, "scatter_dims"))
    kept = [size for axis, size in enumerate(shape(dest)) if axis not in axes]
    slices = tensors.reshape(updates, shape(indices)[:-1] + kept)
    return [Scatter(dest, slices, _coordinates(indices), axes).emit().result]
