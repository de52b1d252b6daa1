"""Brings `scf.while` into a form that reverses as `scf.for` does."""

from mlir import ir

from pullback.dialect.controls import CheckpointLoop
from pullback.dialect.errors import Unsupported
from pullback.passes.ad.engine.prepare import Expansion
from pullback.passes.ad.engine.registry import Mode, expansion
from pullback.passes.analysis.effects import Effect
from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Values, repeat, rotated, while_loop
from pullback.passes.ir.expr import Expr, as_index, exprs
from pullback.passes.ir.walk import blocks, ops, position, yielded


class WhileLoop:
    """A view of a loop whose test passes its active carries on as they are, by result."""

    def __init__(self, op: ir.Operation) -> None:
        test, self.body = blocks(op)
        self.results, self.carries = exprs(op.results), exprs(self.body.arguments)
        self.inits = exprs(yielded(test)[1:])
        self.yielded = [*self.inits]
        for k, value in enumerate(self.yielded):
            if value in test.arguments:
                slot = position(value)
                self.inits[k], self.yielded[k] = exprs(
                    [op.operands[slot], yielded(self.body)[slot]]
                )


@expansion("scf.while")
def while_to_reverse(ctx: Expansion, op: ir.Operation) -> Values | None:
    if ctx.mode is not Mode.REVERSE:
        return None
    if any(nested.name == CheckpointLoop.name for block in blocks(op) for nested in ops(block)):
        return _count_and_replay(ctx, op)
    test = blocks(op)[0]
    passed = [x for x, y in zip(yielded(test)[1:], op.results, strict=True) if ctx.is_active(y)]
    passed += [
        x
        for x, y in zip(yielded(test)[1:], blocks(op)[1].arguments, strict=True)
        if ctx.is_active(y)
    ]
    if all(x in test.arguments and yielded(test).count(x) == 1 for x in passed):
        return None
    inits, step = rotated(op)
    return while_loop(inits, lambda carries: (carries[0], carries[1:]), step, [*op.results.types])


def _count_and_replay(ctx: Expansion, op: ir.Operation) -> Values:
    """Checkpoints are spaced by the number of iterations, so a first run finds that.

    Dead code elimination leaves of that run only what the test depends on.
    """
    if ctx.program.effects.within(op) is Effect.STATE:
        raise Unsupported.at(
            op,
            "cannot checkpoint a while loop with side effects, since it must run twice; "
            "remove its 'ad.checkpoint_loop'",
        )
    test, step = blocks(op)

    def counted_test(carries: list[Expr]) -> tuple[Expr, Values]:
        condition, *forwarded = Mapping().inline(test, carries[:-1])
        return condition, [*forwarded, carries[-1]]

    def iterate(_: Expr, carries: Values) -> Values:
        return Mapping().inline(step, Mapping().inline(test, carries)[1:])

    *_, count = while_loop(
        [*op.operands, as_index(0)],
        counted_test,
        lambda values: [*Mapping().inline(step, values[:-1]), values[-1] + 1],
        [*op.results.types, types.index()],
    )
    return Mapping().inline(test, repeat(count, list(op.operands), iterate))[1:]
