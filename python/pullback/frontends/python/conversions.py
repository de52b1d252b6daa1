"""Python's numbers and types as traced arrays have them: `float`, `math`, `len`, `isinstance`."""

import cmath
import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.dialect.errors import BadType
from pullback.frontends.python import lists, natives
from pullback.frontends.python.calls import call_numeric, callee
from pullback.frontends.python.constants import folded, is_constant, known, made
from pullback.frontends.python.counterparts import Counterpart
from pullback.frontends.python.iteration import TracedRange, iterate
from pullback.frontends.python.libraries import users_method
from pullback.frontends.python.operators import binary, truth
from pullback.frontends.python.session import session
from pullback.frontends.python.stand_ins import stand_in
from pullback.frontends.python.syntax import hook
from pullback.frontends.python.templates import Text
from pullback.numpy.complexes import from_parts
from pullback.trace import sizes, table
from pullback.trace.dispatch import direct, dispatch
from pullback.trace.dtypes import INT64
from pullback.trace.primitives import asarray, astype
from pullback.trace.tracer import Tracer
from pullback.trace.values import value_of

_PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


@hook
def type_of(value: Any) -> type:
    """The class of what a value stands for."""
    if isinstance(value, Tracer):
        if value.weak:
            return _PYTHON_TYPES[value.dtype.kind]
        if value.labels:
            return getattr(sys.modules["pandas"], "Series" if value.ndim == 1 else "DataFrame")  # type: ignore[no-any-return]
        return value.dtype.type if value.is_scalar else np.ndarray
    if isinstance(value, Counterpart):
        return value.kind
    return (
        str if isinstance(value, Text) else range if isinstance(value, TracedRange) else type(value)
    )


@stand_in(type)
def _type(*args: Any) -> type:
    return type(*args) if args[1:] else type_of(*args)


@stand_in(isinstance)
def _isinstance(value: Any, classes: Any, /) -> bool:
    kind = type_of(value)
    return isinstance(value, classes) if kind is type(value) else issubclass(kind, classes)


@stand_in(np.isscalar)
def _isscalar(element: Any) -> bool:
    return element.is_scalar if isinstance(element, Tracer) else np.isscalar(element)


@stand_in(len)
def _len(value: Any, /) -> Any:
    if isinstance(value := direct(value), Tracer) and value.ndim:
        return known(value.shape[0])
    if isinstance(value, TracedRange):
        return value.count
    if method := users_method(value, "__len__"):
        return callee(method)(value)
    if isinstance(value, list):
        return lists.length(value)
    return len(value) if isinstance(value, tuple | dict) else natives.call_pure(len, value)


def _as_number(array: Tracer) -> Any:
    """`array.item()`."""
    if not all(map(sizes.is_one, array.shape)):
        session().assume(truth(array.size == 1), ValueError("can only convert an array of size 1"))
    scalar = array if array.is_scalar else Tracer(np.ravel(array)[0].node)
    if scalar.dtype.kind in "iu":
        if scalar.dtype == np.uint64 and isinstance(scalar := known(scalar), Tracer):
            session().guard(scalar < np.uint64(2**63), "an integer does not fit in int64")
        return sizes.as_position(scalar)
    wide = astype(scalar, _PYTHON_TYPES[scalar.dtype.kind])
    return folded(Tracer(wide.node, weak=True))


def _converter(kind: Callable[..., Any], convert: Callable[[Tracer], Any]) -> Callable[..., Any]:
    """For `float` and its kind, which call a method of the same name."""

    @stand_in(kind)
    def converted(*args: Any, **kwargs: Any) -> Any:
        value = direct(args[0]) if args else None
        if method := users_method(value, f"__{kind.__name__}__"):
            return callee(method)(*args, **kwargs)
        if not isinstance(value, Tracer) or args[1:] or kwargs:
            return kind(*args, **kwargs)
        if value.ndim:
            kind(np.zeros([known(size) for size in value.shape]))  # NumPy may refuse
        if value.dtype.kind == "c":
            raise BadType(f"{kind.__name__}() takes no complex number; take .real or abs() of it")
        return convert(number) if isinstance(number := _as_number(value), Tracer) else kind(number)

    return converted


def _whole(kind: Callable[..., Any], rounded: np.ufunc, number: Tracer) -> Any:
    if not isinstance(value := known(number), Tracer):
        return kind(value)
    if number.dtype.kind == "f":
        session().guard(abs(number) < 2.0**63, "a float does not fit in int64")
        number = rounded(number)
    return sizes.signed_position(astype(number, INT64))


as_float = _converter(float, lambda x: Tracer(astype(x, float).node, weak=True))
_ROUNDINGS: dict[Any, np.ufunc] = {int: np.trunc, round: np.rint, math.trunc: np.trunc}
for _kind, _rounded in (_ROUNDINGS | {math.floor: np.floor, math.ceil: np.ceil}).items():
    _converter(_kind, functools.partial(_whole, _kind, _rounded))


@stand_in(complex)
def as_complex(*args: Any, **kwargs: Any) -> Any:
    if not any(isinstance(direct(x), Tracer) for x in (*args, *kwargs.values())):
        return complex(*args, **kwargs)

    def number(real: Any = 0, imag: Any = 0) -> Tracer:
        a, b = (asarray(_as_number(asarray(x)), complex) for x in (real, imag))
        return Tracer(from_parts(a.real - b.imag, a.imag + b.real).node, weak=True)

    return folded(number(*args, **kwargs))


