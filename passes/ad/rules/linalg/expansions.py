"""Rewrites the linalg ops that the general rules do not cover."""

from mlir import ir

from pullback.passes.ad.engine.prepare import Expansion
from pullback.passes.ad.engine.registry import expansion
from pullback.passes.ad.rules.linalg.kinds import classify
from pullback.passes.ad.rules.linalg.replay import read_at
from pullback.passes.analysis.structured import Structured
from pullback.passes.builders import tensors
from pullback.passes.builders.generics import evaluate, generic, loop_index
from pullback.passes.ir.access import Index, fixed
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Values, loop_nest
from pullback.passes.ir.expr import Expr


@expansion("linalg.generic")
def sequentialize(ctx: Expansion, operation: ir.Operation) -> Values | None:
    """Runs a product, or any other combiner, as loops around a map. Nothing is divided out."""
    op = Structured(operation)
    if ctx.mode is None or all(
        kind or not ctx.is_active(result)
        for kind, result in zip(classify(op), op.results, strict=True)
    ):
        return None
    reduced = sorted({loop for out in op.outs for loop in op.reduced(out)})
    if len(reduced) == op.loops or any(not out.loops.isdisjoint(reduced) for out in op.outs):
        return _as_scalar_loops(op)
    return _as_loops_around_a_map(op, reduced)


def _as_scalar_loops(op: Structured) -> Values:
    def step(position: list[Expr], outputs: list[Expr]) -> Values:
        outs = [out.on(output) for out, output in zip(op.outs, outputs, strict=True)]
        mapping = Mapping()
        op.replay(mapping, [read_at(a, position) for a in (*op.ins, *outs)], position.__getitem__)
        return [
            tensors.insert(value, out.value, [evaluate(index, position) for index in out.indices])
            for value, out in zip(mapping.all(op.yielded), outs, strict=True)
        ]

    return loop_nest(op.sizes(), [out.value for out in op.outs], step)


def _as_loops_around_a_map(op: Structured, reduced: list[int]) -> Values:
    sizes = op.sizes()
    inner = [loop for loop in range(op.loops) if loop not in reduced]
    renumbered: list[Index] = [inner.index(d) if d in inner else fixed() for d in range(op.loops)]

    def step(outer: list[Expr], outputs: list[Expr]) -> Values:
        def body(accumulators: list[Expr]) -> Values:
            position = [
                loop_index(inner.index(d)) if d in inner else outer[reduced.index(d)]
                for d in range(op.loops)
            ]
            mapping = Mapping()
            elements = [read_at(access, position) for access in op.ins]
            op.replay(mapping, [*elements, *accumulators], position.__getitem__)
            return mapping.all(op.yielded)

        outs = [
            o.on(v).substitute(renumbered, len(inner))
            for o, v in zip(op.outs, outputs, strict=True)
        ]
        return generic([sizes[loop] for loop in inner], [], outs, body)

    return loop_nest([sizes[loop] for loop in reduced], [out.value for out in op.outs], step)
