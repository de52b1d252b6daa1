"""`linalg.pack` and `linalg.unpack`, as a pad or slice, a reshape and a transpose."""

from mlir import ir

from pullback.passes.ad.engine.registry import lowering
from pullback.passes.analysis.shapes import product, shape
from pullback.passes.builders import arrays, tensors
from pullback.passes.ir.control import Values
from pullback.passes.ir.expr import exprs
from pullback.passes.ir.slices import Slice, cast
from pullback.passes.ir.walk import attribute


def _layout(op: ir.Operation, rank: int) -> tuple[list[list[int]], list[int]]:
    """How each plain axis splits into tile number and place in the tile, and the packed order."""
    tiled = list(attribute(op, "inner_dims_pos"))
    groups: list[list[int]] = []
    for axis in range(rank):
        first = groups[-1][-1] + 1 if groups else 0
        groups.append([first, first + 1] if axis in tiled else [first])
    outer = list(attribute(op, "outer_dims_perm") or []) or range(rank)
    return groups, [groups[axis][0] for axis in outer] + [groups[axis][1] for axis in tiled]


@lowering("linalg.pack")
def pack(op: ir.Operation) -> Values:
    source, dest, *rest = exprs(op.operands)
    groups, order = _layout(op, source.rank)
    split = [shape(dest)[order.index(axis)] for axis in range(len(order))]
    if attribute(op, "operandSegmentSizes")[2]:
        whole = [product([split[axis] for axis in group]) for group in groups]
        high = [padded - size for padded, size in zip(whole, shape(source), strict=True)]
        source = tensors.pad(source, [0] * source.rank, high, rest[0])
    return [cast(arrays.transpose(tensors.expand(source, groups, split), order), dest.type)]


@lowering("linalg.unpack")
def unpack(op: ir.Operation) -> Values:
    source, dest, *_ = exprs(op.operands)
    groups, order = _layout(op, dest.rank)
    split = arrays.transpose(source, [order.index(axis) for axis in range(len(order))])
    return [Slice.box([0] * dest.rank, shape(dest)).extract(tensors.collapse(split, groups))]
