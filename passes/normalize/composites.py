"""The upstream ops that are short for several simpler ones."""

import math
from collections.abc import Callable

from mlir import ir

from pullback.dialect.composites import Gather, Scatter
from pullback.dialect.controls import StopGradient
from pullback.passes.analysis.shapes import product, shape
from pullback.passes.builders import arrays, tensors
from pullback.passes.ir import types
from pullback.passes.ir.access import Access
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Values
from pullback.passes.ir.expr import (
    Expr,
    apply,
    as_index,
    cos,
    emit,
    exp,
    exprs,
    maximum,
    minimum,
    sin,
)
from pullback.passes.ir.rewrite import Pattern
from pullback.passes.ir.slices import Slice, cast
from pullback.passes.ir.walk import attribute, body

COMPOSITES: dict[str, Pattern] = {}


def _composite(name: str) -> Callable[[Pattern], Pattern]:
    return lambda pattern: COMPOSITES.setdefault(name, pattern)


@_composite("tensor.generate")
def generate(op: ir.Operation) -> Values:
    element = types.element(op.result.type)
    build = lambda *at: Mapping().inline(body(op), at)[0]  # noqa: E731
    return [arrays.tabulate(shape(op.result), element, build)]


@_composite("tensor.splat")
def splat(op: ir.Operation) -> Values:
    return [tensors.full(shape(op.result), op.operands[0])]


@_composite("tensor.reshape")
def reshape(op: ir.Operation) -> Values | None:
    source, sizes = exprs(op.operands)
    if not types.is_tensor(source.type) or not types.is_tensor(op.result.type):
        return None
    target = [
        as_index(tensors.extract(sizes, [axis])) if size is None else size
        for axis, size in enumerate(types.static_shape(op.result.type))
    ]
    return [tensors.reshape(source, target)]


def _coordinates(indices: Expr) -> list[Expr]:
    """Splits a tensor of index tuples into a tensor per axis."""
    sizes = shape(indices)
    count = sizes[-1]
    assert isinstance(count, int)
    return [Slice.at({len(sizes) - 1: k}, sizes).extract(indices) for k in range(count)]


@_composite("tensor.gather")
def gather(op: ir.Operation) -> Values:
    source, indices = exprs(op.operands)
    axes = tuple(attribute(op, "gather_dims"))
    slices = Expr(Gather(source, _coordinates(indices), axes).emit().result)
    if slices.rank == types.rank(op.result.type):
        return [cast(slices, op.result.type)]
    kept = [1 if axis in axes else size for axis, size in enumerate(shape(source))]
    return [cast(tensors.reshape(slices, shape(indices)[:-1] + kept), op.result.type)]


@_composite("tensor.scatter")
def scatter(op: ir.Operation) -> Values:
    updates, dest, indices = exprs(op.operands)
    axes = tuple(attribute(op, "scatter_dims"))
    kept = [size for axis, size in enumerate(shape(dest)) if axis not in axes]
    slices = tensors.reshape(updates, shape(indices)[:-1] + kept)
    return [Scatter(dest, slices, _coordinates(indices), axes).emit().result]


@_composite("linalg.softmax")
def softmax(op: ir.Operation) -> Values:
    x, axis = Expr(op.operands[0]), attribute(op, "dimension").value
    sizes, others = shape(x), [k for k in range(x.rank) if k != axis]
    peak = arrays.reduce(x, [axis], maximum, -math.inf)
    shift = Access(Expr(StopGradient(peak).emit().result), others)  # it cancels exactly
    powers = arrays.compute(sizes, x.element, [Access.whole(x), shift], lambda a, b: exp(a - b))
    total = Access(arrays.total(powers, [axis]), others)
    result = arrays.compute(sizes, x.element, [Access.whole(powers), total], lambda a, b: a / b)
    return [cast(result, op.result.type)]


def _power_of_two(scale: Expr) -> Expr:
    """A block scale counts by its exponent alone, so it has no derivative."""
    return apply("math.exp2", apply("math.floor", apply("math.log2", abs(scale))))


@_composite("arith.scaling_extf")
def scaling_extend(op: ir.Operation) -> list[Expr]:
    x, scale = (value.astype(types.element(op.result.type)) for value in exprs(op.operands))
    return [x * _power_of_two(scale)]


@_composite("arith.scaling_truncf")
def scaling_truncate(op: ir.Operation) -> list[Expr]:
    x, scale = exprs(op.operands)
    scaled, mode = x / _power_of_two(scale.astype(x.element)), attribute(op, "roundingmode")
    rounding = {} if mode is None else {"roundingmode": mode}
    return [emit("arith.truncf", op.result.type, [scaled], **rounding)]


@_composite("math.clampf")
def clamp(op: ir.Operation) -> list[Expr]:
    x, low, high = exprs(op.operands)
    return [maximum(minimum(x, high), low)]


@_composite("math.sincos")
def sincos(op: ir.Operation) -> list[Expr]:
    return [sin(op.operands[0]), cos(op.operands[0])]


def _layout(op: ir.Operation, rank: int) -> tuple[list[list[int]], list[int]]:
    """How each plain axis splits into tile number and place in the tile, and the packed order."""
    tiled = list(attribute(op, "inner_dims_pos"))
    groups: list[list[int]] = []
    for axis in range(rank):
        first = groups[-1][-1] + 1 if groups else 0
        groups.append([first, first + 1] if axis in tiled else [first])
    outer = list(attribute(op, "outer_dims_perm") or []) or range(rank)
    return groups, [groups[axis][0] for axis in outer] + [groups[axis][1] for axis in tiled]


@_composite("linalg.pack")
def pack(op: ir.Operation) -> Values:
    source, dest, *rest = exprs(op.operands)
    groups, order = _layout(op, source.rank)
    split = [shape(dest)[order.index(axis)] for axis in range(len(order))]
    if attribute(op, "operandSegmentSizes")[2]:
        whole = [product([split[axis] for axis in group]) for group in groups]
        high = [padded - size for padded, size in zip(whole, shape(source), strict=True)]
        source = tensors.pad(source, [0] * source.rank, high, rest[0])
    return [cast(arrays.transpose(tensors.expand(source, groups, split), order), dest.type)]


@_composite("linalg.unpack")
def unpack(op: ir.Operation) -> Values:
    source, dest, *_ = exprs(op.operands)
    groups, order = _layout(op, dest.rank)
    split = arrays.transpose(source, [order.index(axis) for axis in range(len(order))])
    return [Slice.box([0] * dest.rank, shape(dest)).extract(tensors.collapse(split, groups))]
