"""`ad.embedding` and `ad.embedding_renorm`."""

import dataclasses
import math
from collections.abc import Callable

from mlir import ir

from pullback.dialect.composites import Scatter, ScatterAdd
from pullback.dialect.embedding import Embedding, EmbeddingRenorm
from pullback.passes.ad.engine.batch import Batch
from pullback.passes.ad.engine.cotangents import Rows
from pullback.passes.ad.engine.forward import Forward
from pullback.passes.ad.engine.registry import batch, forward, lowering, reverse
from pullback.passes.ad.engine.reverse import Reverse
from pullback.passes.ad.rules.ad.controls import pass_cotangent, pass_tangent
from pullback.passes.ad.rules.ad.indexing import gather
from pullback.passes.analysis.shapes import dim, shape
from pullback.passes.builders import arrays, tensors
from pullback.passes.ir import types
from pullback.passes.ir.access import Access
from pullback.passes.ir.control import Values, repeat
from pullback.passes.ir.expr import Expr, as_index, check, maximum, power, select, sqrt
from pullback.passes.ir.slices import Slice

reverse(EmbeddingRenorm)(pass_cotangent)
forward(EmbeddingRenorm)(pass_tangent)


def _per_row(rows: Expr, factors: Expr, build: Callable[[Expr, Expr], Expr]) -> Expr:
    ins = [Access.whole(rows), Access.whole(factors)]
    return arrays.compute(shape(rows), rows.element, ins, build)


def _limit_norms(rows: Expr, max_norm: float, p: float) -> Expr:
    wide, last = types.widened(rows.element), [rows.rank - 1]
    sizes = arrays.elementwise(lambda x: abs(x.astype(wide)), rows, element=wide)
    if p == math.inf:
        norms = arrays.reduce(sizes, last, maximum, 0)
    else:
        sums = arrays.reduce(sizes, last, lambda so_far, x: so_far + power(x, p), 0)
        norms = arrays.elementwise(sqrt if p == 2 else lambda total: power(total, 1 / p), sums)

    def scale(x: Expr, norm: Expr) -> Expr:
        return select(
            norm > max_norm, (x.astype(wide) * (max_norm / (norm + 1e-7))).astype(x.type), x
        )

    return _per_row(rows, norms, scale)


@lowering(Embedding)
def lower(op: Embedding) -> Values:
    _padding_row(op)
    rows = gather(op.weight, [op.indices], [0])
    return [rows if op.max_norm is None else _limit_norms(rows, op.max_norm, op.norm_type)]


@lowering(EmbeddingRenorm)
def lower_renorm(op: EmbeddingRenorm) -> Values:
    rows = _limit_norms(gather(op.weight, [op.indices], [0]), op.max_norm, op.norm_type)
    return [Scatter(op.weight, rows, [op.indices], (0,)).emit().result]


def _padding_row(op: Embedding) -> Expr | None:
    """The padding row, counted from the start; checked here if the verifier could not."""
    if op.padding_idx is None:
        return None
    rows = dim(op.weight, 0)
    row = as_index(op.padding_idx + rows if op.padding_idx < 0 else op.padding_idx)
    if not isinstance(rows, int):
        check((row >= 0) & (row < rows), "ad.embedding: padding_idx is out of range", "index")
    return row


def _weigh(op: Embedding, derivative: Expr, *, padding: bool = True) -> Expr:
    """Applies the options to a derivative in the result's shape. That map is its own transpose."""
    indices = Expr(op.indices)
    if op.scale_grad_by_freq:
        ones = tensors.full(shape(indices), 1, types.integer(64))
        zeros = tensors.full([dim(op.weight, 0)], 0, ones.element)
        counts = gather(ScatterAdd(zeros, ones, [indices], (0,)).emit().result, [indices], [0])
        derivative = _per_row(derivative, counts, lambda d, n: d / n.astype(d.type))
    if padding and (row := _padding_row(op)) is not None:
        derivative = _per_row(derivative, indices, lambda d, i: select(as_index(i).eq(row), 0, d))
    return derivative


@forward(Embedding)
def tangent(ctx: Forward, operation: ir.Operation) -> Values:
    op = Embedding.read(operation)
    return [_weigh(op, gather(ctx.dense(op.weight), [op.indices], [0]))]


@reverse(Embedding)
def cotangent(ctx: Reverse, operation: ir.Operation, rows: Expr) -> None:
    op = Embedding.read(operation)
    if not isinstance(ctx.cotangent(op.weight), Rows) or (padding := _padding_row(op)) is None:
        ctx.add_at(op.weight, _weigh(op, rows), [op.indices], [0])
        return
    numbers = tensors.flatten(op.indices)
    rows = tensors.reshape(_weigh(op, rows, padding=False), [dim(numbers, 0), dim(op.weight, 1)])
    kept = _positions_except(numbers, padding)
    ctx.add_at(op.weight, gather(rows, [kept], [0]), [gather(numbers, [kept], [0])], [0])


def _positions_except(numbers: Expr, row: Expr) -> Expr:
    def step(i: Expr, carries: list[Expr]) -> Values:
        positions, count = carries
        differs = as_index(tensors.extract(numbers, [i])).ne(row)
        return [tensors.insert(i, positions, [count]), count + differs.astype(types.index())]

    size = dim(numbers, 0)
    positions, count = repeat(size, [tensors.empty([size], types.index()), as_index(0)], step)
    return Slice.box([0], [count]).extract(positions)


@batch(Embedding)
def lanes(ctx: Batch, operation: ir.Operation) -> Values | None:
    op = Embedding.read(operation)
    if ctx.is_batched(op.weight) or op.scale_grad_by_freq:  # each lane has its own counts
        return None
    return [dataclasses.replace(op, weight=ctx[op.weight], indices=ctx[op.indices]).emit().result]
