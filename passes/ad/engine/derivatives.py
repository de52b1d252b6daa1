"""Builds the adjoint or the tangent of a function."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from pullback.dialect import signatures
from pullback.dialect.errors import Unsupported
from pullback.dialect.scalars import has_derivative, hides_floats
from pullback.passes.ad.engine.cotangents import Rows
from pullback.passes.ad.engine.forward import Forward
from pullback.passes.ad.engine.poles import find_cares
from pullback.passes.ad.engine.prepare import float_results, prepare
from pullback.passes.ad.engine.program import Workspace
from pullback.passes.ad.engine.registry import Mode
from pullback.passes.ad.engine.residuals import move_size_queries, plan_residuals, restore
from pullback.passes.ad.engine.reverse import Reverse
from pullback.passes.ad.engine.spaces import (
    as_type,
)
from pullback.passes.ir import types
from pullback.passes.ir.backward import mark_backward
from pullback.passes.ir.clone import Mapping, set_operands
from pullback.passes.ir.expr import Expr, create, exprs
from pullback.passes.ir.functions import as_callee, is_declaration, name_of
from pullback.passes.ir.surgery import add_argument
from pullback.passes.ir.walk import before, body, ops, terminator, yielded
from pullback.passes.normalize.dce import remove_dead_code


def require_body(function: ir.Operation) -> None:
    if is_declaration(function):
        raise Unsupported.at(
            function,
            f"cannot transform @{name_of(function)}: it has no body; define it in this module",
        )


def _arguments(function: ir.Operation, wrt: Sequence[int] | None) -> tuple[int, ...]:
    """The positions to differentiate for. The default must leave out nothing that holds floats."""
    callee = as_callee(function)
    positions = signatures.resolve_wrt(callee, wrt)
    refusal = f"cannot differentiate @{callee.name}"
    inputs = callee.type.inputs
    for number, type in enumerate(inputs):
        if wrt is None and hides_floats(type):
            raise Unsupported.at(
                function,
                f"{refusal} for argument {number}: {type} is not a float or a ranked tensor of "
                "floats; pass it as one, or list the other arguments in 'wrt'",
            )
    edges = {f"for argument {number}": inputs[number] for number in positions}
    edges |= {f"at result {number}": type for number, type in enumerate(callee.type.results)}
    for edge, type in edges.items():
        if has_derivative(type) and (unfit := types.unfit_tensor(type)):
            raise Unsupported.at(function, "{} {}, which is {}; {}".format(refusal, edge, *unfit))
    return positions


@dataclass(frozen=True)
class AdjointOptions:
    """Which adjoint to build. The fields are those of `ad.vjp`."""

    wrt: Sequence[int] | None = None
    sparse: Sequence[int] = ()
    aux: int = 0


def _joint(
    program: Workspace, source: ir.Operation, name: str, wanted: AdjointOptions
) -> tuple[ir.Operation, ir.Operation]:
    """The adjoint before clean-up, and a marker op in front of its backward pass."""
    require_body(source)
    signatures.vjp_type(as_callee(source), wanted.wrt, wanted.sparse, wanted.aux)
    wrt = _arguments(source, wanted.wrt)
    function = program.flat_copy(source, name)
    activity = prepare(program, function, wrt, Mode.REVERSE, wanted.aux)
    ctx = Reverse(program, activity, find_cares(activity, Mode.REVERSE) if program.masked else {})
    block = body(function)
    *primal, last = ops(block)
    arguments = list(block.arguments)
    with before(last):
        marker = create("ub.poison", [types.index()])
        for position in wanted.sparse:
            ctx.set(arguments[position], Rows.none(arguments[position]))
        for result in float_results(block, wanted.aux):
            ctx.seed(result, add_argument(block, result.type))
        ctx.sweep(primal)
        gradients: list[Expr] = []
        for argument in (arguments[position] for position in wrt):
            if isinstance(rows := ctx.cotangent(argument), Rows):
                gradients += map(as_type, rows.used(), signatures.row_types(argument.type))
            else:
                gradients.append(as_type(ctx.take_dense(argument), argument.type))
    set_operands(last, [*last.operands, *gradients])
    ctx.connect()
    contents = ops(block)
    mark_backward(contents[contents.index(marker) :])
    return function, marker


def vjp(
    program: Workspace, source: ir.Operation, name: str, wanted: AdjointOptions
) -> ir.Operation:
    """Adds `(arguments, cotangents) -> (results, gradients)`."""
    function, _ = _joint(program, source, name, wanted)
    program.finish(function)
    return function


def split_vjp(
    program: Workspace, source: ir.Operation, name: str, wanted: AdjointOptions
) -> list[ir.Operation]:
    """Adds `(arguments) -> (results, residuals)` and `(residuals, cotangents) -> gradients`."""
    function, marker = _joint(program, source, f"{name}_fwd", wanted)
    block, type = body(function), as_callee(source).type
    arity, count = len(type.inputs), len(type.results)
    arguments, cotangents = list(block.arguments)[:arity], list(block.arguments)[arity:]

    def halves() -> tuple[list[ir.Operation], list[ir.Operation]]:
        contents = ops(block)
        return contents[: contents.index(marker)], contents[contents.index(marker) :]

    # A dead use would be saved for. The marker is returned so that it outlives this.
    set_operands(terminator(block), [*yielded(block), marker.result])
    remove_dead_code(function, program.effects)
    results = yielded(block)[:count]
    set_operands(terminator(block), yielded(block)[count:-1])
    primal, backward = halves()
    move_size_queries(block, {*arguments, *(r for op in primal for r in op.results)}, backward)
    primal, backward = halves()
    plan = plan_residuals(block, primal, backward, program.effects, set(cotangents))

    def build(parameters: list[Expr]) -> list[Expr]:
        mapping = Mapping().bind([*plan.saved, *cotangents], parameters)
        restore(plan, mapping, [])
        mapping.clone_all(backward[:-1])
        return mapping.all(backward[-1].operands)

    with source.location:
        inputs = [value.type for value in (*plan.saved, *cotangents)]
        pullback = program.symbols.define(f"{name}_bwd", inputs, build)
    set_operands(backward[-1], [*results, *plan.saved])
    for op in reversed(backward[:-1]):
        op.erase()
    for _ in cotangents:
        block.erase_argument(arity)
    program.finish(function)
    program.finish(pullback)
    return [function, pullback]


def jvp(
    program: Workspace,
    function: ir.Operation,
    name: str,
    wrt: Sequence[int] | None = None,
    *,
    is_inner: bool = False,
) -> ir.Operation:
    """Adds `(arguments, tangents) -> (results, their tangents)`.

    One that `is_inner` is part of a larger sweep, which may have poles of its own.
    """
    require_body(function)
    wrt = _arguments(function, wrt)
    tangent = program.flat_copy(function, name)
    activity, block = prepare(program, tangent, wrt, Mode.FORWARD), body(tangent)
    primal, arguments = ops(block), exprs(block.arguments)
    cares = find_cares(activity, Mode.FORWARD, arguments if is_inner else (), is_inner=is_inner)
    ctx = Forward(program, activity, cares if program.masked else {})
    with before(primal[0]):
        for argument in (arguments[position] for position in wrt):
            ctx.set(argument, add_argument(block, argument.type))
    ctx.sweep(primal)
    with before(primal[-1]):
        tangents = [as_type(ctx.dense(result), result.type) for result in float_results(block)]
    set_operands(primal[-1], [*yielded(block), *tangents])
    ctx.release()
    program.finish(tangent)
    return tangent
