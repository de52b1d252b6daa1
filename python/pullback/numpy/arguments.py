"""Reading arguments as NumPy's functions read them."""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from pullback.dialect.errors import BadValue, NeedsValue, NotTraceable
from pullback.trace.callbacks import call_python
from pullback.trace.dtypes import DType, is_float
from pullback.trace.graph import Array
from pullback.trace.primitives import asarray, known
from pullback.trace.recording import stopped
from pullback.trace.state import DERIVATIVES
from pullback.trace.tracer import Size, Tracer

# A Tracer. NumPy's stubs say that its functions return ndarrays, so the checker cannot follow one.
Traced: TypeAlias = Any
T = TypeVar("T")


def traced(x: Any, dtype: Any = None) -> Traced:
    """`np.asarray`: an array stays itself, and a Python number gets a definite dtype."""
    array = asarray(x, dtype)
    return Tracer(array.node) if array.weak else array


def fresh(x: Any, dtype: Any = None) -> Traced:
    """`np.array`: a write to the result does not reach `x`."""
    return Tracer(asarray(x, dtype).node)


def detached(x: Any) -> Traced:
    """The same elements, as constants to every derivative."""
    return Tracer(stopped(asarray(x).node, DERIVATIVES))


def by_library(function: Any, *arrays: Any, like: Any, batching: str = "sequential") -> Any:
    """What a pure function gives for the values of `arrays`, as constants to every derivative."""
    return call_python(function, [*map(detached, arrays)], like=like, pure=True, batching=batching)


def adjoint(a: Traced) -> Traced:
    """The conjugate transpose of each matrix."""
    return a.conj().mT


def without_slope(x: Traced) -> Traced:
    """Zeros whose derivative by `x` is NaN: add them to a value that has no derivative."""
    still = np.where(np.isfinite(x), x - detached(x), 0)
    return np.sqrt(still) + np.sqrt(0 - still)


def nan_where(condition: Traced, x: Traced) -> Traced:
    """`x`, but NaN where `condition` holds. Unlike with `np.where`, the slope there is NaN too."""
    return x * np.where(condition, x.dtype.type(np.nan), x.dtype.type(1))


def promoted(*operands: Any) -> list[Traced]:
    arrays = [traced(operand) for operand in operands]
    dtype = np.result_type(*(array.dtype for array in arrays))
    return [traced(array, dtype) for array in arrays]


def inexact(x: Any) -> Traced:
    """`x` as floats. Integers and booleans become `float64`."""
    array = traced(x)
    return array if is_float(array.dtype) else traced(array, np.float64)


def in_double(x: Any) -> Traced:
    """`x` as `float64`, or as `complex128` if it is complex."""
    array = traced(x)
    return traced(array, np.complex128 if array.dtype.kind == "c" else np.float64)


def kind_of(dtype: DType) -> str:
    """`dtype.kind`, with bfloat16 among the floats."""
    return "f" if dtype.kind == "V" and is_float(dtype) else dtype.kind


def accumulator(dtype: DType) -> DType:
    """The dtype that long sums of `dtype` are kept in."""
    return np.dtype(np.float32) if is_float(dtype) and dtype.itemsize < 4 else dtype


def axis_of(a: Traced, axis: Any) -> int:
    return normalize_axis_index(operator.index(axis), a.ndim)


def axes_of(a: Traced, axis: Any) -> tuple[int, ...]:
    """The distinct, non-negative axes that `axis` names. None names them all."""
    if axis is None or (not a.ndim and isinstance(axis, int) and axis in (0, -1)):
        return tuple(range(a.ndim))
    return normalize_axis_tuple(axis, a.ndim)


def along(a: Any, axis: Any) -> tuple[Traced, int]:
    """An array and one of its axes. None stands for the only axis of the flattened array."""
    array = traced(a)
    if axis is None or not array.ndim:
        array = array.ravel()
    return array, axis_of(array, axis or 0)


def on_axis(axis: int, entry: Any) -> tuple[Any, ...]:
    """The index that applies `entry` to a non-negative axis."""
    return (*[slice(None)] * axis, entry)


def replaced(per_axis: Sequence[T], axis: int, *entries: T) -> list[T]:
    return [*per_axis[:axis], *entries, *per_axis[axis + 1 :]]


def literal(x: Any) -> Array | None:
    """The elements of `x`, if they are the same at every call."""
    node = asarray(x).node
    return node.value if node.scope is None else None


def concrete(x: Any, what: str) -> Array:
    """The elements of an argument that decides the shape of a result."""
    if (value := known(x)) is None:
        raise NeedsValue(
            f"the shape of this result depends on data, namely {what}, so it is unknown while "
            "compiling; keep the full shape and mask it with np.where, or make that static"
        )
    return value


def static(size: Size, function: str) -> int:
    if not isinstance(size, int):
        raise NeedsValue(f"{function} needs the size of this axis; leave it out of dynamic_axes")
    return size


def one_of(name: str, value: Any, *choices: Any) -> None:
    if value not in choices:
        raise BadValue(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def only(name: str, value: Any, *supported: Any) -> None:
    """Refuses a value of a keyword that NumPy may know, but that cannot be traced."""
    if value not in supported:
        choices = " or ".join(map(repr, supported))
        raise NotTraceable(f"{name}={value!r} cannot be traced; use {choices}")


def check_cast(source: DType, target: Any, casting: Any) -> None:
    if not np.can_cast(source, target, casting):
        raise TypeError(f"cannot cast from {source} to {np.dtype(target)} by the rule {casting!r}")
