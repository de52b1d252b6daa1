"""One attempt to trace a function: how it goes about that, and what it has found so far."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

from pullback.compiler.limits import LimitExceeded, Limits
from pullback.compiler.measurement import Tier
from pullback.dialect import errors
from pullback.dialect.errors import NotTraceable, Place, user_place
from pullback.frontends.python.slots import Contents, Elements, Slot, Variables, no_variables
from pullback.frontends.python.syntax import hook
from pullback.trace.graph import Scope, current_scope
from pullback.trace.nesting import Inner
from pullback.trace.sizes import require
from pullback.trace.staging import Staging
from pullback.trace.state import state
from pullback.trace.tracer import Tracer
from pullback.trace.values import run_checks

FEW_TRIPS = 4
_DEEPEST = 40  # regions inside one another, which only recursion comes to

# What is ours, and not an error that the plain function would raise.
_LIMITATIONS = (
    *(errors.NeedsValue, errors.Unsupported, errors.BadWrite, errors.NoAttribute),
    *(errors.EscapedTracer, errors.GuardFailed, LimitExceeded),
)


@hook
class Retreat(BaseException):
    """Gives up compiling something, for a `reason`. A user's `except Exception` lets it pass."""

    def __init__(self, reason: Exception) -> None:
        super().__init__(reason)
        self.reason = reason


class Unmerged(NotTraceable):
    """Two paths leave values in a variable that no one type of compiled code can hold."""


class Opaque(NotTraceable):
    """Code has effects that a trace cannot see or put off."""


class TooDeep(NotTraceable, RecursionError):
    """Only values could end a recursion."""


def reason_of(error: BaseException) -> Any:
    if not isinstance(error, Retreat):
        return error
    return error.reason.with_traceback(error.reason.__traceback__ or error.__traceback__)


def is_limitation(error: BaseException) -> bool:
    names_tracer = isinstance(error, TypeError | AttributeError) and "Tracer" in str(error)
    return names_tracer or isinstance(error, (Retreat, *_LIMITATIONS))


@dataclass(frozen=True)
class Approach:
    """How to trace. An attempt that fails is followed by one with a more cautious plan."""

    eager: bool = False  # for one call, with its values
    snapshot: bool = False  # for `lower`: the world outside is taken as it is now
    freezes: bool = False  # captured arrays are constants, and so is what is computed from them
    defers: bool = True  # draws and output may be left to the compiled code
    patience: float = FEW_TRIPS  # a loop with no more trips is unrolled
    varying: frozenset[Any] = frozenset()  # the captured numbers that are passed at each call
    cause: str = ""  # why an earlier plan with less patience failed
    checkpoints: int = 0  # the levels of loops that save memory, since their tapes did not fit
    room: int = 2**16  # elements set aside for a list whose length has no known bound

    @property
    def unrolls_whiles(self) -> bool:
        return self.patience > FEW_TRIPS


