"""What SciPy's solvers share: they run as they are, on a compiled function of the user's."""

import contextlib
import inspect
import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pullback.dialect.errors import BadValue, Error, NotTraceable
from pullback.frontends.python import natives
from pullback.frontends.python.calls import call, call_on_constants
from pullback.frontends.python.session import Retreat, session
from pullback.frontends.python.stand_ins import stand_in
from pullback.numpy.arguments import Traced, traced
from pullback.trace.dtypes import BOOL, FLOAT64, INT64
from pullback.trace.graph import Spec
from pullback.trace.table import name_of
from pullback.transforms.closures import Closure

Function = Callable[..., Any]

FLAG, COUNT, NUMBER = (Spec((), dtype) for dtype in (BOOL, INT64, FLOAT64))
SOLVERS: list[Function] = []
_BYTES_KEPT = 2**28


def solver(*originals: Function) -> Callable[[Function], Function]:
    """Registers `implementation(original, **given)`, which gets every argument by its name."""

    def register(implementation: Function) -> Function:
        SOLVERS.extend(originals)
        for original in originals:
            stand_in(original)(partial(_solve, implementation, original))
        return implementation

    return register


def _solve(implementation: Function, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    signature = inspect.signature(original)
    given = signature.bind(*natives.for_numpy(args), **natives.for_numpy(kwargs)).arguments
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            given.update(given.pop(name, {}))
    try:
        with session().tentatively():
            return natives.owned(implementation(original, **given))
    except NotTraceable as refusal:
        with contextlib.suppress(Error, Retreat, TypeError, ValueError, natives.NotConstant):
            return call_on_constants(original, args, kwargs)
        raise refusal from None


def refuse(original: Function, options: dict[str, Any], *names: str) -> None:
    for name in names:
        if options.pop(name, None):
            raise NotTraceable(f"{name_of(original)} cannot be traced with `{name}`; leave it out")


def as_tuple(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else () if args is None else (args,)


def closure(
    function: Function, like: list[Spec], args: Any, result: Spec, what: str, weak: int = 0
) -> Closure:
    """`function(*arrays, *args)`, with its result converted as a solver converts it."""

    def converted(*arrays: Any) -> Traced:
        found = traced(call(function, *arrays, *args), result.dtype)
        if (found.size == np.prod(result.shape, dtype=int)) is False:
            raise BadValue(f"{what} must return {result}, got {found.spec}")
        return found.reshape(result.shape).copied()

    return Closure(converted, like, what, weak)


def runnable(*closures: Closure | None) -> tuple[Function, list[Any]]:
    """`bind(*values)` gives the functions on ordinary arrays, from the values of these arrays."""
    parts = [(c.compiled(), len(c.captured)) if c else None for c in closures]
    return partial(_bound, parts), [x for c in closures if c for x in c.captured]


def _bound(parts: list[Any], *values: Any) -> list[Function | None]:
    rest = iter(values)

    def bound(run: Function, *captured: Any) -> Function:
        return lambda *arguments: run(*arguments, *captured)[0]

    return [part and bound(part[0].run, *itertools.islice(rest, part[1])) for part in parts]


class Kept:
    """What one callback computes for later ones, which hold its ticket. The oldest are dropped."""

    def __init__(self, compute: Function, weigh: Callable[[Any], int]) -> None:
        self._compute, self._weigh = compute, weigh
        self._found: OrderedDict[int, tuple[Any, int]] = OrderedDict()
        self._tickets, self._bytes, self._lock = itertools.count(), 0, threading.Lock()

    def issue(self, *arguments: Any) -> tuple[int, Any]:
        found = self._compute(*arguments)
        with self._lock:
            self._found[ticket := next(self._tickets)] = found, (size := self._weigh(found) + 2**16)
            self._bytes += size
            while self._bytes > _BYTES_KEPT and len(self._found) > 1:
                self._bytes -= self._found.popitem(last=False)[1][1]
        return ticket, found

    def redeem(self, ticket: int, *arguments: Any, last: bool = False) -> Any:
        """It is computed again from the same arguments if it has been dropped."""
        with self._lock:
            entry = self._found.pop(int(ticket), None) if last else self._found.get(int(ticket))
            self._bytes -= entry[1] if entry and last else 0
        return entry[0] if entry else self._compute(*arguments)
