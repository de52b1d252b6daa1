"""What PyTorch code did, as a pure function: no aliases, no writes and no gradient modes.

Wherever PyTorch would have stopped a gradient, a step says `detach`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from pullback.dialect.errors import Place
from pullback.frontends.torch.formulas import Symbol, symbols_in
from pullback.trace.dtypes import DType
from pullback.trace.graph import substitute


@dataclass(eq=False)
class Value:
    """A tensor at one moment. A size is a number or a formula."""

    shape: tuple[Any, ...]
    dtype: DType | None  # None for one that only PyTorch can hold
    order: tuple[int, ...]  # the axes as PyTorch lays them out in memory, outermost first
    is_active: bool = False  # whether a derivative may reach it
    is_computed: bool = True  # not if it is a by-product that its operator's rule leaves out
    hooks: list[Callable[[Any], Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Unfilled:
    """A tensor to be filled with random numbers, whose places depend on its strides."""

    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    dtype: Any


class StepKind(Enum):
    RULE = auto()  # traced, by the rule of its operator
    DRAW = auto()  # random numbers, which are always PyTorch's
    EAGER = auto()  # run by PyTorch


@dataclass(eq=False)
class Step:
    """A call of an operator, such as `add.Tensor`, or of another `function`.

    The results end with the new contents of the operands that are `written`. A result is a Value,
    the formula of a number, or None.
    """

    operator: str
    args: Sequence[Any]
    kwargs: dict[str, Any]
    results: list[Any]
    kind: StepKind = StepKind.RULE
    written: Sequence[Value] = ()
    function: Callable[..., Any] | None = None
    lack: str | None = None  # why there is no rule for it
    place: Place | None = None
    checkpoint: int | None = None  # the number of the region that the backward pass runs again
    backward: "BackwardGraph | None" = None

    def operands(self) -> list[Any]:
        """The leaves of the arguments, and what the backward function uses from outside."""
        found: list[Any] = []
        substitute((self.args, self.kwargs), found.append)
        if backward := self.backward:
            own = {*self.results, *backward.inputs}
            found += [x for x in free_values(backward.steps, backward.outputs) if x not in own]
            found += free_symbols(backward.steps)
        return found


@dataclass
class Graph:
    """An input is a Value or the formula of a number, and an output may be a constant too."""

    inputs: list[Any]
    steps: list[Step]
    outputs: list[Any]


@dataclass
class BackwardGraph(Graph):
    """The backward function of an `autograd.Function`: from cotangents to gradients."""

    is_differentiable: bool


def values_in(items: Iterable[Any]) -> Iterator[Value]:
    return (item for item in items if isinstance(item, Value))


def free_values(steps: Sequence[Step], outputs: Iterable[Any] = ()) -> list[Value]:
    """What the steps and the outputs use, and the steps do not make."""
    made = {result for step in steps for result in step.results}
    used = values_in([*(x for step in steps for x in step.operands()), *outputs])
    return [value for value in dict.fromkeys(used) if value not in made]


def symbols_of(items: Iterable[Any]) -> list[Symbol]:
    """The symbols of formulas, and those of the sizes of tensors."""
    parts = (item.shape if isinstance(item, Value | Unfilled) else [item] for item in items)
    return [*dict.fromkeys(s for part in parts for formula in part for s in symbols_in(formula))]


def free_symbols(steps: Sequence[Step]) -> list[Symbol]:
    return symbols_of(x for step in steps for x in (*step.operands(), *step.results))
