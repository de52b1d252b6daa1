"""Classifies each result of a structured op by how its body combines elements."""

from dataclasses import dataclass

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.analysis.structured import Structured
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr
from pullback.passes.ir.walk import captures, ops, producer


@dataclass(frozen=True)
class Map:
    """Each element of the result is written at most once."""


@dataclass(frozen=True)
class Sum:
    """The result is its initial value plus terms that do not depend on any running value."""


@dataclass(frozen=True, eq=False)
class Extremum:
    """The result is the largest or smallest `candidate`, or its initial value."""

    combiner: ir.Operation
    candidate: Value
    is_max: bool
    # For a value-and-index reduction: the result that holds the index, and what it takes.
    index: tuple[int, Value] | None


Kind = Map | Sum | Extremum


def classify(op: Structured) -> list[Kind | None]:
    """The kind of each result; None for any other combiner."""
    running = [bool(op.reduced(out)) for out in op.outs]
    if not any(running):
        return [Map()] * len(running)
    # The values of the body that depend on what earlier iterations wrote.
    carried: set[Value] = {a for a, runs in zip(op.accumulators, running, strict=True) if runs}
    for nested in ops(op.body):
        if not carried.isdisjoint(captures([nested])):
            carried.update(nested.results)

    kinds: list[Kind | None] = []
    for accumulator, value, runs in zip(op.accumulators, op.yielded, running, strict=True):
        if not runs:
            kinds.append(None if value in carried else Map())
        elif _adds_to(value, accumulator, carried):
            kinds.append(Sum())
        else:
            kinds.append(_extremum(op, value, accumulator, carried))
    return kinds


def _adds_to(value: Value, accumulator: Value, carried: set[Value]) -> bool:
    pending = [value]
    while pending:
        if (value := pending.pop()) == accumulator:
            continue
        if value not in carried or (op := producer(value)) is None:
            return False
        operands = list(op.operands)
        depends = [operand in carried for operand in operands]
        allowed = {
            "arith.addf": ([True, False], [False, True]),
            "arith.subf": ([True, False],),
            "math.fma": ([False, False, True],),
            "arith.select": ([False, True, True],),
        }
        if op.name not in traits.PRECISION_CHANGE and depends not in allowed.get(op.name, ()):
            return False
        pending += [operand for operand in operands if operand in carried]
    return True


def _extremum(
    op: Structured, value: Value, accumulator: Value, carried: set[Value]
) -> Extremum | None:
    combiner = producer(value)
    if combiner is None or combiner.name not in traits.EXTREMUM:
        return None
    others = [operand for operand in combiner.operands if operand != accumulator]
    if len(others) != 1 or others[0] in carried:
        return None
    index = _chosen_index(op, others[0], accumulator, carried)
    return Extremum(combiner, others[0], combiner.name in traits.MAXIMUM, index)


def _chosen_index(
    op: Structured, candidate: Value, best: Value, carried: set[Value]
) -> tuple[int, Value] | None:
    """Finds `select(candidate > best, position, index so far)` among the results."""
    out = op.outs[op.accumulators.index(Expr(best))]
    for k, (accumulator, value) in enumerate(zip(op.accumulators, op.yielded, strict=True)):
        choice = producer(value, "arith.select")
        if (
            choice is None
            or types.is_float(value.type)
            or not out.is_same(op.outs[k].on(out.value))
        ):
            continue
        condition, *arms = choice.operands
        test = producer(condition, "arith.cmpf")
        positions = [arm for arm in arms if arm not in carried]
        if test and set(test.operands) == {candidate, best} and accumulator in arms and positions:
            return k, positions[0]
    return None


def is_contraction(op: Structured) -> bool:
    """Whether `op` sums the products of two inputs, as a matmul or a convolution does."""
    names = [nested.name for nested in ops(op.body) if nested.name not in traits.PRECISION_CHANGE]
    return (
        names[0] in traits.PRODUCT
        and names[1:] == ["arith.addf", "linalg.yield"]
        and len(op.outs) == 1
        and sum(map(op.reads, range(len(op.ins)))) == 2
        and len(op.outs[0].bare) < op.loops
    )
