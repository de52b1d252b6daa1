"""Traced integers as polynomials, so that `a[i : i + 3]` is seen to have three elements.

Each unknown has bounds, which prove most checks for overflow and for negative indices away.
"""

import itertools
from functools import cached_property
from typing import NamedTuple, TypeAlias

from pullback.passes.analysis.linear import Linear

LEAST, GREATEST = -(2**63), 2**63 - 1
_serials = itertools.count()


class Unknown(NamedTuple):
    serial: int
    low: int
    high: int
    ceiling: "Polynomial | None"  # for a loop's counter: its last value, in earlier unknowns


Monomial: TypeAlias = tuple[Unknown, ...]  # a sorted product


class Polynomial:
    """A linear form whose atoms are products of unknowns."""

    def __init__(self, form: Linear[Monomial]) -> None:
        self.form = form

    @classmethod
    def of(cls, constant: int) -> "Polynomial":
        return cls(Linear(constant))

    @classmethod
    def unknown(
        cls, low: int = LEAST, high: int = GREATEST, ceiling: "Polynomial | None" = None
    ) -> "Polynomial":
        return cls(Linear.of((Unknown(next(_serials), low, high, ceiling),)))

    @property
    def constant(self) -> int | None:
        return None if self.form.terms else self.form.constant

    @cached_property
    def low(self) -> int:
        """A lower bound of the value."""
        form = self.form
        bound = form.interval(map(_interval, form.terms))[0]
        for atom, factor in sorted(form.terms.items(), reverse=True):
            if len(atom) == 1 and factor < 0 and (ceiling := atom[0].ceiling):
                return max(bound, Polynomial(form.substitute(atom, ceiling.form)).low)
        return bound

    @cached_property
    def high(self) -> int:
        return -(-self).low

    @property
    def is_nonnegative(self) -> bool:
        return self.low >= 0

    @property
    def is_swept(self) -> bool:
        """Whether only loops of known length vary it, which take it to both of its bounds."""
        return all(x.ceiling and x.ceiling.is_swept for atom in self.form.terms for x in atom)

    @property
    def is_small(self) -> bool:
        """Whether it is worth following further."""
        return len(self.form.terms) <= 16 and all(
            len(atom) <= 4 and abs(factor) < 2**64 for atom, factor in self._terms()
        )

    def _terms(self) -> list[tuple[Monomial, int]]:
        return [*self.form.terms.items(), ((), self.form.constant)]

    def __add__(self, other: "Polynomial") -> "Polynomial":
        return Polynomial(self.form + other.form)

    def __neg__(self) -> "Polynomial":
        return Polynomial(self.form * -1)

    def __sub__(self, other: "Polynomial") -> "Polynomial":
        return Polynomial(self.form - other.form)

    def __mul__(self, other: "Polynomial") -> "Polynomial":
        pairs = itertools.product(self._terms(), other._terms())
        products = ((Linear.of(tuple(sorted(a + b))), m * n) for (a, m), (b, n) in pairs)
        return Polynomial(Linear.sum(products).substitute((), Linear(1)))

    def ratio(self, other: "Polynomial") -> int | None:
        """The integer that `other` must be multiplied by to give this."""
        atom, factor = other._terms()[0]
        guess = dict(self._terms()).get(atom, 0) // (factor or 1)
        return guess if factor and self.form == other.form * guess else None


def _interval(product: Monomial) -> tuple[int, int]:
    ends = [1]
    for unknown in product:
        ends = [end * bound for end in ends for bound in (unknown.low, unknown.high)]
    return min(ends), max(ends)
