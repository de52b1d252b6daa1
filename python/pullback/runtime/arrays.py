"""Turning what a caller passes into arrays that compiled code can read."""

import math
import sys
from ctypes import c_int, c_ssize_t, c_void_p, py_object
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pullback.dialect.capi import c_function
from pullback.dialect.errors import BadType, BadValue, BadWrite, OutOfMemory, Overflow
from pullback.runtime.signature import ArrayType

Array: TypeAlias = NDArray[Any]

_PYTHON_DATA = (bool, int, float, complex, list, tuple)
_WRITABLE = 0x200
_memory_at = c_function("PyMemoryView_FromMemory", py_object, c_void_p, c_ssize_t, c_int)


def as_array(value: object) -> Array:
    """`value` as an ndarray, without a copy if it has DLPack, a buffer or `__array__`."""
    if isinstance(value, np.ndarray | np.generic):
        if hasattr(type(value), "filled") and isinstance(value, np.ma.MaskedArray):
            raise BadType("a masked array would lose its mask; pass its `.filled(...)`")
        return np.asarray(value)
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        # PyTorch will not share what it tracks, and shares a lazy negation without its sign.
        tensor = value = value.detach().resolve_conj().resolve_neg()
        if tensor.dtype == torch.bfloat16:
            return as_array(tensor.view(torch.int16)).view(ArrayType("bf16", ()).dtype)
    if hasattr(value, "__dlpack__"):
        try:
            return np.from_dlpack(value)
        except (BufferError, RuntimeError, TypeError, ValueError):
            pass  # a dtype or a device that only `__array__` can convert
    try:
        return np.asarray(value)
    except (RuntimeError, TypeError, ValueError) as error:
        raise BadType(f"cannot read a {type(value).__name__} as an array: {error}") from None


def conform(value: object, expected: ArrayType, what: str) -> Array:
    """`value` as an aligned, row-major array of the expected type. `what` names it in errors."""
    dtype = expected.dtype
    try:
        array = value if type(value) is np.ndarray else as_array(value)
    except BadType as error:
        raise BadType(f"{what}: {error}") from None
    if type(value) in _PYTHON_DATA:
        array = _adopt_dtype(array, dtype, what)
    if array.dtype != dtype and array.dtype.newbyteorder() != dtype:
        got = f"a {type(value).__name__}" if array.dtype.kind in "OSU" else f"dtype {array.dtype}"
        raise BadType(f"{what} must have dtype {dtype} for {expected}, got {got}; convert it")
    if array.shape != expected.shape and (
        array.ndim != len(expected.shape)
        or any(
            want not in (None, got) for want, got in zip(expected.shape, array.shape, strict=True)
        )
    ):
        raise BadValue(f"{what} must have the shape of {expected}, got {array.shape}")
    if array.dtype == dtype and (flags := array.flags).c_contiguous and flags.aligned:
        return array
    try:
        return np.array(array, dtype, order="C")
    except MemoryError:  # a broadcast array may be far larger than its memory
        raise OutOfMemory(
            f"cannot allocate a row-major copy of {what}; pass a smaller or a row-major array"
        ) from None


def writable(value: object, what: str) -> Array:
    """`value` as an ndarray through which it can be updated."""
    array = value if type(value) is np.ndarray else as_array(value)
    if array is not value and array.size and not np.shares_memory(array, as_array(value)):
        kind = type(value).__name__
        raise BadWrite(f"{what} is updated in place, which a {kind} cannot be; pass an array")
    repeats = any(n > 1 and not step for n, step in zip(array.shape, array.strides, strict=True))
    if not array.flags.writeable or (repeats and array.size):
        raise BadWrite(f"{what} is updated in place, but is read-only; pass a .copy()")
    return array


def _adopt_dtype(array: Array, dtype: np.dtype[Any], what: str) -> Array:
    """Python's numbers have no dtype, so they take any that is of their kind or wider."""
    kind = array.dtype.kind
    if array.size == 0 or array.dtype == dtype:
        return array.astype(dtype, copy=False)
    if (kind in "biuf" and dtype.kind in "fV") or (kind in "biufc" and dtype.kind == "c"):
        with np.errstate(over="ignore"):
            converted = array.astype(dtype)
        if (np.isinf(converted) != np.isinf(array)).any():
            raise Overflow(f"{what} does not fit in {dtype}")
        return converted
    if kind in "biu" and dtype.kind in "iu":
        converted = array.astype(dtype)
        if not np.array_equal(converted, array):
            raise Overflow(f"{what} does not fit in {dtype}")
        return converted
    return array


def view(address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """The row-major array at `address`, valid for only as long as that memory is."""
    if (size := math.prod(shape) * dtype.itemsize) == 0:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, _memory_at(address, size, _WRITABLE))
