"""Adding nodes to the current scope."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback.dialect.controls import StopGradient
from pullback.trace.cell import Cell
from pullback.trace.dtypes import is_float, supported
from pullback.trace.emission import is_uniform
from pullback.trace.graph import (
    Array,
    Body,
    Equation,
    Node,
    Spec,
    current_scope,
    substitute,
)
from pullback.trace.state import DATA, FORWARD, REVERSE, ever

# Larger arrays are passed in: a constant costs compile time in proportion to its size.
_LITERAL_ELEMENTS = 64
_PASSED_SCALARS = 256


def add_equation(
    build: Callable[..., Any],
    arguments: Sequence[Any],
    results: Sequence[Spec],
    *,
    has_effects: bool = False,
    is_ordered: bool = False,
) -> list[Node]:
    scope = current_scope()
    inputs: list[Node] = []
    bodies: list[Body] = []

    def collect(item: Any) -> Any:
        if isinstance(item, Cell):
            item = item.node
        if isinstance(item, Node):
            inputs.append(item)
        elif isinstance(item, Body):
            bodies.append(item)
            inputs.extend(item.captures)
        return item

    arguments = substitute(arguments, collect)
    is_ordered = is_ordered or any(body.is_ordered for body in bodies)
    has_effects = has_effects or is_ordered or any(body.has_effects for body in bodies)
    equation = Equation(
        build, arguments, inputs, scope.trace.place(), has_effects, bodies, is_ordered
    )
    depends = DATA if is_ordered else 0
    for node in inputs:
        depends |= node.depends
    for spec in results:
        node = Node(spec, scope, depends if is_float(spec.dtype) else depends & DATA)
        node.equation, node.place = equation, equation.place
        equation.results.append(node)
    scope.equations.append(equation)
    scope.trace.count_equation()
    return equation.results


def constant(array: Array) -> Node:
    """A node for an array that traced code captured, with the elements that it has now."""
    dtype = supported(array.dtype)
    if array.ndim == 0:
        return _scalar(np.array(array, dtype))
    trace = current_scope().trace
    array = trace.snapshot(array.astype(dtype, copy=False))
    if (node := trace.captured.get(id(array))) is None:
        if _is_compiled_in(array, trace.eager):
            node = _literal(array)
        else:
            node = hidden_argument(Spec(array.shape, dtype), lambda: array)
            node.value, node.depends = array, 0
        trace.captured[id(array)] = node
    return node


def _is_compiled_in(array: Array, eager: bool) -> bool:
    """An eager trace is repeated at each call, and must give the same IR for other data."""
    if not eager:
        return array.size <= _LITERAL_ELEMENTS or is_uniform(array)
    return array.size == 0 or (_is_round(array.item(0)) and is_uniform(array))


def _is_round(number: float) -> bool:
    """Whether it looks like an exponent or a coefficient, and not like a time or a step size."""
    if isinstance(number, complex):
        return _is_round(number.real) and _is_round(number.imag)
    return not math.isfinite(number) or (abs(number) <= 8 and (2.0 * number).is_integer())


def _scalar(value: Array) -> Node:
    trace = current_scope().trace
    if not trace.eager or not is_float(value.dtype) or _is_round(value.item()):
        return _literal(value)
    key = value.dtype, value.tobytes()
    if key not in trace.captured:
        if len(trace.hidden) >= _PASSED_SCALARS:
            return _literal(value)
        trace.captured[key] = hidden_argument(Spec((), value.dtype), lambda: value)
        trace.captured[key].value, trace.captured[key].depends = value, 0
    return trace.captured[key]


def _literal(array: Array) -> Node:
    node = Node(Spec(array.shape, array.dtype), None, 0)
    node.value = array
    return node


def hidden_argument(spec: Spec, fetch: Callable[[], Array]) -> Node:
    trace = current_scope().trace
    node = Node(spec, trace.root, DATA)
    trace.hidden[node] = fetch
    return node


def stopped(node: Node, modes: int) -> Node:
    """`node` as a constant to the `modes`, of REVERSE and FORWARD."""
    if not node.depends & ever(modes):
        return node

    def build(x: Any) -> Any:
        return StopGradient(x, bool(modes & REVERSE), bool(modes & FORWARD)).emit().result

    [result] = add_equation(build, [node], [Spec(node.shape, node.dtype)])
    result.depends &= ~ever(modes)
    result.share_value(node)
    return result
