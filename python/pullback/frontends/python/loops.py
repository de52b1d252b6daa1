"""`for` and `while`. A loop is compiled if what it writes settles, and else unrolled."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import CellType
from typing import Any

from pullback.dialect.errors import NeedsValue, user_place
from pullback.frontends.python.branches import both, branch, decided
from pullback.frontends.python.carries import Carries
from pullback.frontends.python.iteration import Indexed, indexed, iterate
from pullback.frontends.python.kinds import FLAG
from pullback.frontends.python.operators import truth
from pullback.frontends.python.session import (
    Region,
    Retreat,
    Unmerged,
    conditional_region,
    reason_of,
    session,
)
from pullback.frontends.python.slots import Contents, Variables, VariableSlot, variable
from pullback.frontends.python.syntax import hook
from pullback.passes.analysis import shapes
from pullback.passes.ir import control, types
from pullback.passes.ir.expr import Expr, as_index
from pullback.passes.ir.slices import Slice, cast
from pullback.trace import sizes
from pullback.trace.dtypes import INT64
from pullback.trace.emission import Emitter, conform, indices, type_of
from pullback.trace.graph import Body, Spec
from pullback.trace.primitives import record_many
from pullback.trace.tracer import Tracer

_MOST_PASSES = 12  # over a body, before what it writes must have settled
_FOLDED_TRIPS = 256  # a loop of so few trips, on constant numbers alone, is left to Python
_PLAIN_TRIPS_PER_OP = 20  # a trip that adds no op still takes time


class _Foldable(Exception):
    """A loop needs no compiling."""


@hook
def for_loop(iterable: Any, body: Callable[[Any], None], variables: Variables, going: Any) -> None:
    """`going` has the variable that a `break` clears, if the body has one."""
    flag = variable(going) if callable(going) else going
    items, why = indexed(iterable), "it runs over a short list, or one item at a time"
    count: Any = items and items.count
    failure: Any = None
    if items is not None and (isinstance(count, Tracer) or not session().is_few(count)):
        failure = isinstance(count, int) and session().stubborn.get(user_place())
        failure = failure or _attempt(lambda: _compile_for(items, body, variables, flag))
        if failure is None:
            return
        if isinstance(count, Tracer):
            raise Retreat(failure)
        why = getattr(failure, "message", str(failure))
    elif items is not None:
        why = "it has few trips"
    with unrolling(count if flag is None else None, count, why) as tally:
        for item in iterate(iterable):
            still = flag is None or truth(flag.get())
            branch(still, lambda: body(item), None, variables)  # noqa: B023
            tally()
            still = flag is None or truth(flag.get())
            # The next item may be taken only if that has no effect.
            can_look_ahead = items is not None or isinstance(iterable, list | tuple)
            if still is False or not (can_look_ahead or decided(still)):
                break
    if failure and not conditional_region() and not isinstance(failure, _Foldable):
        session().stubborn[user_place()] = failure


@hook
def while_loop(
    test: Callable[[], Any], body: Callable[[], None], variables: Variables, going: Any
) -> None:
    def step() -> Any:
        """A trip, and whether another follows."""
        body()
        return truth(both(variable(going).get(), test, variables)) if going else test()

    trace, again, trips = session(), test(), 0
    # A loop that Python could run may be short. Under `jit`, a traced condition ends this at once.
    with unrolling(None, None, "it has few trips") as tally:
        while again is True and trace.is_few(trips + 1) and trace.plan.unrolls_whiles:
            again, trips = step(), trips + 1
            tally()
    if (
        again is False
        or (failure := _attempt(lambda: _compile_while(again, step, variables))) is None
    ):
        return
    with unrolling(None, None, getattr(failure, "message", str(failure))) as tally:
        while again is True:
            again = step()
            tally()
    if again is not False:
        raise Retreat(failure)


def _attempt(compile: Callable[[], None]) -> Exception | None:
    """Why a loop cannot be compiled. If so, nothing is left of the attempt."""
    trace = session()
    try:
        with trace.tentatively():
            compile()
    except (Exception, Retreat) as error:
        return reason_of(error)  # type: ignore[no-any-return]
    trace.note("loop", "compiled")
    return None


@contextmanager
def unrolling(certain: int | None, most: int | None, why: str) -> Iterator[Callable[[], None]]:
    """Yields what to call after each trip. That refuses a loop which is sure to grow too large."""
    trace, limits = session(), session().limits
    limit = limits.unrolled_ops
    outer, first, trips = trace.unrolled, trace.recorded, itertools.count(1)

    def tally() -> None:
        trip, added = next(trips), trace.recorded - first
        trace.trips_run += 1
        if trip == 1:
            trace.note("loop", "unrolled", why)
        # The first trips may be unlike the others, so they count for less.
        expected = max(added, added * (certain or 0) // (trip + 8)) if trip > 2 else added
        if expected > limit or trace.trips_run > limit * _PLAIN_TRIPS_PER_OP:
            what = f"this loop cannot be compiled: {trace.cause or why}. "
            what += f"Unrolled, it has some {max(expected, trace.trips_run):,} steps"
            raise limits.refusal("unrolled_ops", what, user_place())

    trace.unrolled *= most or 1
    try:
        yield tally
    finally:
        trace.unrolled = outer


def _settled(carries: Carries, trip: Callable[[Region], None]) -> tuple[Region, Body]:
    for _ in range(_MOST_PASSES):
        region = carries.region("loop")
        with region.running():
            trip(region)
        if (updated := carries.accept(region)) is not None:
            return region, region.body(updated)
    raise Unmerged("the types of its variables keep changing")


def _compile_for(
    items: Indexed, body: Callable[[Any], None], variables: Variables, going: VariableSlot | None
) -> None:
    trace, count = session(), items.count
    is_bounded = isinstance(count, int) and (going is None or count <= trace.plan.room)
    carries = Carries(variables, count if is_bounded else None)  # type: ignore[arg-type]
    if going is not None:
        carries.kinds[going] = FLAG
    values = sizes.counter(items.lower, items.upper)

    def trip(region: Region) -> None:
        counter = region.parameter(Spec((), INT64), weak=True)
        counter.node.polynomial = values
        carries.enter(region)
        if going is not None:
            going.put(True)
        body(items.at(counter))

    region, traced = _settled(carries, trip)
    if any(Contents(watched) in carries.kinds for watched in items.lists):
        raise NeedsValue("it changes the list that it runs over; run over a copy")
    specs, flag = carries.specs, None if going is None else carries.position(going)
    if isinstance(count, int):
        is_constant = not any(
            node.depends for node in (*traced.captures, *(x.node for x in carries.initial))
        )
        are_numbers = not any(spec.shape for spec in specs)
        if is_constant and are_numbers and not traced.is_ordered and count <= _FOLDED_TRIPS:
            raise _Foldable("it computes only constants")
        trace.compiled_loop(count)

    def build(body: Emitter, bounds: list[Any], inits: list[Expr]) -> Sequence[Any]:
        def step(i: Expr, old: list[Expr]) -> list[Expr]:
            return like_carries(body(i.astype(types.integer(64)), *old), old, specs)

        lower, upper = map(as_index, indices(bounds))
        inits = [conform(x, type_of(spec)) for x, spec in zip(inits, specs, strict=True)]
        if flag is None:
            return list(control.for_op([lower, upper, 1], inits, step).results)
        return control.while_loop(
            [*inits, lower],
            lambda old: (old[flag] & (old[-1] < upper), old),
            lambda old: [*step(old[-1], old[:-1]), old[-1] + 1],
        )[:-1]

    results = record_many(build, traced, [items.lower, items.upper], carries.initial, like=specs)
    runs = sizes.is_nonnegative(items.upper - items.lower - 1)
    carries.publish(region, results, count if going is None else None, runs=runs)


def _compile_while(first: Any, step: Callable[[], Any], variables: Variables) -> None:
    again = VariableSlot(CellType(first), ".again")
    carries = Carries(variables.adding(again))
    carries.kinds[again] = FLAG

    def trip(region: Region) -> None:
        carries.enter(region)
        again.put(step())

    region, traced = _settled(carries, trip)
    specs, flag = carries.specs, carries.position(again)

    def build(body: Emitter, inits: list[Expr]) -> list[Expr]:
        return control.while_loop(
            [conform(x, type_of(spec)) for x, spec in zip(inits, specs, strict=True)],
            lambda old: (old[flag], old),
            lambda old: like_carries(body(*old), old, specs),
        )

    if first is True:
        session().compiled_loop(math.inf)
    results = record_many(build, traced, carries.initial, like=specs)
    carries.publish(region, results, None, runs=first is True)


def like_carries(
    updated: Sequence[Expr], carries: Sequence[Expr], specs: Sequence[Spec]
) -> list[Expr]:
    """Makes it plain in the IR where no size changes, which the tapes of an adjoint rely on."""

    def keep(new: Expr, old: Expr, spec: Spec) -> Expr:
        if None in types.static_shape(old.type) and all(size is not None for size in spec.shape):
            wanted = shapes.shape(old)
            if not all(map(shapes.same_size, shapes.shape(new), wanted)):
                new = Slice.box([0] * old.rank, wanted).extract(new)
        return cast(new, old.type)

    return list(map(keep, updated, carries, specs))
