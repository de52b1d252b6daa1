"""Calling code that is not rewritten, with arguments that it can understand."""

import functools
import inspect
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from pullback.frontends.python import lists
from pullback.frontends.python.changes import acting_now
from pullback.frontends.python.constants import (
    ATOMS,
    as_python,
    fields_of,
    folded,
    is_constant,
    is_record,
    is_traceable,
    made,
    rebuilt,
    traced_array,
)
from pullback.frontends.python.kinds import run_of
from pullback.frontends.python.libraries import Origin, origin_of
from pullback.frontends.python.session import Retreat, is_watching, retreat, session
from pullback.frontends.python.templates import Text, reachable
from pullback.frontends.python.world import children_of
from pullback.runtime.arrays import as_array
from pullback.trace.dispatch import Indirect, cells_in
from pullback.trace.graph import bits, current_scope
from pullback.trace.recording import add_equation
from pullback.trace.tracer import Tracer
from pullback.trace.values import constant_value, value_of

GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator)


def is_users_function(value: Any) -> bool:
    if isinstance(value, MethodType | functools.partial):
        return True
    return callable(value) and not isinstance(value, type) and origin_of(value) is Origin.USER


def consuming(iterator: Any) -> None:
    """Comes before an iterator is advanced."""
    trace = session()
    if trace.world.is_foreign(iterator):
        trace.commit_to(f"advancing a {type(iterator).__name__} from outside the function")
    trace.changing(iterator)


def looking_into(value: Any) -> None:
    """Comes before a library reads an object that is neither an array nor a container."""
    trace = session()
    if isinstance(value, Iterator):
        consuming(value)
    elif isinstance(value, GENERATORS):
        if id(value) in trace.streams or not trace.is_born(value):
            trace.commit_to("a library that is given a random generator")
        trace.changing(value)
    elif trace.world.is_foreign(value):
        trace.world.watch(value)


def expanded(value: Any, look: Callable[[Any], None] | None = None) -> Any:
    """`value` with plain lists at every depth. `look` sees each other object in it."""
    seen: set[int] = set()

    def visit(item: Any) -> Any:
        if isinstance(item, (Tracer, *ATOMS)) or id(item) in seen:
            return item
        seen.add(id(item))
        if isinstance(item, tuple):
            return rebuilt(item, [*map(visit, item)])
        if isinstance(item, list):
            items = [*map(visit, plain := lists.expand(item))]
            return plain if all(a is b for a, b in zip(plain, items, strict=True)) else items
        if isinstance(item, dict) or (is_record(item) and session().is_born(item)):
            for child in [*(item if isinstance(item, dict) else fields_of(item)).values()]:
                visit(child)
        elif look:
            look(item)
        return item

    return visit(value)


def for_numpy(value: Any) -> Any:
    """An argument in which a list of stacked items is one array."""
    if isinstance(value, (Tracer, *ATOMS)):
        return value
    if isinstance(value, list):
        if run_of(value := lists.read(value)):
            value = lists.as_array(value)
        return value if isinstance(value, Tracer) else [*map(for_numpy, value)]
    if isinstance(value, tuple):
        return rebuilt(value, [*map(for_numpy, value)])
    if type(value) is dict:
        return {key: for_numpy(item) for key, item in value.items()}
    return elements_of(value) if is_captured_tensor(value) else expanded(value, looking_into)


def is_captured_tensor(value: Any) -> bool:
    """Whether it is another library's array, such as PyTorch's, from outside the trace."""
    is_tensor = hasattr(type(value), "__dlpack__") and not isinstance(value, np.ndarray)
    return is_tensor and is_watching() and bool(session().world.is_foreign(value))


def elements_of(tensor: Any) -> Any:
    """The traced array for what such a one holds at each call."""
    world = session().world
    source = world.guards.step(world.source_of(tensor), "as_array({})", as_array, as_array(tensor))
    return world.imported(source)


class NotConstant(Exception):
    """An argument depends on data."""


