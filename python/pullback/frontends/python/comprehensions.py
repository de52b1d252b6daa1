"""Comprehensions and generator expressions, and the builtins that reduce an iterable."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from types import CellType
from typing import Any

import numpy as np

from pullback.frontends.python import lists, natives
from pullback.frontends.python.branches import branch, choose, decided
from pullback.frontends.python.calls import callee
from pullback.frontends.python.constants import folded
from pullback.frontends.python.items import as_key
from pullback.frontends.python.iteration import iterate, looped_callee
from pullback.frontends.python.kinds import run_of
from pullback.frontends.python.loops import for_loop
from pullback.frontends.python.operators import binary, negation, truth
from pullback.frontends.python.session import is_watching, session
from pullback.frontends.python.slots import MISSING, NOTHING, Variables, VariableSlot, no_variables
from pullback.frontends.python.stand_ins import stand_in
from pullback.frontends.python.syntax import hook
from pullback.trace import sizes
from pullback.trace.dispatch import direct
from pullback.trace.dtypes import is_float
from pullback.trace.integers import polynomial
from pullback.trace.tracer import Tracer, is_weak

Consumer = Callable[[Any], None]


@hook
class Comprehension(Iterator[Any]):
    """Each of the `clauses` is its iterable's function, what binds an item, and then its tests."""

    def __init__(
        self, first: Any, clauses: Any, value: Callable[[], Any], variables: Variables
    ) -> None:
        self._first, self._clauses, self._value, self._variables = first, clauses, value, variables
        self.items: Iterator[Any] | None = None  # once Python has begun to take them
        session().bear(self)

    def __next__(self) -> Any:
        self.items = self.items or self._lazily(0, self._first)
        return next(self.items)

    def _lazily(self, depth: int, iterable: Any) -> Iterator[Any]:
        _, bind, *tests = self._clauses[depth]
        for item in iterate(iterable):
            bind(item)
            if not all(decided(test()) for test in tests):
                continue
            if depth + 1 == len(self._clauses):
                yield self._value()
            else:
                yield from self._lazily(depth + 1, self._clauses[depth + 1][0]())

    def run(self, consume: Consumer, state: list[VariableSlot], going: VariableSlot | None) -> None:
        """All of it, as loops. `consume` may assign the `state`."""
        natives.consuming(self)
        variables, self.items = self._variables.adding(*state), iter(())

        def loop(depth: int, iterable: Any) -> None:
            _, bind, *tests = self._clauses[depth]

            def passing(tests: list[Any]) -> None:
                if tests:
                    branch(tests[0](), partial(passing, tests[1:]), None, variables)
                elif depth + 1 == len(self._clauses):
                    consume(self._value())
                else:
                    loop(depth + 1, self._clauses[depth + 1][0]())

            def trip(item: Any) -> None:
                bind(item)
                passing(tests)

            for_loop(iterable, trip, variables, going)

        loop(0, self._first)


def for_each(
    iterable: Any, consume: Consumer, *state: VariableSlot, going: VariableSlot | None = None
) -> None:
    kept = [*state, going] if going else [*state]
    if isinstance(iterable, Comprehension) and iterable.items is None:
        iterable.run(consume, kept, going)
    else:
        for_loop(iterable, consume, no_variables().adding(*kept), going)


def _holding(value: Any) -> VariableSlot:
    return VariableSlot(CellType(value), ".value")


@hook
def collected(kind: str, items: Comprehension) -> Any:
    if kind == "GeneratorExp":
        return items
    if kind == "ListComp":
        return _list(items)
    if kind == "SetComp":
        return session().bear({*map(as_key, items)})
    return session().bear({as_key(key): value for key, value in items})


@hook
def extend(items: list[Any], more: Any) -> None:
    more = lists.item(more, slice(None)) if more is items else more
    if type(more) in (list, tuple) and lists.is_plain([*more]):
        for item in more:
            lists.append(items, item)
    else:
        for_each(more, partial(lists.append, items))


@stand_in(list)
def _list(iterable: Any = (), /) -> list[Any]:
    if type(iterable) is list:
        return lists.item(iterable, slice(None))  # type: ignore[no-any-return]
    items: list[Any] = session().bear([])
    if isinstance(iterable, range):
        items += iterable
    else:
        extend(items, iterable)
    return items


