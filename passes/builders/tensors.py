"""Building ops of the `tensor` dialect. Slices are in `slices`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from mlir import ir
from numpy.typing import NDArray

from pullback.dialect.value import Value
from pullback.passes.analysis.shapes import shape
from pullback.passes.ir import types
from pullback.passes.ir.control import fill_region
from pullback.passes.ir.expr import (
    Expr,
    Like,
    Size,
    as_index,
    constant,
    create,
    emit,
    integer_attribute,
)
from pullback.passes.ir.slices import cast, join_sizes, split_sizes
from pullback.passes.ir.walk import attribute, body, yielded

Groups = Sequence[Sequence[int]]


def empty(sizes: Sequence[Size], element: ir.Type) -> Expr:
    return emit("tensor.empty", types.tensor(sizes, element), split_sizes(sizes)[1])


def full(sizes: Sequence[Size], value: Like, element: ir.Type | None = None) -> Expr:
    """A tensor of one repeated scalar. A Python number needs its `element` type."""
    if not isinstance(value, ir.Value):
        assert element is not None
        value = constant(value, element)
    dest = empty(sizes, value.type)
    segments = ir.DenseI32ArrayAttr.get([1, 1])
    op = create("linalg.fill", [dest.type], [value, dest], regions=1, operandSegmentSizes=segments)
    fill_region(op.regions[0], [value.type] * 2, lambda args: args[:1], "linalg.yield")
    return Expr(op.result)


def zeros_like(model: Value, element: ir.Type | None = None) -> Expr:
    """Zeros in the shape of a scalar, vector or tensor."""
    element = types.element(model.type) if element is None else element
    if types.is_tensor(model.type):
        return full(shape(model), 0, element)
    return constant(0, types.with_element(model.type, element))


def dense(array: NDArray[Any], element: ir.Type) -> Expr:
    """A constant with a copy of `array`, whose dtype must have the layout of `element`."""
    type = types.tensor(array.shape, element)
    if array.size == 0:
        return empty(array.shape, element)
    data: Any = np.ascontiguousarray(array)
    if array.dtype == np.bool_:
        stored = ir.DenseElementsAttr.get(data.reshape(-1).view(np.bool_), shape=list(array.shape))
    else:
        stored = ir.DenseElementsAttr.get(data.view(f"u{array.itemsize}"), type=type)
    return emit("arith.constant", type, value=stored)


def extract(source: Value, indices: Sequence[Size] = ()) -> Expr:
    return emit("tensor.extract", types.element(source.type), [source, *map(as_index, indices)])


def insert(scalar: Value, dest: Value, indices: Sequence[Size] = ()) -> Expr:
    return emit("tensor.insert", dest.type, [scalar, dest, *map(as_index, indices)])


def from_elements(scalars: Sequence[Value], sizes: Sequence[int] = ()) -> Expr:
    return emit("tensor.from_elements", types.tensor(sizes, scalars[0].type), scalars)


def groups_of(op: ir.Operation) -> list[list[int]]:
    """The reassociation of a `tensor.collapse_shape` or `tensor.expand_shape`."""
    return [[axis.value for axis in group] for group in attribute(op, "reassociation")]


def _reassociation(groups: Groups) -> ir.Attribute:
    return ir.ArrayAttr.get([ir.ArrayAttr.get([*map(integer_attribute, g)]) for g in groups])


def _merged(sizes: Sequence[int | None], groups: Groups) -> list[int | None]:
    parts = [[sizes[axis] for axis in group] for group in groups]
    return [None if None in part else math.prod(s or 0 for s in part) for part in parts]


def collapse(source: Value, groups: Groups) -> Expr:
    """Merges each group of adjacent axes into one."""
    sizes = types.static_shape(source.type)
    if len(groups) == len(sizes):
        return Expr(source)
    type = types.tensor(_merged(sizes, groups), types.element(source.type))
    return emit("tensor.collapse_shape", type, [source], reassociation=_reassociation(groups))


def expand(source: Value, groups: Groups, sizes: Sequence[Size]) -> Expr:
    """Splits each axis into a group of the axes of `sizes`."""
    element = types.element(source.type)
    type = types.tensor(sizes, element)
    source = cast(source, types.tensor(_merged(types.static_shape(type), groups), element))
    if len(groups) == len(sizes):
        return source
    static, dynamic = split_sizes(sizes)
    return emit(
        "tensor.expand_shape",
        type,
        [source, *dynamic],
        reassociation=_reassociation(groups),
        static_output_shape=static,
    )


def flatten(source: Value) -> Expr:
    rank = types.rank(source.type)
    return collapse(source, [range(rank)]) if rank else expand(source, [], [1])


def reshape(source: Value, sizes: Sequence[Size]) -> Expr:
    """The same elements in row-major order, in a shape that must hold as many."""
    flat = flatten(source)
    if sizes:
        return expand(flat, [range(len(sizes))], sizes)
    return collapse(cast(flat, types.tensor([1], flat.element)), [])


def concat(pieces: Sequence[Value], axis: int) -> Expr:
    columns = list(zip(*(types.static_shape(piece.type) for piece in pieces), strict=True))
    sizes = [next((size for size in column if size is not None), None) for column in columns]
    sizes[axis] = None if None in columns[axis] else sum(columns[axis])
    type = types.tensor(sizes, types.element(pieces[0].type))
    return emit("tensor.concat", type, pieces, dim=integer_attribute(axis))


def pad(source: Value, low: Sequence[Size], high: Sequence[Size], scalar: Value) -> Expr:
    sizes = [
        sum(parts) if all(isinstance(part, int) for part in parts) else None  # type: ignore[arg-type]
        for parts in zip(low, types.static_shape(source.type), high, strict=True)
    ]
    (static_low, lows), (static_high, highs) = split_sizes(low), split_sizes(high)
    op = create(
        "tensor.pad",
        [types.tensor(sizes, scalar.type)],
        [source, *lows, *highs],
        regions=1,
        static_low=static_low,
        static_high=static_high,
        operandSegmentSizes=ir.DenseI32ArrayAttr.get([1, len(lows), len(highs)]),
    )
    fill_region(op.regions[0], [types.index()] * len(sizes), lambda _: [scalar], "tensor.yield")
    return Expr(op.result)


def padding_of(op: ir.Operation) -> tuple[list[Size], list[Size], Expr]:
    """The low and high padding of a `tensor.pad`, and the value that its body yields."""
    low, high = join_sizes(op, 1, "static_low", "static_high")
    return low, high, Expr(yielded(body(op))[0])
