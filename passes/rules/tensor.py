"""Rules for the `tensor` dialect. Reading or writing a part costs only that part."""

import itertools

from mlir import ir

from pullback.passes.engine.batch import Batch
from pullback.passes.engine.families import linear
from pullback.passes.engine.forward import Forward
from pullback.passes.engine.prepare import Expansion
from pullback.passes.engine.registry import batch, expansion, forward, lowering, reverse
from pullback.passes.engine.reverse import Reverse
from pullback.passes.support import arrays, tensors, types
from pullback.passes.support.clone import Mapping
from pullback.passes.support.control import Values, branch, repeat
from pullback.passes.support.expr import Expr, Size, as_index, emit, exprs
from pullback.passes.support.shapes import shape
from pullback.passes.support.slices import Slice, cast, join_sizes
from pullback.passes.support.surgery import is_inside
from pullback.passes.support.walk import attribute, body, yielded


@linear("tensor.extract")
def extract(ctx: Reverse, op: ir.Operation, cotangent: Expr) -> None:
    source, *at = exprs(op.operands)
    ctx.update_dense(
        source, lambda sums: tensors.insert(tensors.extract(sums, at) + cotangent, sums, at)
    )


@linear("tensor.insert")
def insert(ctx: Reverse, op: ir.Operation, cotangent: Expr) -> None:
    scalar, dest, *at = exprs(op.operands)
    written = tensors.extract(cotangent, at)
    ctx.add(scalar, written)
    if ctx.is_active(dest):
        ctx.add(dest, tensors.insert(tensors.zeros_like(written), cotangent, at))


@linear("tensor.extract_slice")
def extract_slice(ctx: Reverse, op: ir.Operation, cotangent: Expr) -> None:
    source, part = op.operands[0], Slice.of(op)

    def accumulate(sums: Expr | None) -> Expr:
        if sums is None:
            return part.insert(cotangent, tensors.zeros_like(source, cotangent.element))
        return part.insert(arrays.accumulate(part.extract(sums), cotangent), sums)

    ctx.update(source, accumulate)


@linear("tensor.insert_slice")
def insert_slice(ctx: Reverse, op: ir.Operation, cotangent: Expr) -> None:
    piece, dest, part = op.operands[0], op.operands[1], Slice.of(op)
    if ctx.is_active(piece):
        written = part.extract(cotangent)
        # As a view, it would make bufferization copy the whole tensor for the write below.
        ctx.add(piece, arrays.copy(written) if ctx.is_active(dest) else written)
    if ctx.is_active(dest):
        ctx.add(dest, part.insert(tensors.full(part.shape, 0, cotangent.element), cotangent))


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


def _padding(op: ir.Operation) -> tuple[list[Size], list[Size], Expr]:
    low, high = join_sizes(op, 1, "static_low", "static_high")
    return low, high, Expr(yielded(body(op))[0])


@reverse("tensor.pad")
def pad_cotangent(ctx: Reverse, op: ir.Operation, cotangent: Expr) -> None:
    source, (low, _, value) = op.operands[0], _padding(op)
    inside = Slice.box(low, shape(source))
    if ctx.is_active(source):
        ctx.add(source, inside.extract(cotangent))
    if ctx.is_active(value):
        border = inside.insert(tensors.zeros_like(source, cotangent.element), cotangent)
        ctx.add(value, tensors.extract(arrays.total(border, range(border.rank))))


@forward("tensor.pad")
def pad_tangent(ctx: Forward, op: ir.Operation) -> list[Expr]:
    low, high, value = _padding(op)
    return [tensors.pad(ctx.dense(op.operands[0]), low, high, ctx.dense(value))]


@expansion("tensor.pad")
def pad_with_a_computed_value(ctx: Expansion, op: ir.Operation) -> Values | None:
    source, (low, high, value) = op.operands[0], _padding(op)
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
    low, high, value = _padding(op)
    source = ctx.lanes(op.operands[0])
    return [tensors.pad(source, [0, *ctx.sizes(low)], [0, *ctx.sizes(high)], ctx[value])]


@batch("tensor.dim")
def dim_of_lanes(ctx: Batch, op: ir.Operation) -> Values | None:
    source, axis = op.operands
    if ctx.is_batched(axis):
        return None
    return [emit("tensor.dim", types.index(), [ctx[source], ctx[axis] + 1])]


@lowering("tensor.rank")
def rank(op: ir.Operation) -> Values | None:
    type = op.operands[0].type
    return [as_index(types.rank(type))] if types.is_tensor(type) else None
