"""Families of ops for which one statement gives the rules of every mode."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence

from mlir import ir

from pullback.dialect.errors import InvalidIR
from pullback.dialect.masks import Kink
from pullback.dialect.value import Value
from pullback.passes.ad.engine.batch import Batch
from pullback.passes.ad.engine.derivative import Derivative
from pullback.passes.ad.engine.forward import Forward
from pullback.passes.ad.engine.poles import Care, mask_for, pole_of
from pullback.passes.ad.engine.registry import Key, Rule, forward, name_of, pure, reverse
from pullback.passes.ad.engine.reverse import Reverse
from pullback.passes.ad.engine.spaces import derivative_element, derivative_type
from pullback.passes.analysis.shapes import shape
from pullback.passes.builders.generics import generic
from pullback.passes.builders.masks import is_dead, is_live_zero
from pullback.passes.builders.tensors import empty, zeros_like
from pullback.passes.ir import types
from pullback.passes.ir.access import Access
from pullback.passes.ir.expr import Expr, create, emit, exprs, select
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
        @reverse(*keys)
        def pull(ctx: Reverse, op: ir.Operation, cotangent: Expr) -> None:
            point = _Slopes(ctx, op, rule)
            d = point.derivative(point.guarded_cotangent(cotangent), op.result)
            for operand, term in point.terms:
                if ctx.is_active(operand):
                    found = term(d)
                    as_it_is = found is d or ctx.is_signed(operand)
                    ctx.accumulate(operand, found.value if as_it_is else found.unsigned())

        @forward(*keys)
        def push(ctx: Forward, op: ir.Operation) -> list[Expr | None]:
            point = _Slopes(ctx, op, rule)
            parts = [
                term(point.derivative(point.guarded_tangent(tangent), operand)).value
                for operand, term in point.terms
                if (tangent := ctx.tangent(operand)) is not None
            ]
            return [functools.reduce(operator.add, parts) if parts else None]

        return rule

    return decorate


class _Slopes:
    """An elementwise op that is being differentiated."""

    def __init__(
        self, ctx: Reverse | Forward, op: ir.Operation, rule: Callable[..., Terms]
    ) -> None:
        self._ctx, self._op, self._care = ctx, op, ctx.cares.get(op.result, Care.NONE)
        given = exprs(op.operands)
        *self._operands, result = (
            x.astype(derivative_element(x)) for x in (*given, Expr(op.result))
        )
        terms = rule(*self._operands, result=result)
        if len(terms) != len(given):
            message = f"the rule for '{op.name}' returns {len(terms)} term(s) for {len(given)}"
            raise InvalidIR.at(
                op, f"{message} operand(s); return None where there is no derivative"
            )
        pairs = zip(given, terms, strict=True)
        self.terms = [(operand, term) for operand, term in pairs if term]
        widened = zip(self._operands, given, strict=True)
        self._fixed = {x for x, value in widened if self._care and value not in ctx.cares}

    def derivative(self, value: Expr, of: Value) -> Derivative:
        mask = mask_for(self._ctx.cares.get(of, Care.NONE)) if self._ctx.program.masked else None
        return Derivative(value, mask, self._fixed)

    def guarded_cotangent(self, d: Expr) -> Expr:
        """At a pole, a zero that is not dead becomes NaN."""
        if (at_pole := self._at_pole()) is None:
            return d
        is_lost = ~is_dead(d) if Care.NAN_FOR_INFINITY in self._care else is_live_zero(d)
        return self._marked(select(at_pole & is_lost, math.nan, d), at_pole & ~is_dead(d))

    def guarded_tangent(self, d: Expr) -> Expr:
        """At a pole that a zero may follow, the slope is NaN, which no such zero absorbs."""
        if (at_pole := self._at_pole()) is None:
            return d
        if Care.NAN_FOR_ZERO in self._care:
            d = select(at_pole, math.nan, d)
        elif Care.NAN_FOR_INFINITY in self._care:
            d = select(at_pole & d.ne(0), math.nan, d)
        return self._marked(d, at_pole)

    def _marked(self, d: Expr, at_pole: Expr) -> Expr:
        pole = pole_of(self._op, self._ctx.cares)
        if pole is None or Care.KINK not in self._care:
            return d
        return emit(Kink.name, d.type, [d, self._operands[pole.operand or 0], at_pole])

    def _at_pole(self) -> Expr | None:
        pole = pole_of(self._op, self._ctx.cares) if self._care else None
        return None if pole is None else Expr(pole.where(*self._operands))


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
    return copy_onto(op, [*map(derivative_type, op.results)], operands)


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
