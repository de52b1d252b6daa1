"""Composites are tensor ops that upstream lacks. Each lowers to linalg and scf."""

from collections.abc import Sequence

from mlir import ir

from pullback.dialect.declaration import Op
from pullback.dialect.errors import InvalidIR
from pullback.dialect.fields import (
    FLAG,
    FLOAT_TENSOR,
    INDEX_TENSOR,
    INTEGERS,
    TENSOR,
    attribute,
    operand,
    operands,
)
from pullback.dialect.signatures import DYNAMIC
from pullback.dialect.traits import LINEAR, PURE, RECOMPUTABLE, SPARSE_READ, UPDATE
from pullback.dialect.value import Value

INDICES = "A position along each of `axes`. Negative or too large is a run-time error."
AXES = "The distinct axes that `indices` address. Negative ones count from the end."


def tensor_type(value: Value) -> ir.RankedTensorType:
    return ir.RankedTensorType(value.type)


def resolve_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    """`axes` as distinct non-negative positions."""
    for axis in axes:
        if not -rank <= axis < rank:
            raise InvalidIR(f"has axis {axis}, which is out of range for rank {rank}")
    resolved = tuple(axis % rank for axis in axes)
    for axis in resolved:
        if resolved.count(axis) > 1:
            raise InvalidIR(f"names axis {axis} twice")
    return resolved


class Mean(Op, name="ad.mean"):
    """The arithmetic mean over some axes. A mean of no elements is NaN."""

    traits = (PURE, LINEAR)

    input: Value = operand(FLOAT_TENSOR, "The values to average.")
    axes: tuple[int, ...] | None = attribute(
        INTEGERS,
        "The axes to average over; negative ones count from the end. "
        "Absent means all and empty means none.",
        default=None,
    )
    keepdim: bool = attribute(FLAG, "Whether those axes stay, with size 1.", default=False)

    @property
    def reduced(self) -> tuple[int, ...]:
        rank = tensor_type(self.input).rank
        return resolve_axes(range(rank) if self.axes is None else self.axes, rank)

    def infer(self) -> list[ir.Type]:
        type, reduced = tensor_type(self.input), self.reduced
        shape = [
            1 if axis in reduced else size
            for axis, size in enumerate(type.shape)
            if self.keepdim or axis not in reduced
        ]
        return [ir.RankedTensorType.get(shape, type.element_type)]


def _gathered_type(
    source: Value, indices: Sequence[Value], axes: Sequence[int]
) -> ir.RankedTensorType:
    if not axes or len(indices) != len(axes):
        raise InvalidIR(
            f"expects an index tensor per axis and at least one, "
            f"got {len(indices)} for {len(axes)} axes"
        )
    type = tensor_type(source)
    axes = resolve_axes(axes, type.rank)
    rest = [size for axis, size in enumerate(type.shape) if axis not in axes]
    return ir.RankedTensorType.get([*tensor_type(indices[0]).shape, *rest], type.element_type)


class Gather(Op, name="ad.gather"):
    """Reads slices of a tensor at computed positions.

    The result has the shape of the indices, then the axes of `source` that are not in `axes`.
    With `axes = array<i64: 0, 2>`, `result[b, j] = source[indices0[b], j, indices1[b]]`.
    """

    traits = (PURE, LINEAR, SPARSE_READ, RECOMPUTABLE)

    source: Value = operand(TENSOR, "The tensor to read.")
    indices: Sequence[Value] = operands(INDEX_TENSOR, INDICES)
    axes: tuple[int, ...] = attribute(INTEGERS, AXES)

    def infer(self) -> list[ir.Type]:
        return [_gathered_type(self.source, self.indices, self.axes)]


class Update(Op):
    traits = (PURE, LINEAR, UPDATE)

    dest: Value = operand(TENSOR, "The tensor to start from.")
    updates: Value = operand(TENSOR, "The slices, shaped as `ad.gather` would return them.")
    indices: Sequence[Value] = operands(INDEX_TENSOR, INDICES)
    axes: tuple[int, ...] = attribute(INTEGERS, AXES)

    def infer(self) -> list[ir.Type]:
        expected = _gathered_type(self.dest, self.indices, self.axes)
        found = tensor_type(self.updates)
        if (found.rank, found.element_type) != (expected.rank, expected.element_type) or any(
            DYNAMIC not in (a, b) and a != b
            for a, b in zip(found.shape, expected.shape, strict=True)
        ):
            raise InvalidIR(f"expects 'updates' to have type {expected}, got {found}")
        return [self.dest.type]


class ScatterAdd(Update, name="ad.scatter_add"):
    """Adds slices into a tensor at computed positions: the transpose of `ad.gather`.

    Updates to one position add up.
    """


class Scatter(Update, name="ad.scatter"):
    """Writes slices into a tensor at computed positions.

    Of several updates to one position, the last in row-major order wins.
    """


class Argsort(Op, name="ad.argsort"):
    """The positions, as `i64`, that sort the last axis: stably, ascending, and with NaN last.

    To sort differentiably, gather at them.
    """

    keys: Value = operand(TENSOR, "Floats, or integers of up to 64 bits, which count as signed.")

    def infer(self) -> list[ir.Type]:
        type = tensor_type(self.keys)
        element = type.element_type
        is_integer = isinstance(element, ir.IntegerType) and element.width <= 64
        if not type.rank or not (is_integer or isinstance(element, ir.FloatType | ir.IndexType)):
            raise InvalidIR(f"expects floats or integers along at least one axis, got {type}")
        return [ir.RankedTensorType.get(type.shape, ir.IntegerType.get_signless(64))]
