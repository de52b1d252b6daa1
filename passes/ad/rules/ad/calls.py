"""Calls through `ad.custom` and `ad.checkpoint`. Plain calls are inlined before any rule runs."""

from mlir import ir

from pullback.dialect.controls import Checkpoint, Custom
from pullback.dialect.errors import Unsupported
from pullback.dialect.fields import Callee
from pullback.dialect.scalars import has_derivative
from pullback.passes.ad.engine.batch import Batch
from pullback.passes.ad.engine.derivatives import jvp, require_body
from pullback.passes.ad.engine.forward import Forward
from pullback.passes.ad.engine.prepare import Expansion, prepare
from pullback.passes.ad.engine.registry import Mode, batch, expansion, forward, pole, reverse
from pullback.passes.ad.engine.reverse import Reverse
from pullback.passes.ad.engine.spaces import as_type
from pullback.passes.ad.engine.vmap import batched_callee
from pullback.passes.analysis.effects import Effect
from pullback.passes.builders.tensors import zeros_like
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Values
from pullback.passes.ir.expr import Expr, exprs
from pullback.passes.ir.functions import as_callee, call_through
from pullback.passes.ir.walk import body, ops, producer, yielded


def _parts(op: ir.Operation) -> tuple[ir.Operation, list[Expr]]:
    """The control that a `func.call_indirect` calls, and the arguments."""
    function, *arguments = exprs(op.operands)
    control = producer(function)
    assert control is not None
    return control, arguments


def _floats(values: Values) -> list[Expr]:
    return [value for value in exprs(values) if has_derivative(value.type)]


def _custom_rule(
    ctx: Reverse | Forward, op: ir.Operation, mode: Mode
) -> tuple[Callee, list[Expr], list[Expr]]:
    """The rule for a mode, with the call's arguments and its results that are not saved."""
    control, arguments = _parts(op)
    custom = Custom.read(control)
    name, rule = ("backward", custom.backward) if mode is Mode.REVERSE else ("jvp", custom.jvp)
    if rule is None:
        raise Unsupported.at(
            op, f"{mode} mode needs a '{name}' rule for the custom function @{custom.forward.name}"
        )
    results = exprs(op.results)
    count = len(results) - custom.saved
    if any(map(ctx.is_active, results[count:])):
        raise Unsupported.at(
            op,
            f"a second derivative needs a value that the custom function @{custom.forward.name} "
            "saved; save only inputs and outputs, and recompute the rest in its rules",
        )
    return rule, arguments, results[:count]


@reverse(Custom)
def custom_cotangents(ctx: Reverse, op: ir.Operation, *cotangents: Expr | None) -> None:
    backward, arguments, results = _custom_rule(ctx, op, Mode.REVERSE)
    seeds = [
        zeros_like(result) if cotangent is None else as_type(cotangent, result.type)
        for result, cotangent in zip(results, cotangents, strict=False)
        if has_derivative(result.type)
    ]
    gradients = ctx.program.inline(backward, [*arguments, *op.results, *seeds])
    for argument, gradient in zip(_floats(arguments), gradients, strict=True):
        ctx.add(argument, gradient)


@forward(Custom)
def custom_tangents(ctx: Forward, op: ir.Operation) -> list[Expr | None]:
    rule, arguments, results = _custom_rule(ctx, op, Mode.FORWARD)
    seeds = [as_type(ctx.dense(argument), argument.type) for argument in _floats(arguments)]
    tangents = ctx.program.inline(rule, [*arguments, *op.results, *seeds])
    found = dict(zip(_floats(results), tangents, strict=True))
    return [found.get(result) for result in exprs(op.results)]


@batch(Custom)
def custom_lanes(ctx: Batch, op: ir.Operation) -> Values:
    control, arguments = _parts(op)
    custom = Custom.read(control)

    def mapped(callee: Callee) -> Callee:
        return batched_callee(ctx, callee, [0] * len(callee.type.inputs))

    batched = Custom(
        mapped(custom.forward),
        custom.backward and mapped(custom.backward),
        custom.jvp and mapped(custom.jvp),
        custom.saved,
    )
    return call_through(batched, [*map(ctx.lanes, arguments)])


pole(Checkpoint, operand=None)(lambda: None)  # its function may have one


@expansion(Checkpoint)
def save_what_has_effects(ctx: Expansion, op: ir.Operation) -> Values | None:
    """A function with side effects, a random draw say, must not run a second time."""
    control, arguments = _parts(op)
    if ctx.mode is not Mode.REVERSE or ctx.program.effects.of(op) is not Effect.STATE:
        return None
    return ctx.program.inline(Checkpoint.read(control).of, arguments)


@reverse(Checkpoint)
def recompute(ctx: Reverse, op: ir.Operation, *cotangents: Expr | None) -> None:
    control, arguments = _parts(op)
    program = ctx.program
    source = program.symbols[Checkpoint.read(control).of.name]
    require_body(source)
    wrt = [k for k, argument in enumerate(arguments) if ctx.is_active(argument)]
    flat = program.scratch_copy(source)
    prepare(program, flat, wrt, Mode.REVERSE)
    mapping = Mapping().bind(body(flat).arguments, arguments)
    copies = mapping.clone_all(ops(body(flat))[:-1])
    results = mapping.all(yielded(body(flat)))
    program.symbols.erase(flat)
    seeds = [(r, c) for r, c in zip(results, cotangents, strict=True) if c is not None]
    ctx.through(copies, [arguments[k] for k in wrt], seeds, shared=True)


@forward(Checkpoint)
def checkpoint_tangents(ctx: Forward, op: ir.Operation) -> list[Expr | None]:
    control, arguments = _parts(op)
    callee, symbols = Checkpoint.read(control).of, ctx.program.symbols
    wrt = tuple(k for k, argument in enumerate(arguments) if ctx.is_active(argument))
    if (key := ("jvp", callee.name, wrt)) not in ctx.program.derived:
        name = symbols.fresh(f"{callee.name}_jvp")
        ctx.program.derived[key] = as_callee(
            jvp(ctx.program, symbols[callee.name], name, wrt, is_inner=True)
        )
    seeds = [as_type(ctx.dense(arguments[k]), arguments[k].type) for k in wrt]
    values = call_through(Checkpoint(ctx.program.derived[key]), [*arguments, *seeds])
    count = len(op.results)
    found = dict(zip(_floats(values[:count]), values[count:], strict=True))
    return ctx.supersede(op, values[:count], [found.get(value) for value in values[:count]])


@batch(Checkpoint)
def checkpoint_lanes(ctx: Batch, op: ir.Operation) -> Values:
    control, arguments = _parts(op)
    axes = [0 if ctx.is_batched(argument) else None for argument in arguments]
    batched = batched_callee(ctx, Checkpoint.read(control).of, axes)
    return call_through(Checkpoint(batched), ctx.mapping.all(arguments))
