"""Splits a scalar recurrence from the costly functions around it, which can then be raised.

A likelihood takes a logarithm at each step of a filter, but no later step needs it. So one loop
runs the filter and keeps its states, and a second takes their logarithms, a vector at a time.
"""

from collections.abc import Collection, Iterable

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.traits import Trait
from pullback.dialect.value import Value
from pullback.passes.builders import tensors
from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Loop, Values, repeat
from pullback.passes.ir.expr import Expr
from pullback.passes.ir.walk import captures, ops, producer, users

_MIN_TRIPS, _MAX_PASSED = 64, 4
_COSTLY = Trait("math.exp math.expm1 math.log math.log1p math.tanh math.erf math.sin math.cos")


def split_recurrence(op: ir.Operation) -> Values | None:
    """For a loop of scalar code, without inner loops."""
    loop = Loop(op)
    trips, contents = loop.static_trip_count(), ops(loop.body)[:-1]
    varying = _dependents(contents, loop.body.arguments)
    costly = [inner for inner in contents if inner.name in _COSTLY and inner in varying]
    if not costly or (trips is not None and trips < _MIN_TRIPS) or not _walks_a_tensor(loop):
        return None
    states = [slot for slot in range(len(loop.carries)) if not _only_collects(loop, slot)]
    if not states:
        return None
    chained = _dependents(contents, [loop.carries[slot] for slot in states])
    # Costly inputs go ahead of the recurrence, and costly outputs behind it.
    if inputs := [inner for inner in costly if inner not in chained]:
        return _split(loop, [], _sources(loop, [inner.result for inner in inputs]))
    checks = [inner.operands[0] for inner in contents if inner.name in traits.CHECK]
    early = _sources(loop, [loop.yielded[slot] for slot in states])
    for needed in (_sources(loop, [check]) for check in checks):
        early |= needed if early.issuperset(needed.intersection(costly)) else set()
    return None if early.issuperset(costly) else _split(loop, states, early)


def _walks_a_tensor(loop: Loop) -> bool:
    """A tensor with an element for each trip then takes no more memory than there is already."""
    reads = (op for op in ops(loop.body) if op.name == "tensor.extract")
    return any(loop.is_fresh(index) for op in reads for index in op.operands[1:])


def _only_collects(loop: Loop, slot: int) -> bool:
    """Whether a carry is a running sum or an output, which nothing in the loop reads."""
    value: Value = loop.carries[slot]
    while len(readers := users(value)) == 1 and readers[0].block == loop.body:
        if value == loop.yielded[slot]:
            return True
        (op,) = readers
        adds = op.name == "arith.addf" or (op.name == "arith.subf" and op.operands[0] == value)
        if not adds and not (op.name == "tensor.insert" and op.operands[1] == value):
            break
        value = op.result
    return False


def _dependents(contents: Iterable[ir.Operation], values: Iterable[Value]) -> set[ir.Operation]:
    reached, found = set(values), set()
    for op in contents:
        if not reached.isdisjoint(captures([op])):
            found.add(op)
            reached.update(op.results)
    return found


def _sources(loop: Loop, values: Iterable[Value]) -> set[ir.Operation]:
    """The ops of the body that these are computed by."""
    pending, found = list(values), set[ir.Operation]()
    while pending:
        op = producer(pending.pop())
        if op is not None and op.block == loop.body and op not in found:
            found.add(op)
            pending += captures([op])
    return found


def _split(loop: Loop, slots: Collection[int], early: set[ir.Operation]) -> Values | None:
    """Runs the `early` ops and those carries in one loop, and all else in a second."""
    contents, others = ops(loop.body)[:-1], [k for k in range(len(loop.carries)) if k not in slots]
    seeds = [loop.carries[slot] for slot in slots] + [x.result for x in early if x.name in _COSTLY]
    # The second loop is given these, and computes any other value again.
    unique = {*seeds, *(x for op in early & _dependents(contents, seeds) for x in op.results)}
    checks = {x for x in contents if x.name in traits.CHECK and producer(x.operands[0]) in early}
    late = [op for op in contents if op not in checks and unique.isdisjoint(op.results)]
    needed = dict.fromkeys([*captures(late), *(loop.yielded[slot] for slot in others)])
    passed = [value for value in needed if value in unique]
    if len(passed) > _MAX_PASSED or any(types.is_tensor(value.type) for value in passed):
        return None
    trips = loop.trip_count()

    def run(
        trip: Expr, own: Collection[int], carries: Values, body: list[ir.Operation], copies: Mapping
    ) -> list[Expr]:
        copies[loop.induction] = loop.induction_at(trip)
        copies.bind([loop.carries[slot] for slot in own], carries).clone_all(body)
        return copies.all([loop.yielded[slot] for slot in own])

    def first(trip: Expr, carries: list[Expr]) -> Values:
        body, copies = [op for op in contents if op in early or op in checks], Mapping()
        states = run(trip, slots, carries[: len(slots)], body, copies)
        pairs = zip(copies.all(passed), carries[len(slots) :], strict=True)
        return [*states, *(tensors.insert(value, stack, [trip]) for value, stack in pairs)]

    empty = [tensors.empty([trips], value.type) for value in passed]
    finals = repeat(trips, [*(loop.inits[slot] for slot in slots), *empty], first)

    def second(trip: Expr, carries: list[Expr]) -> Values:
        kept = [tensors.extract(stack, [trip]) for stack in finals[len(slots) :]]
        return run(trip, others, carries, late, Mapping().bind(passed, kept))

    results = dict(zip(slots, finals, strict=False))
    results.update(zip(others, repeat(trips, [loop.inits[k] for k in others], second), strict=True))
    return [results[slot] for slot in range(len(loop.carries))]
