"""Rules for loops and branches. The files beside this reduce the rest of `scf` to them."""

import functools
from collections.abc import Sequence

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.ad.engine.batch import Batch
from pullback.passes.ad.engine.cotangents import Dense, Rows
from pullback.passes.ad.engine.forward import Forward
from pullback.passes.ad.engine.registry import batch, forward, reverse
from pullback.passes.ad.engine.reverse import Reverse
from pullback.passes.ad.engine.rewinding import rewind_carries
from pullback.passes.ad.engine.spaces import add, as_type, derivative_type, zero_derivative
from pullback.passes.ad.engine.sweeps import ReversedBranch, ReversedLoop
from pullback.passes.ad.rules import long_sums
from pullback.passes.ad.rules.scf_while import WhileLoop
from pullback.passes.analysis import flow
from pullback.passes.builders.arrays import convert
from pullback.passes.ir import types
from pullback.passes.ir.control import Loop, Values, for_op, while_loop, with_regions
from pullback.passes.ir.expr import Expr, as_index, exprs
from pullback.passes.ir.slices import cast
from pullback.passes.ir.surgery import add_argument, kept_positions, leading_operands, placeholder
from pullback.passes.ir.walk import (
    after,
    attributes,
    before,
    blocks,
    ops,
    region_captures,
    terminator,
    yielded,
)


@reverse("scf.for", "scf.while")
def loop_cotangents(ctx: Reverse, op: ir.Operation, *cotangents: Expr | None) -> None:
    loop = Loop(op) if op.name == "scf.for" else WhileLoop(op)
    _, carried = kept_positions(op, ctx.active)
    captured = [value for value in region_captures(op) if ctx.is_active(value)]
    with before(op) if isinstance(loop, Loop) else after(op):
        count = loop.trip_count() if isinstance(loop, Loop) else placeholder(as_index(0))
    last = count - 1
    iterations: list[Expr] = []
    is_long = long_sums.is_long(op)
    totals = {k: chain for k in carried if is_long and (chain := long_sums.running_total(loop, k))}
    widened = [x for x in captured if is_long and long_sums.is_summed_over(x, op)]
    widened = [x for x in widened if not isinstance(ctx.cotangent(x), Rows)]
    for value in widened:
        ctx.set(value, Dense(convert(ctx.pack([value])[0], types.f64())))

    def step(steps_taken: Expr, carries: list[Expr]) -> Values:
        iterations.append(as_index(last - steps_taken))
        ctx.unpack(captured, carries[len(carried) :])
        seeds = dict(zip(carried, carries, strict=False))
        for k in sorted(carried, key=lambda k: k not in totals):
            (_pass_on if k in totals else Reverse.accumulate)(ctx, loop.yielded[k], seeds[k])
        _sweep_additions(ctx, ops(loop.body), [link for chain in totals.values() for link in chain])
        ends = [as_type(ctx.pack([loop.carries[k]])[0], seeds[k].type) for k in carried]
        return [*ends, *ctx.pack(captured)]

    def seed(k: int) -> Expr:
        given = cotangents[k]
        start = (
            zero_derivative(loop.results[k], ctx.zero(loop.results[k])) if given is None else given
        )
        return convert(start, types.f64()) if k in totals else start

    adjoint = for_op((0, count, 1), [*map(seed, carried), *ctx.pack(captured)], step)
    carry_count = len(adjoint.results)
    ctx.reversed.append(pair := ReversedLoop(op, adjoint, count, iterations[0]))
    rewind_carries(op, ctx.reversed)
    results = exprs(pair.adjoint.results)[:carry_count]
    ctx.unpack(captured, results[len(carried) :])
    for value in widened:
        ctx.set(value, Dense(ctx.take_dense(value)))
    for k, cotangent in zip(carried, results, strict=False):
        ctx.add(loop.inits[k], cotangent)


def _pass_on(ctx: Reverse, value: Value, wide: Expr) -> None:
    """Adds a cotangent without rounding it to the type of `value`."""
    so_far = ctx.cotangent(value)
    ctx.set(value, Dense(add(wide, so_far.value) if isinstance(so_far, Dense) else wide))


