"""Running a step in PyTorch."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from pullback.frontends.torch.graph import Step, Unfilled
from pullback.trace.graph import substitute


@dataclass(frozen=True)
class Operator:
    """One of PyTorch's, such as `aten.add.Tensor`, in a form that pickles."""

    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return functools.reduce(getattr, self.name.split("."), torch.ops)(*args, **kwargs)


def perform(step: Step, look_up: Callable[[Any], Any]) -> list[Any]:
    """The results of a step, given the tensor of each value and the number of each formula."""
    copies = {value: look_up(value).clone() for value in step.written}
    given = []

    def operand(item: Any) -> Any:
        if isinstance(item, Unfilled):
            shape, strides = ([*map(look_up, sizes)] for sizes in (item.shape, item.strides))
            return torch.empty_strided(shape, strides, dtype=item.dtype, device="cpu")
        found = next((copy for value, copy in copies.items() if value is item), None)
        given.append(look_up(item) if found is None else found)
        return given[-1]

    args, kwargs = substitute((step.args, step.kwargs), operand)
    returned = (step.function or Operator(f"aten.{step.operator}"))(*args, **kwargs)
    leaves = [] if returned is None else tree_leaves(returned)
    if len(leaves) + len(step.written) > len(step.results):  # it returned some of its operands
        leaves = [x for x in leaves if not any(x is tensor for tensor in given)]
    return [*leaves, *(copies[value] for value in step.written)]
