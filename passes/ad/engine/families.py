"""Families of ops for which one statement gives the rules of every mode."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence

from mlir import ir

from pullback.passes.ad.engine.batch import Batch
from pullback.passes.ad.engine.derivative import Derivative
from pullback.passes.ad.engine.forward import Forward
from pullback.passes.ad.engine.registry import Key, Rule, forward, name_of, pure, reverse
from pullback.passes.ad.engine.reverse import Reverse
from pullback.passes.analysis.shapes import shape
from pullback.passes.builders.generics import generic
from pullback.passes.builders.tensors import empty, zeros_like
from pullback.passes.ir import types
from pullback.passes.ir.access import Access
from pullback.passes.ir.expr import Expr, create, exprs
from pullback.passes.ir.walk import attributes, defining_block, ops

Term = Callable[[Derivative], Derivative]
Terms = Sequence[Term | None]


def elementwise(*keys: Key) -> Callable[[Rule], Rule]:
    """Registers `rule(*operands, result)`, which returns a term per operand.

    A term maps a derivative `d` to `d` times the partial derivative for its operand, and serves
    both modes. None stands for a partial derivative of zero. Such an op is pure.
    """
    pure(*map(name_of, keys))

    def decorate(rule: Rule) -> Rule:
        def terms(op: ir.Operation) -> list[tuple[Expr, Term]]:
            *operands, result = map(_widen, exprs([*op.operands, op.result]))
            pairs = zip(exprs(op.operands), rule(*operands, result=result), strict=True)
            return [(operand, term) for operand, term in pairs if term]

        @reverse(*keys)
        def pull(ctx: Reverse, op: ir.Operation, cotangent: Expr) -> None:
            for operand, term in terms(op):
                if ctx.is_active(operand):
                    ctx.add(operand, term(Derivative(cotangent, ctx.masked)).value)

        @forward(*keys)
        def push(ctx: Forward, op: ir.Operation) -> list[Expr | None]:
            parts = [
                term(Derivative(tangent, ctx.masked)).value
                for operand, term in terms(op)
                if (tangent := ctx.tangent(operand)) is not None
            ]
            return [functools.reduce(operator.add, parts) if parts else None]

        return rule

    return decorate


def _widen(value: Expr) -> Expr:
    return value.astype(types.element(types.widened(value.type)))


def linear(*keys: Key) -> Callable[[Rule], Rule]:
    """Registers the reverse rule of an op that is linear in its float operands.

    The forward rule is then the op itself, on their tangents.
    """

    def decorate(transpose: Rule) -> Rule:
        forward(*keys)(_apply_to_tangents)
        return reverse(*keys)(transpose)

    return decorate


def _apply_to_tangents(ctx: Forward, op: ir.Operation) -> list[Expr]:
    operands = [ctx.dense(x) if types.is_float(x.type) else x for x in exprs(op.operands)]
    return copy_onto(op, [types.widened(result.type) for result in op.results], operands)


def linearized(*keys: Key) -> Callable[[Rule], Rule]:
    """Registers `rule(op, tangent)`, which gives the tangents of an op with one operand.

    They are linear in `tangent`, so reverse mode sweeps back through the ops that the rule builds
    on a placeholder, which are then dead.
    """

    def decorate(rule: Rule) -> Rule:
        forward(*keys)(lambda ctx, op: rule(op, ctx.dense(op.operands[0])))

        @reverse(*keys)
        def transpose(ctx: Reverse, op: ir.Operation, *cotangents: Expr | None) -> None:
            placeholder = zeros_like(op.operands[0])
            pairs = zip(rule(op, placeholder), cotangents, strict=True)
            seeds = [(t, seed) for t, seed in pairs if t is not None and seed is not None]
            built = itertools.dropwhile(
                lambda other: other != placeholder.owner.operation, ops(defining_block(placeholder))
            )
            ctx.add(op.operands[0], ctx.through([*built], [placeholder], seeds).take(placeholder))

        return rule

    return decorate


def copy_onto(op: ir.Operation, results: Sequence[ir.Type], operands: Sequence[Expr]) -> list[Expr]:
    """Builds an op with the name and attributes of `op`, which has no regions."""
    return exprs(create(op.name, results, operands, **attributes(op)).results)


def batch_elementwise(ctx: Batch, op: ir.Operation) -> list[Expr] | None:
    """The batch rule of an op that works on scalars, and on tensors element by element."""
    if len(op.regions) or not len(op.results):
        return None
    model = op.results[0]
    if any(isinstance(value.type, ir.VectorType) for value in (model, *op.operands)):
        return None
    ins = []
    for operand in op.operands:
        copy = ctx[operand]
        axes = range(1, 1 + types.rank(operand.type))
        ins.append(Access(copy, [0, *axes] if ctx.is_batched(operand) else axes))
    widest = next(a for a in ins if len(set(a.indices) - {0}) == types.rank(model.type))
    sizes = [ctx.size, *shape(widest.value)[0 in widest.indices :]]
    elements = [types.element(result.type) for result in op.results]
    outs = [Access.whole(empty(sizes, element)) for element in elements]
    return generic(sizes, ins, outs, lambda args: copy_onto(op, elements, args[: len(ins)]))
