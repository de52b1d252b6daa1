"""Where derivatives must take care, so that a zero never cancels the infinite slope of a pole.

`cos(sqrt(x))` has such a zero behind its pole, and only a limit gives its slope at 0. A reverse
sweep meets the zero first, so cotangents behind a pole are signed: the pole makes NaN of a live
zero. A forward sweep meets the pole first, which makes NaN of the tangent; and strict products
keep that. A zero in front of a pole, as in the norm of a zero vector, is a kink and does cancel.
If that zero may be of a high order, as in `sqrt(x ** 4)`, the derivative has no derivative there.
"""

import functools
import operator
from collections import ChainMap
from collections.abc import Container, Iterable, MutableMapping
from enum import Flag, auto

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.controls import UndefinedSlope
from pullback.dialect.masks import Mask
from pullback.dialect.value import Value
from pullback.passes.ad.engine.activity import Activity
from pullback.passes.ad.engine.registry import Mode, Pole, rules_for
from pullback.passes.analysis.flow import reachable
from pullback.passes.analysis.signs import sign_of
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.walk import defined_inside, producer


class Care(Flag):
    """What the derivative of a value needs."""

    NONE = 0
    MOVES = auto()  # the value changes with the inputs, so its zeros are live
    SIGNED = auto()
    STRICT = auto()  # it may hold the NaN of a pole
    # On the result of a pole: there, NaN stands in for an infinite derivative, or for any.
    NAN_FOR_INFINITY = auto()
    NAN_FOR_ZERO = auto()
    KINK = auto()  # or, if a zero cancels the pole, for the next derivative
    BEFORE_KINK = auto()


Cares = MutableMapping[Value, Care]


def find_cares(
    activity: Activity, mode: Mode, behind_poles: Iterable[Value] = (), *, is_inner: bool = False
) -> Cares:
    """None at all, if there is no pole. What `is_inner` does not know how its results are used."""
    made = ((value, producer(value)) for value in activity)
    poles = {value: pole for value, op in made if op and (pole := pole_of(op, activity))}
    sources = [*poles, *(value for value in behind_poles if value in activity)]
    if not sources:
        return {}
    cares = dict.fromkeys(activity, Care.MOVES)

    def spread(starts: Iterable[Value], *, onward: bool) -> set[Value]:
        edges = activity.onward if onward else activity.backward
        return set(reachable(starts, edges, lambda _, value: value in activity))

    def mark(values: Iterable[Value], care: Care) -> None:
        for value in values:
            cares[value] |= care

    def beyond(values: Iterable[Value], *, onward: bool) -> set[Value]:
        edges = activity.onward if onward else activity.backward
        return spread((v for c in values for v in edges[c] if v in activity), onward=onward)

    @functools.cache
    def beyond_curves(*, onward: bool) -> set[Value]:
        """The values with an op that is not linear in front of them, or else behind them."""
        return beyond(curved, onward=onward)

    curved = {v: op for v in activity if (op := producer(v)) and _is_curved(op, activity)}
    # A piecewise quadratic whose second derivative is zero stays zero, so its zero is dead.
    smooth = {v: op for v, op in curved.items() if op.name not in traits.PIECEWISE_LINEAR}
    twice = beyond(smooth, onward=True)
    high = (v for v, op in smooth.items() if v in twice or not _multiplies(op))
    of_high_order = beyond(high, onward=True)
    kinks = [v for v, pole in poles.items() if v in of_high_order and not pole.is_odd]
    mark(kinks, Care.KINK)

    mark(spread(sources, onward=True), Care.SIGNED if mode is Mode.REVERSE else Care.STRICT)
    odd = [value for value, pole in poles.items() if pole.is_odd]
    odd = [value for value in odd if value in beyond_curves(onward=True)]
    if mode is Mode.REVERSE:
        mark(beyond(kinks, onward=False), Care.BEFORE_KINK)
        mark(odd, Care.NAN_FOR_INFINITY)
        mark(spread(odd, onward=False), Care.STRICT)
    else:
        mark(
            (v for v in poles if is_inner or v in beyond_curves(onward=False)),
            Care.NAN_FOR_INFINITY,
        )
        mark(odd, Care.NAN_FOR_ZERO)
        for value in activity:
            if producer(value, UndefinedSlope.name):  # this NaN is no pole's: a zero may absorb it
                cares[value] &= ~Care.STRICT
    return cares


def pole_of(op: ir.Operation, moving: Container[Value]) -> Pole | None:
    if (pole := rules_for(op).pole) is None:
        return None
    if pole.operand is not None:
        operand = op.operands[pole.operand]
        if operand not in moving or (pole.beyond and sign_of(operand) >= pole.beyond):
            return None
    return pole if pole.applies(op) else None


def _multiplies(op: ir.Operation) -> bool:
    return op.name in traits.PRODUCT and op.name != "arith.divf" and Mask.DIVIDE not in Mask.of(op)


def _is_curved(op: ir.Operation, activity: Activity) -> bool:
    """Whether an op is no linear function of the operands that move."""
    if op.name in traits.PRODUCT:
        return op.operands[1] in activity and (op.operands[0] in activity or not _multiplies(op))
    return op.name not in traits.LINEAR


def copied(cares: Cares, mapping: Mapping) -> Cares:
    """Extends `cares` to copies. Inside a copied region, each value needs what any did."""
    if not cares:
        return cares
    own = {copy: cares[value] for value, copy in mapping.items() if value in cares}
    for value in [value for value in mapping if value in cares]:
        op, copy = producer(value), producer(mapping[value])
        if op is not None and copy is not None and len(op.regions):
            inside = (cares.get(inner, Care.NONE) for inner in defined_inside(op))
            own |= dict.fromkeys(defined_inside(copy), functools.reduce(operator.or_, inside))
    return ChainMap(own, cares)


@functools.cache
def mask_for(care: Care) -> Mask:
    """How to multiply a derivative that needs this care."""
    mask = Mask.SIGNED_DERIVATIVE | Mask.SIGNED_RESULT if Care.SIGNED in care else Mask.NONE
    if Care.BEFORE_KINK in care:
        mask |= Mask.BEFORE_KINK
    return mask | Mask.STRICT if Care.STRICT in care else mask
