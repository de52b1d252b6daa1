"""The iterations of a nest as a box, and the part of a tensor that an access sweeps in it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.analysis.linear import Linear
from pullback.passes.analysis.ranges import Atom, Ranges, Sum
from pullback.passes.ir import types
from pullback.passes.ir.control import Loop
from pullback.passes.ir.surgery import hoist
from pullback.passes.ir.walk import constant_value, is_inside

_GUESSED_TRIPS = 256  # of a dynamic loop
_MAX_SPAN = 4  # times the points that read a window: a wider one is mostly gaps


class NotRaisable(Exception):
    """The nest stays as it is."""


@dataclass(frozen=True, eq=False)
class Induction:
    """A loop of the nest, which counts from `first` to before `stop`.

    If it `is_ragged`, one of its bounds moves with an outer loop, and these enclose them all.
    """

    loop: Loop
    first: Sum
    stop: Sum
    stride: int
    is_ragged: bool

    @property
    def trips(self) -> int | None:
        span = self.stop - self.first
        return None if span.terms else -(-span.constant // self.stride)

    @property
    def reach(self) -> Sum:
        """At least the number of the last iteration."""
        return self.stop - self.first - 1 if self.trips is None else Linear(self.trips - 1)


Loops = tuple[Induction, ...]


def points(loops: Iterable[Induction]) -> int:
    return math.prod(counter.trips or _GUESSED_TRIPS for counter in loops)


class Subscript(NamedTuple):
    """An index, as `offset` plus a step for each iteration of some loops."""

    offset: Sum
    steps: dict[Induction, int]

    def end(self, sign: int) -> Sum:
        """The greatest value in the box, or with a `sign` of -1 the least."""
        moves = [(counter.reach, step) for counter, step in self.steps.items() if step * sign > 0]
        return self.offset + Linear.sum(moves)


class IterationSpace:
    def __init__(self, root: ir.Operation) -> None:
        self.root, self.ranges = root, Ranges()
        self.counters: dict[Atom, Induction] = {}

    def enter(self, loop: Loop) -> Induction:
        stride = constant_value(loop.stride)
        start, stop = self.subscript(loop.start), self.subscript(loop.stop)
        if not isinstance(stride, int) or stride < 1 or loop.is_unsigned or not (start and stop):
            raise NotRaisable
        # The box of a triangle is twice its size, but that of a band is many times larger.
        if (start.steps and stop.steps) or ((start.steps or stop.steps) and stride > 1):
            raise NotRaisable
        counter = Induction(
            loop, start.end(-1), stop.end(1), stride, bool(start.steps or stop.steps)
        )
        if counter.trips is not None and counter.trips < 2:
            raise NotRaisable
        self.counters[loop.induction] = counter
        return counter

    def subscript(self, index: Value) -> Subscript | None:
        """None unless the index is linear in the loops."""
        total = self.ranges.of(index)
        offset, steps = total, {}
        for atom, factor in total.terms.items():
            if counter := self.counters.get(atom):
                offset, steps[counter] = (
                    offset.substitute(atom, counter.first),
                    factor * counter.stride,
                )
            elif not self._is_invariant(atom):
                return None
        return Subscript(offset, steps)

    def _is_invariant(self, atom: Atom) -> bool:
        if isinstance(atom, tuple):
            return not is_inside(atom[0], self.root)
        return hoist([atom], self.root, lambda op: op.name in traits.SIZE_ARITHMETIC)

    def is_in_bounds(self, tensor: Value, subscripts: Sequence[Subscript]) -> bool:
        """Whether that is known for the whole box, whatever any branch says."""
        return all(
            self.ranges.is_natural(subscript.end(-1))
            and self.ranges.is_natural(self.ranges.size(tensor, axis) - subscript.end(1) - 1)
            for axis, subscript in enumerate(subscripts)
        )


def is_sliceable(tensor: Value, subscripts: Sequence[Subscript]) -> bool:
    """Whether a slice holds just about the elements that these indices reach, and would verify."""
    moving = [counter for subscript in subscripts for counter in subscript.steps]
    if len(set(moving)) < len(moving):
        return False
    for subscript, size in zip(subscripts, types.static_shape(tensor.type), strict=True):
        steps = subscript.steps
        for end in (subscript.end(-1), subscript.end(1)):
            if not end.terms and not 0 <= end.constant < (math.inf if size is None else size):
                return False
        span = sum(abs(step) * points([counter]) for counter, step in steps.items())
        is_fixed = all(step > 0 or counter.trips for counter, step in steps.items())
        if len(steps) > 1 and not (is_fixed and span <= _MAX_SPAN * points(steps)):
            return False
    return True
