"""The results of a call. The caller allocates those of static shape, and the code the others."""

from collections.abc import Sequence
from ctypes import c_int64
from typing import Any

import numpy as np

from pullback.dialect.errors import OutOfMemory
from pullback.runtime.arrays import Array, view
from pullback.runtime.signature import ArrayType

Results = tuple[Any, ...]


# Each time that glibc unmaps a block, it raises the size up to which it keeps freed memory. Until
# then, a few results of a megabyte go back to the system and fault in again at every call.
np.empty(2**24, np.uint8)


class Outputs:
    """The result types of the function `name`."""

    def __init__(self, name: str, types: Sequence[ArrayType]) -> None:
        self._name = name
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

    def complete(self, static: Results, slots: int) -> Results:
        """Adds copies of the results that the words at `slots` describe, in the state's memory."""
        results, words = list(static), iter(self._slots.from_address(slots)[:])
        for position, type in self._dynamic:
            address = next(words)
            shape = tuple([next(words) if size is None else size for size in type.shape])
            results.insert(position, result := self.allocate(type, shape))
            result[...] = view(address, shape, result.dtype)
        return tuple(results)
