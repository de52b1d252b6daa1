"""Sizes and other numbers that PyTorch knows only as expressions of symbols."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pullback.dialect.errors import Unsupported
from pullback.trace.sizes import larger, quotient, signed_position, smaller
from pullback.trace.tracer import Tracer


@dataclass(frozen=True)
class Symbol:
    name: str
    type: type  # int or float


@dataclass(frozen=True)
class Applied:
    function: str  # the name of a class of SymPy's
    operands: tuple[Any, ...]


Formula = Symbol | Applied


def _is_integer(x: Any) -> bool:
    return x.dtype.kind == "i" if isinstance(x, Tracer) else isinstance(x, int)


def _folding(on_integers: Any, on_floats: Any = None) -> Callable[..., Any]:
    def fold(*operands: Any) -> Any:
        is_whole = on_floats is None or all(map(_is_integer, operands))
        return functools.reduce(on_integers if is_whole else on_floats, operands)

    return fold


def _rounding(ufunc: np.ufunc) -> Callable[[Any], Any]:
    return lambda x: signed_position(ufunc(x)) if isinstance(x, Tracer) else int(ufunc(x))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": _folding(operator.add),
    "Mul": _folding(operator.mul),
    "Max": _folding(larger, np.maximum),
    "Min": _folding(smaller, np.minimum),
    "And": _folding(np.logical_and),
    "Or": _folding(np.logical_or),
    "Not": np.logical_not,
    "Abs": abs,
    "Identity": lambda x: x,
    "ToFloat": lambda x: x * 1.0,
    "OpaqueUnaryFn_sqrt": lambda x: x**0.5,
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), operator.pow),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), lambda a, b: quotient([a], [b])),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), operator.truediv),
    **dict.fromkeys(("FloorToInt", "floor"), _rounding(np.floor)),
    **dict.fromkeys(("CeilToInt", "ceiling"), _rounding(np.ceil)),
    "TruncToInt": _rounding(np.trunc),
    "RoundToInt": _rounding(np.rint),
    "TruncToFloat": np.trunc,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
}


def from_sympy(expression: Any) -> Any:
    """A formula, or a number if there is no symbol."""
    if expression.is_Symbol:
        return Symbol(expression.name, int if expression.is_integer else float)
    if not expression.free_symbols:
        if expression.is_Boolean:
            return bool(expression)
        number = float(expression)
        return int(expression) if expression.is_integer and math.isfinite(number) else number
    if (function := type(expression).__name__) not in _FUNCTIONS:
        raise Unsupported(f"cannot compute the size {expression}")
    return Applied(function, tuple(map(from_sympy, expression.args)))


def symbols_in(item: Any) -> Iterator[Symbol]:
    if isinstance(item, Symbol):
        yield item
    elif isinstance(item, Applied):
        for operand in item.operands:
            yield from symbols_in(operand)


def evaluate(item: Any, known: dict[Formula, Any]) -> Any:
    """A formula's number, traced or not. `known` has those of the symbols, and keeps the others."""
    if isinstance(item, Applied) and item not in known:
        known[item] = _FUNCTIONS[item.function](*(evaluate(x, known) for x in item.operands))
    return known[item] if isinstance(item, Formula) else item
