"""The table of rules, and what rules have in common.

A rule takes the Spec of the operator's first result, and then the operator's arguments. PyTorch has
checked those, and what the rule returns is converted and reshaped to the results' types. So no
rule infers a shape, promotes dtypes or handles `keepdim`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pullback.numpy.arguments import Traced, detached, fresh, traced
from pullback.trace import layout
from pullback.trace.tracer import Size
from pullback.transforms.function import Function

F = TypeVar("F", bound=Callable[..., Any])


class Rule(NamedTuple):
    """One that `rounds` computes half precision in single, as PyTorch does."""

    function: Callable[..., Any]
    rounds: bool


RULES: dict[str, Rule] = {}


def rule(names: str, *, rounds: bool = True) -> Callable[[F], F]:
    """Registers a rule for some operators: `max.dim` is one overload, and `max` the others."""

    def register(function: F) -> F:
        RULES.update(dict.fromkeys(names.split(), Rule(function, rounds)))
        return function

    return register


def movement(names: str) -> Callable[[F], F]:
    """Registers a rule that only moves, picks or compares elements."""
    return rule(names, rounds=False)


def find(operator: str) -> Rule | None:
    return RULES.get(operator) or RULES.get(operator.partition(".")[0])


def along(x: Traced, dim: int) -> tuple[Traced, int]:
    """An array and a non-negative axis. To PyTorch, a scalar has an axis of size 1."""
    return (x, dim % x.ndim) if x.ndim else (layout.reshape(x, [1]), 0)


def axes(x: Traced, dims: int | Sequence[int] | None) -> tuple[int, ...]:
    """The axes of a reduction. No axes stand for all."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.ndim)
    return tuple(sorted(dim % x.ndim for dim in listed)) if x.ndim else ()


def spread(vector: Traced, axis: int, rank: int) -> Traced:
    """A vector along one of `rank` axes, ready to broadcast."""
    return layout.reshape(vector, [vector.size if k == axis else 1 for k in range(rank)])


def box(x: Traced, axis: int, entry: "layout.Window | Size") -> layout.Box:
    """All of `x`, but for one axis."""
    return [entry if k == axis else layout.Window(0, size) for k, size in enumerate(x.shape)]


def padded(x: Traced, margins: Sequence[tuple[Any, Any]], value: Any = 0) -> Traced:
    """`x` with margins on its last axes."""
    if all(isinstance(width, int) and width == 0 for pair in margins for width in pair):
        return x
    return np.pad(x, [*[(0, 0)] * (x.ndim - len(margins)), *margins], constant_values=value)


def root(squares: Traced, power: float = 2) -> Traced:
    """The root that ends a norm, whose slope at zero PyTorch takes as zero."""
    is_zero = squares == 0
    safe = np.where(is_zero, 1, squares)
    return np.where(is_zero, 0, np.sqrt(safe) if power == 2 else safe ** (1 / power))


class _Substitution(Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        return fresh(args[1])

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        return cotangents[0], None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        return tangents[0]


def with_value(x: Traced, value: Traced) -> Traced:
    """An array with the derivatives of `x` and the elements of `value`."""
    return _Substitution.apply(x, detached(traced(value, x.dtype)))
