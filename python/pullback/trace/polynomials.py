"""Traced integers as polynomials, so that `a[i : i + 3]` is seen to have three elements.

Each unknown has bounds, which prove most checks for overflow and for negative indices away.
"""

import itertools
from collections import Counter
from functools import cached_property
from typing import NamedTuple

LEAST, GREATEST = -(2**63), 2**63 - 1
_serials = itertools.count()


class Unknown(NamedTuple):
    serial: int
    low: int
    high: int
    ceiling: "Polynomial | None"  # a further upper bound, in earlier unknowns


class Polynomial:
    """Integer coefficients, by sorted product of unknowns."""

    def __init__(self, terms: dict[tuple[Unknown, ...], int]) -> None:
        self.terms = {product: factor for product, factor in terms.items() if factor}

    @classmethod
    def of(cls, constant: int) -> "Polynomial":
        return cls({(): constant})

    @classmethod
    def unknown(
        cls, low: int = LEAST, high: int = GREATEST, ceiling: "Polynomial | None" = None
    ) -> "Polynomial":
        return cls({(Unknown(next(_serials), low, high, ceiling),): 1})

    @property
    def constant(self) -> int | None:
        return None if any(self.terms) else self.terms.get((), 0)

    @cached_property
    def low(self) -> int:
        """A lower bound of the value."""
        bound = sum(_lowest(product, factor) for product, factor in self.terms.items())
        for product, factor in sorted(self.terms.items(), reverse=True):
            if len(product) == 1 and factor < 0 and (ceiling := product[0].ceiling):
                slack = ceiling - Polynomial({product: 1})
                return max(bound, (self + slack * Polynomial.of(factor)).low)
        return bound

    @cached_property
    def high(self) -> int:
        return -(-self).low

    @property
    def is_nonnegative(self) -> bool:
        return self.low >= 0

    @property
    def is_small(self) -> bool:
        """Whether it is worth following further."""
        return len(self.terms) <= 16 and all(
            len(product) <= 4 and abs(factor) < 2**64 for product, factor in self.terms.items()
        )

    def __add__(self, other: "Polynomial") -> "Polynomial":
        terms = Counter(self.terms)
        terms.update(other.terms)
        return Polynomial(terms)

    def __neg__(self) -> "Polynomial":
        return Polynomial({product: -factor for product, factor in self.terms.items()})

    def __sub__(self, other: "Polynomial") -> "Polynomial":
        return self + -other

    def __mul__(self, other: "Polynomial") -> "Polynomial":
        terms: Counter[tuple[Unknown, ...]] = Counter()
        for (a, m), (b, n) in itertools.product(self.terms.items(), other.terms.items()):
            terms[tuple(sorted(a + b))] += m * n
        return Polynomial(terms)

    def ratio(self, other: "Polynomial") -> int | None:
        """The integer that `other` must be multiplied by to give this."""
        for product, factor in other.terms.items():
            guess = self.terms.get(product, 0) // factor
            return guess if (self - other * Polynomial.of(guess)).constant == 0 else None
        return None


def _lowest(product: tuple[Unknown, ...], factor: int) -> int:
    ends = [factor]
    for unknown in product:
        ends = [end * bound for end in ends for bound in (unknown.low, unknown.high)]
    return min(ends)