def _sweep_additions(
    ctx: Reverse, primal: list[ir.Operation], additions: list[tuple[ir.Operation, Value]]
) -> None:
    """Sweeps ops, of which these pass their cotangent on to an addend as wide as it is."""
    addends = {op.result: addend for op, addend in additions}
    for op in reversed(primal):
        if len(op.results) != 1 or (addend := addends.get(op.result)) is None:
            ctx.sweep([op])
            continue
        (wide,), earlier = ctx.pack([op.result]), ctx.cotangent(addend)
        ctx.sweep([op])
        ctx.set(addend, earlier)
        _pass_on(ctx, addend, wide)


@reverse("scf.if", "scf.index_switch")
def branch_cotangents(ctx: Reverse, op: ir.Operation, *cotangents: Expr | None) -> None:
    captured = [value for value in region_captures(op) if ctx.is_active(value)]
    on_entry = [ctx.cotangent(value) for value in captured]

    def arm(block: ir.Block) -> Values:
        for value, cotangent in zip(captured, on_entry, strict=True):
            ctx.set(value, cotangent)
        for value, seed in zip(yielded(block), cotangents, strict=True):
            ctx.add(value, seed)
        ctx.sweep(ops(block))
        return ctx.pack(captured)

    arms = [functools.partial(arm, block) for block in blocks(op)]
    adjoint = with_regions(op.name, list(op.operands), arms, **attributes(op))
    ctx.reversed.append(ReversedBranch(op, adjoint))
    ctx.unpack(captured, exprs(adjoint.results))


@forward("scf.for", "scf.while", "scf.if", "scf.index_switch")
def tangents(ctx: Forward, op: ir.Operation) -> Sequence[Expr | None]:
    """Each active carry and result gets its tangent as a companion."""
    inits, results = kept_positions(op, ctx.active)
    with before(op):
        seeds = [ctx.dense(op.operands[leading_operands(op) + k]) for k in inits]
    # Per region: the positions of the arguments that get a tangent, and of the yielded values.
    if op.name == "scf.while":
        layout = [(inits, [k + 1 for k in results]), (results, inits)]
    else:
        layout = [([k + 1 for k in inits], results)] * len(op.regions)
    yields = []
    for block, (taken, given) in zip(blocks(op), layout, strict=True):
        for argument in [block.arguments[k] for k in taken]:
            ctx.set(argument, add_argument(block, derivative_type(argument)))
        ctx.sweep(ops(block))
        with before(terminator(block)):
            yields.append([ctx.dense(yielded(block)[k]) for k in given])
    return ctx.extend(op, results, seeds, yields)


def _passed(ctx: Batch, values: Values, receivers: Sequence[Value]) -> list[Expr]:
    """The copies of `values`, batched wherever what receives them is."""
    return [cast(ctx.like(v, r), ctx.type(r)) for v, r in zip(values, receivers, strict=True)]


@batch("scf.for")
def loop_lanes(ctx: Batch, op: ir.Operation) -> Values | None:
    loop = Loop(op)
    if any(map(ctx.is_batched, flow.controls(op))):
        return None

    def step(i: Expr, carries: list[Expr]) -> Values:
        return _passed(ctx, ctx.sweep(loop.body, [i, *carries]), loop.carries)

    bounds = ctx.mapping.all(flow.controls(op))
    return exprs(for_op(bounds, _passed(ctx, loop.inits, loop.carries), step, like=op).results)


@batch("scf.while")
def while_lanes(ctx: Batch, op: ir.Operation) -> Values | None:
    if any(map(ctx.is_batched, flow.controls(op))):
        return None
    test, step = blocks(op)
    carries, results = list(test.arguments), list(op.results)

    def goes_on(arguments: list[Expr]) -> tuple[Value, Values]:
        condition, *forwarded = ctx.sweep(test, arguments)
        return ctx[condition], _passed(ctx, forwarded, results)

    return while_loop(
        _passed(ctx, list(op.operands), carries),
        goes_on,
        lambda arguments: _passed(ctx, ctx.sweep(step, arguments), carries),
        [ctx.type(result) for result in results],
    )


@batch("scf.if", "scf.index_switch")
def branch_lanes(ctx: Batch, op: ir.Operation) -> Values | None:
    """Lanes that disagree run in a loop, so that no lane runs an arm that it did not take."""
    if ctx.is_batched(op.operands[0]):
        return None

    def arm(region: ir.Region) -> Values:
        values = ctx.sweep(region.blocks[0], []) if len(region.blocks) else []
        return _passed(ctx, values, list(op.results))

    arms = [functools.partial(arm, region) for region in op.regions]
    return exprs(with_regions(op.name, [ctx[op.operands[0]]], arms, **attributes(op)).results)
