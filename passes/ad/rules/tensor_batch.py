"""Batch rules for the `tensor` dialect."""

from mlir import ir

from pullback.passes.ad.engine.batch import Batch
from pullback.passes.ad.engine.registry import batch
from pullback.passes.analysis.shapes import shape
from pullback.passes.builders import arrays, tensors
from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Values, repeat
from pullback.passes.ir.expr import Expr, emit, exprs
from pullback.passes.ir.slices import Slice, join_sizes
from pullback.passes.ir.walk import attribute


def _prefixed(part: Slice, ctx: Batch, lane: Expr | None, mapping: Mapping) -> Slice:
    """`part` of every lane, or of one."""
    own = part.map(lambda size: Expr(mapping[size]))
    dropped = {axis + 1 for axis in own.dropped} | (set() if lane is None else {0})
    offset, size = (0, ctx.size) if lane is None else (lane, 1)
    return Slice([offset, *own.offsets], [size, *own.sizes], [1, *own.strides], frozenset(dropped))


def _element(at: list[Expr]) -> Slice:
    return Slice.at(dict(enumerate(at)), [1] * len(at))


@batch("tensor.extract")
def extract_lanes(ctx: Batch, op: ir.Operation) -> Values:
    source, *at = exprs(op.operands)
    if not any(map(ctx.is_batched, at)):
        return [_prefixed(_element(at), ctx, None, ctx.mapping).extract(ctx[source])]

    def read(lane: Expr) -> Expr:
        position = ctx.in_lane(at, lane).all(at)
        return tensors.extract(ctx[source], [lane] * ctx.is_batched(source) + position)

    return [arrays.tabulate([ctx.size], source.element, read)]


@batch("tensor.extract_slice")
def extract_slice_lanes(ctx: Batch, op: ir.Operation) -> Values | None:
    source, *placement = op.operands
    if any(map(ctx.is_batched, placement)):
        return None
    return [_prefixed(Slice.of(op), ctx, None, ctx.mapping).extract(ctx[source])]


@batch("tensor.insert", "tensor.insert_slice")
def insert_lanes(ctx: Batch, op: ir.Operation) -> Values:
    piece, dest, *placement = exprs(op.operands)
    part = _element(placement) if op.name == "tensor.insert" else Slice.of(op)
    if not any(map(ctx.is_batched, placement)):
        return [_prefixed(part, ctx, None, ctx.mapping).insert(ctx.lanes(piece), ctx.lanes(dest))]

    def write(lane: Expr, carries: list[Expr]) -> Values:
        own = ctx.in_lane([piece, *placement], lane)
        if op.name == "tensor.insert":
            return [tensors.insert(own[piece], carries[0], [lane, *own.all(placement)])]
        return [_prefixed(part, ctx, lane, own).insert(own[piece], carries[0])]

    return repeat(ctx.size, [ctx.lanes(dest)], write)


def _shifted(op: ir.Operation, rank: int) -> list[list[int]]:
    """The reassociation behind a batch axis. Unit axes that it drops join that one."""
    groups = tensors.groups_of(op)
    return [[0], *([a + 1 for a in g] for g in groups)] if groups else [[*range(rank + 1)]]


@batch("tensor.collapse_shape")
def collapse_lanes(ctx: Batch, op: ir.Operation) -> Values:
    source = op.operands[0]
    return [tensors.collapse(ctx[source], _shifted(op, types.rank(source.type)))]


@batch("tensor.expand_shape")
def expand_lanes(ctx: Batch, op: ir.Operation) -> Values:
    sizes = ctx.sizes(join_sizes(op, 1, "static_output_shape")[0])
    return [tensors.expand(ctx[op.operands[0]], _shifted(op, len(sizes)), [ctx.size, *sizes])]


@batch("tensor.cast")
def cast_lanes(ctx: Batch, op: ir.Operation) -> Values:
    return [ctx[op.operands[0]]]


@batch("tensor.concat")
def concat_lanes(ctx: Batch, op: ir.Operation) -> Values:
    return [tensors.concat([*map(ctx.lanes, op.operands)], attribute(op, "dim").value + 1)]


@batch("tensor.from_elements")
def from_elements_lanes(ctx: Batch, op: ir.Operation) -> Values:
    columns = [tensors.expand(ctx.lanes(x), [[0, 1]], [ctx.size, 1]) for x in op.operands]
    return [tensors.reshape(tensors.concat(columns, 1), [ctx.size, *shape(op.result)])]


@batch("tensor.pad")
def pad_lanes(ctx: Batch, op: ir.Operation) -> Values:
    low, high, value = tensors.padding_of(op)
    source = ctx.lanes(op.operands[0])
    return [tensors.pad(source, [0, *ctx.sizes(low)], [0, *ctx.sizes(high)], ctx[value])]


@batch("tensor.dim")
def dim_of_lanes(ctx: Batch, op: ir.Operation) -> Values | None:
    source, axis = op.operands
    if ctx.is_batched(axis):
        return None
    return [emit("tensor.dim", types.index(), [ctx[source], ctx[axis] + 1])]
