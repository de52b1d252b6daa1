"""The controls that pass one value on."""

import math
from typing import NoReturn

from mlir import ir

from pullback.dialect.controls import (
    Callback,
    CheckpointLoop,
    Hook,
    OnceDifferentiable,
    StopGradient,
    UndefinedSlope,
)
from pullback.dialect.errors import Unsupported
from pullback.passes.ad.engine.batch import Batch
from pullback.passes.ad.engine.families import copy_onto
from pullback.passes.ad.engine.forward import Forward
from pullback.passes.ad.engine.registry import Mode, batch, forward, lowering, reverse, stops
from pullback.passes.ad.engine.reverse import Reverse
from pullback.passes.ad.engine.spaces import as_type
from pullback.passes.builders.runtime_calls import callback
from pullback.passes.ir import types
from pullback.passes.ir.control import Values
from pullback.passes.ir.expr import Expr, check, constant, like, select
from pullback.passes.ir.functions import Symbols


@lowering(StopGradient, OnceDifferentiable, UndefinedSlope, Hook)
def lower_to_operand(op: StopGradient | OnceDifferentiable | UndefinedSlope | Hook) -> Values:
    return [op.input]


@lowering(CheckpointLoop)
def lower_marker(op: CheckpointLoop) -> Values:
    return []


@batch(StopGradient, OnceDifferentiable, UndefinedSlope)
def on_all_lanes(ctx: Batch, op: ir.Operation) -> Values:
    value, *sources = op.operands
    lanes = ctx.lanes(value)
    return copy_onto(op, [lanes.type], [lanes, *ctx.mapping.all(sources)])


@stops(StopGradient)
def stops_this_mode(operation: ir.Operation, mode: Mode) -> bool:
    op = StopGradient.read(operation)
    return op.reverse if mode is Mode.REVERSE else op.forward


@reverse(StopGradient)
def pass_cotangent(ctx: Reverse, op: ir.Operation, cotangent: Expr) -> None:
    ctx.add(op.operands[0], cotangent)


@forward(StopGradient)
def tangent_without_cotangent(ctx: Forward, operation: ir.Operation) -> Values:
    """Cotangents stop at the tangent as at the value, so that the two modes commute."""
    op = StopGradient.read(operation)
    return [StopGradient(ctx.dense(op.input), op.reverse, forward=False).emit().result]


@forward(Hook)
def pass_tangent(ctx: Forward, op: ir.Operation) -> list[Expr | None]:
    return [ctx.tangent(op.operands[0])]


@reverse(OnceDifferentiable)
@forward(OnceDifferentiable)
def refuse(ctx: Reverse | Forward, op: ir.Operation, *_: Expr) -> NoReturn:
    raise Unsupported.at(
        op,
        "cannot take a second derivative through a backward function that is marked "
        "once_differentiable; remove the mark if that function is itself differentiable",
    )


@forward(UndefinedSlope)
def undefined_tangent(ctx: Forward, op: ir.Operation) -> Values:
    return [like(ctx.dense(op.operands[0]), math.nan)]


@reverse(UndefinedSlope)
def undefined_cotangent(ctx: Reverse, op: ir.Operation, cotangent: Expr) -> None:
    ctx.add(op.operands[0], select(cotangent.eq(0), cotangent, math.nan))


@reverse(Hook)
def call_hook(ctx: Reverse, operation: ir.Operation, cotangent: Expr) -> None:
    op = Hook.read(operation)
    ctx.add(op.input, Callback(as_type(cotangent, op.input.type), op.callback).emit().results[0])


@lowering(Callback)
def call_python(op: Callback) -> Values:
    like = [op.input, constant(False, types.boolean())]
    return callback(Symbols.here(), op.callback, [op.input], like)


def _check_unchanged(op: ir.Operation) -> None:
    message = "cannot differentiate a gradient that a hook replaced; use a custom function"
    check(~Expr(op.results[1]), message)


@reverse(Callback)
def callback_cotangent(ctx: Reverse, op: ir.Operation, cotangent: Expr, _: None) -> None:
    _check_unchanged(op)
    ctx.add(op.operands[0], cotangent)


@forward(Callback)
def callback_tangent(ctx: Forward, op: ir.Operation) -> list[Expr | None]:
    _check_unchanged(op)
    return [ctx.tangent(op.operands[0]), None]
