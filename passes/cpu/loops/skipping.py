"""Running a nest only at the points where it changes something, when those are few."""

from collections.abc import Callable, Iterable, Mapping
from functools import reduce

from pullback.dialect.masks import Mask
from pullback.passes.builders.native.statements import unlikely
from pullback.passes.cpu import tuning
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Formula, Has
from pullback.passes.cpu.formulas.rewriting import loads, reachable
from pullback.passes.cpu.loops.nests import Body, write_nest
from pullback.passes.cpu.loops.spans import Span, add, each, remainder
from pullback.passes.cpu.loops.statements import Store, roots_of
from pullback.passes.cpu.loops.vectors import VectorWriter, across_lanes, vector_stride
from pullback.passes.ir import types
from pullback.passes.ir.control import Values, branch
from pullback.passes.ir.expr import Expr, Size

_TESTS_AT_ONCE = 8


def rare_change(body: Body, spans: Mapping[int, Span]) -> Formula | None:
    """A condition that seldom holds, and without which `body` leaves memory as it is."""
    if all(statement.gates for statement in body):
        gates = (gate for statement in body for gate in statement.gates)
        masks = filter(None, map(nodes.mask_of, reachable(roots_of(body))))
        is_signed = any(Mask.SIGNED_RESULT in mask for mask in masks)
        test = _any(_counts(gate, is_signed) for gate in gates)
        return None if all(map(test.moves_with, spans)) else test
    if not body[0].ordered or not spans or spans[last := max(spans)].typical < tuning.LONG_SEARCH:
        return None
    tests = [*map(_replaces, body[0].stores)]
    if None in tests or any(place.moves_with(last) for place in body[0].writes):
        return None
    test = _any(filter(None, tests))
    return test if all(map(test.moves_with, spans)) and _is_contiguous(test, last) else None


def _counts(gate: Formula, is_signed: bool) -> Formula:
    """Whether a term counts. In a signed sum, a live zero does."""
    if not is_signed:
        return nodes.compare("une", gate, nodes.number(0, gate.type))
    bits = types.integer(width := types.width(gate.type))
    dead = nodes.number(-(1 << width - 1), bits)
    return nodes.compare("ne", nodes.operation("arith.bitcast", bits, [gate]), dead)


def _any(tests: Iterable[Formula]) -> Formula:
    return reduce(
        lambda a, b: nodes.operation("arith.ori", types.boolean(), [a, b]), dict.fromkeys(tests)
    )


def _replaces(store: Store) -> Formula | None:
    """When a step of a search, such as an argmax, may replace what it has found."""
    value, old = store.value, store.replaced
    if value.has & (Has.GUARD | Has.CHOICE):
        return None
    if value.kind == "arith.select":
        return value.args[0] if value.args[2] is old else None
    predicate = {"arith.maximumf": "uge", "arith.minimumf": "ule"}.get(value.kind)
    if predicate is None or old not in value.args:
        return None
    return nodes.compare(predicate, value.args[value.args[0] is old], old)


def _is_contiguous(test: Formula, loop: int) -> bool:
    return all(vector_stride(load, loop) == 1 for load in loads([test]) if load.moves_with(loop))


def write_where(writer: VectorWriter, body: Body, spans: Mapping[int, Span], test: Formula) -> None:
    """Runs the loops that move `test` first, and the others only where it holds."""
    moving = [loop for loop in spans if test.moves_with(loop)]
    if not moving:
        _if_any(writer, test, lambda: write_nest(writer, body, spans))
        return
    rest = dict(spans)
    start, trips, *_ = rest.pop(loop := moving[0])

    def one_by_one(start: Size, trips: Size) -> None:
        each(start, trips, 1, lambda i: write_where(writer.at(loop, i, 1), body, rest, test))

    def by_block(i: Expr) -> None:
        _if_any(writer.at(loop, i, _TESTS_AT_ONCE), test, lambda: one_by_one(i, _TESTS_AT_ONCE))

    if len(moving) == 1 and _is_contiguous(test, loop):
        left_over = remainder(trips, _TESTS_AT_ONCE)
        each(start, whole := trips - left_over, _TESTS_AT_ONCE, by_block)
        start, trips = add(start, whole), left_over
    one_by_one(start, trips)


def _if_any(writer: VectorWriter, test: Formula, build: Callable[[], None]) -> None:
    def inside() -> Values:
        with writer.scope():
            build()
        return []

    branch(unlikely(across_lanes("arith.ori", writer(test))), inside)
