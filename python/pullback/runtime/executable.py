"""Calling machine code on arrays."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_int64, c_void_p
from typing import Any

import numpy as np

from pullback.passes.cpu.state import Field, Status
from pullback.runtime import states
from pullback.runtime.arrays import Array, conform, view
from pullback.runtime.errors import OutOfMemory, WrongType
from pullback.runtime.fast_call import fast_call
from pullback.runtime.linker import Library
from pullback.runtime.signature import ArrayType, Signature

Results = tuple[Any, ...]

# A function that is called this often is worth the native call path, which must be compiled.
_CALLS_UNTIL_HOT = 8
_Entry = ctypes.CFUNCTYPE(None, c_void_p, c_void_p)


def _decline(*arguments: object) -> None:
    return None


class Executable:
    """A compiled function. A call takes anything array-like, and returns a tuple.

    `fast(*arguments)` is the same call in native code. It takes only arguments of exactly the
    types and dtypes of an earlier call, and for any others does nothing and returns None.
    """

    def __init__(self, name: str, signature: Signature, library: Library, entry: int) -> None:
        self.name, self.signature = name, signature
        self.fast: Callable[..., Results | None] = _decline
        self._library, self._entry = library, entry
        self._slow_calls = 0

    def __call__(self, *arguments: object) -> Results:
        results = self.fast(*arguments)
        return self.convert_and_call(arguments) if results is None else results

    def convert_and_call(self, arguments: Sequence[object]) -> Results:
        inputs, outputs = self.signature
        if len(arguments) != len(inputs):
            raise WrongType(
                f"@{self.name} takes {len(inputs)} argument{'s' * (len(inputs) != 1)}, "
                f"got {len(arguments)}; its type is {self.signature}"
            )
        arrays = [
            conform(argument, type, f"argument {position} of @{self.name}")
            for position, (argument, type) in enumerate(zip(arguments, inputs, strict=True))
        ]
        self._slow_calls += 1
        if self._slow_calls % _CALLS_UNTIL_HOT == 0:
            self.fast = (
                fast_call(self._entry, self.signature, arguments, self._library) or self.fast
            )
        results = self._run(arrays)
        return tuple(r[()] if t.is_scalar else r for r, t in zip(results, outputs, strict=True))

    def _run(self, arrays: list[Array]) -> list[Array]:
        inputs, outputs = self.signature
        known = [self._allocate(type, type.shape) for type in outputs if None not in type.shape]
        words = []
        for array, type in zip(arrays, inputs, strict=True):
            words += [array.ctypes.data, *(array.shape[axis] for axis in type.dynamic_axes)]
        words += [result.ctypes.data for result in known]
        slots = (c_int64 * (len(words) + sum(1 + len(type.shape) for type in outputs)))(*words)
        state = states.borrow()
        try:
            _Entry(self._entry)(state, slots)
            state.raise_if_failed()
            given, written = iter(known), iter(slots[len(words) :])
            return [self._fetch(t, written) if None in t.shape else next(given) for t in outputs]
        finally:
            state[Field.STATUS] = Status.OK
            states.idle.append(state)

    def _fetch(self, type: ArrayType, slots: Iterator[int]) -> Array:
        """A copy of a result that the function has left in the state's memory."""
        address = next(slots)
        shape = tuple(next(slots) if size is None else size for size in type.shape)
        result = self._allocate(type, shape)
        result[...] = view(address, shape, result.dtype)
        return result

    def _allocate(self, type: ArrayType, shape: Any) -> Array:
        dtype = type.dtype
        try:
            return np.empty(shape, dtype)
        except (MemoryError, ValueError):
            raise OutOfMemory(f"cannot allocate the result {type} of @{self.name}") from None
