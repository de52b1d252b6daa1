"""What NumPy's functions do with complex numbers, where that is more than moving and adding."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pullback.numpy import (  # noqa: F401  (the functions must be in the table first)
    products,
    scalars,
    searching,
    selection,
    signals,
    sorting,
    special,
    statistics,
    ufuncs,
)
from pullback.numpy.arguments import Traced, fresh, traced
from pullback.numpy.indexing import overwrite
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, emit, is_nan, select
from pullback.trace.dtypes import imaginary_part, make_complex, part_dtype, real_part
from pullback.trace.primitives import elementwise
from pullback.trace.table import implements, member, when_complex

op = scalars.op


def from_parts(real: Any, imaginary: Any) -> Traced:
    """Unlike `real + 1j * imaginary`, this keeps infinities and signed zeros apart."""
    dtype = np.result_type(traced(real).dtype, np.complex64)
    parts = (traced(x, part_dtype(dtype)) for x in (real, imaginary))
    return elementwise(make_complex, *parts, dtype=dtype)


def _part(z: Traced, take: Callable[[Expr], Expr], put: Callable[..., Traced]) -> Traced:
    def read(base: Traced) -> Traced:
        return elementwise(take, base, dtype=part_dtype(base.dtype))

    part = read(z)
    part.weak = z.weak
    return part if z.is_scalar else part.viewing(z, read, put)


@when_complex(np.real)
def real(val: Any) -> Traced:
    return _part(traced(val), real_part, lambda z, new: from_parts(new, z.imag))


@when_complex(np.imag)
def imag(val: Any) -> Traced:
    return _part(traced(val), imaginary_part, lambda z, new: from_parts(z.real, new))


@member("conj", "conjugate")
def conjugate_method(a: Traced) -> Traced:
    return np.conjugate(a) if a.dtype.kind == "c" else a


def _in_parts(build: Callable[..., Any], combine: Any = make_complex) -> Callable[[Expr], Expr]:
    return lambda z: combine(build(real_part(z)), build(imaginary_part(z)))


def _precedes(a: Expr, b: Expr, last: Callable[[Expr, Expr], Expr] = operator.lt) -> Expr:
    """NumPy's order: by real part, and then by imaginary part."""
    x, y, u, v = real_part(a), real_part(b), imaginary_part(a), imaginary_part(b)
    return ((x < y) & ~is_nan(u) & ~is_nan(v)) | (x.eq(y) & last(u, v))


_has_nan = _in_parts(is_nan, operator.or_)
_CODE: dict[np.ufunc, Callable[..., Expr]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.true_divide: operator.truediv,
    np.negative: operator.neg,
    np.positive: lambda z: z,
    np.reciprocal: lambda z: 1 / z,
    np.power: op("complex.pow"),
    np.exp2: lambda z: op("complex.exp")(z * math.log(2)),
    np.log2: lambda z: op("complex.log")(z) / math.log(2),
    np.log10: lambda z: op("complex.log")(z) / math.log(10),
    np.rint: _in_parts(op("math.roundeven")),
    np.isnan: _has_nan,
    np.isinf: _in_parts(scalars.is_infinite, operator.or_),
    np.isfinite: _in_parts(scalars.is_finite, operator.and_),
    np.equal: Expr.eq,
    np.not_equal: Expr.ne,
    np.less: _precedes,
    np.less_equal: partial(_precedes, last=operator.le),
    np.greater: lambda a, b: _precedes(b, a),
    np.greater_equal: lambda a, b: _precedes(b, a, operator.le),
    np.maximum: lambda a, b: select(_precedes(a, b) | _has_nan(b), b, a),
    np.minimum: lambda a, b: select(_precedes(b, a) | _has_nan(b), b, a),
    np.fmax: lambda a, b: select(_precedes(a, b) | _has_nan(a), b, a),
    np.fmin: lambda a, b: select(_precedes(b, a) | _has_nan(a), b, a),
    np.logical_and: scalars.logical(operator.and_),
    np.logical_or: scalars.logical(operator.or_),
    np.logical_xor: scalars.logical(operator.xor),
    np.logical_not: scalars.logical(operator.invert),
}
for _name in ("exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tan", "tanh", "sign"):
    _CODE[getattr(np, _name)] = op(f"complex.{_name}")
for _ufunc, _code in _CODE.items():
    ufuncs.add_code(_ufunc, "c", _code)


def _ufunc_of(ufunc: np.ufunc) -> Callable[[Callable[[Traced], Traced]], Any]:
    """Registers a ufunc of one complex operand that is written with other functions."""

    def register(build: Callable[[Traced], Traced]) -> Any:
        @when_complex(ufunc)
        def call(z: Any, /, *, dtype: Any = None, casting: str = "same_kind") -> Traced:
            [z], result = ufuncs.converted(ufunc, [z], dtype, casting)
            return traced(build(fresh(z)), result)

        return build

    return register


_ufunc_of(np.conjugate)(lambda z: elementwise(op("complex.conj"), z))


@_ufunc_of(np.absolute)
def absolute(z: Traced) -> Traced:
    size = elementwise(
        lambda x: emit("complex.abs", types.part(x.type), [x]), z, dtype=part_dtype(z.dtype)
    )
    size.node.square = lambda: z.real * z.real + z.imag * z.imag
    return size


def _turned(z: Traced, sign: int) -> Traced:
    """`sign * 1j * z`, with its signed zeros, which choose the side of a branch cut."""
    return from_parts(-sign * z.imag, sign * z.real)