class Evaluation:
    """A call on the values of traced arrays. Only those that `accepts` passes have one."""

    def __init__(self, accepts: Callable[[Tracer], bool] = is_constant) -> None:
        self._accepts = accepts
        self._arrays: dict[int, tuple[Tracer, Any]] = {}
        self._copies = False

    def plain(self, value: Any) -> Any:
        if isinstance(value, ATOMS):
            return value
        if isinstance(value, Tracer):
            if not self._accepts(value):
                raise NotConstant
            return self._value(value)
        if isinstance(value, tuple):
            return rebuilt(value, [*map(self.plain, value)])
        if type(value) is list:
            return [*map(self.plain, value)]
        if type(value) is dict:
            return {key: self.plain(item) for key, item in value.items()}
        if isinstance(value, slice):
            return slice(*map(self.plain, (value.start, value.stop, value.step)))
        inside: dict[int, Any] = {}
        reachable(value, inside)
        if any(isinstance(item, Tracer | Indirect | Text) for item in inside.values()):
            raise NotConstant
        return value

    def plain_or_retreat(self, value: Any, use: str) -> Any:
        try:
            return self.plain(expanded(value))
        except NotConstant:
            retreat(f"{use} needs the value of a traced array")

    def _value(self, tracer: Tracer) -> Any:
        array: Any = constant_value(tracer.node)
        if tracer.is_scalar:
            return as_python(tracer, array)
        fresh = array.copy() if self._copies else array
        return self._arrays.setdefault(id(tracer), (tracer, fresh))[1]

    def call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Raises `NotConstant`, before it calls anything, if an argument has no value."""
        given, named = self.plain((args, kwargs))
        try:
            return function(*given, **named)
        except (ValueError, TypeError) as error:
            if self._copies or not any(word in str(error) for word in ("read-only", "writ")):
                raise
        self.allow_writes()
        try:
            return self.call(function, args, kwargs)
        finally:
            self.write_back()

    def allow_writes(self) -> None:
        self._copies, self._arrays = True, {}

    def write_back(self) -> None:
        for tracer, array in self._arrays.values():
            old: Any = constant_value(tracer.node)
            if not np.array_equal(bits(array), bits(old)):
                tracer[...] = array

    def has_views(self, result: Any) -> bool:
        """Whether a result shares memory with an argument, without being that one."""
        arrays = [array for _, array in self._arrays.values()]
        found = result if isinstance(result, tuple | list) else [result]
        views = (x for x in found if is_traceable(x) and all(x is not a for a in arrays))
        return any(np.may_share_memory(view, array) for view in views for array in arrays)

    def traced(self, result: Any) -> Any:
        """The result as rewritten code holds it."""
        if not is_traceable(result):
            if type(result) in (tuple, list):
                result = type(result)(map(self.traced, result))
            return made(result)
        for tracer, array in self._arrays.values():
            if result is array:
                return tracer
            if np.may_share_memory(result, array):
                view = traced_array(result).viewing(tracer)
                view.frozen = "a view that cannot be traced; write to a .copy() of it"
                return view
        return traced_array(result)


def surfaced(compute: Callable[[], Any]) -> Any:
    """Inside `try`, makes sure that a failure to compute something is noticed, used or not."""
    trace, equations = session(), current_scope().equations
    first, result = len(equations), compute()
    arrays = cells_in(result) if trace.catching else []
    try:
        unknown: list[Any] = [array for array in arrays if value_of(array.node) is None]
    except Exception:
        for equation in equations[first:]:  # the function has seen this error, once and for all
            equation.has_effects = False
        raise
    for array in unknown:
        add_equation(lambda _: None, [array], [], has_effects=True)
    return result


def has_value(tracer: Tracer) -> bool:
    return not tracer.labels and constant_value(tracer.node) is not None


def call_opaque(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls what may do anything. It gets the values of the arrays that have no derivative."""
    name = getattr(function, "__qualname__", type(function).__name__)
    evaluation = Evaluation(has_value)
    evaluation.allow_writes()

    def given(value: Any) -> Any:
        if isinstance(value, tuple):
            return rebuilt(value, [*map(given, value)])
        if isinstance(value, Tracer) and has_value(value):
            return evaluation.plain(value)
        return expanded(value)

    session().commit_to(f"`{name}`")
    args, kwargs = given(args), {key: given(value) for key, value in kwargs.items()}
    with acting_now(f"`{name}`"):
        result = function(*args, **kwargs)
    evaluation.write_back()
    return evaluation.traced(result)


def call_pure(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls what only looks at its arguments, and passes traced arrays along."""
    try:
        args, kwargs = expanded((args, kwargs), looking_into)
    except Retreat:
        if not session().eager:
            raise
        return call_opaque(function, *args, **kwargs)
    return made(function(*args, **kwargs))


def call_ours(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = expanded((args, kwargs))
    return owned(folded(function(*args, **kwargs)))


def owned(value: Any) -> Any:
    """Notes that the containers in a value that Pullback has built are this trace's."""
    trace = session()
    if isinstance(value, (Tracer, *ATOMS)) or trace.is_born(value) or trace.world.source_of(value):
        return value
    if isinstance(value, tuple | list | dict) or is_record(value):
        if not isinstance(value, tuple):
            trace.bear(value)
        for child in children_of(value).values():
            owned(child)
    return value


def call_changing(holder: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls what changes `holder` in place, and nothing else."""
    trace = session()
    if not trace.is_born(holder) and not isinstance(holder, list | dict):
        return call_opaque(function, *args, **kwargs)
    trace.changing(holder)
    if isinstance(holder, list):
        lists.expand(holder)
    return function(*args, **kwargs)


@functools.lru_cache(maxsize=1024)
def takes_a_seed(function: FunctionType) -> bool:
    """Whether a library's function draws random numbers, as its parameters tell."""
    try:
        names = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False
    return function.__name__ == "rvs" or any(x in names for x in ("rng", "seed", "random_state"))
