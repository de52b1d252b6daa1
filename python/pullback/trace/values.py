"""The values of traced arrays, worked out only when Python asks for one."""

from collections.abc import Sequence

import numpy as np

from pullback.trace.graph import Array, Body, Equation, Node
from pullback.trace.program import Program
from pullback.trace.state import state


def value_of(node: Node) -> Array | None:
    """None if it depends on an argument of `jit`, on a loop's carry or on a lane of `vmap`."""
    if node.scope is None:
        return node.value
    pending = [node]
    while pending:
        last = pending[-1]
        if last.value is not None:
            pending.pop()
        elif (inputs := _inputs(last)) is None:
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


def _inputs(node: Node) -> Sequence[Node] | None:
    origin = node.recipe or (node.equation if node.scope and node.scope.trace.eager else None)
    return None if origin is None else origin.inputs


def _run(equation: Equation) -> None:
    """Compiles what NumPy has no function for, such as a loop or an inner gradient."""
    body = Body.of([], [equation], equation.results)
    program = Program(body, "value")
    scope, state.scope = state.scope, None  # a hook may call compiled code
    try:
        results = program.compile()(*(node.value for node in body.captures))
    finally:
        state.scope = scope
    for node, value in zip(equation.results, results, strict=True):
        node.value = np.asarray(value)
