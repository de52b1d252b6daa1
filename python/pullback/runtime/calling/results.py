"""The results of a call. The caller allocates those of static shape, and the code the others."""

import ctypes
import weakref
from collections.abc import Callable, Sequence
from ctypes import c_int64, c_void_p
from typing import Any

import numpy as np

from pullback.dialect.errors import OutOfMemory
from pullback.runtime.arrays import Array, view
from pullback.runtime.calling.states import CallState
from pullback.runtime.signature import ArrayType

Results = tuple[Any, ...]

_COPIED_BYTES = 256 * 1024  # a larger result keeps the memory that it was computed in
_Disown = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_void_p, c_int64)
_free = ctypes.CFUNCTYPE(None, c_void_p)(("free", ctypes.CDLL(None)))


# Each time that glibc unmaps a block, it raises the size up to which it keeps freed memory. Until
# then, a few results of a megabyte go back to the system and fault in again at every call.
np.empty(2**24, np.uint8)


class Outputs:
    """The result types of the function `name`. `disown` gives the address of the heap's."""

    def __init__(self, name: str, types: Sequence[ArrayType], disown: Callable[[], int]) -> None:
        self._name, self._disown = name, disown
        self.static = [type for type in types if None not in type.shape]
        self._dynamic = [(k, type) for k, type in enumerate(types) if None in type.shape]
        self.dynamic_slots = sum(1 + len(type.dynamic_axes) for _, type in self._dynamic)
        self._slots = c_int64 * self.dynamic_slots

    def allocate(self, type: ArrayType, shape: Any) -> Array:
        dtype = type.dtype
        try:
            return np.empty(shape, dtype)
        except (MemoryError, ValueError):
            raise OutOfMemory(
                f"cannot allocate the result {type} of @{self._name}; pass smaller arrays"
            ) from None

    def complete(self, state: CallState, static: Results, slots: int) -> Results:
        """Adds the results that the words at `slots` describe, in the memory of `state`."""
        results, words = list(static), iter(self._slots.from_address(slots)[:])
        for position, type in self._dynamic:
            address = next(words)
            shape = tuple([next(words) if size is None else size for size in type.shape])
            result = view(address, shape, type.dtype)
            is_large = result.nbytes > _COPIED_BYTES
            if is_large and (block := _Disown(self._disown())(state, address, result.nbytes)):
                weakref.finalize(result.base, _free, block).atexit = False
            else:
                borrowed, result = result, self.allocate(type, shape)
                result[...] = borrowed
            results.insert(position, result)
        return tuple(results)
