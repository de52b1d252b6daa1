"""Logarithms and powers."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import TypeVar

from pullback.passes.cpu.elementary.coefficients import LOG, LOG_TAIL
from pullback.passes.cpu.elementary.exponential import exp
from pullback.passes.cpu.elementary.floats import (
    LN2,
    Format,
    Wide,
    bits_of,
    polynomial,
    shift_right,
)
from pullback.passes.cpu.target import target
from pullback.passes.ir.expr import Expr, copysign, floor, fma, like, select, sqrt

MAX_MULTIPLIED_POWER = 16
_MAX_ROUNDED_POWER = 4  # beyond it, the roundings of plain products could add up to over 3 ulp

_Number = TypeVar("_Number", Expr, Wide)


def log(x: Expr) -> Expr:
    return _at_edges(x, _log_inside(x))


def log1p(x: Expr) -> Expr:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    return select(x.eq(0), x, _at_edges(rounded, _log_inside(rounded) + lost))


def power(x: Expr, y: Expr) -> Expr:
    """`x ** y`, with the special cases of C's `pow`."""
    size = abs(x)
    logarithm = _wide_log(size)
    exponent = Wide(_at_edges(size, logarithm.high), logarithm.low).times(y)
    in_range = abs(exponent.high) < Format.of(x).bias
    result = exp(exponent.high, select(in_range, exponent.low, 0))
    result = select(size.eq(1) & abs(y).eq(math.inf), 1, result)
    is_whole, half = floor(y).eq(y), y * 0.5
    result = select(is_whole & floor(half).ne(half), copysign(result, x), result)
    result = select(~is_whole & (x < 0) & (x > -math.inf), math.nan, result)
    return select(x.eq(1) | y.eq(0), 1, result)


def constant_power(x: Expr, y: float) -> Expr | None:
    """`x ** y` by multiplication or a square root, if `y` allows."""
    if y == 0:
        return like(x, 1)
    if abs(y) == 0.5:
        root = select(x.eq(-math.inf), math.inf, abs(sqrt(x)))
        return root if y > 0 else like(x, 1) / root
    if abs(y) > MAX_MULTIPLIED_POWER or y != int(y):
        return None
    if -1 <= y <= _MAX_ROUNDED_POWER:
        return _by_squaring(x if y > 0 else like(x, 1) / x, abs(int(y)), operator.mul)
    if not target().has_fma:
        return None
    base = Wide(x, like(x, 0)) if y > 0 else Wide.reciprocal(x)
    high, low = _by_squaring(base, abs(int(y)), lambda a, b: a.times(*b))
    return select(abs(low) < abs(high), high + low, high)  # at 0 and infinity, `low` is no number


def _by_squaring(
    base: _Number, exponent: int, times: Callable[[_Number, _Number], _Number]
) -> _Number:
    result = base
    for digit in f"{exponent:b}"[1:]:
        result = times(result, result)
        result = times(result, base) if digit == "1" else result
    return result


def _decompose(x: Expr) -> tuple[Expr, Expr]:
    """`k` and `f` with `x = 2^k (1 + f)`, and `1 + f` within a factor of sqrt(2) of 1."""
    format = Format.of(x)
    is_subnormal = x < 2.0 ** (1 - format.bias)
    lowest, whole = format.bits(math.sqrt(0.5)), 2.0**format.mantissa
    bits = bits_of(select(is_subnormal, x * whole, x)) + (format.bits(1) - lowest)
    mantissa = ((bits & int(whole) - 1) + lowest).bitcast(x.element)
    # AVX2 cannot convert 64-bit integers, so the exponent is planted in a float's lowest bits.
    planted = (shift_right(bits, format.mantissa) | format.bits(whole)).bitcast(x.element)
    offset = whole + format.bias
    return planted - select(is_subnormal, like(x, offset + format.mantissa), offset), mantissa - 1


def _log_inside(x: Expr) -> Expr:
    """With `s = f / (2 + f)`, `log(1 + f) = 2 atanh(s)`, and `2 s = f - s f`."""
    k, f = _decompose(x)
    s = f / (f + 2)
    square = s * s
    high, low = Format.of(x).split(LN2, 2)
    return fma(k, high, fma(s, fma(square, polynomial(square, LOG), -f), fma(k, low, f)))


def _wide_log(x: Expr) -> Wide:
    """The logarithm with the ten or so more bits that a large power magnifies."""
    format = Format.of(x)
    k, f = _decompose(x)
    divisor = Wide.sum(like(x, 2), f)
    inverse = 1 / divisor.high
    high = f * inverse
    s = Wide(high, fma(-high, divisor.low, fma(-high, divisor.high, f)) * inverse)
    square = s.times(*s)
    cube = square.times(*s)
    term = cube.times(*format.split(Fraction(2, 3), 2))
    tail = fma(cube.high * square.high, polynomial(square.high, LOG_TAIL), term.low)
    series = Wide(s.high * 2, s.low * 2).plus(Wide(term.high, tail))
    ln2_high, ln2_low = format.split(LN2, 2)
    octaves = Wide.product(k, ln2_high)
    return Wide.sum(*Wide(octaves.high, fma(k, ln2_low, octaves.low)).plus(series))


def _at_edges(x: Expr, inside: Expr) -> Expr:
    """Completes a logarithm that holds for positive, finite `x`."""
    outside = select(x.eq(0), like(x, -math.inf), math.nan)
    return select(x > 0, select(x < math.inf, inside, x), outside)
