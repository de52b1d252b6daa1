"""Tracing a function for a call, and falling back on more cautious plans until one works."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from pullback.compiler.limits import LimitExceeded
from pullback.dialect.budget import MOST_LEVELS, TapeBudget
from pullback.dialect.errors import (
    BadWrite,
    Error,
    GuardFailed,
    NeedsValue,
    OutOfMemory,
    Unsupported,
)
from pullback.frontends.python import (  # noqa: F401  (each adds its hooks)
    comprehensions,
    conversions,
    draws,
    managers,
    output,
    sourceless,
)
from pullback.frontends.python.calls import call
from pullback.frontends.python.changes import OVERLAP, Changes
from pullback.frontends.python.guards import Route
from pullback.frontends.python.journal import CallJournal, journal
from pullback.frontends.python.lists import FULL
from pullback.frontends.python.session import Approach, Retreat, Session, is_limitation, reason_of
from pullback.frontends.python.templates import Filling, Text
from pullback.frontends.python.world import World
from pullback.runtime.nans import FoundNaN
from pullback.trace import trees
from pullback.trace.errors import blaming_the_caller
from pullback.trace.staging import symbol_for, with_values

T = TypeVar("T")
Arguments = tuple[tuple[Any, ...], Mapping[str, Any]]
_MOST_ROOM = 2**31


class Failure(Exception):
    """An attempt has ended with an `error`. It is `final` if Python would raise that too."""

    def __init__(
        self, error: Exception, following: Approach | None, *, final: bool = False
    ) -> None:
        self.error, self.following, self.final = error, following, final


class Overlap(BadWrite, GuardFailed):
    """Objects that were apart in the trace are not in this call."""


class Attempt:
    """A trace that has reached its end, with all that a call must do around the compiled code."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        traced: Callable[[Session], Any],
        plan: Approach,
    ) -> None:
        self.plan = plan
        with tracing(plan) as trace:
            args, kwargs = stand_ins(trace, arguments, traced(trace))
            result = call(function, *args, **kwargs)
            if any(isinstance(leaf, Text) for leaf in trees.flatten(result)[0]):
                raise NeedsValue(
                    "the result holds a string that shows a traced value; "
                    "return the value, and format it outside"
                )
            changes = None if plan.snapshot else Changes(trace.world)
            written = changes.template.leaves if changes else None
            self.staged = trace.finish(
                (result, written) if changes else result, symbol_for(function), _budget(trace)
            )
            self.values = [node.value for node in trace.root.parameters]
            self._find = changes and changes.finder(trace.parameters_read)
            self._write = changes and changes.writer()
        self.holds = trace.world.guards.test()
        self.changed_numbers = trace.world.guards.changed_numbers()
        self.tiers, self.raises = [*trace.tiers.values()], trace.raises
        self.is_pure = not changes and not trace.has_deferred
        self.catches, self._is_irreversible = trace.catches, trace.is_irreversible
        self._following = _following(trace, None)

    @staticmethod
    def holding(guards: Callable[[], bool] | None) -> bool:
        try:
            return guards is None or guards()
        except Exception:  # what a guard reads has gone
            return False

    def run(self, arguments: Arguments, values: Sequence[Any]) -> Any:
        """Raises a `Failure` if a slower plan may do better, before it has written anything."""
        objects = self._find(arguments) if self._find else ()
        if objects is None:
            raise Failure(Overlap(OVERLAP), None)
        try:
            result = self.staged(values)
        except Error as error:
            raise self.failure(error) from None
        if not self._write:
            return result
        self._write(Filling(result[1], objects))
        return result[0]

    def failure(self, error: Error) -> Exception:
        """What to raise for an error of the compiled code."""
        if isinstance(error, FoundNaN):
            return error
        if error.message == FULL and self.plan.room < _MOST_ROOM and not self._is_irreversible:
            return Failure(error, replace(self.plan, room=self.plan.room * 16))
        may_checkpoint = self.plan.checkpoints < MOST_LEVELS and not self._is_irreversible
        if isinstance(error, OutOfMemory) and may_checkpoint:
            return Failure(error, replace(self.plan, checkpoints=self.plan.checkpoints + 1))
        if isinstance(error, Unsupported) and self._following:  # a pass may do better unrolled
            return Failure(error, self._following)
        if not (isinstance(error, GuardFailed) or self.catches or self._write):
            return error
        return Failure(error, self._following if self.plan.eager else None)

    def foreseen(self, error: Exception) -> Exception | None:
        """The function's own exception, if an error of the compiled code stands for one."""
        is_guard = isinstance(error, GuardFailed) and not self.catches
        return self.raises.get(error.message) if is_guard else None  # type: ignore[attr-defined]


