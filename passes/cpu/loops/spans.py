"""The trips of a loop, arithmetic on their counts, and the `scf.for` that makes them.

A count is never negative. Arithmetic builds IR only where one is dynamic.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from mlir import ir

from pullback.passes.analysis.extents import Extent, as_size, estimate
from pullback.passes.ir.control import for_op
from pullback.passes.ir.expr import Expr, Size, apply, as_index, exprs

_LEAVE_ALONE = "#llvm.loop_annotation<disableNonforced = true>"

K = TypeVar("K")


class Span(NamedTuple):
    """`trips` trips of a loop from `start`, and about how many that is.

    A dynamic count may be known to be one of a few `options`, as that of a tile is.
    """

    start: Size
    trips: Size
    typical: int
    options: tuple[int, ...] = ()

    @classmethod
    def whole(cls, extent: Extent) -> "Span":
        return cls(0, as_size(extent), estimate([extent]))

    @property
    def counts(self) -> tuple[int, ...]:
        """The values that `trips` can have, the usual one first; none if it can have any."""
        return (self.trips,) if isinstance(self.trips, int) else self.options

    def part(self, offset: Size, length: int) -> "Span":
        """The `length` trips from `offset`, a multiple of that, or as many as are left."""
        options = tuple(
            dict.fromkeys(
                n for count in self.counts for n in (min(count, length), count % length) if n
            )
        )
        trips = options[0] if len(options) == 1 else smaller(length, self.trips - offset)
        return Span(add(self.start, offset), trips, min(self.typical, length), options)

    def split(self, step: int) -> tuple["Span", "Span"]:
        """The most trips that are a multiple of `step`, and the rest."""
        rests = tuple(dict.fromkeys(count % step for count in self.counts))
        rest = rests[0] if len(rests) == 1 else remainder(self.trips, step)
        wholes = tuple(count - count % step for count in self.counts)
        whole = Span(self.start, self.trips - rest, self.typical, wholes)
        return whole, Span(add(self.start, whole.trips), rest, step, rests)

    def scaled(self, factor: int) -> "Span":
        start, trips, typical, options = self
        return Span(
            start * factor, trips * factor, typical * factor, tuple(n * factor for n in options)
        )


def spans_of(space: Sequence[Extent], first: int = 0) -> dict[int, Span]:
    """All trips of the loops of a space, from the loop `first` inwards."""
    return {loop: Span.whole(extent) for loop, extent in enumerate(space) if loop >= first}


def carrying(
    start: Size,
    count: Size,
    step: int,
    state: dict[K, Expr],
    trip: Callable[[Expr, dict[K, Expr]], dict[K, Expr]],
) -> dict[K, Expr]:
    """Covers `count` positions from `start`, `step` to a trip, and returns the final state."""
    if isinstance(count, int) and count <= step:
        return trip(as_index(start), state) if count else state

    def body(position: Expr, carries: list[Expr]) -> list[Expr]:
        after = trip(position, dict(zip(state, carries, strict=True)))
        return [after[key] for key in state]

    op = for_op((start, add(start, count), step), list(state.values()), body)
    # Unrolling or vectorizing it again would take most of LLVM's time.
    op.attributes["loop_annotation"] = ir.Attribute.parse(_LEAVE_ALONE)
    return dict(zip(state, exprs(op.results), strict=True))


def each(start: Size, count: Size, step: int, build: Callable[[Expr], None]) -> None:
    """A loop that carries nothing."""

    def trip(position: Expr, state: dict[None, Expr]) -> dict[None, Expr]:
        build(position)
        return state

    carrying(start, count, step, {}, trip)


def add(a: Size, b: Size) -> Size:
    return b if isinstance(a, int) and not a else a if isinstance(b, int) and not b else a + b


def smaller(a: Size, b: Size) -> Size:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else apply("arith.minui", a, b)


def larger(a: Size, b: Size) -> Size:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else apply("arith.maxui", a, b)


def quotient(a: Size, b: Size) -> Size:
    return a // b if isinstance(a, int) and isinstance(b, int) else apply("arith.divui", a, b)


def remainder(a: Size, b: Size) -> Size:
    return a % b if isinstance(a, int) and isinstance(b, int) else apply("arith.remui", a, b)
