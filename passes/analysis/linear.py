"""Linear forms over the integers: the indices, sizes and bounds that passes reason about."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from mlir import ir

from pullback.passes.ir.access import Index, from_affine

Atom = TypeVar("Atom", bound=Hashable)


@dataclass(frozen=True, slots=True)
class Linear(Generic[Atom]):
    """`constant + sum(factor * atom)`, with no wrapping around. No factor is zero."""

    constant: int = 0
    terms: dict[Atom, int] = field(default_factory=dict)

    @classmethod
    def of(cls, atom: Atom) -> "Linear[Atom]":
        return cls(0, {atom: 1})

    @classmethod
    def sum(cls, parts: Iterable[tuple["Linear[Atom]", int]], constant: int = 0) -> "Linear[Atom]":
        """`constant + sum(part * scale)`."""
        terms: dict[Atom, int] = {}
        for part, scale in parts:
            constant += part.constant * scale
            for atom, factor in part.terms.items():
                terms[atom] = terms.get(atom, 0) + factor * scale
        return cls(constant, {atom: factor for atom, factor in terms.items() if factor})

    def __add__(self, other: "Linear[Atom] | int") -> "Linear[Atom]":
        if isinstance(other, int):
            return Linear(self.constant + other, self.terms)
        return Linear.sum([(self, 1), (other, 1)])

    def __mul__(self, scale: int) -> "Linear[Atom]":
        return Linear.sum([(self, scale)])

    def __sub__(self, other: "Linear[Atom] | int") -> "Linear[Atom]":
        return self + other * -1

    def __rsub__(self, other: int) -> "Linear[Atom]":
        return self * -1 + other

    def times(self, other: "Linear[Atom]") -> "Linear[Atom] | None":
        """The product, if it is linear."""
        if self.terms and other.terms:
            return None
        return self * other.constant if self.terms else other * self.constant

    def substitute(self, atom: Atom, replacement: "Linear[Atom]") -> "Linear[Atom]":
        return self + (replacement - Linear.of(atom)) * self.terms.get(atom, 0)

    def interval(self, bounds: Iterable[tuple[int, int]]) -> tuple[int, int]:
        """The least and the greatest value, given those of each atom, in the order of `terms`."""
        least = greatest = self.constant
        for factor, (low, high) in zip(self.terms.values(), bounds, strict=True):
            ends = low * factor, high * factor
            least, greatest = least + min(ends), greatest + max(ends)
        return least, greatest


def of_affine(
    index: Index, dims: Sequence[Linear[Atom]], symbols: Sequence[Linear[Atom]] = ()
) -> Linear[Atom] | None:
    """An affine expression of these forms, if it has no division."""
    index = index if isinstance(index, int) else from_affine(index)
    if isinstance(index, int):
        return dims[index]
    if isinstance(index, ir.AffineConstantExpr):
        return Linear(index.value)
    if isinstance(index, ir.AffineSymbolExpr):
        return symbols[index.position]
    if not isinstance(index, ir.AffineAddExpr | ir.AffineMulExpr):
        return None
    a, b = (of_affine(side, dims, symbols) for side in (index.lhs, index.rhs))
    if a is None or b is None:
        return None
    return a + b if isinstance(index, ir.AffineAddExpr) else a.times(b)


def in_loops(index: Index, count: int) -> Linear[int] | None:
    """An index of a linalg op with `count` loops, as a form whose atoms are their numbers."""
    if isinstance(index, int):
        return Linear.of(index)
    return of_affine(index, [*map(Linear.of, range(count))])
