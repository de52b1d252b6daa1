"""exp, and the functions that are built on it."""

from typing import NamedTuple

from pullback.passes.cpu.elementary.coefficients import ERF, ERFC, EXP
from pullback.passes.cpu.elementary.floats import (
    LN2,
    Format,
    at_least,
    at_most,
    bits_of,
    polynomial,
    shift_right,
)
from pullback.passes.ir.expr import Expr, copysign, fma, select


class Reduced(NamedTuple):
    """`x = k ln 2 + r`. The lowest bits of `exponent` hold `k`, plus an offset."""

    exponent: Expr
    r: Expr

    @classmethod
    def of(cls, x: Expr, offset: int) -> "Reduced":
        format = Format.of(x)
        shifter = format.shifter + offset
        shifted = fma(x, float(1 / LN2), shifter)
        k = shifted - shifter
        for part in format.split(-LN2, 2):
            x = fma(k, part, x)
        return cls(bits_of(shifted), x)

    def exp_r(self) -> Expr:
        return fma(fma(polynomial(self.r, EXP), self.r, 1), self.r, 1)

    def expm1_r(self) -> Expr:
        return fma(self.r * self.r, polynomial(self.r, EXP), self.r)

    def power(self, exponent: Expr | None = None) -> Expr:
        """The float with that exponent field."""
        field = self.exponent if exponent is None else exponent
        return (field << Format.of(self.r).mantissa).bitcast(self.r.element)


def exp(x: Expr, correction: Expr | None = None) -> Expr:
    """`exp(x + correction)`, for a correction around the last bit of `x`."""
    bias = Format.of(x).bias
    # The lower limit makes a factor exactly zero, so a masked softmax meets no slow underflow.
    x = at_most(at_least(x, float(-2 * bias * LN2)), float((bias + 2) * LN2))
    reduced = Reduced.of(x, 2 * bias)
    if correction is not None:
        reduced = Reduced(reduced.exponent, reduced.r + correction)
    # 2^k comes in two factors, since it may be out of range when the result is not.
    half = shift_right(reduced.exponent, 1)
    return reduced.exp_r() * reduced.power(half) * reduced.power(reduced.exponent - half)


def expm1(x: Expr) -> Expr:
    format = Format.of(x)
    clamped = at_most(at_least(x, -format.mantissa), float((format.bias + 2) * LN2) - 0.5)
    reduced = Reduced.of(clamped, format.bias - 1)
    half_scale = reduced.power()
    half = fma(reduced.expm1_r(), half_scale, half_scale - 0.5)
    return select(abs(x) < 2.0 ** -(format.mantissa + 1), x, half + half)


def tanh(x: Expr) -> Expr:
    format = Format.of(x)
    size = at_most(abs(x), format.mantissa / 2)
    reduced = Reduced.of(size + size, format.bias)
    scale = reduced.power()
    excess = fma(reduced.expm1_r(), scale, scale - 1)
    return copysign(excess / (excess + 2), x)


def erf(x: Expr) -> Expr:
    format = Format.of(x)
    size = at_most(abs(x), {32: 4, 64: 6}[format.width])
    near = fma(size, polynomial(size * size, ERF), size)
    reduced = Reduced.of(polynomial(size - 1, ERFC), format.bias)
    far = fma(-reduced.exp_r(), reduced.power(), 1)
    return copysign(select(size >= 1, far, near), x)
