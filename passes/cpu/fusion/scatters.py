"""Turning a loop that writes a few elements of each row into a map, which can be fused.

The adjoint of picking one logit per row is such a loop. As a map it is a comparison per element,
where the loop needs a whole tensor of zeros in memory.
"""

from collections.abc import Collection, Sequence

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.analysis.extents import Extent, estimate
from pullback.passes.cpu import tuning
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Formula, Source
from pullback.passes.cpu.formulas.reading import MAX_DEPTH, Reader, is_scalar_op, scalar
from pullback.passes.cpu.formulas.rewriting import mover, reachable, rewriter
from pullback.passes.cpu.fusion.definitions import Definitions, is_tiny, points
from pullback.passes.ir import types
from pullback.passes.ir.control import Loop
from pullback.passes.ir.walk import constant_value, ops


def absorb_scatter(
    known: Definitions, op: ir.Operation, init: Value, dead: Collection[Value]
) -> bool:
    """Defines the result of a loop from `init`, whose fused body still holds `dead` values."""
    if (found := _perfect_nest(op, dead)) is None:
        return False
    loops, (*contents, insert) = found
    carry, shape = loops[-1].carries[0], known.extents.shape(init)
    reader = Reader([], lambda source, indices: nodes.load(Source(source), indices))
    reader.known.update((loop.induction, nodes.loop(d)) for d, loop in enumerate(loops))
    old, places = scalar(carry), []
    for inner in [*contents, insert]:
        if inner is insert or (inner.name == "tensor.extract" and inner.operands[0] == carry):
            places.append([*map(reader.node, list(inner.operands)[-len(shape) :])])
            reader.known[inner.result] = old
        elif any(operand == loop.carries[0] for operand in inner.operands for loop in loops):
            return False
        else:
            reader.read(inner)
    place, trips = places[-1], [known.extents.canonical(loop.stop) for loop in loops]
    rows = {
        index.data: axis
        for axis, index in enumerate(place)
        if index.kind == nodes.LOOP and trips[index.data] == shape[axis]
    }
    rest = [d for d in range(len(loops)) if d not in rows]
    repeats = [trips[d] for d in rest]
    if not rows or any(other != place for other in places) or not is_tiny(repeats):
        return False
    if estimate(repeats) > tuning.SHORT_REDUCTION or any(old in reachable([i]) for i in place):
        return False
    value, checks = reader.node(insert.operands[0]), reader.checks
    if any(old in reachable([condition]) for condition, _ in checks):
        return False

    def element(at: Sequence[Formula]) -> Formula:
        state = known.read(init, at)
        for point in points(repeats):
            positions = {d: at[axis] for d, axis in rows.items()}
            move = mover(positions | dict(zip(rest, map(nodes.index, point), strict=True)))
            updated = rewriter({old: state}, lambda _: True)(move(value))
            for condition, message in checks:
                updated = nodes.guard(updated, move(condition), message)
            for axis in set(range(len(shape))) - set(rows.values()):
                hit = _equal(at[axis], move(place[axis]), shape[axis], value.type)
                updated = nodes.operation("arith.select", value.type, [hit, updated, state])
            state = updated
        return state

    known.define(op, op.result, shape, element)
    return True


def _perfect_nest(
    op: ir.Operation, dead: Collection[Value]
) -> tuple[list[Loop], list[ir.Operation]] | None:
    """Nested loops that carry one tensor, and their scalar ops. The last inserts into it."""
    loops: list[Loop] = []
    contents: list[ir.Operation] = []
    while op.name == "scf.for" and len(op.results) == 1:
        loop = Loop(op)
        counts = (constant_value(loop.start), constant_value(loop.stride)) == (0, 1)
        live = [x for x in ops(loop.body)[:-1] if not any(result in dead for result in x.results)]
        if not counts or loop.stop.type != types.index() or not live:
            return None
        if list(live[-1].results) != loop.yielded or not all(map(is_scalar_op, live[:-1])):
            return None
        if loops and (loop.inits[0] != loops[-1].carries[0] or constant_value(loop.stop) is None):
            return None
        loops.append(loop)
        *earlier, op = live
        contents += earlier
    is_insert = op.name == "tensor.insert" and op.operands[1] == loops[-1].carries[0]
    fits = is_insert and len(op.operands) > 2 and len(contents) < MAX_DEPTH
    return (loops, [*contents, op]) if fits else None


def _equal(a: Formula, b: Formula, size: Extent, element: ir.Type) -> Formula:
    """Compares positions along an axis, in lanes as narrow as the elements where that is exact."""
    if isinstance(size, int) and size < 2**31 and types.width(element) <= 32:
        a, b = (nodes.operation("arith.index_cast", types.integer(32), [x]) for x in (a, b))
    return nodes.compare("eq", a, b)
