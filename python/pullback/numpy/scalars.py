"""Scalar code for the ufuncs that are more than one op.

Where a function is smooth, each branch of a `select` here equals it on a whole neighbourhood, so
that derivatives of every order are right on the boundary too.
"""

import math
from collections.abc import Callable

from mlir import ir

from pullback.dialect.controls import StopGradient
from pullback.passes.ir import types
from pullback.passes.ir.control import repeat
from pullback.passes.ir.expr import (
    Expr,
    apply,
    compare,
    constant,
    copysign,
    exp,
    floor,
    is_nan,
    like,
    maximum,
    minimum,
    select,
)

Unary = Callable[[Expr], Expr]
Binary = Callable[[Expr, Expr], Expr]

_LONGEST_CHAIN = 6


def op(name: str) -> Callable[..., Expr]:
    return lambda *operands: apply(name, *operands)


def constant_to_derivatives(x: Expr) -> Expr:
    return Expr(StopGradient(x).emit().result)


def is_infinite(x: Expr) -> Expr:
    return abs(x).eq(math.inf)


def is_finite(x: Expr) -> Expr:
    return abs(x) < math.inf


def _bits(x: Expr) -> Expr:
    return constant_to_derivatives(x).bitcast(types.integer(types.width(x.type)))


def sign_bit(x: Expr) -> Expr:
    return _bits(x) < 0


def sign(x: Expr) -> Expr:
    at_zero = select(is_nan(x), math.nan, like(x, 0)) if types.is_float(x.type) else like(x, 0)
    return select(x > 0, 1, select(x < 0, -1, at_zero))


def heaviside(x: Expr, at_zero: Expr) -> Expr:
    return select(x.eq(0), at_zero, maximum(sign(x), 0))


def log_add_exp(a: Expr, b: Expr, binary: bool = False) -> Expr:
    """`log(exp(a) + exp(b))`, in base 2 if `binary`."""
    high, low = select(a > b, a, b), select(a > b, b, a)
    gap = select(a.eq(b) & is_infinite(a), 0, low - high)
    if binary:
        return high + apply("math.log1p", apply("math.exp2", gap)) / math.log(2)
    return high + apply("math.log1p", exp(gap))


def _overshoots(rest: Expr, divisor: Expr) -> Expr:
    """Whether the division that left `rest` rounded up, towards zero."""
    return rest.ne(0) & ((rest < 0) ^ (divisor < 0))


def float_remainder(a: Expr, b: Expr) -> Expr:
    rest = a % b
    rest = select(_overshoots(rest, b), rest + b, rest)
    return select(b < 0, -(0 - rest), rest + 0)  # a zero takes the sign of b


def float_floor_divide(a: Expr, b: Expr) -> Expr:
    rest = a % b
    whole = apply("math.roundeven", (a - rest) / b) - _overshoots(rest, b).astype(a.type)
    return floor(select(b.eq(0), a / b, copysign(whole, a / b)))


def _divisor(b: Expr) -> Expr:
    """Dividing by zero traps, and so does dividing the least integer by -1."""
    return select(b.eq(0) | b.eq(-1), 1, b)


def integer_reciprocal(x: Expr) -> Expr:
    """NumPy divides in floats, so that of zero is what an infinity converts to."""
    width = types.width(x.type)
    of_zero = -(2 ** (width - 1)) if width >= 32 else 0
    return select(x.eq(0), of_zero, select(abs(x).eq(1), x, 0))


def integer_fmod(a: Expr, b: Expr) -> Expr:
    return a % _divisor(b)


def integer_remainder(a: Expr, b: Expr) -> Expr:
    rest = integer_fmod(a, b)
    return select(_overshoots(rest, b), rest + b, rest)


