"""The ops of the `complex` dialect, on real and imaginary parts.

These formulas are what gets differentiated, so each branch of a `select` equals the function on a
whole neighbourhood, and a scale that cancels is a constant.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

from pullback.dialect.controls import StopGradient
from pullback.passes.ir.expr import (
    Expr,
    Like,
    apply,
    copysign,
    cos,
    cosh,
    exp,
    like,
    log,
    maximum,
    select,
    sin,
    sinh,
    sqrt,
)
from pullback.passes.ir.walk import constant_value


def is_zero(x: Expr) -> bool:
    """Whether `x` is known to be zero, as the imaginary part of a real number is."""
    return constant_value(x) == 0


def _plus(a: Expr, b: Expr) -> Expr:
    return a if is_zero(b) else b if is_zero(a) else a + b


def _minus(a: Expr, b: Expr) -> Expr:
    return a if is_zero(b) else a - b


def _times(a: Expr, b: Expr) -> Expr:
    return like(a, 0) if is_zero(a) or is_zero(b) else a * b


def _constant(x: Expr) -> Expr:
    return Expr(StopGradient(x).emit().result)


def hypot(a: Expr, b: Expr) -> Expr:
    largest = _constant(maximum(abs(a), abs(b)))
    scale = select((largest > 0) & (largest < math.inf), largest, 1)  # keeps the squares in range
    u, v = a / scale, b / scale
    is_infinite = abs(a).eq(math.inf) | abs(b).eq(math.inf)
    return select(is_infinite, math.inf, scale * sqrt(u * u + v * v))


@dataclass(frozen=True, eq=False)
class Complex:
    re: Expr
    im: Expr

    def number(self, value: complex) -> "Complex":
        return Complex(like(self.re, value.real), like(self.re, value.imag))

    def __add__(self, other: "Complex") -> "Complex":
        return Complex(_plus(self.re, other.re), _plus(self.im, other.im))

    def __sub__(self, other: "Complex") -> "Complex":
        return Complex(_minus(self.re, other.re), _minus(self.im, other.im))

    def __neg__(self) -> "Complex":
        return Complex(-self.re, -self.im)

    def __mul__(self, other: "Complex") -> "Complex":
        a, b, c, d = self.re, self.im, other.re, other.im
        return Complex(_minus(_times(a, c), _times(b, d)), _plus(_times(a, d), _times(b, c)))

    def __truediv__(self, other: "Complex") -> "Complex":
        if is_zero(other.im):
            return Complex(self.re / other.re, self.im / other.re)
        scale = _constant(maximum(abs(other.re), abs(other.im)))  # keeps the squares in range

        def scaled(x: Expr, at_zero: Like) -> Expr:
            unit = select(abs(x).eq(math.inf), copysign(1, x), x / select(scale.eq(0), 1, scale))
            return select(scale.eq(0), at_zero, unit)

        c, d = scaled(other.re, 1), scaled(other.im, 0)
        product, size = self * Complex(c, -d), (c * c + d * d) * scale
        return Complex(product.re / size, product.im / size)

    def __abs__(self) -> Expr:
        return hypot(self.re, self.im)

    def eq(self, other: "Complex") -> Expr:
        return self.re.eq(other.re) & self.im.eq(other.im)

    def where(self, condition: Expr, otherwise: "Complex") -> "Complex":
        return Complex(
            select(condition, self.re, otherwise.re), select(condition, self.im, otherwise.im)
        )

    def turned(self, sign: int) -> "Complex":
        """Times `sign * i`, with signed zeros and infinities intact."""
        return Complex(-self.im, self.re) if sign > 0 else Complex(self.im, -self.re)


def _angle(z: Complex) -> Expr:
    return apply("math.atan2", z.im, z.re)


def _unless_zero(size: Expr, factor: Expr) -> Expr:
    """`size * factor`, where a factor of zero also cancels an overflow."""
    return select(factor.eq(0) & abs(size).eq(math.inf), factor, size * factor)


def _exp(z: Complex) -> Complex:
    if is_zero(z.re):
        return Complex(cos(z.im), sin(z.im))
    size = exp(z.re)
    return Complex(size * cos(z.im), _unless_zero(size, sin(z.im)))


def _expm1(z: Complex) -> Complex:
    half = sin(z.im / 2)
    return Complex(apply("math.expm1", z.re) * cos(z.im) - 2 * half * half, _exp(z).im)


def _logarithm(z: Complex, offset: Expr) -> Complex:
    """`offset` is `z.re - 1`, which keeps its digits where the logarithm is small."""
    size = abs(z)
    near = abs(size - 1) < 0.5
    excess = select(near, offset * (offset + 2) + z.im * z.im, 0)
    return Complex(select(near, apply("math.log1p", excess) / 2, log(size)), _angle(z))


def _log(z: Complex) -> Complex:
    return _logarithm(z, z.re - 1)


def _sqrt(z: Complex) -> Complex:
    is_left, sign = z.re < 0, copysign(1, _constant(z.im))
    large = sqrt(select(is_left, -z.re, z.re) / 2 + abs(z) / 2)
    small = z.im / select(large.eq(0), 1, large * 2)
    return Complex(small * sign, large * sign).where(is_left, Complex(large, small))


def _power(z: Complex, w: Complex) -> Complex:
    zero, one = z.number(0), z.number(1)
    at_zero = zero.where(w.re > 0, z.number(complex(math.nan, math.nan)))
    for exponent, value in enumerate([one, z, z * z]):  # these have derivatives there
        at_zero = value.where(w.eq(z.number(exponent)), at_zero)
    return at_zero.where(z.eq(zero), _exp(w * _log(one.where(z.eq(zero), z))))


def _tanh(z: Complex) -> Complex:
    sign = copysign(1, _constant(z.re))
    decay, rise = exp(sign * z.re * -2), -apply("math.expm1", sign * z.re * -2)
    across = decay * cos(z.im) * 4
    divisor = rise * rise + across * cos(z.im)
    return Complex(sign * rise * (1 + decay) / divisor, across * sin(z.im) / divisor)


def _sign(z: Complex) -> Complex:
    size = abs(z)
    divisor = select(size.eq(0), math.inf, size)
    return Complex(z.re / divisor, z.im / divisor)


def _atan2(y: Complex, x: Complex) -> Complex:
    return _log((x + y.turned(1)) / _sqrt(x * x + y * y)).turned(-1)


FORMULAS: dict[str, Callable[..., Complex | Expr]] = {
    "complex.create": Complex,
    "complex.re": lambda z: z.re,
    "complex.im": lambda z: z.im,
    "complex.add": operator.add,
    "complex.sub": operator.sub,
    "complex.mul": operator.mul,
    "complex.div": operator.truediv,
    "complex.neg": operator.neg,
    "complex.conj": lambda z: Complex(z.re, -z.im),
    "complex.abs": abs,
    "complex.angle": _angle,
    "complex.sign": _sign,
    "complex.eq": Complex.eq,
    "complex.neq": lambda a, b: ~a.eq(b),
    "complex.exp": _exp,
    "complex.expm1": _expm1,
    "complex.log": _log,
    "complex.log1p": lambda z: _logarithm(Complex(z.re + 1, z.im), z.re),
    "complex.sqrt": _sqrt,
    "complex.rsqrt": lambda z: z.number(1) / _sqrt(z),
    "complex.pow": _power,
    "complex.powi": lambda z, n: _power(z, Complex(n.astype(z.re.type), like(z.re, 0))),
    "complex.sin": lambda z: Complex(_unless_zero(cosh(z.im), sin(z.re)), cos(z.re) * sinh(z.im)),
    "complex.cos": lambda z: Complex(cos(z.re) * cosh(z.im), -_unless_zero(sinh(z.im), sin(z.re))),
    "complex.tan": lambda z: _tanh(z.turned(1)).turned(-1),
    "complex.tanh": _tanh,
    "complex.atan2": _atan2,
}
