"""Recognizing the reductions whose terms may be combined in any order."""

import math

from mlir import ir

from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Formula
from pullback.passes.cpu.formulas.rewriting import reachable, rewriter
from pullback.passes.ir import types

# The value that each combiner leaves alone. `maxnumf` and `minnumf` pass over a NaN.
_NEUTRAL: dict[str, float] = {
    "arith.addf": -0.0,
    "arith.mulf": 1.0,
    "arith.maximumf": -math.inf,
    "arith.minimumf": math.inf,
    "arith.maxnumf": math.nan,
    "arith.minnumf": math.nan,
    **dict.fromkeys(("arith.addi", "arith.ori", "arith.xori", "arith.maxui"), 0),
    **dict.fromkeys(("arith.andi", "arith.minui"), -1),
    "arith.muli": 1,
}
_SIGNED_EXTREMES = ("arith.maxsi", "arith.minsi")


def neutral(combiner: str, type: ir.Type) -> int | float:
    if combiner in _SIGNED_EXTREMES:
        half = 1 << (types.width(type) - 1)
        return -half if combiner == "arith.maxsi" else half - 1
    return _NEUTRAL[combiner]


def as_reduction(value: Formula, accumulator: Formula) -> tuple[str, Formula] | None:
    """The combiner and the term, if `value` is `combiner(accumulator, term)`."""
    if value.kind == nodes.GUARD:  # its assertion moves to the term
        split, condition = as_reduction(value.args[0], accumulator), value.args[1]
        if split is None or accumulator in reachable([condition]):
            return None
        return split[0], nodes.guard(split[1], condition, value.data)
    combiner = "arith.addf" if value.kind == "arith.subf" else value.kind
    if combiner not in _NEUTRAL and combiner not in _SIGNED_EXTREMES:
        return None
    term = _without(value, accumulator, combiner)
    if term is None or any(node is accumulator for node in reachable([term])):
        return None
    return combiner, term


def _without(value: Formula, accumulator: Formula, combiner: str) -> Formula | None:
    if value.kind == "arith.subf":
        first, second = value.args
        return nodes.operation("arith.negf", value.type, [second]) if first is accumulator else None
    if accumulator in value.args:
        return value.args[value.args[0] is accumulator]
    for inner, other in (value.args, value.args[::-1]):  # (accumulator + a) + b
        if inner.kind == combiner and accumulator in inner.args:
            rest = inner.args[inner.args[0] is accumulator]
            return nodes.operation(combiner, value.type, [rest, other])
    return None


def one_hot_sum(term: Formula, loop: int, trips: int) -> Formula | None:
    """The sum of a term along a loop, if only a test for one position tells its trips apart."""
    moving = reachable([term], until=lambda node: not node.moves_with(loop))
    for hit in (node for node in moving if nodes.is_comparison(node, "eq")):
        counter, position = sorted(hit.args, key=lambda side: not side.moves_with(loop))
        counter = counter.args[0] if counter.kind == "arith.index_cast" else counter
        fits = 1 < trips < 2 ** (types.width(position.type) - 1)
        if counter is not nodes.loop(loop) or position.moves_with(loop) or not fits:
            continue
        there, elsewhere = (
            rewriter({hit: nodes.number(outcome, hit.type)}, lambda _: True)(term)
            for outcome in (True, False)
        )
        if not there.moves_with(loop) and not elsewhere.moves_with(loop):
            is_met = nodes.compare("ult", position, nodes.number(trips, position.type))
            one = nodes.choose(is_met, there, elsewhere)
            others = [elsewhere, nodes.number(trips - 1, term.type)]
            rest = nodes.operation("arith.mulf", term.type, others)
            return nodes.operation("arith.addf", term.type, [one, rest])
    return None
