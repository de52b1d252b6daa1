"""Transposing the small operands of a short reduction, so that vectors run across its results.

Vectors along the terms end with a sum across lanes for each result, and for the distances from
points to centres in a few dimensions that is most of the work.
"""

from collections.abc import Sequence

from pullback.passes.analysis.extents import Extent, Extents, as_size, estimate
from pullback.passes.builders import tensors
from pullback.passes.cpu import tuning
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Formula, Has, Source
from pullback.passes.cpu.formulas.rewriting import loads, moved_to, rewriter
from pullback.passes.cpu.fusion.definitions import loops_over
from pullback.passes.cpu.fusion.generics import write_generic
from pullback.passes.ir.access import Access


def across_results(
    extents: Extents, space: Sequence[Extent], out: Access, values: list[Formula]
) -> list[Formula]:
    """The same `values`, from transposed copies if that makes every load follow `out`'s rows."""
    along = out.indices[-1] if out.indices else None
    terms = estimate(size for d, size in enumerate(space) if d not in out.loops)
    if (
        not isinstance(along, int)
        or terms > tuning.TRANSPOSE_MAX_TERMS
        or estimate([space[along]]) < tuning.TRANSPOSE_MIN_RESULTS
    ):
        return values

    def is_worth_copying(load: Formula) -> bool:
        reads = estimate(size for d, size in enumerate(space) if not load.moves_with(d))
        is_plain = all(index.kind == nodes.LOOP or index.is_constant for index in load.args)
        return is_plain and reads >= tuning.TRANSPOSE_MIN_READS

    strided = [load for load in loads(values) if any(i.moves_with(along) for i in load.args[:-1])]
    # What is read under a choice or behind a check may not exist everywhere.
    is_partial = any(value.has & (Has.CHOICE | Has.GUARD) for value in values)
    if is_partial or not all(map(is_worth_copying, strided)):
        return values
    copies = {load: _copy(extents, space, load, along) for load in strided}
    return [*map(rewriter(copies, lambda node: node.has & Has.LOAD), values)]


def _copy(extents: Extents, space: Sequence[Extent], load: Formula, last: int) -> Formula:
    """Stores `load` with an axis per loop that moves it, and `last` innermost."""
    loops = [*(d for d in range(len(space)) if load.moves_with(d) and d != last), last]
    shape = [space[d] for d in loops]
    axes = dict(zip(loops, loops_over(shape), strict=True))
    element = moved_to(load, [axes.get(d, nodes.index(0)) for d in range(len(space))])
    out = Access.whole(tensors.empty([*map(as_size, shape)], load.type))
    (copy,) = write_generic(extents, shape, [out], [element], {})
    return nodes.load(Source(copy), [*map(nodes.loop, loops)])