@stand_in(tuple)
def _tuple(iterable: Any = (), /) -> tuple[Any, ...]:
    return iterable if type(iterable) is tuple else (*iterate(iterable),)


def _as_floats(iterable: Any) -> Tracer | None:
    """The items as the rows of one array, if they are floats that are stacked already."""
    stacked = direct(iterable)
    if isinstance(iterable, list) and run_of(items := lists.read(iterable)):
        stacked = len(run_of(items).buffers) == 1 and lists.as_array(items)  # type: ignore[union-attr]
    is_floats = isinstance(stacked, Tracer) and stacked.ndim and is_float(stacked.dtype)
    return stacked if is_floats else None


def _fold(name: str, iterable: Any, start: Any) -> Any:
    total = _holding(start)
    for_each(iterable, lambda item: total.put(binary(name, total.get(), item)), total)
    return total.get()


@stand_in(sum)
def _sum(iterable: Any, /, start: Any = 0) -> Any:
    rows = _as_floats(iterable)
    if rows is not None and (rows.ndim == 1 or sizes.is_nonnegative(rows.shape[0] - 1)):
        return binary("Add", start, folded(np.sum(rows, axis=0)))
    return _fold("Add", iterable, start)


@stand_in(math.fsum)
def _exact_sum(iterable: Any, /) -> Any:
    """With what each addition loses added back, which is as exact unless the terms cancel."""
    total, lost = _holding(0.0), _holding(0.0)

    def add(item: Any) -> None:
        old, term = total.get(), callee(float)(item)
        total.put(new := old + term)
        lost.put(lost.get() + ((old - (new - (share := new - old))) + (term - share)))

    for_each(iterable, add, total, lost)
    if not isinstance(total.get(), Tracer) and type(iterable) in (list, tuple):
        return math.fsum(iterate(iterable))
    return choose(truth(lost.get() == lost.get()), total.get() + lost.get(), total.get())


@stand_in(math.prod)
def _product(iterable: Any, /, *, start: Any = 1) -> Any:
    return _fold("Mult", iterable, start)


def _search(stop_at: bool, iterable: Any, /) -> Any:
    going = _holding(True)
    for_each(
        iterable, lambda x: going.put(negation(truth(x)) if stop_at else truth(x)), going=going
    )
    return negation(truth(going.get())) if stop_at else going.get()


stand_in(any)(partial(_search, True))
stand_in(all)(partial(_search, False))


def _extreme(function: Any, *args: Any, key: Any = None, default: Any = MISSING) -> Any:
    """The first item that none is beyond, which is Python's rule for ties and NaN too."""
    if args[1:] and key is None and all(is_weak(x) and polynomial(x) for x in args):
        first, *others = args
        for other in others:
            first = (sizes.larger if function is max else sizes.smaller)(first, other)
        return first
    best, score, is_found = _holding(NOTHING), _holding(NOTHING), _holding(False)

    def compare(item: Any) -> None:
        value = callee(key)(item) if key else item
        beats = partial(binary, "Gt" if function is max else "Lt", value, score.get())
        wins = branch(truth(is_found.get()), lambda: truth(beats()), lambda: True)
        score.put(choose(wins, value, score.get()))
        best.put(choose(wins, item, best.get()) if key else score.get())
        is_found.put(True)

    if args[1:]:
        for item in args:
            compare(item)
    else:
        for_each(args[0], compare, best, score, is_found)
    otherwise = partial(function, ()) if default is MISSING else lambda: default
    return branch(truth(is_found.get()), best.get, otherwise)


stand_in(max)(partial(_extreme, max))
stand_in(min)(partial(_extreme, min))


@stand_in(np.vectorize)
def _vectorize(pyfunc: Any, otypes: Any = None, **options: Any) -> Any:
    if options:
        return natives.call_pure(np.vectorize, pyfunc, otypes, **options)

    def apply(*args: Any) -> Any:
        if not is_watching():  # as a callback
            return np.vectorize(pyfunc, otypes)(*args)
        arrays, results = callee(np.broadcast_arrays)(*args), session().bear([])
        elements = looped_callee(zip)(*(array.ravel() for array in arrays))
        for_each(elements, lambda given: lists.append(results, callee(pyfunc)(*given)))
        return callee(np.array)(results, otypes and otypes[0]).reshape(arrays[0].shape)

    return apply
