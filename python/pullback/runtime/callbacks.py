"""Python callables that compiled code may call, by number."""

import heapq
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_int64, c_ssize_t, c_void_p, py_object
from functools import lru_cache
from typing import Any

import numpy as np

from pullback.dialect.capi import c_function
from pullback.dialect.errors import BadType, Unsupported
from pullback.runtime.arrays import Array, conform, view
from pullback.runtime.signature import ArrayType

MISSING = -1  # an id that no callback has
_registered: "weakref.WeakValueDictionary[int, Registration]" = weakref.WeakValueDictionary()
_freed: list[int] = []
_unused = itertools.count()
_bytes_at = c_function("PyBytes_FromStringAndSize", py_object, c_void_p, c_ssize_t)


class Registration:
    """Registers `function` until this object dies, so keep it with the code that names its id.

    The function gets a copy of each input, and returns one array for each result.
    """

    def __init__(self, function: Callable[..., Sequence[Any] | None]) -> None:
        self.function = function
        # The lowest free id, so that tracing again gives the same IR. Each step is atomic.
        try:
            self.id = heapq.heappop(_freed)
        except IndexError:
            self.id = next(_unused)
        _registered[self.id] = self
        weakref.finalize(self, heapq.heappush, _freed, self.id).atexit = False


def answer(request: int) -> None:
    """Makes the call that compiled code has described at this address."""
    id, inputs, results = _parse(_bytes_at(request, c_int64.from_address(request).value))
    if (callback := _registered.get(id)) is None:
        raise Unsupported(
            "the code calls a hook or callback that it does not have, since IR holds no Python; "
            "call or pickle the function that the IR came from"
        )
    values = callback.function(*[array.copy() for array in inputs]) or ()
    if len(values) != len(results):
        raise BadType(f"a callback must return {len(results)} arrays, got {len(values)}")
    for value, (type, result, what) in zip(values, results, strict=True):
        is_exact = value.__class__ is np.ndarray and value.shape == result.shape
        is_exact = is_exact and value.dtype == result.dtype
        result[...] = value if is_exact else conform(value, type, what)


@lru_cache(maxsize=256)  # a loop asks again and again, about the same memory
def _parse(request: bytes) -> tuple[int, list[Array], list[tuple[ArrayType, Array, str]]]:
    words = iter(memoryview(request).cast("q"))
    _, id, input_count, result_count = itertools.islice(words, 4)
    inputs = [_read(words)[1] for _ in range(input_count)]
    return id, inputs, [(*_read(words), f"result {k} of a callback") for k in range(result_count)]


def _read(words: Iterator[int]) -> tuple[ArrayType, Array]:
    element, rank, address = itertools.islice(words, 3)
    shape = tuple(itertools.islice(words, rank))
    type = ArrayType(element.to_bytes(8, "little").rstrip(b"\0").decode(), shape)
    return type, view(address, shape, type.dtype)
