"""Iterables: as Python iterators, and as sequences that a traced counter can index."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pullback.frontends.python import lists, natives
from pullback.frontends.python.calls import callee
from pullback.frontends.python.constants import ATOMS, folded, known, made, needed
from pullback.frontends.python.items import item
from pullback.frontends.python.libraries import users_method
from pullback.frontends.python.session import session
from pullback.frontends.python.slots import MISSING
from pullback.frontends.python.stand_ins import stand_in
from pullback.frontends.python.syntax import hook
from pullback.trace import sizes
from pullback.trace.dispatch import direct
from pullback.trace.primitives import asarray
from pullback.trace.tracer import Size, Tracer

_MOST_LISTED = 10**7  # positions of combinations, which are a table


@dataclass(frozen=True)
class Indexed:
    """`at(position)` for each position from `lower` to `upper`.

    `plain` gives the same items, as Python does even if the `lists` behind them change meanwhile.
    """

    lower: Size
    upper: Size
    at: Callable[[Any], Any]
    plain: Callable[[], Iterator[Any]] | None = None
    lists: tuple[list[Any], ...] = ()

    @functools.cached_property
    def count(self) -> Size:
        return sizes.larger(self.upper - self.lower, 0)

    def nth(self, number: Size) -> Any:
        return self.at(
            number if isinstance(self.lower, int) and not self.lower else self.lower + number
        )

    def items(self) -> Iterator[Any]:
        if self.plain:
            return self.plain()
        bounds = (needed(x, "a loop that cannot be compiled") for x in (self.lower, self.upper))
        return map(self.at, range(*bounds))


class TracedRange(Indexed):
    """What `range` gives for a bound that is traced."""


@stand_in(range)
def _range(*given: Any) -> Any:
    if not any(isinstance(bound, Tracer) for bound in given):
        return range(*given)
    start, stop, step = map(
        sizes.as_position, (0, *given, 1) if len(given) == 1 else (*given, 1)[:3]
    )
    if all(isinstance(bound, int) for bound in (start, stop, step)):
        return range(start, stop, step)
    return TracedRange(*_progression(start, stop, step))


def _progression(start: Any, stop: Any, step: Any) -> tuple[Size, Size, Callable[[Any], Any]]:
    if isinstance(step, Tracer):
        session().assume(step != 0, ValueError("range() arg 3 must not be zero"))
    elif step == 0:
        raise ValueError("range() arg 3 must not be zero")
    elif step == 1:
        return start, stop, lambda position: position
    elif step == -1:
        return 0, start - stop, lambda k: start - k
    return 0, -((start - stop) // step), lambda k: start + k * step


def indexed(value: Any) -> Indexed | None:
    """None if only Python can iterate over it, or if it is too short for anything else."""
    value = direct(value)
    if isinstance(value, Indexed):
        return value
    if isinstance(value, range):
        fits = max(abs(value.start), abs(value.stop)) < 2**62
        return Indexed(*_progression(value.start, value.stop, value.step)) if fits else None
    if isinstance(value, Tracer):
        return (
            Indexed(0, known(value.shape[0]), functools.partial(item, value))
            if value.ndim
            else None
        )
    if type(value) not in (list, tuple):
        return None
    count = known(lists.length(value)) if isinstance(value, list) else len(value)
    if isinstance(count, int) and count <= lists.MANY_ITEMS:
        return None
    watched = (value,) if isinstance(value, list) else ()
    return Indexed(0, count, functools.partial(item, value), lambda: iterate(value), watched)


@hook
def iterate(value: Any) -> Iterator[Any]:
    """`iter(value)`."""
    value = direct(value)
    if isinstance(value, Indexed):
        return value.items()
    if isinstance(value, Tracer) and (rows := indexed(value)):
        return rows.items()
    if method := users_method(value, "__iter__"):
        value = callee(method)(value)
    elif (method := users_method(value, "__getitem__")) and not hasattr(value, "__iter__"):
        return _until(IndexError, map(functools.partial(callee(method), value), itertools.count()))
    if method := users_method(value, "__next__"):
        return iter(functools.partial(callee(method), value), MISSING)
    if isinstance(value, list):
        return iter(lists.expand(value))
    if isinstance(value, (*ATOMS, tuple, dict, Tracer)):
        return iter(value)  # type: ignore[arg-type]
    natives.looking_into(value)
    return map(session().world.adopt if session().world.is_foreign(value) else made, value)


def _until(error: type[Exception], items: Iterator[Any]) -> Iterator[Any]:
    try:
        yield from items
    except error:
        return


@hook
def unpacked(value: Any, pattern: Sequence[Any]) -> Any:
    """The items of `value`, nested as the targets of an assignment are."""
    if type(value) is not tuple:
        most = None if "*" in pattern else len(pattern) + 1
        value = tuple(itertools.islice(iterate(value), most))
    star = pattern.index("*") if "*" in pattern else None
    if len(value) != len(pattern) and (star is None or len(value) < len(pattern) - 1):
        return value  # for Python to refuse
    if star is not None:
        pattern = [*pattern[:star], *[None] * (len(value) - len(pattern) + 1), *pattern[star + 1 :]]
    pairs = zip(value, pattern, strict=True)
    return [unpacked(x, inner) if isinstance(inner, tuple) else x for x, inner in pairs]


# What a loop runs over, where that is a call: each gives None if its arguments cannot be indexed.
_IN_HEADERS: dict[object, Callable[..., Indexed | None]] = {}


@hook
def looped_callee(function: Any) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        rule = _IN_HEADERS.get(function) if isinstance(function, type) else None
        if rule and (found := rule(*args, **kwargs)):
            return found
        plain = (made(x.items()) if type(x) is Indexed else x for x in args)
        return callee(function)(*plain, **kwargs)

    return call


def _combined(
    parts: Sequence[Indexed], count: Size, at: Callable[[Any], Any], plain: Callable[..., Any]
) -> Indexed:
    watched = tuple(items for part in parts for items in part.lists)
    live = (lambda: plain(*(part.items() for part in parts))) if watched else None
    return Indexed(0, count, at, live, watched)


def _all_indexed(iterables: Sequence[Any]) -> list[Indexed]:
    """None at all, unless each is."""
    parts = [*map(indexed, iterables)]
    return [*filter(None, parts)] if all(parts) else []


def _zip(*iterables: Any, strict: bool = False) -> Indexed | None:
    if not (parts := _all_indexed(iterables)):
        return None
    counts = [part.count for part in parts]
    if strict and not all(sizes.same_size(count, counts[0]) for count in counts):
        return None
    count = functools.reduce(sizes.smaller, counts)
    return _combined(parts, count, lambda k: tuple(part.nth(k) for part in parts), zip)


def _enumerate(iterable: Any, start: Any = 0) -> Indexed | None:
    if (part := indexed(iterable)) is None:
        return None
    plain = functools.partial(enumerate, start=start)
    return _combined([part], part.count, lambda k: (start + k, part.nth(k)), plain)


def _reversed(sequence: Any) -> Indexed | None:
    if type(sequence) is Indexed or (part := indexed(sequence)) is None:
        return None
    count = part.count
    plain = (lambda: reversed(lists.expand(sequence))) if part.lists else None
    return Indexed(0, count, lambda k: part.nth(count - 1 - k), plain, part.lists)


def _product(*iterables: Any, repeat: int = 1) -> Indexed | None:
    if not (parts := _all_indexed(iterables) * repeat) or any(part.lists for part in parts):
        return None

    def at(position: Any) -> tuple[Any, ...]:
        numbers = []
        for part in reversed(parts[1:]):
            position, number = divmod(position, sizes.larger(part.count, 1))
            numbers.append(number)
        return tuple(map(Indexed.nth, parts, [position, *reversed(numbers)]))

    return Indexed(0, sizes.product(part.count for part in parts), at)


def _ndindex(*shape: Any) -> Indexed | None:
    return _product(*map(_range, shape[0] if [*map(type, shape)] == [tuple] else shape))


def _ndenumerate(array: Any) -> Indexed | None:
    if not isinstance(array, Tracer) or (positions := _ndindex(array.shape)) is None:
        return None
    return Indexed(0, positions.count, lambda k: (at := positions.at(k), item(array, at)))


def _selections(function: Any, iterable: Any, *args: Any, **kwargs: Any) -> Indexed | None:
    """For `combinations` and its kind: the same selections of positions, as a table."""
    if (part := indexed(iterable)) is None or part.lists or not isinstance(part.count, int):
        return None
    selections = function(range(part.count), *args, **kwargs)
    table = np.array([*itertools.islice(selections, _MOST_LISTED)])
    if not 0 < math.prod(table.shape) < _MOST_LISTED:
        return None
    positions, width = asarray(table), table.shape[1]

    def at(k: Any) -> tuple[Any, ...]:
        row = (folded(sizes.bounded(positions[k, j], part.count)) for j in range(width))
        return tuple(map(part.nth, row))

    return Indexed(0, len(table), at)


_IN_HEADERS |= {zip: _zip, enumerate: _enumerate, reversed: _reversed, itertools.product: _product}
_IN_HEADERS |= {np.ndindex: _ndindex, np.ndenumerate: _ndenumerate}
for _name in ("combinations", "combinations_with_replacement", "permutations", "pairwise"):
    _IN_HEADERS[getattr(itertools, _name)] = functools.partial(
        _selections, getattr(itertools, _name)
    )


def _lazy(function: Any, skipped: int = 0, count: int | None = None) -> None:
    """For a class of iterators. Its iterables follow `skipped` arguments, which are functions."""

    @stand_in(function)
    def construct(*args: Any, **kwargs: Any) -> Any:
        end = len(args) if count is None else skipped + count
        functions = (x and callee(x) for x in args[:skipped])
        return made(function(*functions, *map(iterate, args[skipped:end]), *args[end:], **kwargs))


_lazy(zip)
_lazy(map, skipped=1)
_lazy(filter, skipped=1)
_lazy(enumerate, count=1)


@stand_in(reversed)
def _backwards(sequence: Any) -> Any:
    found = _reversed(sequence)
    return made(found.items()) if found else natives.call_pure(reversed, sequence)


@stand_in(iter)
def _iter(value: Any, *sentinel: Any) -> Any:
    if sentinel:
        return made(iter(callee(value), *sentinel))
    is_own = isinstance(value, Iterator) and not users_method(value, "__iter__")
    return value if is_own else made(iterate(value))


@stand_in(next)
def _next(iterator: Any, *default: Any) -> Any:
    return next(iterate(iterator) if isinstance(iterator, Iterator) else iterator, *default)
