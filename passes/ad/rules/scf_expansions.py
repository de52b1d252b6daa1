"""Rewrites the `scf` ops that have no rules of their own as `scf.for` and plain blocks."""

from mlir import ir

from pullback.dialect.controls import Checkpoint, CheckpointLoop
from pullback.passes.ad.engine.prepare import Expansion
from pullback.passes.ad.engine.registry import Mode, expansion
from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Loop, Values, for_op, repeat
from pullback.passes.ir.expr import Expr, apply, as_index, maximum, minimum, sqrt
from pullback.passes.ir.functions import as_callee, call_through
from pullback.passes.ir.walk import body, ops
from pullback.passes.normalize.inline import outline
from pullback.passes.normalize.parallel_loops import in_order


@expansion("scf.for")
def loop_to_reverse(ctx: Expansion, op: ir.Operation) -> Values | None:
    if ctx.mode is not Mode.REVERSE:
        return None
    if any(nested.name == CheckpointLoop.name for nested in ops(body(op))):
        return _checkpoint_segments(ctx, Loop(op))
    return None


def _checkpoint_segments(ctx: Expansion, loop: Loop) -> Values:
    """Splits a loop into about sqrt(n) checkpointed calls of as many iterations."""
    count = as_index(loop.trip_count())
    length = maximum(sqrt(count.astype(types.f64())).astype(types.index()), 1)

    def step(iteration: Expr, carries: list[Expr]) -> Values:
        return Mapping().inline(loop.body, [loop.induction_at(iteration), *carries])

    def segment(number: Expr, carries: list[Expr]) -> Values:
        first = number * length
        inner = for_op((first, minimum(first + length, count), 1), carries, step)
        for marker in (o for o in ops(body(inner)) if o.name == CheckpointLoop.name):
            marker.erase()
        function, arguments = outline(inner, ctx.program.symbols, "segment")
        inner.erase()
        return call_through(Checkpoint(as_callee(function)), arguments)

    return repeat(apply("arith.ceildivui", count, length), loop.inits, segment)


@expansion("scf.execute_region")
def execute_region(ctx: Expansion, op: ir.Operation) -> Values:
    return Mapping().inline(body(op), [])


@expansion("scf.forall", "scf.parallel")
def parallel_loop(ctx: Expansion, op: ir.Operation) -> Values:
    return in_order(op)
