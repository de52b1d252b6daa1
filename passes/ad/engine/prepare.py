"""Rewrites a function until every op that a derivative reaches has a rule."""

from collections.abc import Callable, Iterator, Sequence

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.errors import Unsupported
from pullback.dialect.scalars import has_derivative, hides_floats
from pullback.dialect.value import Value
from pullback.passes.ad.engine.activity import Activity
from pullback.passes.ad.engine.journal import run_effects_first
from pullback.passes.ad.engine.program import Workspace
from pullback.passes.ad.engine.registry import Mode, lowered, rules_for
from pullback.passes.analysis.aliases import is_buffer
from pullback.passes.analysis.calls import callee_name
from pullback.passes.analysis.effects import touches_memory
from pullback.passes.ir import types
from pullback.passes.ir.control import Values
from pullback.passes.ir.functions import is_declaration
from pullback.passes.ir.rewrite import rewrite
from pullback.passes.ir.upstream import UPSTREAM_LOWERINGS
from pullback.passes.ir.walk import (
    body,
    captures,
    ops,
    position,
    terminator,
    walk,
    yielded,
)
from pullback.passes.normalize.hoist import hoist_invariants
from pullback.passes.normalize.stencils import read_centres_in_place


class Expansion:
    """What an expansion rule may ask. `mode` is None when the op is being batched."""

    def __init__(
        self, program: Workspace, mode: Mode | None, analyse: Callable[[], dict[Value, Value]]
    ) -> None:
        self.program, self.mode, self._analyse = program, mode, analyse
        self.active = analyse()

    def is_active(self, value: Value) -> bool:
        return value in self.active

    def expand_all(self, function: ir.Operation, applies: Callable[[ir.Operation], bool]) -> None:
        """Replaces these ops by simpler ones, until each that is left has a rule or none can."""

        def analyse_again() -> None:
            self.program.simplify(function)
            self.active = self._analyse()

        rewrite(function, applies, self._expanded, analyse_again)

    def _expanded(self, op: ir.Operation) -> Values | None:
        rules = rules_for(op)
        values: Values | None = rules.expansion(self, op) if rules.expansion else None
        if values is not None:
            return values
        if self.mode is not None:
            return None if rules.derivative(self.mode) else lowered(op)
        has_own_rules = rules.batch or rules.reverse or rules.forward or rules.stops
        return None if has_own_rules or self.program.effects.of(op) else lowered(op)


def float_results(block: ir.Block, aux: int = 0) -> list[Value]:
    """The values that a function returns a derivative of: not integers, nor the last `aux`."""
    values = yielded(block)
    return [value for value in values[: len(values) - aux] if has_derivative(value.type)]


def prepare(
    program: Workspace, function: ir.Operation, wrt: Sequence[int], mode: Mode, aux: int = 0
) -> Activity:
    """Expands ops in place, and returns the active values. Raises where a rule is missing."""
    block = body(function)
    if mode is Mode.REVERSE:
        hoist_invariants(function, program.effects)
        read_centres_in_place(function)

    def analyse() -> Activity:
        inputs, outputs = [block.arguments[i] for i in wrt], float_results(block, aux)
        return Activity(ops(block), inputs, outputs, mode)

    ctx = Expansion(program, mode, analyse)
    if mode is Mode.REVERSE and run_effects_first(program, function, ctx.is_active):
        ctx = Expansion(program, mode, analyse)
    ctx.expand_all(function, lambda op: any(map(ctx.is_active, op.results)))
    activity = ctx.active
    assert isinstance(activity, Activity)
    for op, origin, (cause, remedy) in _obstacles(program, function, activity, mode, aux):
        raise Unsupported.at(op, f"{cause}, reached from argument {position(origin)}; {remedy}")
    return activity


def _obstacles(
    program: Workspace, function: ir.Operation, activity: Activity, mode: Mode, aux: int
) -> Iterator[tuple[ir.Operation, Value, tuple[str, str]]]:
    """The ops where a derivative would be lost, each with an argument that it is taken for."""
    for op in walk(function):
        active = next((result for result in op.results if result in activity), None)
        if active is not None:
            if obstacle := _obstacle(program, op, mode):
                yield op, activity[active], obstacle
        elif op.name not in traits.PURE and _stores(op):
            for value in captures([op]):
                if value in activity.varied:
                    yield op, activity.varied[value], _through_memory(op)
    results = yielded(body(function))
    for number, result in enumerate(results[: len(results) - aux]):
        if result in activity.varied and hides_floats(result.type):
            cause = f"cannot differentiate result {number}, of type {result.type}"
            remedy = "return floats or ranked tensors of floats, or use stop_gradient"
            yield terminator(body(function)), activity.varied[result], (cause, remedy)


def _stores(op: ir.Operation) -> bool:
    """Whether an op may write where the caller reads: to a buffer, or through a pointer."""
    return any(
        is_buffer(x) or not types.is_number(x.type)
        for x in op.operands
        if not isinstance(x.type, ir.FunctionType)
    )


def _through_memory(op: ir.Operation) -> tuple[str, str]:
    return f"cannot differentiate through memory at '{op.name}'", "compute on tensors"


def _obstacle(program: Workspace, op: ir.Operation, mode: Mode) -> tuple[str, str] | None:
    """What keeps an active op from being differentiated, and what to do about it."""
    if rules_for(op).derivative(mode) is not None:
        unfit = (types.unfit_tensor(value.type) for value in (*op.operands, *op.results))
        return next(((f"cannot differentiate {x[0]}", x[1]) for x in unfit if x), None)
    if op.name == "func.call" and (name := callee_name(op)):
        call, instead = (
            f"cannot differentiate the call to @{name}",
            "or give it rules with ad.custom",
        )
        if is_declaration(program.symbols[name]):
            return f"{call}, which has no body", f"define it, {instead}"
        return f"{call}, which is recursive", f"write it as a loop, {instead}"
    if touches_memory(op):
        return _through_memory(op)
    lowering = UPSTREAM_LOWERINGS.get(op.name.partition(".")[0])
    return f"no {mode} rule for '{op.name}'", lowering or "register one or use stop_gradient"
