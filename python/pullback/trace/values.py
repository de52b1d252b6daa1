"""The values of traced arrays, worked out only when Python asks for one."""

from collections.abc import Sequence

import numpy as np

from pullback.trace.graph import Array, Body, Equation, Node
from pullback.trace.program import Program
from pullback.trace.state import untraced


def value_of(node: Node, *, compiles: bool = True) -> Array | None:
    """None if it depends on an argument of `jit`, a loop's carry, a lane of `vmap` or an effect.

    Unless it `compiles`, also None if NumPy cannot compute it.
    """
    if node.scope is None:
        return node.value
    pending = [node]
    while pending:
        last = pending[-1]
        if last.value is not None:
            pending.pop()
        elif (inputs := _inputs(last)) is None or not (compiles or last.recipe):
            return None
        elif missing := [earlier for earlier in inputs if earlier.value is None]:
            pending += missing
        elif last.recipe is not None:
            with np.errstate(all="ignore"):
                value = last.recipe.compute(*(earlier.value for earlier in inputs))
                last.value = np.asarray(value, last.dtype)
        else:
            assert last.equation is not None
            _run(last.equation)
    return node.value


def constant_value(node: Node) -> Array | None:
    """The value, read-only, if Python can compute with it and lose no derivative."""
    if node.has_derivative or (value := value_of(node)) is None:
        return None
    view = value.view()
    view.flags.writeable = False
    return view


def run_checks(equation: Equation) -> None:
    """Raises now what an equation would raise at run time, if its inputs have values."""
    if not equation.is_ordered and all(value_of(node) is not None for node in equation.inputs):
        _run(equation)


def _inputs(node: Node) -> Sequence[Node] | None:
    can_run = node.scope and (node.scope.trace.eager or not node.depends) and node.equation
    origin = node.recipe or (can_run if can_run and not can_run.is_ordered else None)
    return None if origin is None else origin.inputs


def _run(equation: Equation) -> None:
    """Compiles what NumPy has no function for, such as a loop or an inner gradient."""
    body = Body.of([], [equation], equation.results)
    program = Program(body, "value")
    with untraced():  # a callback may call compiled code
        results = program.compile()(*(node.value for node in body.captures))
    for node, value in zip(equation.results, results, strict=True):
        node.value = np.asarray(value)
