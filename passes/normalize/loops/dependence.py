"""Whether the dependences of a nest let its loops be distributed over its statements."""

import math
from itertools import combinations_with_replacement

from pullback.passes.analysis.ranges import Ranges
from pullback.passes.normalize.loops.space import Loops, Subscript
from pullback.passes.normalize.loops.statements import Assignment, Load, Reference, ScalarNest


def is_parallel(nest: ScalarNest) -> bool:
    """Whether each statement may run through by itself, one after the other."""
    accesses = [step for step in nest.steps if isinstance(step, Assignment | Load)]
    return all(
        _keeps_order(nest.space.ranges, _reference(first), _reference(second))
        for first, second in combinations_with_replacement(accesses, 2)
        if _conflict(first, second)
    )


def _reference(step: Assignment | Load) -> Reference:
    return step.source if isinstance(step, Load) else step.target


def _conflict(a: Assignment | Load, b: Assignment | Load) -> bool:
    stores = [step for step in (a, b) if isinstance(step, Assignment)]
    if not stores or _reference(a).slot != _reference(b).slot:
        return False
    return len(stores) == 1 or not _commute(*stores)


def _commute(a: Assignment, b: Assignment) -> bool:
    return bool(a.updates and b.updates) and a.updates[0].family == b.updates[0].family


def _keeps_order(ranges: Ranges, a: Reference, b: Reference) -> bool:
    """Whether `b` never touches an element in an earlier iteration than `a` does."""
    shared = [x for x, y in zip(a.site.loops, b.site.loops, strict=False) if x is y]
    for depth, counter in enumerate(shared):
        outer = a.site.loops[:depth]
        for i, j, x, y in zip(a.indices, b.indices, a.subscripts, b.subscripts, strict=True):
            moving = [subscript.steps.keys() - outer for subscript in (x, y)]
            if x.steps == y.steps and moving[0] == {counter}:
                lead = (x.offset - y.offset) * (1 if x.steps[counter] > 0 else -1)
                if ranges.is_natural(lead):
                    break
            if _interleave(x, y, outer):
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
