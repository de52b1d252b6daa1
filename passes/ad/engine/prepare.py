"""Rewrites a function until every op that a derivative reaches has a rule."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mlir import ir

from pullback.dialect.declaration import OPS
from pullback.dialect.errors import Unsupported
from pullback.dialect.signatures import has_derivative
from pullback.dialect.value import Value
from pullback.passes.ad.engine.activity import active_values
from pullback.passes.ad.engine.program import Program
from pullback.passes.ad.engine.registry import Mode, Rules, rules_for
from pullback.passes.analysis import flow
from pullback.passes.analysis.effects import callee_name, touches_memory
from pullback.passes.analysis.structured import Structured
from pullback.passes.ir import types
from pullback.passes.ir.functions import is_declaration
from pullback.passes.ir.surgery import hoist
from pullback.passes.ir.walk import (
    before,
    blocks,
    body,
    captures,
    ops,
    position,
    replace,
    walk,
    yielded,
)

# These may stop the program, so they must not move to where they would not have run.
_TRAPPING = ("div", "rem", "extract", "insert", "assert", "call", "gather", "scatter", "while")


@dataclass(frozen=True)
class Expansion:
    """What an expansion rule may ask. `mode` is None when the op is being batched."""

    program: Program
    mode: Mode | None
    active: dict[Value, Value]

    def is_active(self, value: Value) -> bool:
        return value in self.active


def lower(op: ir.Operation, rules: Rules) -> Sequence[Value] | None:
    """Builds the lowering of `op`, if it has one."""
    if rules.lowering is None:
        return None
    values: Sequence[Value] = rules.lowering(OPS[op.name].read(op) if op.name in OPS else op)
    return values


def float_results(block: ir.Block, aux: int = 0) -> list[Value]:
    """The values that a function returns a derivative of: not integers, nor the last `aux`."""
    values = yielded(block)
    return [value for value in values[: len(values) - aux] if has_derivative(value.type)]


def prepare(
    program: Program, function: ir.Operation, wrt: Sequence[int], mode: Mode, aux: int = 0
) -> dict[Value, Value]:
    """Expands ops in place, and returns the active values. Raises where a rule is missing."""
    block = body(function)
    if mode is Mode.REVERSE:
        _hoist_invariants(function)
    while True:
        inputs, outputs = [block.arguments[i] for i in wrt], float_results(block, aux)
        ctx = Expansion(program, mode, active_values(ops(block), inputs, outputs, mode))
        rewrites = list(_expand(ctx, block, mode))
        if not rewrites:
            break
        for op, values in rewrites:  # users come first, so no replacement is erased before use
            replace(op, values)
        program.simplify(function)
    for op in walk(function):
        reached = next((ctx.active[r] for r in op.results if r in ctx.active), None)
        if reached is not None and (obstacle := _obstacle(program, op, mode)):
            cause, remedy = obstacle
            raise Unsupported.at(
                op, f"{cause}, reached from argument {position(reached)}; {remedy}"
            )
    return ctx.active


def _expand(
    ctx: Expansion, block: ir.Block, mode: Mode
) -> Iterator[tuple[ir.Operation, Sequence[Value]]]:
    """Builds replacements for the outermost active ops that have one, last op first."""
    for op in reversed(ops(block)):
        if not any(map(ctx.is_active, op.results)):
            continue
        rules = rules_for(op)
        with before(op):
            values = rules.expansion(ctx, op) if rules.expansion else None
            if values is None and rules.derivative(mode) is None:
                values = lower(op, rules)
        if values is not None:
            yield op, values
        elif op.name in flow.CONTROL_FLOW or Structured.matches(op):
            for nested in blocks(op):
                yield from _expand(ctx, nested, mode)


def _hoist_invariants(function: ir.Operation) -> None:
    """Moves invariant tensor work out of loops, so that its adjoint runs once too."""

    def is_harmless(op: ir.Operation) -> bool:
        if op.name == "tensor.extract_slice":
            return len(op.operands) == 1 and None not in types.static_shape(op.operands[0].type)
        return all(
            nested.name.startswith(("arith.", "math.", "linalg.", "tensor."))
            and (nested.name == "arith.divf" or not any(w in nested.name for w in _TRAPPING))
            for nested in walk(op)
        )

    for loop in reversed([op for op in walk(function) if op.name == "scf.for"]):
        varying: set[Value] = set(body(loop).arguments)
        for op in ops(body(loop))[:-1]:
            if not is_harmless(op) or any(value in varying for value in captures([op])):
                varying.update(op.results)
            elif op.name not in ("tensor.empty", "linalg.fill") and len(op.results):
                hoist(list(op.results), loop, lambda moved: moved.name != "linalg.index")


def _obstacle(program: Program, op: ir.Operation, mode: Mode) -> tuple[str, str] | None:
    """What keeps an active op from being differentiated, and what to do about it."""
    if rules_for(op).derivative(mode) is not None:
        if any(types.is_unranked(value.type) for value in (*op.operands, *op.results)):
            return "cannot differentiate a tensor of unknown rank", "give it a ranked type"
        return None
    if op.name == "func.call" and (name := callee_name(op)):
        call, instead = (
            f"cannot differentiate the call to @{name}",
            "or give it rules with ad.custom",
        )
        if is_declaration(program.symbols[name]):
            return f"{call}, which has no body", f"define it, {instead}"
        return f"{call}, which is recursive", f"write it as a loop, {instead}"
    if touches_memory(op):
        return f"cannot differentiate through memory at '{op.name}'", "compute on tensors"
    return f"no {mode} rule for '{op.name}'", "register one or use stop_gradient"