class Session(Staging):
    def __init__(self, plan: Approach) -> None:
        super().__init__(eager=plan.eager)
        self.plan, self.limits = plan, Limits.current()
        self.stands_alone = plan.snapshot
        self.world: Any = None  # a `world.World`
        self.has_deferred = False  # compiled code will draw or print
        self.has_texts = False  # a string waits for values
        self.is_irreversible = False  # something has happened that no other attempt could undo
        self.catching = 0  # how many `try` statements are around here
        self.catches = False  # whether any was
        self.fewest_trips: float | None = None  # of a compiled loop
        self.unrolled = 1  # the product of the trips of the unrolled loops around here
        self.trips_run = 0  # by Python, in all
        self.sealed: dict[int, Any] = {}  # containers that have a copy, by id
        self.streams: dict[int, Any] = {}  # our own generators that compiled code draws from
        self.raises: dict[str, Exception] = {}  # by the messages of their guards
        self._raises_ruled_out = 0
        self.is_straight = True  # no branch, loop or guard has been compiled
        self.cause = plan.cause
        self.stubborn: dict[Place | None, Exception] = {}  # the loops that had to be unrolled
        self.parameters_read: list[Callable[[], Any]] = []
        self.tiers: dict[tuple[Place | None, str, str], Tier] = {}
        self._births: dict[int, tuple[int, Any]] = {}
        self._unseen: tuple[str, int] | None = None  # a function, and the most equations after it

    def count_equation(self) -> None:
        super().count_equation()
        if self._unseen and self.recorded > self._unseen[1]:
            what = f"`{self._unseen[0]}` has no source to compile its loops from, so define it in "
            what += "a file or a notebook. Unrolled, it has too many steps"
            raise self.limits.refusal("unrolled_ops", what, user_place())

    @contextlib.contextmanager
    def without_source(self, name: str) -> Iterator[None]:
        """The loops of such a function cannot be told apart, so they count as one."""
        outer = self._unseen
        self._unseen = outer or (name, self.recorded + self.limits.unrolled_ops)
        try:
            yield
        finally:
            self._unseen = outer

    def note(self, construct: str, tier: str, reason: str = "") -> None:
        place = user_place()
        self.is_straight &= tier != "compiled"
        self.tiers.setdefault((place, construct, tier), Tier(place, construct, tier, reason))

    def is_few(self, trips: Any) -> bool:
        """Whether to unroll a loop, given those that are unrolled around it."""
        patience = self.plan.patience
        return bool(trips <= 1 or (trips <= patience and trips * self.unrolled <= patience**2))

    def compiled_loop(self, trips: float) -> None:
        """Notes a loop that a more patient plan could unroll."""
        self.fewest_trips = min(trips, self.fewest_trips or trips)

    @property
    def now(self) -> int:
        return len(self._births)

    def bear(self, value: Any) -> Any:
        """Notes that this trace has made a mutable object."""
        self._births.setdefault(id(value), (self.now, value))
        return value

    def bear_early(self, value: Any) -> Any:
        """The same for one that stands for an object from before the trace."""
        self._births.setdefault(id(value), (-1, value))
        return value

    def is_born(self, value: Any, since: int = -1) -> bool:
        return id(value) in self._births and self._births[id(value)][0] >= since

    def touch(self, slot: Slot) -> None:
        """Comes before each write."""
        if id(slot.holder) in self.sealed:
            raise Retreat(
                Unmerged(
                    f"this {type(slot.holder).__name__} may be another one as well, depending on "
                    "the path taken; write to a copy of it"
                )
            )
        region = innermost_region()
        if region and slot not in region.before and not self.is_born(slot.holder, region.start):
            region.before[slot] = slot.get()

    def write(self, slot: Slot, value: Any) -> None:
        if not isinstance(slot, Elements):
            self.touch(slot)
        slot.put(value)

    def changing(self, value: Any) -> None:
        """Comes before code that we do not see changes an object of this trace's."""
        if isinstance(value, list | dict):
            self.touch(Contents(value))
        elif (region := conditional_region()) and not self.is_born(value, region.start):
            message = f"compiled code cannot change a {type(value).__name__} from outside its"
            raise Retreat(Opaque(f"{message} {region.name}"))

    def commit_to(self, what: str) -> None:
        """Comes before an effect that cannot be undone or put off."""
        can_act = self.eager or self.plan.snapshot
        if conditional_region() or not can_act or self.has_deferred:
            raise Retreat(Opaque(f"{what} may have effects, which compiled code would not repeat"))
        self._raise_first()
        self.is_irreversible = True

    def may_act_now(self) -> bool:
        """Whether a draw or an output is made while tracing, and not by the compiled code."""
        is_wanted = self.plan.snapshot or not self.plan.defers or self.is_irreversible
        if may_act := is_wanted and not self.has_deferred and not conditional_region():
            self._raise_first()
        return may_act

    def _raise_first(self) -> None:
        """Python never comes to an effect if a compiled loop before it raises an exception."""
        if not self.eager or len(self.raises) == self._raises_ruled_out:
            return
        for scope in reversed([*current_scope().outwards()]):
            for equation in [x for x in scope.equations if x.bodies and x.has_effects]:
                try:
                    run_checks(equation)
                except errors.GuardFailed as error:
                    raise Retreat(error) from None
        self._raises_ruled_out = len(self.raises)

    def guard(self, condition: Any, message: str, error: Exception | None = None) -> None:
        """Leaves a call to a slower tier unless `condition` holds. Python then raises `error`."""
        if isinstance(condition, Tracer):
            require(condition, message, "guard")
            self.is_straight = False
            if error is not None:
                self.raises[message] = error
        elif not condition:
            raise Retreat(errors.NeedsValue(message))

    def assume(self, condition: Any, error: Exception) -> None:
        """Raises `error`, now or at run time, unless `condition` holds."""
        if condition is False:
            raise error
        where = f"{type(error).__name__} (number {len(self.raises) + 1})"
        self.guard(condition, f"this call takes a path that raises {where}", error)

    def unspoil(self, count: int) -> None:
        while len(self.spoiled) > count:
            self.spoiled.pop()._spoiled = False

    @contextlib.contextmanager
    def unspoiled(self, count: int) -> Iterator[None]:
        """Meanwhile the arrays are as they were when `count` had been spoiled."""
        later = [(cell, cell._spoiled) for cell in self.spoiled[count:]]
        self.unspoil(count)
        yield
        for cell, place in later:
            cell._spoiled = place
            self.spoiled.append(cell)

    @contextlib.contextmanager
    def tentatively(self) -> Iterator[None]:
        """If the block fails, what it has noted about the objects that stay is forgotten."""
        scope = current_scope()
        spoiled, sealed, equations = len(self.spoiled), len(self.sealed), len(scope.equations)
        kept = self.has_deferred, self.is_straight, self.fewest_trips, self.recorded
        tiers = dict(self.tiers)
        try:
            yield
        except BaseException:
            self.unspoil(spoiled)
            while len(self.sealed) > sealed:
                self.sealed.popitem()
            for equation in scope.equations[equations:]:  # a view may have cached its results
                equation.has_effects = False
            self.has_deferred, self.is_straight, self.fewest_trips, self.recorded = kept
            self.tiers = tiers
            raise


