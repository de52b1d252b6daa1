"""Traced integers as polynomials, so that `a[i : i + 3]` is seen to have three elements."""

import itertools
from collections import Counter
from typing import NamedTuple

_serials = itertools.count()


class Unknown(NamedTuple):
    serial: int
    nonnegative: bool


class Polynomial:
    """Integer coefficients, by sorted product of unknowns."""

    def __init__(self, terms: dict[tuple[Unknown, ...], int]) -> None:
        self.terms = {product: factor for product, factor in terms.items() if factor}

    @classmethod
    def of(cls, constant: int) -> "Polynomial":
        return cls({(): constant})

    @classmethod
    def unknown(cls, *, nonnegative: bool = False) -> "Polynomial":
        return cls({(Unknown(next(_serials), nonnegative),): 1})

    @property
    def constant(self) -> int | None:
        return None if any(self.terms) else self.terms.get((), 0)

    @property
    def is_nonnegative(self) -> bool:
        return all(
            factor > 0 and all(unknown.nonnegative for unknown in product)
            for product, factor in self.terms.items()
        )

    @property
    def is_small(self) -> bool:
        """Whether it is worth following further, and far from overflow."""
        return len(self.terms) <= 16 and all(
            len(product) <= 4 and abs(factor) < 2**40 for product, factor in self.terms.items()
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