def _budget(trace: Session) -> TapeBudget:
    """Only an attempt that another can follow is held to the limit."""
    plan = trace.plan
    is_last = plan.snapshot or trace.is_irreversible or plan.checkpoints == MOST_LEVELS
    return TapeBudget(None if is_last else trace.limits.tape_bytes, plan.checkpoints)


def stand_ins(trace: Session, real: Arguments, traced: Arguments) -> Arguments:
    return trace.world.argument(Route("arguments", "arguments", real), traced)  # type: ignore[no-any-return]


@contextmanager
def tracing(plan: Approach) -> Iterator[Session]:
    """A trace with the world watched. Whatever ends it early comes out as a `Failure`."""
    with Session(plan).running() as trace:
        trace.world = World(trace)
        try:
            yield trace
        except (Exception, Retreat) as raised:
            error, following = reason_of(raised), _following(trace, reason_of(raised))
            if is_limitation(raised):
                raise Failure(error, following) from None
            # Which exception comes first, and what was written until then, may depend on values.
            is_plain = trace.is_straight and not (trace.has_deferred or trace.has_texts)
            is_last = trace.eager and following is None
            if (is_plain or is_last) and _has_written(trace):
                raise Failure(_revealed(error), None, final=True) from None
            raise Failure(error, following) from None


@contextmanager
def snapshot() -> Iterator[Session]:
    """A trace of Pullback's own code, which reads nothing outside and has no slower tier."""
    with CallJournal(), Session(Approach(snapshot=True)).running() as trace:
        trace.world = World(trace)
        yield trace


def _has_written(trace: Session) -> bool:
    """Makes the writes so far, and says whether none is left. That takes their values."""
    try:
        if (changes := Changes(trace.world)) and trace.eager:
            changes.write_now()
    except (Error, Retreat):
        return False
    return trace.eager or not changes


def _revealed(error: Exception) -> Exception:
    error.args = tuple(x.with_gaps() if isinstance(x, Text) else x for x in error.args)
    return error


def _following(trace: Session, error: Exception | None) -> Approach | None:
    """The next plan to try, among those for compiled code or those for one call."""
    plan = trace.plan
    cause = plan.cause or getattr(error, "message", "")
    if trace.is_irreversible or isinstance(error, LimitExceeded):
        return None
    if trace.world.passes_arrays and isinstance(error, NeedsValue | NotImplementedError):
        return replace(plan, freezes=True)
    if plan.eager and plan.defers and (trace.has_deferred or trace.has_texts):
        return replace(plan, defers=False)
    if trace.fewest_trips is not None and plan.patience < math.inf:
        patience = max(trace.fewest_trips, 8 * plan.patience)
        return replace(plan, patience=patience, cause=cause)
    return None


def settle(attempt: Callable[[Approach], T], plan: Approach) -> T:
    """The first attempt that works. Otherwise the `Failure` that tells most."""
    failures: list[Failure] = []
    while True:
        try:
            return attempt(plan)
        except Failure as failure:
            failures.append(failure)
            if failure.following is None:
                break
            journal().rewind()
            plan = failure.following
    last = failures[-1]
    is_own = not is_limitation(failures[0].error)
    raise failures[0] if is_own and isinstance(last.error, LimitExceeded) else last


def for_one_call(attempt: Callable[[Approach], T], *, defers: bool = True) -> T:
    """Settles on a plan that has the values of the arguments, or raises the error in its way."""
    try:
        with blaming_the_caller():
            try:
                return settle(attempt, Approach(eager=True, defers=defers))
            except Failure as failure:
                error = failure.error
            raise _revealed(error)
    finally:
        error = None  # type: ignore[assignment]  # or its traceback would be a cycle


def traced_for_one_call(arguments: Arguments, trace: Session) -> Arguments:
    args, kwargs = arguments
    named = dict(zip(kwargs, with_values(trace, kwargs.values()), strict=True))
    return tuple(with_values(trace, args)), named


def evaluate(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Traces `function` for this one call, and runs it. Machine code is reused by its IR."""
    arguments = tuple(args), dict(kwargs)

    def attempt(plan: Approach) -> Any:
        traced = Attempt(
            function, arguments, lambda trace: traced_for_one_call(arguments, trace), plan
        )
        try:
            return traced.run(arguments, traced.values)
        except Failure as failure:
            failure.error = traced.foreseen(failure.error) or failure.error
            raise

    return for_one_call(attempt)


def eagerly(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    with CallJournal():
        return evaluate(function, args, kwargs)
