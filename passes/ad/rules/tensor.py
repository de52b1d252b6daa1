"""Derivative rules for the `tensor` dialect. Reading or writing a part costs only that part."""

import itertools

from mlir import ir

from pullback.passes.ad.engine.families import linear
from pullback.passes.ad.engine.forward import Forward
from pullback.passes.ad.engine.registry import forward, reverse
from pullback.passes.ad.engine.reverse import Reverse
from pullback.passes.ad.engine.spaces import add, zero_derivative
from pullback.passes.analysis.shapes import shape
from pullback.passes.builders import arrays, tensors
from pullback.passes.ir.expr import Expr, Size, as_index, check, exprs, like
from pullback.passes.ir.slices import Slice
from pullback.passes.ir.walk import attribute


@linear("tensor.extract")
def extract(ctx: Reverse, op: ir.Operation, cotangent: Expr) -> None:
    source, *at = exprs(op.operands)
    ctx.update_dense(
        source, lambda sums: tensors.insert(add(tensors.extract(sums, at), cotangent), sums, at)
    )


@linear("tensor.insert")
def insert(ctx: Reverse, op: ir.Operation, cotangent: Expr) -> None:
    scalar, dest, *at = exprs(op.operands)
    written = tensors.extract(cotangent, at)
    ctx.add(scalar, written)
    if ctx.is_active(dest):
        ctx.add(dest, tensors.insert(like(written, ctx.zero(dest)), cotangent, at))


def _disjoint(part: Slice) -> Slice:
    """Checks that a slice names no element twice, since its adjoint would then lose terms."""
    for size, stride in zip(part.sizes, part.strides, strict=True):
        if not isinstance(stride, int) or stride == 0:
            message = "cannot differentiate a slice with stride 0; write it as a broadcast"
            check(as_index(stride).ne(0) | (as_index(size) <= 1), message)
    return part


@linear("tensor.extract_slice")
def extract_slice(ctx: Reverse, op: ir.Operation, cotangent: Expr) -> None:
    source, part = op.operands[0], _disjoint(Slice.of(op))

    def accumulate(sums: Expr | None) -> Expr:
        if sums is None:
            return part.insert(cotangent, zero_derivative(source, ctx.zero(source)))
        return part.insert(add(part.extract(sums), cotangent), sums)

    ctx.update(source, accumulate)


@linear("tensor.insert_slice")
def insert_slice(ctx: Reverse, op: ir.Operation, cotangent: Expr) -> None:
    piece, dest, part = op.operands[0], op.operands[1], _disjoint(Slice.of(op))
    if ctx.is_active(piece):
        written = part.extract(cotangent)
        # As a view, it would make bufferization copy the whole tensor for the write below.
        ctx.add(piece, arrays.copy(written) if ctx.is_active(dest) else written)
    if ctx.is_active(dest):
        zeros = tensors.full(part.shape, ctx.zero(dest), cotangent.element)
        ctx.add(dest, part.insert(zeros, cotangent))


@linear("tensor.cast")
def recast(ctx: Reverse, op: ir.Operation, cotangent: Expr) -> None:
    ctx.add(op.operands[0], cotangent)


@linear("tensor.collapse_shape")
def collapse_shape(ctx: Reverse, op: ir.Operation, cotangent: Expr) -> None:
    source = op.operands[0]
    ctx.add(source, tensors.expand(cotangent, tensors.groups_of(op), shape(source)))


@linear("tensor.expand_shape")
def expand_shape(ctx: Reverse, op: ir.Operation, cotangent: Expr) -> None:
    ctx.add(op.operands[0], tensors.collapse(cotangent, tensors.groups_of(op)))


@linear("tensor.concat")
def concat(ctx: Reverse, op: ir.Operation, cotangent: Expr) -> None:
    axis = attribute(op, "dim").value
    offsets: list[Size] = [0] * cotangent.rank
    for piece in op.operands:
        sizes = shape(piece)
        if ctx.is_active(piece):
            ctx.add(piece, Slice.box([*offsets], sizes).extract(cotangent))
        offsets[axis] += sizes[axis]


@linear("tensor.from_elements")
def from_elements(ctx: Reverse, op: ir.Operation, cotangent: Expr) -> None:
    positions = itertools.product(*map(range, ir.RankedTensorType(cotangent.type).shape))
    for scalar, at in zip(op.operands, positions, strict=True):
        if ctx.is_active(scalar):
            ctx.add(scalar, tensors.extract(cotangent, at))


@reverse("tensor.pad")
def pad_cotangent(ctx: Reverse, op: ir.Operation, cotangent: Expr) -> None:
    source, (low, _, value) = op.operands[0], tensors.padding_of(op)
    inside = Slice.box(low, shape(source))
    if ctx.is_active(source):
        ctx.add(source, inside.extract(cotangent))
    if ctx.is_active(value):
        border = inside.insert(tensors.zeros_like(source, cotangent.element), cotangent)
        ctx.add(value, tensors.extract(arrays.total(border, range(border.rank))))


@forward("tensor.pad")
def pad_tangent(ctx: Forward, op: ir.Operation) -> list[Expr]:
    low, high, value = tensors.padding_of(op)
    return [tensors.pad(ctx.dense(op.operands[0]), low, high, ctx.dense(value))]