def _scalar_type(kind: type, value: Any = 0, /) -> Any:
    """`np.float64(x)`, and its kind."""
    if not isinstance(value := natives.for_numpy(direct(value)), Tracer):
        return (
            call_numeric(np.array, value, kind) if isinstance(value, list | tuple) else kind(value)
        )
    result = value.astype(kind)
    return result if result.ndim else folded(Tracer(result.node))


for _code in "?bhilBHILefdFD":
    stand_in(np.dtype(_code).type)(functools.partial(_scalar_type, np.dtype(_code).type))
stand_in(np.empty, np.ndarray)(functools.partial(call_numeric, np.zeros))
stand_in(np.empty_like)(functools.partial(call_numeric, np.zeros_like))
stand_in(divmod)(lambda a, b: (binary("FloorDiv", a, b), binary("Mod", a, b)))
stand_in(pow)(lambda a, b, *modulus: pow(a, b, *modulus) if modulus else binary("Pow", a, b))
stand_in("numba.misc.special.prange")(lambda *bounds: callee(range)(*bounds))


@hook
def array_attribute(array: Tracer, name: str) -> Any:
    if name == "__class__":
        return type_of(array)
    if name == "item":
        return lambda *at: _as_number(
            asarray(array[at] if at[1:] else np.ravel(array)[at[0]] if at else array)
        )
    if name == "tolist":
        return lambda: _as_lists(array)
    value = getattr(array, name)
    if isinstance(value, functools.partial):
        return lambda *args, **kwargs: made(folded(value(*args, **kwargs)))
    return value if callable(value) else made(folded(value))


def _as_lists(value: Any) -> Any:
    if not isinstance(value, Tracer):
        return value.item()
    if is_constant(value):
        return made(value_of(value.node).tolist())  # type: ignore[union-attr]
    return session().bear([*map(_as_lists, iterate(value))]) if value.ndim else _as_number(value)


def _mathematical(
    function: Callable[..., Any], traced: Callable[..., Any], *, is_total: bool
) -> None:
    """Unless it `is_total`, `function` raises where `traced` makes a NaN or an infinity."""

    convert = as_complex if function.__module__ == "cmath" else as_float

    @stand_in(function)
    def call(*args: Any) -> Any:
        if not any(isinstance(direct(x), Tracer) for x in args):
            return function(*args)
        numbers = [*map(convert, args)]
        values = [*map(known, numbers)]
        if are_known := not any(isinstance(value, Tracer) for value in values):
            plain = function(*values)
            if isinstance(plain, bool) or not any(isinstance(x, Tracer) for x in numbers):
                return plain
        result = traced(*numbers)
        if not is_total and not are_known:
            is_given = functools.reduce(np.logical_or, [~np.isfinite(x) for x in numbers])
            is_wrong = np.isnan(result) & functools.reduce(
                np.logical_and, [x == x for x in numbers]
            )
            session().guard(
                np.isfinite(result) | (is_given & ~is_wrong),
                f"{function.__module__}.{function.__name__} raises an error",
                ValueError("math domain or range error"),
            )
        return Tracer(result.node, weak=True)


def _special(name: str) -> Callable[..., Any]:
    return lambda x: dispatch(table.FUNCTIONS[f"scipy.special.{name}"], [x], {}, None)


_TOTAL: dict[str, Any] = {
    **{name: getattr(np, name) for name in ("tanh", "fabs", "cbrt", "copysign", "degrees")},
    **{name: getattr(np, name) for name in ("radians", "isnan", "isinf", "isfinite")},
    "atan": np.arctan,
    "atan2": np.arctan2,
    "asinh": np.arcsinh,
    "erf": _special("erf"),
    "erfc": _special("erfc"),
    "hypot": lambda *xs: (
        functools.reduce(np.hypot, xs, 0.0) if xs[2:] or not xs[1:] else np.hypot(*xs)
    ),
}
_PARTIAL: dict[str, Any] = {
    **{name: getattr(np, name) for name in ("sqrt", "exp", "exp2", "expm1", "log1p", "log2")},
    **{name: getattr(np, name) for name in ("log10", "sin", "cos", "tan", "sinh", "cosh", "fmod")},
    "asin": np.arcsin,
    "acos": np.arccos,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "pow": np.power,
    "gamma": _special("gamma"),
    "lgamma": _special("gammaln"),
    "log": lambda x, *base: np.log(x) / np.log(*base) if base else np.log(x),
}
for _name, _traced in (_TOTAL | _PARTIAL).items():
    _mathematical(getattr(math, _name), _traced, is_total=_name in _TOTAL)
    if hasattr(cmath, _name):
        _mathematical(getattr(cmath, _name), _traced, is_total=_name.startswith("is"))
_mathematical(cmath.phase, np.angle, is_total=True)
stand_in(cmath.polar)(lambda z: (callee(abs)(as_complex(z)), callee(cmath.phase)(z)))
stand_in(cmath.rect)(lambda r, phi: r * callee(cmath.exp)(1j * phi))


@stand_in(math.dist)
def _distance(p: Any, q: Any, /) -> Any:
    pairs = zip(iterate(p), iterate(q), strict=True)
    return callee(math.hypot)(*(binary("Sub", as_float(a), as_float(b)) for a, b in pairs))


@stand_in(math.isclose)
def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    gap, size = abs(a - b), np.maximum(abs(a), abs(b))
    return truth((a == b) | (np.isfinite(gap) & (gap <= np.maximum(rel_tol * size, abs_tol))))
