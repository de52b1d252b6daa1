"""Python's integers, held in `int64`. What is not proved to fit is checked when the code runs."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback.dialect.errors import NotInt64
from pullback.passes.ir import expr, types
from pullback.passes.ir.expr import Expr
from pullback.trace.cell import Cell
from pullback.trace.dtypes import INT64
from pullback.trace.graph import Node, Spec
from pullback.trace.polynomials import GREATEST, LEAST, Polynomial
from pullback.trace.recording import add_equation
from pullback.trace.state import state

_REMEDY = "convert it to a float first, or make the argument static with static_argnums"
_TOO_LARGE = f"a Python integer does not fit in the 64 bits that compiled code has; {_REMEDY}"
_NEGATIVE_POWER = f"a Python integer to a negative power is not an integer; {_REMEDY}"

_SYMBOLIC: dict[np.ufunc, Callable[..., Polynomial]] = {
    np.positive: lambda a: a,
    np.negative: operator.neg,
    np.invert: lambda a: Polynomial.of(-1) - a,
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
}
_IN_FLOATS: dict[np.ufunc, Callable[..., Expr]] = {
    np.negative: operator.neg,
    np.absolute: abs,
    np.multiply: operator.mul,
    np.floor_divide: operator.truediv,
    np.power: expr.power,
    np.left_shift: lambda a, b: a * expr.apply("math.exp2", expr.minimum(b, 64)),
}


def polynomial(x: Any) -> Polynomial | None:
    """An `int64` scalar in terms of the integers that it was added and multiplied from."""
    if not isinstance(x, Cell):
        return Polynomial.of(int(x)) if type(x) in (int, np.int64) else None
    node = x.node
    if node.shape or node.dtype != INT64:
        return None
    if node.polynomial is None:
        node.polynomial = Polynomial.unknown() if node.value is None else polynomial(node.value[()])
    return node.polynomial


def check_fit(numbers: Sequence[Any]) -> None:
    if any(type(number) is int and not LEAST <= number <= GREATEST for number in numbers):
        raise NotInt64(_TOO_LARGE)


def check_operands(ufunc: np.ufunc, numbers: Sequence[Any]) -> None:
    """Raises for the Python integers on which Python's operator parts from the ufunc."""
    terms = [*filter(None, map(polynomial, numbers))]
    if len(terms) != 2 or state.dispatching:
        return
    last = terms[1]
    if ufunc.resolve_dtypes((INT64, INT64, None))[-1] == INT64:
        check_fit(numbers)
    if ufunc in (np.true_divide, np.floor_divide, np.remainder) and last.low <= 0 <= last.high:
        _require(lambda b: b.ne(0), numbers[1], "division by zero", "division")
    elif ufunc in (np.left_shift, np.right_shift) and last.low < 0:
        _require(lambda b: b >= 0, numbers[1], "negative shift count", "assertion")
    elif ufunc is np.power and last.low < 0:
        _require(lambda b: b >= 0, numbers[1], _NEGATIVE_POWER, "int64")


def _require(holds: Callable[[Expr], Expr], number: Any, message: str, kind: str) -> None:
    def build(x: Expr | int) -> None:
        expr.check(holds(_as_expr(x)), message, kind)

    add_equation(build, [number], [], has_effects=True)


def _as_expr(x: Expr | int) -> Expr:
    return expr.constant(x, types.integer(64)) if isinstance(x, int) else x


def tracked(ufunc: np.ufunc, operands: Sequence[Any], result: Cell) -> Any:
    """The `int64` scalar that an operator gave, with what is known of it. It may be a constant."""
    terms = [*filter(None, map(polynomial, operands))]
    if len(terms) < len(operands):
        return result
    if ufunc in _SYMBOLIC:
        exact = _SYMBOLIC[ufunc](*terms)
    else:
        exact = Polynomial.unknown(*_bounds(ufunc, *terms))
    low, high = exact.low, exact.high
    fits = low >= LEAST and high <= GREATEST
    if exact.constant is not None and (result.weak or fits):
        return exact.constant if result.weak else np.int64(exact.constant)
    if result.weak and not fits and not state.dispatching:  # our own sizes are far from the limit
        result = result.through(lambda node: _unless_wrapped(ufunc, operands, node))
    if ufunc in _SYMBOLIC and exact.is_small:
        result.node.polynomial = exact
    elif fits or result.weak:
        result.node.polynomial = Polynomial.unknown(max(low, LEAST), min(high, GREATEST))
    return result


def _bounds(ufunc: np.ufunc, *operands: Polynomial) -> tuple[int, int]:
    """The least and the greatest that the exact result can be."""
    a, b = operands[0], operands[-1]
    magnitude = max(-a.low, a.high, 1)
    if ufunc is np.absolute:
        return 0, magnitude
    if ufunc is np.remainder:
        return min(b.low + 1, 0), max(b.high - 1, 0)
    if ufunc is np.right_shift or (ufunc is np.floor_divide and b.low >= 0):
        return min(a.low, 0), max(a.high, 0)
    if ufunc is np.floor_divide:
        return -magnitude, magnitude
    if ufunc in (np.power, np.left_shift):
        count = min(max(b.high, 0), 64)  # any more is as far out of range
        greatest = magnitude**count if ufunc is np.power else magnitude << count
        return -greatest if a.low < 0 else 0, greatest
    if ufunc is np.bitwise_and and (masks := [x.high for x in operands if x.low >= 0]):
        return 0, min(*masks, GREATEST)
    return LEAST, GREATEST


def _unless_wrapped(ufunc: np.ufunc, operands: Sequence[Any], result: Node) -> Node:
    """`result` behind a check, which is dropped with it if nothing uses it."""

    def build(value: Expr, *given: Expr | int) -> Expr:
        expr.check(_is_exact(ufunc, value, *map(_as_expr, given)), _TOO_LARGE, "int64")
        return value

    return add_equation(build, [result, *operands], [Spec((), INT64)])[0]


def _is_exact(ufunc: np.ufunc, result: Expr, *operands: Expr) -> Expr:
    a, b = operands[0], operands[-1]
    if ufunc is np.add:
        return ((a ^ result) & (b ^ result)) >= 0
    if ufunc is np.subtract:
        return ((a ^ b) & (a ^ result)) >= 0
    # Wrapping is off by a multiple of 2**64, which no rounding hides.
    estimate = _IN_FLOATS[ufunc](*(x.astype(types.f64()) for x in operands))
    return abs(estimate - result.astype(types.f64())) < 2.0**63
