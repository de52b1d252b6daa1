"""Whether the iterations of a nest are independent, or only accumulate."""

import math

from pullback.passes.analysis.ranges import Ranges
from pullback.passes.normalize.loops.space import Loops, Subscript
from pullback.passes.normalize.loops.statements import Assignment, Load, Reference, ScalarNest


def is_parallel(nest: ScalarNest) -> bool:
    """Whether no loop carries a dependence, so that each statement may run through by itself."""
    stores = [step for step in nest.steps if isinstance(step, Assignment)]
    loads = [step.source for step in nest.steps if isinstance(step, Load)]
    return all(
        _never_meet(nest.space.ranges, store.target, other)
        for store in stores
        for other in (*loads, *(s.target for s in stores if not _commute(store, s)))
        if other.slot == store.target.slot
    )


def _commute(a: Assignment, b: Assignment) -> bool:
    return bool(a.updates and b.updates) and a.updates[0].family == b.updates[0].family


def _never_meet(ranges: Ranges, a: Reference, b: Reference) -> bool:
    """Whether these touch different elements in any two iterations of a loop around both."""
    shared = [x for x, y in zip(a.site.loops, b.site.loops, strict=False) if x is y]
    for depth, counter in enumerate(shared):
        outer = a.site.loops[:depth]
        for i, j, x, y in zip(a.indices, b.indices, a.subscripts, b.subscripts, strict=True):
            moving = [subscript.steps.keys() - outer for subscript in (x, y)]
            if (x == y and moving[0] == {counter}) or _interleave(x, y, outer):
                break
            # If one stands still, what holds within an iteration holds between any two.
            gap = ranges.of(i) - ranges.of(j)
            if not all(moving) and (ranges.is_natural(gap - 1) or ranges.is_natural(-1 - gap)):
                break
        else:
            return False
    return True


def _interleave(x: Subscript, y: Subscript, outer: Loops) -> bool:
    """The GCD test, which tells the even elements from the odd."""
    gap = x.offset - y.offset
    steps = [step for s in (x, y) for counter, step in s.steps.items() if counter not in outer]
    steps += [x.steps.get(counter, 0) - y.steps.get(counter, 0) for counter in outer]
    divisor = math.gcd(*steps, *gap.terms.values())
    return bool(gap.constant % divisor if divisor else gap.constant)
