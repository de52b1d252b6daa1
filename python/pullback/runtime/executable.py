"""Calling machine code on arrays."""

import ctypes
import math
from ctypes import c_int64, c_void_p
from typing import Any

import numpy as np

from pullback.passes.cpu.state import STATE_WORDS, Field
from pullback.runtime.arrays import conform
from pullback.runtime.errors import FAILURES, WrongType
from pullback.runtime.linker import Library
from pullback.runtime.signature import Signature


class Executable:
    def __init__(self, name: str, signature: Signature, library: Library, entry: int) -> None:
        self.name, self.signature, self._library = name, signature, library
        self._entry = ctypes.CFUNCTYPE(None, c_void_p, c_void_p)(entry)

    def __call__(self, *arguments: object) -> tuple[Any, ...]:
        inputs, outputs = self.signature
        if len(arguments) != len(inputs):
            raise WrongType(f"@{self.name} takes {len(inputs)} arguments, got {len(arguments)}")
        arrays = [
            conform(argument, type, f"argument {position} of @{self.name}")
            for position, (argument, type) in enumerate(zip(arguments, inputs, strict=True))
        ]
        words = []
        for array, type in zip(arrays, inputs, strict=True):
            words += [array.ctypes.data, *(array.shape[axis] for axis in type.dynamic_axes)]
        results: list[Any] = [
            None if type.dynamic_axes else np.empty(type.shape, type.dtype) for type in outputs
        ]
        words += [result.ctypes.data for result in results if result is not None]
        extra = sum(1 + len(type.dynamic_axes) for type in outputs)
        slots, state = (c_int64 * (len(words) + extra))(*words), (c_int64 * STATE_WORDS)()
        self._entry(state, slots)
        if state[Field.STATUS]:
            raise FAILURES[state[Field.STATUS]](ctypes.string_at(state[Field.MESSAGE]).decode())
        written = iter(slots[len(words) :])
        for position, type in enumerate(outputs):
            if type.dynamic_axes:
                data = next(written)
                shape = [next(written) if size is None else size for size in type.shape]
                results[position] = np.empty(shape, type.dtype)
                size = math.prod(shape) * type.dtype.itemsize
                ctypes.memmove(results[position].ctypes.data, data, size)
        return tuple(r[()] if t.is_scalar else r for r, t in zip(results, outputs, strict=True))
