"""Python callables that compiled code may call, by number."""

import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_int64
from typing import Any

import numpy as np

from pullback.dialect.errors import BadType, Unsupported
from pullback.runtime.arrays import conform, view
from pullback.runtime.signature import ArrayType

MISSING = -1  # an id that no callback has
_registered: dict[int, "weakref.ref[Callback]"] = {}


class Callback:
    """Registers `function` until this object dies, so keep it with the code that names its id.

    The function gets a copy of each input, and returns one array for each result.
    """

    def __init__(self, function: Callable[..., Sequence[Any] | None]) -> None:
        self.function = function
        # The lowest free id, so that tracing again gives the same IR. `setdefault` is atomic.
        mine = weakref.ref(self)
        self.id = next(k for k in itertools.count() if _registered.setdefault(k, mine) is mine)
        weakref.finalize(self, _registered.pop, self.id).atexit = False


def answer(request: int) -> None:
    """Makes the call that compiled code has described at this address."""
    words = (c_int64.from_address(address).value for address in itertools.count(request, 8))
    id, input_count, result_count = itertools.islice(words, 3)
    inputs = [_read(words)[1].copy() for _ in range(input_count)]
    results = [_read(words) for _ in range(result_count)]
    callback = _registered[id]() if id in _registered else None
    if callback is None:
        raise Unsupported(
            "the code calls a hook that it does not have, since IR holds no Python; "
            "call or pickle the function that the IR came from"
        )
    returned = callback.function(*inputs)
    values = () if returned is None else returned
    if len(values) != len(results):
        raise BadType(f"a callback must return {len(results)} arrays, got {len(values)}")
    for position, (value, (type, result)) in enumerate(zip(values, results, strict=True)):
        result[...] = conform(value, type, f"result {position} of a callback")


def _read(words: Iterator[int]) -> tuple[ArrayType, np.ndarray[Any, Any]]:
    element, rank, address = itertools.islice(words, 3)
    shape = tuple(itertools.islice(words, rank))
    type = ArrayType(element.to_bytes(8, "little").rstrip(b"\0").decode(), shape)
    return type, view(address, shape, type.dtype)
