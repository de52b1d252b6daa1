"""The tangent of a structured op: per active result, a generic over the same loops."""

import functools
from collections.abc import Sequence

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.ad.engine.forward import Forward
from pullback.passes.ad.engine.registry import forward
from pullback.passes.ad.engine.spaces import derivative_element, zero_derivative
from pullback.passes.ad.rules.linalg.kinds import Extremum, Map, classify, is_contraction
from pullback.passes.ad.rules.linalg.replay import BodyReplay, Point
from pullback.passes.ad.rules.linalg.winners import Winners
from pullback.passes.analysis.shapes import shape
from pullback.passes.analysis.structured import Structured
from pullback.passes.builders import tensors
from pullback.passes.ir.access import Access
from pullback.passes.ir.expr import Expr, select

Tangents = Sequence[tuple[Value, Access]]  # a body argument, and the tangent of its operand


@forward("linalg.generic")
def structured(ctx: Forward, operation: ir.Operation) -> list[Expr | None]:
    op = Structured(operation)
    replay = BodyReplay(op)
    tangents = [
        (argument, access.on(tangent))
        for k, (argument, access) in enumerate(zip(op.arguments, op.operands, strict=True))
        if (k < len(op.ins) or not op.reduced(access))
        and ctx.is_active(argument)
        and (tangent := ctx.tangent(access.value)) is not None
    ]
    results: list[Expr | None] = []
    for k, kind in enumerate(classify(op)):
        if not ctx.is_active(op.results[k]):
            results.append(None)
        elif isinstance(kind, Extremum):
            results.append(_extremum(ctx, replay, k, kind, tangents))
        elif isinstance(kind, Map):
            results.append(_map(ctx, replay, k, tangents))
        else:
            results.append(_sum(ctx, replay, k, tangents))
    return results


def _push(
    ctx: Forward,
    point: Point,
    tangents: Tangents,
    value: Value,
    *more: tuple[Value, Expr],
) -> Expr:
    seeds = [(point[argument], point.at(access)) for argument, access in tangents]
    zero = zero_derivative(point[value])
    found = ctx.through(point.copies, [*seeds, *more], point[value], point.mapping)
    return zero if found is None else found


def _map(ctx: Forward, replay: BodyReplay, k: int, tangents: Tangents) -> Expr:
    op, out = replay.op, replay.op.outs[k]
    extras = [access for _, access in tangents]

    def push(point: Point) -> Expr:
        return _push(ctx, point, tangents, op.yielded[k])

    if op.covers(out):
        start = tensors.empty(shape(out.value), derivative_element(out.value))
        return replay.generic(extras, out.on(start), lambda point, _: push(point))
    start = replay.unvisited(out, ctx.dense(out.value))
    return replay.generic(extras, out.on(start), lambda point, zero: zero + push(point))


def _sum(ctx: Forward, replay: BodyReplay, k: int, tangents: Tangents) -> Expr:
    op, out = replay.op, replay.op.outs[k]
    contracts = is_contraction(op)

    def add(total: Expr, group: Tangents) -> Expr:
        def build(point: Point, so_far: Expr) -> Expr:
            running = (point[op.accumulators[k]], so_far)
            return _push(ctx, point, group, op.yielded[k], running)

        return replay.generic([access for _, access in group], out.on(total), build)

    # The product rule's two terms are each a contraction, and their sum is not.
    groups = [[tangent] for tangent in tangents] if contracts else [tangents]
    return functools.reduce(add, groups, ctx.dense(out.value))


def _extremum(ctx: Forward, replay: BodyReplay, k: int, kind: Extremum, tangents: Tangents) -> Expr:
    out = replay.op.outs[k]
    initial = ctx.tangent(out.value)
    winners = Winners(replay, k, kind, init_competes=initial is not None)
    start = zero_derivative(out.value) if initial is None else winners.of_init(initial)

    def build(point: Point, so_far: Expr) -> Expr:
        return so_far + select(winners.wins(point), _push(ctx, point, tangents, kind.candidate), 0)

    extras = [*winners.extras, *(access for _, access in tangents)]
    return winners.share(replay.generic(extras, out.on(start), build))
