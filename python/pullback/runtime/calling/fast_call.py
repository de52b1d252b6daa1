"""Calling compiled code with no Python in between.

One native function, written against the stable C APIs of Python and NumPy, serves every program:
it follows a plan that says what each argument must be and what results to allocate.
"""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import c_char_p, c_int, c_int64, c_void_p, py_object
from functools import cache
from typing import Any

import numpy as np
from numpy._core._multiarray_umath import _ARRAY_API

from pullback.dialect.capi import c_function, pointer_in
from pullback.runtime.calling import states
from pullback.runtime.calling.results import Outputs
from pullback.runtime.calling.trampoline import MAX_SLOTS, CallPlan, ParameterKind
from pullback.runtime.signature import ArrayType

_METH_FASTCALL = 0x80
# The table of functions that every NumPy extension imports. A function's place in it is fixed.
_NUMPY_API = ctypes.cast(pointer_in(_ARRAY_API), ctypes.POINTER(c_void_p))
_PY_ARRAY_EMPTY = 184
_NUMBERS = {
    (float, "f64"): ParameterKind.DOUBLE,
    (float, "f32"): ParameterKind.SINGLE,
    (int, "i64"): ParameterKind.INTEGER,
    (int, "index"): ParameterKind.INTEGER,
    (bool, "i1"): ParameterKind.INTEGER,  # whose first byte is the boolean
}


class _Method(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("code", c_void_p), ("flags", c_int), ("doc", c_char_p))


_bind = c_function("PyCFunction_NewEx", py_object, c_void_p, py_object, c_void_p)


@cache
def _method(trampoline: int) -> _Method:
    method = _Method(b"compiled", trampoline, _METH_FASTCALL, None)
    ctypes.pythonapi.Py_IncRef(py_object(method))  # functions point to it until they are freed
    return method


def fast_call(
    trampoline: int,
    entry: int,
    inputs: Sequence[ArrayType],
    outputs: Outputs,
    examples: Sequence[object],
    owner: object,
) -> Callable[..., Any] | None:
    """A builtin that calls `entry` on arguments like these, if that can be done natively.

    It keeps `owner` alive, and returns None for arguments of any other type, dtype or layout.
    """
    kinds = [*map(_kind, examples, inputs)]
    slots = sum(1 + len(type.dynamic_axes) for type in (*inputs, *outputs.static))
    if None in kinds or slots + outputs.dynamic_slots > MAX_SLOTS:
        return None
    kept = [owner]

    def keep(value: object) -> int:
        kept.append(value)
        return id(value)

    header = {
        CallPlan.ENTRY: entry,
        CallPlan.ARGUMENTS: len(inputs),
        CallPlan.RESULTS: len(outputs.static),
        CallPlan.NEW_ARRAY: _NUMPY_API[_PY_ARRAY_EMPTY],
        CallPlan.IDLE_STATES: keep(states.idle),
        CallPlan.RAISE_FAILURE: keep(states.CallState.raise_if_failed),
        CallPlan.COMPLETE: keep(outputs.complete) if outputs.dynamic_slots else 0,
        CallPlan.DTYPE_NAME: keep("dtype"),
        CallPlan.NO_INDEX: keep(()),
        CallPlan.NONE: keep(None),
    }
    words: list[Any] = [header[field] for field in sorted(header)]
    for example, kind, expected in zip(examples, kinds, inputs, strict=True):
        dtype, sizes = expected.dtype, [-1 if size is None else size for size in expected.shape]
        words += [keep(type(example)), kind, keep(dtype), dtype.alignment, len(sizes), *sizes]
    for result in outputs.static:
        extents: Any = result.shape
        kept.append(shape := (c_int64 * len(extents))(*extents))
        words += [len(shape), ctypes.addressof(shape), keep(result.dtype), result.is_scalar]
    plan = (c_int64 * len(words))(*words)
    bound: Callable[..., Any] = _bind(
        ctypes.byref(_method(trampoline)), (ctypes.addressof(plan), plan, kept), None
    )
    return bound


def _kind(example: object, expected: ArrayType) -> ParameterKind | None:
    if type(example) is np.ndarray or isinstance(example, np.floating | np.integer | np.bool_):
        return ParameterKind.BUFFER
    return _NUMBERS.get((type(example), expected.element))
