"""`if` and its kin. On a traced condition, both arms are compiled."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from types import CellType
from typing import Any

import numpy as np

from pullback.dialect.errors import NeedsValue
from pullback.frontends.python.carries import Merge
from pullback.frontends.python.constants import is_number, needed
from pullback.frontends.python.kinds import Array, join, kind_of
from pullback.frontends.python.operators import binary, negation, truth
from pullback.frontends.python.session import Region, Retreat, Unmerged, is_limitation, session
from pullback.frontends.python.slots import NOTHING, Variables, VariableSlot, no_variables
from pullback.frontends.python.syntax import hook
from pullback.frontends.python.variables import bound
from pullback.passes.ir import control
from pullback.passes.ir.expr import Expr
from pullback.trace.emission import Emitter, conform, type_of
from pullback.trace.graph import Spec
from pullback.trace.primitives import record_many
from pullback.trace.tracer import Tracer

Arm = Callable[[], Any] | None


class _Raises(Exception):
    """One arm of a branch ends in an exception of the user's."""

    def __init__(self, error: Exception, when: bool) -> None:
        self.error, self.when = error, when


@hook
def branch(test: Any, then: Arm, otherwise: Arm, variables: Variables | None = None) -> Any:
    """Runs one arm, and gives what it returns. `test` is what `truth` gives."""
    if isinstance(test, Tracer):
        try:
            with session().tentatively():
                return _compiled(test, then, otherwise, variables or no_variables())
        except _Raises as raised:
            session().assume(negation(test) if raised.when else test, raised.error)
            test = not raised.when
    arm = then if test else otherwise
    return arm() if arm else None


def _compiled(test: Tracer, then: Arm, otherwise: Arm, variables: Variables) -> Any:
    result = VariableSlot(CellType(NOTHING), ".value")
    variables = variables.adding(result)
    regions = []
    for when, arm in ((True, then), (False, otherwise)):
        regions.append(region := Region("branch", variables))
        with _noting_errors(when), region.running():
            result.put(arm() if arm else None)
    merge = Merge(regions, variables)
    merge.publish(record_branch(test, regions, merge.outputs, merge.specs))
    session().note("branch", "compiled")
    return bound(result.get(), result.name)


@contextlib.contextmanager
def _noting_errors(when: bool) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_limitation(error):
            raise
        raise _Raises(error, when) from None


def record_branch(
    test: Tracer, arms: Sequence[Region], outputs: Sequence[Sequence[Tracer]], specs: list[Spec]
) -> list[Tracer]:
    def build(condition: Expr, *bodies: Emitter) -> list[Expr]:
        def arm(body: Emitter) -> Callable[[], list[Expr]]:
            return lambda: [conform(x, type_of(s)) for x, s in zip(body(), specs, strict=True)]

        return control.branch(condition, *map(arm, bodies))

    bodies = [arm.body(results) for arm, results in zip(arms, outputs, strict=True)]
    return record_many(build, test, *bodies, like=specs)


def choose(test: Any, a: Any, b: Any) -> Any:
    """`a if test else b`, with no branch where both are numbers."""
    if isinstance(test, Tracer) and all(is_number(x) or _is_scalar(x) for x in (a, b)):
        with contextlib.suppress(Unmerged):
            if isinstance(kind := join(kind_of(a), kind_of(b), trips=1), Array):
                chosen: Any = np.where(test, *kind.split(a), *kind.split(b))
                return kind.build(iter([Tracer(chosen.node)]))
    return branch(test, lambda: a, lambda: b)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, Tracer) and value.is_scalar


@hook
def provided(flag: Any, part: Arm, variables: Variables) -> None:
    branch(truth(flag), part, None, variables)


@hook
def both(first: Any, rest: Arm, variables: Variables | None = None) -> Any:
    return branch(truth(first), rest, lambda: first, variables)


@hook
def either(first: Any, rest: Arm, variables: Variables) -> Any:
    return branch(truth(first), lambda: first, rest, variables)


@hook
def chain(variables: Variables, name: str, a: Any, b: Any, *later: Any) -> Any:
    """`a < b < c`, where each of the `later` is an operator and a function for its operand."""
    if not later:
        return binary(name, a, b)
    (following, operand), *rest = later
    return both(
        binary(name, a, b), lambda: chain(variables, following, b, operand(), *rest), variables
    )


@hook
def decided(test: Any) -> bool:
    """For a branch that only Python can take, as in a generator."""
    return bool(needed(test, "a branch in a generator or a `match`"))


@hook
def assertion(test: Any, message: Callable[[], Any] | None = None) -> None:
    def fail() -> None:
        raise AssertionError(*[message()] if message else [])

    branch(test, None, fail)


@hook
@contextlib.contextmanager
def catching() -> Iterator[None]:
    """Around the body of a `try`, whose handlers must see only what the plain function's would."""
    trace = session()
    trace.catching, trace.catches = trace.catching + 1, True
    guards = len(trace.raises)
    try:
        yield
    except Exception as error:
        if is_limitation(error):
            raise Retreat(error) from None
        if len(trace.raises) > guards:
            raise Retreat(NeedsValue("which exception is caught depends on the values")) from None
        raise
    finally:
        trace.catching -= 1
