"""Values that are known while tracing. NumPy computes with those, and its arrays become traced."""

import dataclasses
import datetime
import decimal
import enum
import fractions
import pathlib
import re
from types import EllipsisType, NoneType, NotImplementedType, SimpleNamespace
from typing import Any

import numpy as np

from pullback.frontends.python.session import retreat, session
from pullback.trace.dtypes import is_supported
from pullback.trace.primitives import asarray
from pullback.trace.tracer import Tracer
from pullback.trace.values import value_of

NUMBERS = (bool, int, float, complex, np.bool_, np.integer, np.inexact)
# What never changes, and holds nothing that does.
ATOMS = (
    *(*NUMBERS, np.number, str, bytes, range, NoneType, EllipsisType, NotImplementedType),
    *(enum.Enum, np.dtype, fractions.Fraction, decimal.Decimal, re.Pattern, pathlib.PurePath),
    *(datetime.date, datetime.timedelta, frozenset),
)


def is_number(value: Any) -> bool:
    if isinstance(value, np.generic):
        return is_supported(value.dtype)
    return type(value) in (bool, int, float, complex)


def is_traceable(value: Any) -> bool:
    """Whether it is an ordinary array that could be a traced one."""
    return type(value) is np.ndarray and is_supported(value.dtype)


def is_record(value: Any) -> bool:
    """Whether it is an instance of a dataclass."""
    return dataclasses.is_dataclass(type(value))


def is_ordinary(kind: Any) -> bool:
    """Whether the attributes of a class's instances are all that there is to them."""
    return kind.__new__ is object.__new__ or kind is SimpleNamespace


def is_same(a: Any, b: Any) -> bool:
    """Whether nothing but `is` can tell two values apart."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, Tracer):
        return a.is_scalar and b.is_scalar and a._node is b._node and a.weak == b.weak
    if isinstance(a, float | complex | np.inexact):
        return repr(a) == repr(b)
    return isinstance(a, ATOMS) and bool(a == b)


def as_python(tracer: Tracer, value: Any) -> Any:
    """The value of a traced array, as what it stands for."""
    if tracer.weak:
        return value.item()
    return value[()] if tracer.is_scalar else value


def is_constant(tracer: Tracer) -> bool:
    """Whether it has the same value at every call, and that is known."""
    node = tracer.node
    return not node.depends and not tracer.labels and value_of(node, compiles=False) is not None


def folded(value: Any) -> Any:
    """A plain number for a traced one that is constant."""
    if isinstance(value, Tracer) and value.is_scalar and is_constant(value):
        return as_python(value, value.node.value)
    return value


def known(value: Any) -> Any:
    """A plain number for a traced one whose value is known, for a use that has no derivative."""
    if isinstance(value, Tracer) and value.is_scalar:
        found = value_of(value.node)
        return value if found is None else as_python(value, found)
    return value


def needed(value: Any, use: str) -> Any:
    """The same, where nothing else will do."""
    if isinstance(value := known(value), Tracer):
        retreat(f"{use} needs the value of a traced array")
    return value


def traced_array(array: Any) -> Tracer:
    tracer = asarray(array).as_ndarray()
    tracer.order = tuple(range(array.ndim)) if array.flags.c_contiguous else None
    return tracer


def made(value: Any) -> Any:
    """What code that we do not see has returned, as rewritten code holds it."""
    kind = type(value)
    if isinstance(value, (Tracer, *ATOMS)):
        return value
    if kind is np.ndarray and is_supported(value.dtype):
        return traced_array(value)
    trace = session()
    if trace.is_born(value) or trace.world.source_of(value):
        return value
    if isinstance(value, tuple):
        return rebuilt(value, [*map(made, value)])
    trace.bear(value)
    if kind is list:
        value[:] = map(made, value)
    elif kind is dict:
        value.update({key: made(item) for key, item in value.items()})
    return value


def rebuilt(original: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    """A tuple like `original` with other items, or that one if they are the same."""
    if all(a is b for a, b in zip(original, items, strict=True)):
        return original
    if (state := getattr(original, "__dict__", None)) is None:
        return tuple.__new__(type(original), items)
    vars(copy := tuple.__new__(type(original), items)).update(state)
    return copy


def fields_of(instance: Any) -> dict[str, Any]:
    """All that an object holds, in its `__dict__` and its `__slots__`."""
    state: Any = object.__getstate__(instance)
    match state:
        case (named, slots):
            return {**(named or {}), **slots}
        case dict() as named:
            return dict(named)
    return {}


def with_fields(kind: type, fields: Any) -> Any:
    instance: Any = kind() if kind.__module__ == "types" else object.__new__(kind)
    for name, value in dict(fields).items():
        object.__setattr__(instance, name, value)
    return instance
