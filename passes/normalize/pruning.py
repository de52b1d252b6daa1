"""Removing the operands and results that a `linalg.generic` does not need."""

from collections.abc import Sequence

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.analysis.structured import Structured
from pullback.passes.builders.generics import generic_op
from pullback.passes.ir.control import Values
from pullback.passes.ir.expr import Expr, Size, exprs
from pullback.passes.ir.walk import before, captures, is_used, ops, producer


def prune(
    op: ir.Operation, results: Sequence[int], sizes: Sequence[Size] | None = None
) -> list[Expr]:
    """Cuts a generic down to what `results` and its assertions need, and returns those results.

    A loop that loses its bound gets a bare shape from `sizes`, so no data is kept alive for it.
    """
    old = Structured(op)
    outs, needed, contents = _slice(old, results)
    ins = [k for k in range(len(old.ins)) if old.arguments[k] in needed]
    kept = ins + [len(old.ins) + k for k in outs]
    if _is_minimal(old, kept):
        return [old.results[k] for k in results]

    def move(arguments: list[Expr]) -> Values:
        for k, argument in zip(kept, arguments, strict=True):
            old.arguments[k].replace_all_uses_with(argument)
        values = old.yielded
        for nested in contents:
            ir.InsertionPoint.current.block.append(nested)
        return [values[k] for k in outs]

    with before(op):
        sizes = old.sizes() if sizes is None else sizes
        new = generic_op(sizes, [old.ins[k] for k in ins], [old.outs[k] for k in outs], move)
    for k, result in zip(outs, new.results, strict=True):
        old.results[k].replace_all_uses_with(result)
    op.erase()
    return [Expr(new.results[outs.index(k)]) for k in results]


def prune_unused(op: ir.Operation) -> bool:
    """Prunes a generic to the results that are used, and says whether that changed it."""
    results = exprs(op.results)
    used = [k for k, result in enumerate(results) if is_used(result)]
    return bool(used) and prune(op, used) != [results[k] for k in used]


def _slice(
    op: Structured, results: Sequence[int]
) -> tuple[list[int], set[Value], list[ir.Operation]]:
    """The outputs, values and ops of the body that `results` depend on."""
    outs, contents, yielded = set(results), ops(op.body)[:-1], op.yielded
    while True:
        needed: set[Value] = {yielded[k] for k in outs}
        kept = []
        for nested in reversed(contents):
            plain = nested.name in traits.PURE and not len(nested.regions)
            if not plain or any(result in needed for result in nested.results):
                needed.update(captures([nested]) if len(nested.regions) else nested.operands)
                kept.append(nested)
        read = {k for k, accumulator in enumerate(op.accumulators) if accumulator in needed}
        if read <= outs:
            return sorted(outs), needed, kept[::-1]
        outs |= read


def _is_minimal(op: Structured, kept: Sequence[int]) -> bool:
    """Whether every other operand is a bare shape that a loop needs for its bound."""
    bounded = {loop for k in kept for loop in op.operands[k].bare}
    return all(
        k < len(op.ins) and producer(access.value, "tensor.empty") and not access.bare <= bounded
        for k, access in enumerate(op.operands)
        if k not in kept
    )
