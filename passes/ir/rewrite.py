"""The one driver for rewrites that replace ops until none is left to replace."""

from collections.abc import Callable, Container

from mlir import ir

from pullback.passes.ir.control import Values
from pullback.passes.ir.walk import before, replace, walk

# Builds what stands for an op's results, at the insertion point; or returns None to leave it.
Pattern = Callable[[ir.Operation], Values | None]


def rewrite(
    root: ir.Operation,
    applies: Container[str] | Callable[[ir.Operation], bool],
    pattern: Pattern,
    after_round: Callable[[], None] = lambda: None,
) -> bool:
    """Tries `pattern` on the ops that have a name in `applies`, or that pass it as a test.

    An op is tried before those inside it. What a round builds is tried in the next, so there are
    as many rounds as patterns are nested. Says whether anything changed.
    """
    is_wanted = applies if callable(applies) else lambda op: op.name in applies
    rounds = 0
    while _round(root, is_wanted, pattern):
        rounds += 1
        after_round()
    return rounds > 0


def _round(root: ir.Operation, is_wanted: Callable[[ir.Operation], bool], pattern: Pattern) -> bool:
    changed, resume = False, 0
    for number, op in enumerate(walk(root)):
        if number < resume or not is_wanted(op):
            continue
        with before(op):
            values = pattern(op)
        if values is not None:
            changed, resume = True, number + len(walk(op))
            replace(op, values)
    return changed
