"""The bits of f32 and f64, and the exact steps that the elementary functions share."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, Like, apply, fma, like, select

LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412")
PI = Fraction("3.14159265358979323846264338327950288419716939937510582097")


class Format(NamedTuple):
    width: int
    mantissa: int
    bias: int

    @classmethod
    def of(cls, x: Expr) -> "Format":
        return cls(32, 23, 127) if types.width(x.type) == 32 else cls(64, 52, 1023)

    @property
    def shifter(self) -> float:
        """Adding this rounds a small number to an integer, and leaves it in the lowest bits."""
        return 1.5 * 2.0**self.mantissa

    def bits(self, number: float) -> int:
        return int(np.array(number, f"f{self.width // 8}").view(f"u{self.width // 8}"))

    def split(self, number: Fraction, count: int) -> list[float]:
        """Floats of falling size, whose sum is as near to `number` as that many can get."""
        parts = []
        for _ in range(count):
            parts.append(float(np.array(float(number), f"f{self.width // 8}")))
            number -= Fraction(parts[-1])
        return parts


class Wide(NamedTuple):
    """An unevaluated sum, with twice the precision of a float."""

    high: Expr
    low: Expr

    @classmethod
    def sum(cls, larger: Expr, smaller: Expr) -> "Wide":
        high = larger + smaller
        return cls(high, (larger - high) + smaller)

    @classmethod
    def product(cls, a: Expr, b: Like) -> "Wide":
        high = a * b
        return cls(high, fma(a, b, -high))

    @classmethod
    def reciprocal(cls, x: Expr) -> "Wide":
        high = like(x, 1) / x
        return cls(high, fma(-high, x, 1) * high)

    def times(self, high: Like, low: Like | None = None) -> "Wide":
        product = Wide.product(self.high, high)
        rest = fma(self.low, high, product.low)
        return Wide(product.high, rest if low is None else fma(self.high, low, rest))

    def plus(self, smaller: "Wide") -> "Wide":
        total = Wide.sum(self.high, smaller.high)
        return Wide(total.high, total.low + (self.low + smaller.low))


def bits_of(x: Expr) -> Expr:
    return x.bitcast(types.integer(types.width(x.type)))


def shift_right(bits: Expr, count: int) -> Expr:
    """A logical shift: AVX2 has no arithmetic one for 64 bits."""
    return apply("arith.shrui", bits, count)


def at_most(x: Expr, limit: float) -> Expr:
    """Lets a NaN through, in one instruction."""
    return select(x > limit, limit, x)


def at_least(x: Expr, limit: float) -> Expr:
    return select(x < limit, limit, x)


def polynomial(x: Expr, by_width: Mapping[int, Sequence[float]]) -> Expr:
    """Horner's rule. A long polynomial runs as two chains, which halves its latency."""
    coefficients = by_width[types.width(x.type)]
    if len(coefficients) < 8:
        return _horner(x, coefficients)
    square = x * x
    odd, even = _horner(square, coefficients[1::2]), _horner(square, coefficients[2::2])
    return fma(fma(even, x, odd), x, coefficients[0])


def _horner(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total
