"""Ufuncs, as scalar code for each kind of dtype."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pullback.numpy import scalars
from pullback.numpy.arguments import Traced, check_cast, fresh, kind_of, literal, nan_where, traced
from pullback.numpy.scalars import op
from pullback.passes.ir import expr, types
from pullback.passes.ir.expr import Expr
from pullback.passes.normalize.complex.arithmetic import hypot
from pullback.trace.dispatch import direct
from pullback.trace.dtypes import INT64, DType, supported
from pullback.trace.primitives import Scalars, asarray, elementwise, loop_dtypes, promotion_type
from pullback.trace.sizes import require
from pullback.trace.table import implements
from pullback.trace.tracer import is_weak

# Repeated multiplication loses about a rounding for each unit of the exponent.
_LARGEST_UNROLLED_POWER = 16
_CODE: dict[np.ufunc, dict[str, Scalars]] = {}


def code_for(ufunc: np.ufunc, dtype: DType) -> Scalars | None:
    return _CODE.get(ufunc, {}).get(kind_of(dtype))


def add_code(ufunc: np.ufunc, kind: str, code: Scalars) -> None:
    _CODE[ufunc][kind] = code


def converted(
    ufunc: np.ufunc, operands: Sequence[Any], dtype: Any = None, casting: Any = "same_kind"
) -> tuple[list[Traced], DType]:
    """The operands in the dtypes that `ufunc` computes in, and the dtype of its first result."""
    if dtype is None:
        dtypes = loop_dtypes(ufunc, operands)
    else:
        given = (*map(promotion_type, operands), *[None] * ufunc.nout)
        signature = (*[None] * ufunc.nin, *[supported(dtype)] * ufunc.nout)
        dtypes = [*ufunc.resolve_dtypes(given, signature=signature, casting=casting)]
    if casting != "same_kind":
        for operand, wanted in zip(operands, dtypes, strict=False):
            if not is_weak(operand):
                check_cast(asarray(operand).dtype, wanted, casting)
    return [*map(asarray, operands, dtypes)], dtypes[ufunc.nin]


def ufunc_with(*ufuncs: np.ufunc) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Registers `build(*converted operands, dtype=that of the result)` for ufuncs."""

    def register(build: Callable[..., Any]) -> Callable[..., Any]:
        for ufunc in ufuncs:
            implements(ufunc)(partial(_call, ufunc, build))
        return build

    return register


