"""Reverses `scf.while` by running it once to count its iterations, then again as `scf.for`.

Dead code elimination leaves of the first run only what the condition depends on.
"""

from collections.abc import Callable

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.errors import Unsupported
from pullback.dialect.traits import Trait
from pullback.passes.ad.engine.prepare import Expansion
from pullback.passes.ad.engine.registry import Mode, expansion
from pullback.passes.analysis.effects import Effect
from pullback.passes.builders import tensors
from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Values, repeat, while_loop
from pullback.passes.ir.expr import Expr, as_index, exprs
from pullback.passes.ir.surgery import hold, release, thread
from pullback.passes.ir.walk import before, blocks, ops, replace, walk

# Replaces a loop, given the values that are threaded through the nest; returns their new ones.
Visit = Callable[[ir.Operation, list[Expr]], tuple[Values, Values]]


@expansion("scf.while")
def count_and_replay(ctx: Expansion, op: ir.Operation) -> Values | None:
    if ctx.mode is not Mode.REVERSE:
        return None
    if ctx.program.effects.within(op) is Effect.STATE:
        raise Unsupported.at(
            op,
            "cannot reverse a while loop with side effects, since it must run twice; "
            "write it as a counted loop",
        )
    return _replay(op, _count(op)[1])


def count_ahead(ctx: Expansion, nest: ir.Operation) -> Values | None:
    """Counts the while loops of a nest that update a tensor, in an earlier run of the whole nest.

    Counting each where it stands would copy that tensor on every iteration around it.
    """
    if not _holds_updating_while(nest) or ctx.program.effects.within(nest) is Effect.STATE:
        return None

    def tally(op: ir.Operation, state: list[Expr]) -> tuple[Values, Values]:
        return Mapping().clone(op).results, [state[0] + 1]

    def record(op: ir.Operation, state: list[Expr]) -> tuple[Values, Values]:
        (results, count), (cursor, counts) = _count(op), state
        return results, [cursor + 1, tensors.insert(count.astype(counts.element), counts, [cursor])]

    def replay(op: ir.Operation, state: list[Expr]) -> tuple[Values, Values]:
        return _replay(op, as_index(tensors.extract(counts, state))), [state[0] + 1]

    zero = as_index(0)
    _, (total,) = _thread(nest, [zero], tally)
    empty = tensors.empty([total], types.integer(64))
    _, (_, counts) = _thread(nest, [zero, empty], record)
    return _thread(nest, [zero], replay)[0]


def _count(op: ir.Operation) -> tuple[Values, Expr]:
    """The results of a copy of the loop, and how many iterations it took."""
    test, step = blocks(op)

    def counted_test(carries: list[Expr]) -> tuple[Expr, Values]:
        condition, *forwarded = Mapping().inline(test, carries[:-1])
        return condition, [*forwarded, carries[-1]]

    *results, count = while_loop(
        [*op.operands, as_index(0)],
        counted_test,
        lambda values: [*Mapping().inline(step, values[:-1]), values[-1] + 1],
        [*(result.type for result in op.results), types.index()],
    )
    return results, count


def _replay(op: ir.Operation, count: Expr) -> Values:
    test, step = blocks(op)

    def iterate(_: Expr, carries: Values) -> Values:
        return Mapping().inline(step, Mapping().inline(test, carries)[1:])

    return Mapping().inline(test, repeat(count, list(op.operands), iterate))[1:]


def _holds_updating_while(op: ir.Operation) -> bool:
    if op.name == "scf.while":
        return any(nested.name in traits.UPDATE for nested in walk(op))
    if op.name not in traits.CONTROL_FLOW or not len(op.results):
        return False
    return any(_holds_updating_while(nested) for block in blocks(op) for nested in ops(block))


def _thread(nest: ir.Operation, state: list[Expr], visit: Visit) -> tuple[Values, list[Expr]]:
    """Copies a nest, with `state` passed through each such loop. Returns its results, and that."""

    def replaced(op: ir.Operation, state: list[Expr]) -> list[Expr]:
        with before(op):
            results, updated = visit(op, state)
        replace(op, results)
        return exprs(updated)

    copy = Mapping().clone(nest)
    results = hold(list(copy.results))
    state = thread(copy, state, _holds_updating_while, replaced, Trait("scf.for", traits.BRANCH))
    return release(results), state
