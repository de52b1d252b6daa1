"""Gather, scatter-add and scatter."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

from mlir import ir

from pullback.dialect.composites import Gather, Scatter, ScatterAdd, Update, resolve_axes
from pullback.dialect.value import Value
from pullback.passes.ad.engine.batch import Batch
from pullback.passes.ad.engine.families import linear
from pullback.passes.ad.engine.registry import batch, lowering
from pullback.passes.ad.engine.reverse import Reverse
from pullback.passes.ad.engine.spaces import add
from pullback.passes.ad.rules.long_sums import LONG_SUM
from pullback.passes.analysis.iotas import counted_axis
from pullback.passes.analysis.shapes import dim, product, same_size, shape
from pullback.passes.builders import arrays, tensors
from pullback.passes.builders.generics import loop_index
from pullback.passes.builders.masks import DEAD
from pullback.passes.ir import types
from pullback.passes.ir.access import Access
from pullback.passes.ir.control import Values, branch, loop_nest, repeat
from pullback.passes.ir.expr import Expr, Size, as_index, check, constant, exprs, like, select
from pullback.passes.ir.slices import Slice

# A table is converted or copied whole if the updates would fill it this many times.
_FILLS = 8
_TERMS_PER_PART, _MAX_PARTS = 32_768, 8
_BLOCK = 64  # terms that are added in f32; a power of two


def _axes(op: Gather | Update) -> tuple[int, ...]:
    return resolve_axes(
        op.axes, types.rank((op.source if isinstance(op, Gather) else op.dest).type)
    )


def gather(source: Value, indices: Sequence[Value], axes: Sequence[int]) -> Expr:
    return Expr(Gather(source, indices, (*axes,)).emit().result)


@lowering(Gather)
def lower_gather(op: Gather) -> Values:
    axes, batch_sizes, source = _axes(op), shape(op.indices[0]), Expr(op.source)
    rest = [axis for axis in range(source.rank) if axis not in axes]

    def read(*positions: Expr) -> Expr:
        at: dict[int, Size] = dict(zip(axes, positions, strict=True))
        at |= {axis: loop_index(len(batch_sizes) + k) for k, axis in enumerate(rest)}
        return tensors.extract(source, [at[axis] for axis in range(source.rank)])

    sizes = batch_sizes + [dim(source, axis) for axis in rest]
    return [arrays.compute(sizes, source.element, [*map(Access.whole, exprs(op.indices))], read)]


def _targets(op: Update) -> Callable[[Sequence[Expr]], tuple[list[Expr], Expr]]:
    """Checks the shapes. Returns what gives, for one update, its positions and its slice."""
    axes, batch_sizes = _axes(op), shape(op.indices[0])
    sizes, update_sizes = shape(op.dest), shape(op.updates)
    expected = batch_sizes + [size for axis, size in enumerate(sizes) if axis not in axes]
    others = [
        pair for index in op.indices[1:] for pair in zip(shape(index), batch_sizes, strict=True)
    ]
    for found, wanted in (*zip(update_sizes, expected, strict=True), *others):
        if not same_size(found, wanted):
            check(as_index(found).eq(wanted), f"{op.name}: the operands' shapes disagree", "shape")
    return lambda at: (_positions(op, at), _slice_at(op.updates, at).extract(op.updates))


def _positions(op: Update, at: Sequence[Expr]) -> list[Expr]:
    return [as_index(tensors.extract(index, at)) for index in op.indices]


def _slice_at(tensor: Value, positions: Sequence[Expr], axes: Sequence[int] | None = None) -> Slice:
    return Slice.at(dict(zip(axes or range(len(positions)), positions, strict=True)), shape(tensor))


def _update_slices(op: Update, combine: Callable[[Callable[[], Expr], Expr], Expr]) -> Values:
    """Loops over the indices and updates one slice at a time, in place."""
    update = _targets(op)

    def step(at: list[Expr], carries: list[Expr]) -> Values:
        positions, piece = update(at)
        target = _slice_at(op.dest, positions, _axes(op))
        return [target.insert(combine(lambda: target.extract(carries[0]), piece), carries[0])]

    return loop_nest(shape(op.indices[0]), [op.dest], step)


def _add_slices(op: ScatterAdd) -> Values:
    return _update_slices(op, lambda old, piece: add(old(), piece))


@lowering(ScatterAdd)
def lower_scatter_add(op: ScatterAdd) -> Values:
    count, rows = product(shape(op.indices[0])), product([dim(op.dest, axis) for axis in _axes(op)])
    widens = types.element(op.dest.type) == types.f32() and _most_terms(op) > LONG_SUM
    if isinstance(count, int) and isinstance(rows, int) and 0 < rows * _FILLS <= count:
        wide = replace(op, dest=arrays.convert(op.dest, types.f64())) if widens else op
        terms = math.prod(size or 1 for size in types.static_shape(op.updates.type))
        parts = min(count // (rows * _FILLS), terms // _TERMS_PER_PART, _first_size(op), _MAX_PARTS)
        sums = _add_in_parts(wide, parts) if parts > 1 else _add_slices(wide)[0]
        return [arrays.convert(sums, types.element(op.dest.type))]
    return _add_in_blocks(op) if widens else _add_slices(op)


def _most_terms(op: ScatterAdd) -> float:
    """How many one position may get. Those along an axis that an index counts all go elsewhere."""
    counted = set(map(counted_axis, op.indices))
    sizes = enumerate(types.static_shape(op.indices[0].type))
    return math.prod(math.inf if n is None else n for axis, n in sizes if axis not in counted)


def _first_size(op: ScatterAdd) -> int:
    return next(iter(types.static_shape(op.indices[0].type)), None) or 0


def _add_in_parts(op: ScatterAdd, parts: int) -> Value:
    """Adds each stretch of the updates to a table of its own, so that threads can share them."""
    _targets(op)  # checks the shapes
    (length, rest), element = divmod(_first_size(op), parts), types.element(op.dest.type)

    def stretch(start: Size, count: Size, dest: Value) -> Value:
        updates, *indices = (
            Slice.box([start, *[0] * (x.rank - 1)], [count, *shape(x)[1:]]).extract(x)
            for x in exprs([op.updates, *op.indices])
        )
        return _add_slices(ScatterAdd(dest, updates, indices, op.axes))[0]

    def add_part(part: Expr, tables: list[Expr]) -> Values:
        own = _slice_at(tables[0], [part])
        return [own.insert(stretch(part * length, length, own.extract(tables[0])), tables[0])]

    nothing = constant(DEAD if types.is_float(element) else 0, element)
    (tables,) = repeat(parts, [tensors.full([parts, *shape(op.dest)], nothing)], add_part)
    sums = add(Expr(op.dest), arrays.reduce(tables, [0], operator.add, nothing))
    return stretch(parts * length, rest, sums) if rest else sums


def _add_in_blocks(op: ScatterAdd) -> Values:
    """Adds in f32, and moves a slice to a table in f64 whenever it has had a block of terms.

    In most programs none has, and that table is never touched.
    """
    axes, batch_sizes, update = _axes(op), shape(op.indices[0]), _targets(op)
    none = constant(0, types.integer(32))
    tallies = tensors.empty([dim(op.dest, axis) for axis in axes], none.type)
    (tallies,) = loop_nest(
        batch_sizes, [tallies], lambda at, old: [tensors.insert(none, old[0], _positions(op, at))]
    )

    def step(at: list[Expr], carries: list[Expr]) -> Values:
        (tallies, sums, wide), (positions, piece) = carries, update(at)
        target = _slice_at(op.dest, positions, axes)
        tally = tensors.extract(tallies, positions) + 1

        def move_aside() -> Values:
            def moved(earlier: Expr, block: Expr) -> Expr:
                return select(tally.eq(_BLOCK), DEAD, earlier) + block.astype(earlier.type)

            total = arrays.elementwise(moved, target.extract(wide), target.extract(sums))
            zeros = tensors.full(target.shape, DEAD, sums.element)
            return [like(tally, _BLOCK), target.insert(zeros, sums), target.insert(total, wide)]

        is_full = (tally & _BLOCK - 1).eq(0)  # a tally stays below two blocks
        kept, sums, wide = branch(is_full, move_aside, lambda: [tally, sums, wide])
        sums = target.insert(add(target.extract(sums), piece), sums)
        return [tensors.insert(kept, tallies, positions), sums, wide]

    inits = [tallies, op.dest, tensors.empty(shape(op.dest), types.f64())]
    *inits, wide = loop_nest(batch_sizes, inits, step)

    def finish(at: list[Expr], carries: list[Expr]) -> Values:
        (tallies, sums), positions = carries, _positions(op, at)
        target = _slice_at(op.dest, positions, axes)

        def move_back() -> Values:
            total = arrays.convert(add(target.extract(wide), target.extract(sums)), sums.element)
            return [tensors.insert(none, tallies, positions), target.insert(total, sums)]

        return branch(tensors.extract(tallies, positions) >= _BLOCK, move_back, lambda: carries)

    return loop_nest(batch_sizes, inits, finish)[1:]


@lowering(Scatter)
def lower_scatter(op: Scatter) -> Values:
    return _update_slices(op, lambda _, piece: piece)


@linear(Gather)
def gather_cotangent(ctx: Reverse, operation: ir.Operation, cotangent: Expr) -> None:
    op = Gather.read(operation)
    ctx.add_at(op.source, cotangent, op.indices, _axes(op))


@linear(ScatterAdd)
def scatter_add_cotangents(ctx: Reverse, operation: ir.Operation, cotangent: Expr) -> None:
    op = ScatterAdd.read(operation)
    if ctx.is_active(op.updates):
        ctx.add(op.updates, gather(cotangent, op.indices, op.axes))
    ctx.add(op.dest, cotangent)


@linear(Scatter)
def scatter_cotangents(ctx: Reverse, operation: ir.Operation, cotangent: Expr) -> None:
    """Undoes the writes from last to first, so that one which was overwritten finds zeros."""
    op = Scatter.read(operation)
    axes, batch_sizes, sizes = _axes(op), shape(op.indices[0]), shape(op.dest)
    update_sizes = shape(op.updates)

    def step(steps_taken: list[Expr], carries: list[Expr]) -> Values:
        rest, updates = carries
        at = [size - 1 - i for size, i in zip(batch_sizes, steps_taken, strict=True)]
        positions = [as_index(tensors.extract(index, at)) for index in op.indices]
        target = Slice.at(dict(zip(axes, positions, strict=True)), sizes)
        updates = Slice.at(dict(enumerate(at)), update_sizes).insert(target.extract(rest), updates)
        zeros = tensors.full(target.shape, ctx.zero(operation.result), rest.element)
        return [target.insert(zeros, rest), updates]

    inits = [cotangent, tensors.empty(update_sizes, cotangent.element)]
    for value, term in zip((op.dest, op.updates), loop_nest(batch_sizes, inits, step), strict=True):
        ctx.add(value, term)


def _lane_indices(ctx: Batch, op: Gather | Update) -> tuple[list[Expr], tuple[int, ...]]:
    """The indices and axes that address a batched tensor, each lane its own part."""
    indices = [ctx.lanes(index) for index in op.indices]
    element = indices[0].element
    lanes = arrays.tabulate(shape(indices[0]), element, lambda lane, *_: lane.astype(element))
    return [lanes, *indices], (0, *(axis + 1 for axis in _axes(op)))


@batch(Gather)
def gather_lanes(ctx: Batch, operation: ir.Operation) -> Values:
    op = Gather.read(operation)
    if not ctx.is_batched(op.source):
        return [gather(ctx[op.source], [ctx.lanes(index) for index in op.indices], op.axes)]
    return [gather(ctx[op.source], *_lane_indices(ctx, op))]


@batch(Scatter, ScatterAdd)
def update_lanes(ctx: Batch, operation: ir.Operation) -> Values:
    kind = Scatter if operation.name == Scatter.name else ScatterAdd
    op = kind.read(operation)
    return [kind(ctx.lanes(op.dest), ctx.lanes(op.updates), *_lane_indices(ctx, op)).emit().result]