def integer_floor_divide(a: Expr, b: Expr) -> Expr:
    return select(b.eq(0) | b.eq(-1), a * b, a // _divisor(b))


def unsigned_remainder(a: Expr, b: Expr) -> Expr:
    return apply("arith.remui", a, select(b.eq(0), 1, b))


def unsigned_divide(a: Expr, b: Expr) -> Expr:
    return select(b.eq(0), 0, apply("arith.divui", a, select(b.eq(0), 1, b)))


def unsigned_gcd(a: Expr, b: Expr) -> Expr:
    def euclid(_: Expr, pair: list[Expr]) -> list[Expr]:
        x, y = pair
        return [select(y.eq(0), x, y), unsigned_remainder(x, y)]

    # Consecutive Fibonacci numbers are the worst case, at 1.44 steps for each bit.
    return repeat(types.width(a.type) * 3 // 2 + 2, [a, b], euclid)[0]


def unsigned_lcm(a: Expr, b: Expr) -> Expr:
    return unsigned_divide(a, unsigned_gcd(a, b)) * b


def integer_power(base: Expr, exponent: Expr) -> Expr:
    def next_bit(_: Expr, carries: list[Expr]) -> list[Expr]:
        result, square, bits = carries
        result = select((bits & 1).ne(0), result * square, result)
        return [result, square * square, apply("arith.shrui", bits, 1)]

    return repeat(types.width(base.type), [like(base, 1), base, exponent], next_bit)[0]


def whole_power(x: Expr, exponent: int) -> Expr:
    """`x ** exponent`, by repeated squaring."""
    if exponent < 0:
        return whole_power(like(x, 1) / x, -exponent)
    if exponent < 2:
        return x if exponent else like(x, 1)
    root = whole_power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def shift(name: str) -> Binary:
    """A shift that empties the word when it is as long as the word, instead of being undefined."""

    def shifted(x: Expr, count: Expr) -> Expr:
        last = types.width(x.type) - 1
        result = apply(name, x, apply("arith.minui", count, last))
        return result if name == "arith.shrsi" else select(compare("ugt", count, last), 0, result)

    return shifted


def next_after(x: Expr, target: Expr) -> Expr:
    bits = _bits(x)
    neighbour = select((x < target) ^ (x < 0), bits + 1, bits - 1).bitcast(x.type)
    neighbour = select(x.eq(0), copysign(like(bits, 1).bitcast(x.type), target), neighbour)
    value = select(is_nan(x) | is_nan(target), math.nan, select(x.eq(target), target, neighbour))
    # The step is constant, so the slope is that of x.
    return select(
        is_finite(x) & value.ne(0),
        constant_to_derivatives(value) + (x - constant_to_derivatives(x)),
        constant_to_derivatives(value),
    )


def spacing(x: Expr) -> Expr:
    x = constant_to_derivatives(x)
    outwards = math.inf if x.type == ir.F16Type.get() else -math.inf  # NumPy's halves always go up
    return next_after(x, select(x < 0, outwards, like(x, math.inf))) - x


def _power_of_two(exponent: Expr) -> Expr:
    return ((exponent + 1023) << 52).bitcast(types.f64())


def scale_by_power_of_two(x: Expr, exponent: Expr) -> Expr:
    """Three factors span the range of doubles. The smallest goes last, to round only once."""
    rest = exponent.astype(types.integer(64))
    factors = []
    for _ in range(3):
        step = maximum(minimum(rest, 1023), -1022)
        factors.append(_power_of_two(step))
        rest -= step
    return (x.astype(types.f64()) * factors[2] * factors[1] * factors[0]).astype(x.type)


def binary_exponent(x: Expr) -> Expr:
    """The exponent that `frexp` gives."""
    size = abs(x.astype(types.f64()))
    subnormal = size < 2.0**-1022
    field = _bits(select(subnormal, size * 2.0**64, size)) >> 52
    exponent = select(subnormal, field - 64, field) - 1022
    return select((size > 0) & is_finite(size), exponent, 0).astype(types.integer(32))


def fraction(x: Expr) -> Expr:
    return select(is_infinite(x), copysign(0, x), x - apply("math.trunc", x))


def truth(x: Expr) -> Expr:
    return x if x.type == types.boolean() else x.ne(0)


def logical(combine: Callable[..., Expr]) -> Callable[..., Expr]:
    return lambda *operands: combine(*map(truth, operands))


def always(answer: bool) -> Unary:
    return lambda _: constant(answer, types.boolean())


def polynomial(x: Expr, coefficients: list[float]) -> Expr:
    """Horner's rule, with the constant term first. A long one runs as independent chains."""
    if len(coefficients) > _LONGEST_CHAIN:
        square = x * x
        return polynomial(square, coefficients[::2]) + x * polynomial(square, coefficients[1::2])
    total = like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total