def session() -> Session:
    trace = current_scope().trace
    assert isinstance(trace, Session)
    return trace


def is_watching() -> bool:
    """Whether this thread is tracing, with rewritten code."""
    return state.scope is not None and isinstance(state.scope.trace, Session)


def retreat(message: str) -> NoReturn:
    raise Retreat(errors.NeedsValue(message))


class Region(Inner):
    """A scope that keeps what its code writes to older objects apart, in `after`.

    If it `is_conditional`, its code may run any number of times.
    """

    def __init__(
        self, name: str, variables: Variables | None = None, *, is_conditional: bool = True
    ) -> None:
        super().__init__(name)
        if sum(isinstance(scope, Region) for scope in self.outwards()) > _DEEPEST:
            raise TooDeep("a recursion ends on a traced value; write it as a loop")
        self.is_conditional = is_conditional
        self.start = session().now
        self.written = {}
        self.own: set[Slot] = {*(variables or no_variables()).all()}
        self.before: dict[Slot, Any] = {slot: slot.get() for slot in self.own}
        self.after: dict[Slot, Any] = {}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Traces into the region, where it left off. Outside, all is as it was before."""
        assert self.written is not None
        with self.entered():
            for slot, value in self.after.items():
                slot.put(value)
            try:
                yield
            finally:
                self.after = self.undo(forget=False)

    def undo(self, *, forget: bool = True) -> dict[Slot, Any]:
        """Takes back its writes, and gives what they were."""
        assert self.written is not None
        for cell, node in self.written.values():
            self.before.setdefault(Elements(cell), Tracer(node))
        after = {slot: slot.get() for slot in self.before}
        for slot, value in self.before.items():
            if isinstance(slot, Elements):
                slot.holder._node = value._node
            else:
                slot.put(value)
        if forget:
            self.before, self.written = {}, {}
        return after

    def shared_writes(self) -> list[Slot]:
        """What it has written, besides the variables of its own function."""
        return [slot for slot in self.before if slot not in self.own]

    def publish(self, slot: Slot, value: Any) -> None:
        """Makes one of its writes happen outside it."""
        if slot in self.own:  # any region around this one has those too
            slot.put(value)
        else:
            session().write(slot, value)


def _regions() -> Iterator[Region]:
    scope: Scope | None = state.scope
    while scope is not None:
        if isinstance(scope, Region):
            yield scope
        scope = scope.parent


def innermost_region() -> Region | None:
    return next(_regions(), None)


def conditional_region() -> Region | None:
    return next((region for region in _regions() if region.is_conditional), None)