def _shifted(z: Traced, by: int) -> Traced:
    return from_parts(z.real + by, z.imag)


# The inverse functions are in Kahan's forms, which have NumPy's branch cuts and do not cancel.
@_ufunc_of(np.arcsin)
def arcsin(z: Traced) -> Traced:
    a, b = np.sqrt(_shifted(-z, 1)), np.sqrt(_shifted(z, 1))
    return from_parts(np.arctan2(z.real, (a * b).real), np.arcsinh((a.conj() * b).imag))


@_ufunc_of(np.arccos)
def arccos(z: Traced) -> Traced:
    a, b = np.sqrt(_shifted(-z, 1)), np.sqrt(_shifted(z, 1))
    return from_parts(2 * np.arctan2(a.real, b.real), np.arcsinh((b.conj() * a).imag))


@_ufunc_of(np.arccosh)
def arccosh(z: Traced) -> Traced:
    a, b = np.sqrt(_shifted(z, -1)), np.sqrt(_shifted(z, 1))
    return from_parts(np.arcsinh((a.conj() * b).real), 2 * np.arctan2(a.imag, b.real))


@_ufunc_of(np.arctanh)
def arctanh(z: Traced) -> Traced:
    difference = np.log1p(z) - np.log1p(-z)
    return from_parts(difference.real / 2, difference.imag / 2)


_ufunc_of(np.arcsinh)(lambda z: _turned(arcsin(_turned(z, 1)), -1))
_ufunc_of(np.arctan)(lambda z: _turned(arctanh(_turned(z, 1)), -1))
_ufunc_of(np.sinh)(lambda z: _turned(np.sin(_turned(z, 1)), -1))
_ufunc_of(np.cosh)(lambda z: np.cos(_turned(z, 1)))


@when_complex(np.angle)
def angle(z: Any, deg: bool = False) -> Traced:
    radians = np.arctan2(traced(z).imag, traced(z).real)
    return np.degrees(radians) if deg else radians


@when_complex(np.sinc)
def sinc(x: Any) -> Traced:
    t = math.pi * traced(x)
    near, terms = abs(t) < 1, [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)]
    far = np.where(near, 1, t)
    return np.where(near, np.polyval(terms[::-1], np.where(near, t * t, 0)), np.sin(far) / far)


when_complex(np.iscomplexobj)(lambda x: True)
when_complex(np.isrealobj)(lambda x: False)
when_complex(np.iscomplex)(lambda x: traced(x).imag != 0)
when_complex(np.isreal)(lambda x: traced(x).imag == 0)


@when_complex(np.real_if_close)
def real_if_close(a: Traced, tol: float = 100) -> Traced:
    limit = np.finfo(a.dtype).eps * tol if tol > 1 else tol
    return a.real if np.all(abs(a.imag) < limit) else a


@when_complex(np.round)
def round_to(a: Any, decimals: int = 0) -> Traced:
    return from_parts(*(selection.round_to(x, decimals) for x in (a.real, a.imag)))


@when_complex(np.nan_to_num)
def nan_to_num(x: Any, copy: bool = True, *args: Any, **options: Any) -> Traced:
    result = from_parts(*(np.nan_to_num(part, True, *args, **options) for part in (x.real, x.imag)))
    if copy or not result.ndim:
        return result
    overwrite(x, result)
    return x


@when_complex(np.vdot)
def vdot(a: Any, b: Any, /) -> Traced:
    return np.dot(traced(a).ravel().conj(), traced(b).ravel())


@when_complex(np.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: Any = -1, dtype: Any = None) -> Traced:
    a, b = (np.moveaxis(traced(x), axis, -1) for x in (x1, x2))
    return np.matmul(a.conj()[..., None, :], b[..., None], dtype=dtype)[..., 0, 0].copy()


@when_complex("numpy.vecmat")
def vecmat(x1: Any, x2: Any, /, *, dtype: Any = None) -> Traced:
    return np.matmul(traced(x1).conj()[..., None, :], x2, dtype=dtype)[..., 0, :].copy()


@when_complex(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Traced:
    return signals.correlation(a, traced(v).conj(), mode, flipped=False)


@when_complex(np.var)
def var(a: Any, axis: Any = None, dtype: Any = None, *, mean: Any = None, **options: Any) -> Traced:
    centres = (None, None) if mean is None else (np.real(mean), np.imag(mean))
    first, second = (
        statistics.var(part, axis, dtype, mean=centre, **options)
        for part, centre in zip((np.real(a), np.imag(a)), centres, strict=True)
    )
    return first + second


@when_complex(np.argsort)
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Traced:
    z = traced(a).ravel() if axis is None else traced(a)
    return sorting.lexsort([z.imag, z.real, np.isnan(z)], axis or 0)


@implements(np.sort_complex)
def sort_complex(a: Any) -> Traced:
    z = np.sort(traced(a))
    return z if z.dtype.kind == "c" else traced(z, np.sort_complex(np.ones(1, z.dtype)).dtype)


@when_complex(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, **options: Any) -> Traced:
    x, xp = traced(x, np.float64), traced(xp, np.float64)

    def of_part(take: Callable[[Any], Any]) -> Traced:
        ends = (None if end is None else take(end) for end in (left, right))
        return np.interp(x, xp, take(traced(fp)), *ends, **options)

    return from_parts(of_part(np.real), of_part(np.imag))