def _call(
    ufunc: np.ufunc,
    build: Callable[..., Any],
    /,
    *operands: Any,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Any:
    arrays, result = converted(ufunc, operands, dtype, casting)
    return build(*arrays, dtype=result)


def scalar_code(*ufuncs: np.ufunc, **by_kinds: Scalars) -> None:
    """Implements ufuncs. A keyword lists kinds of dtype: float, int, unsigned and bool."""
    code = {kind: build for kinds, build in by_kinds.items() for kind in kinds}
    _CODE.update(dict.fromkeys(ufuncs, code))

    @ufunc_with(*ufuncs)
    def apply(*arrays: Traced, dtype: DType) -> Traced:
        return elementwise(code[kind_of(arrays[0].dtype)], *arrays, dtype=dtype)


def _same(x: Expr) -> Expr:
    return x


def _of_magnitudes(build: scalars.Binary) -> scalars.Binary:
    return lambda a, b: build(abs(a), abs(b))


def _count_ones(x: Expr) -> Expr:
    return expr.apply("math.ctpop", x).astype(types.integer(8))


scalar_code(np.add, fiu=operator.add, b=operator.or_)
scalar_code(np.subtract, fiu=operator.sub)
scalar_code(np.multiply, fiu=operator.mul, b=operator.and_)
scalar_code(np.true_divide, f=operator.truediv)
scalar_code(np.negative, fiu=operator.neg)
scalar_code(np.positive, np.conjugate, fiu=_same)
scalar_code(np.absolute, np.fabs, fi=abs, ub=_same)
scalar_code(np.square, fiu=lambda x: x * x)
scalar_code(np.sign, fi=scalars.sign, u=lambda x: x.ne(0).astype(x.type))
scalar_code(
    np.reciprocal,
    f=lambda x: 1 / x,
    i=scalars.integer_reciprocal,
    u=lambda x: expr.select(x.eq(1), x, 0),
)
scalar_code(
    np.floor_divide,
    f=scalars.float_floor_divide,
    i=scalars.integer_floor_divide,
    u=scalars.unsigned_divide,
)
scalar_code(
    np.remainder,
    f=scalars.float_remainder,
    i=scalars.integer_remainder,
    u=scalars.unsigned_remainder,
)
scalar_code(np.fmod, f=operator.mod, i=scalars.integer_fmod, u=scalars.unsigned_remainder)
scalar_code(np.power, np.float_power, f=expr.power, iu=scalars.integer_power)
scalar_code(np.gcd, i=_of_magnitudes(scalars.unsigned_gcd), u=scalars.unsigned_gcd)
scalar_code(np.lcm, i=_of_magnitudes(scalars.unsigned_lcm), u=scalars.unsigned_lcm)

scalar_code(np.maximum, fi=expr.maximum, u=op("arith.maxui"), b=operator.or_)
scalar_code(np.minimum, fi=expr.minimum, u=op("arith.minui"), b=operator.and_)
scalar_code(np.fmax, **_CODE[np.maximum] | {"f": op("arith.maxnumf")})
scalar_code(np.fmin, **_CODE[np.minimum] | {"f": op("arith.minnumf")})

scalar_code(np.floor, f=expr.floor, iub=_same)
scalar_code(np.ceil, f=op("math.ceil"), iub=_same)
scalar_code(np.trunc, f=op("math.trunc"), iub=_same)
scalar_code(np.rint, f=op("math.roundeven"))

for _name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt", "copysign"):
    scalar_code(getattr(np, _name), f=op(f"math.{_name}"))
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    scalar_code(getattr(np, _name), f=op(f"math.{_name}"))
    scalar_code(getattr(np, f"arc{_name}"), f=op(f"math.a{_name}"))
scalar_code(np.arctan2, f=op("math.atan2"))
scalar_code(np.hypot, f=hypot)
scalar_code(np.deg2rad, np.radians, f=lambda x: x * (math.pi / 180))
scalar_code(np.rad2deg, np.degrees, f=lambda x: x * (180 / math.pi))
scalar_code(np.logaddexp, f=scalars.log_add_exp)
scalar_code(np.logaddexp2, f=partial(scalars.log_add_exp, binary=True))
scalar_code(np.heaviside, f=scalars.heaviside)

scalar_code(np.isnan, f=expr.is_nan, iub=scalars.always(False))
scalar_code(np.isinf, f=scalars.is_infinite, iub=scalars.always(False))
scalar_code(np.isfinite, f=scalars.is_finite, iub=scalars.always(True))
scalar_code(np.signbit, f=scalars.sign_bit)
scalar_code(np.nextafter, f=scalars.next_after)
scalar_code(np.spacing, f=scalars.spacing)
scalar_code(np.ldexp, f=scalars.scale_by_power_of_two)

scalar_code(np.logical_and, fiub=scalars.logical(operator.and_))
scalar_code(np.logical_or, fiub=scalars.logical(operator.or_))
scalar_code(np.logical_xor, fiub=scalars.logical(operator.xor))
scalar_code(np.logical_not, fiub=scalars.logical(operator.invert))
scalar_code(np.bitwise_and, iub=operator.and_)
scalar_code(np.bitwise_or, iub=operator.or_)
scalar_code(np.bitwise_xor, iub=operator.xor)
scalar_code(np.invert, iub=operator.invert)
scalar_code(np.left_shift, iu=scalars.shift("arith.shli"))
scalar_code(np.right_shift, i=scalars.shift("arith.shrsi"), u=scalars.shift("arith.shrui"))
scalar_code(np.bitwise_count, i=lambda x: _count_ones(abs(x)), u=_count_ones)


def _comparison(ufunc: np.ufunc, signed: Scalars, unsigned: str) -> None:
    """Integers compare by value, whatever their dtypes."""
    as_unsigned = partial(expr.compare, unsigned)
    _CODE[ufunc] = {"f": signed, "i": signed, "u": as_unsigned, "b": as_unsigned}

    @implements(ufunc)
    def compare(x1: Any, x2: Any, /) -> Traced:
        operands = [direct(x1), direct(x2)]
        dtype = loop_dtypes(ufunc, operands)[0]
        if dtype.kind in "iu":
            operands = [traced(x) if _may_overflow(x, dtype) else x for x in operands]
        (a, b), _ = converted(ufunc, operands)
        result = elementwise(
            _CODE[ufunc][kind_of(a.dtype) if a.dtype == b.dtype else "u"], a, b, dtype=bool
        )
        if a.dtype == b.dtype:
            return result
        if a.dtype == INT64:
            return np.where(a < 0, ufunc(-1, 0), result)
        return np.where(b < 0, ufunc(0, -1), result)


def _may_overflow(x: Any, dtype: DType) -> bool:
    """Whether `x` stands for a Python integer that may not fit `dtype`."""
    if not is_weak(x):
        return False
    value, limits = literal(x), np.iinfo(dtype)
    return value is None or not limits.min <= int(value) <= limits.max


_comparison(np.less, operator.lt, "ult")
_comparison(np.less_equal, operator.le, "ule")
_comparison(np.greater, operator.gt, "ugt")
_comparison(np.greater_equal, operator.ge, "uge")
_comparison(np.equal, Expr.eq, "eq")
_comparison(np.not_equal, Expr.ne, "ne")


def _with_kink(ufunc: np.ufunc, square: Callable[..., Traced]) -> None:
    """Lets a result be squared without the kink at zero that the two steps would each have."""

    @ufunc_with(ufunc)
    def apply(*arrays: Traced, dtype: DType) -> Traced:
        result = elementwise(_CODE[ufunc][kind_of(dtype)], *arrays, dtype=dtype)
        if kind_of(dtype) == "f":
            result.node.square = partial(square, *map(fresh, arrays))
        return result


_with_kink(np.sqrt, lambda x: nan_where(x < 0, x))
_with_kink(np.hypot, lambda x, y: x * x + y * y)
_with_kink(np.absolute, np.square)
_with_kink(np.fabs, np.square)


@ufunc_with(np.multiply)
def multiply(a: Traced, b: Traced, dtype: DType) -> Traced:
    if a.node is b.node and a.node.square:
        return a.node.square()
    return elementwise(_CODE[np.multiply][kind_of(dtype)], a, b)


ufunc_with(np.square)(lambda x, dtype: whole_power(x, 2))


def whole_power(x: Traced, exponent: int) -> Traced:
    if x.node.square and exponent % 2 == 0:
        return whole_power(x.node.square(), exponent // 2)
    return elementwise(partial(scalars.whole_power, exponent=exponent), x)


@ufunc_with(np.power, np.float_power)
def power(base: Traced, exponent: Traced, dtype: DType) -> Traced:
    value = None if exponent.ndim else literal(exponent)
    if dtype.kind == "i":
        valid = np.all(exponent >= 0) if value is None else value >= 0
        require(valid, "integers to negative integer powers are not allowed")
    if value is not None and value == 0.5:
        return np.sqrt(base)
    if value is not None and abs(value) <= _LARGEST_UNROLLED_POWER and value == int(value.real):
        return whole_power(base, int(value.real))
    return elementwise(_CODE[np.power][kind_of(dtype)], base, exponent)


@ufunc_with(np.divmod)
def divide_with_remainder(a: Traced, b: Traced, dtype: DType) -> tuple[Traced, Traced]:
    return np.floor_divide(a, b, dtype=dtype), np.remainder(a, b, dtype=dtype)


@ufunc_with(np.modf)
def modf(x: Traced, dtype: DType) -> tuple[Traced, Traced]:
    return elementwise(scalars.fraction, x, dtype=dtype), np.trunc(x)


@ufunc_with(np.frexp)
def frexp(x: Traced, dtype: DType) -> tuple[Traced, Traced]:
    exponent: Traced = elementwise(scalars.binary_exponent, x, dtype=np.int32)
    return np.ldexp(x, -exponent, dtype=dtype), exponent


@implements(np.ufunc.outer)
def outer(ufunc: np.ufunc, a: Any, b: Any, /, *, dtype: Any = None) -> Traced:
    a, b = fresh(a), traced(b)
    spread = a[(..., *[None] * b.ndim)]
    return ufunc(spread, b) if dtype is None else ufunc(spread, b, dtype=dtype)
