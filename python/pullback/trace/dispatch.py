"""Calling an implementation from the table, with what every NumPy function has in common."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pullback.trace import table
from pullback.trace.cell import Cell
from pullback.trace.dtypes import is_supported
from pullback.trace.errors import located
from pullback.trace.graph import Node, Recipe, current_scope, substitute
from pullback.trace.labels import as_in_pandas, labels_of
from pullback.trace.recording import stopped
from pullback.trace.state import DERIVATIVES, ever, state
from pullback.trace.values import constant_value


class Indirect:
    """Stands for the array in its `value`, which is traced wherever code is."""

    value: Any


def direct(item: Any) -> Any:
    return item.value if isinstance(item, Indirect) else item


def cells_in(tree: Any) -> list[Cell]:
    found: list[Cell] = []
    substitute(tree, lambda item: found.append(item) if isinstance(item, Cell) else None)
    return found


def has_complex(tree: Any) -> bool:
    leaves: list[Any] = []
    substitute(tree, leaves.append)
    dtypes = (
        np.dtype(complex) if type(x) is complex else getattr(x, "dtype", None) for x in leaves
    )
    return any(getattr(dtype, "kind", None) == "c" for dtype in dtypes)


def dispatch(
    implementation: table.Implementation,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    reference: Callable[..., Any] | None,
) -> Any:
    """Traces a call. `reference` does the same to ordinary arrays, and writes to none of them."""
    scope = current_scope()
    if state.dispatching:
        return checked_call(implementation, args, kwargs, reference)
    args, kwargs = substitute((args, kwargs), direct)
    if any(map(labels_of, (*args, *kwargs.values()))):
        return as_in_pandas(dispatch, implementation, args, kwargs, reference)
    first = len(scope.equations)
    has_values = scope.trace.eager or all(map(_is_constant, cells_in((args, kwargs))))
    replay = _replay(reference, args, kwargs) if reference and has_values else None
    state.dispatching = True
    try:
        result = checked_call(implementation, args, kwargs, reference)
    except (TypeError, ValueError, IndexError, OverflowError) as error:
        if (ours := located(error)) is error:
            raise
        raise ours from error
    finally:
        state.dispatching = False
    if replay is not None:
        _attach(replay, result, set(scope.equations[first:]))
    return obeying_modes(result)


def call_back(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function of the user's from inside an implementation."""
    with current_scope().entered():
        return function(*args, **kwargs)


def _is_constant(cell: Cell) -> bool:
    node = cell.node
    return not node.has_derivative and (node.value is not None or node.recipe is not None)


def checked_call(
    implementation: table.Implementation,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    reference: Callable[..., Any] | None,
) -> Any:
    """Calls an implementation, and refuses the arguments that it does not take."""
    if implementation in table.COMPLEX and has_complex((args, kwargs)):
        implementation = table.COMPLEX[implementation]
    try:
        return implementation(*args, **kwargs)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next is None:
            if reference and (fewer := table.without_defaults(reference, args, kwargs)):
                return checked_call(implementation, *fewer, reference)
            name = table.name_of(reference or implementation)
            table.check_call(name, implementation, args, kwargs)
        raise


def obeying_modes(result: Any) -> Any:
    """The arrays in `result`, as constants to the modes of differentiation that are off."""
    if not (off := DERIVATIVES & ~state.modes):
        return result

    def stop(item: Any) -> Any:
        if isinstance(item, Cell) and item.node.depends & ever(off):
            return item.through(lambda node: stopped(node, off))
        return item

    return substitute(result, stop)


def _replay(reference: Callable[..., Any], args: Any, kwargs: Any) -> Recipe:
    """The call as it is now, to be made later if a result's value is asked for."""
    trace = current_scope().trace

    def freeze(item: Any) -> Any:
        if isinstance(item, np.ndarray) and is_supported(item.dtype):
            return trace.snapshot(item)
        return item.copied() if isinstance(item, Cell) else item

    frozen = substitute((args, kwargs), freeze)

    def compute(*values: Any) -> Any:
        remaining = iter(values)
        args, kwargs = substitute(
            frozen, lambda item: _plain(item, next(remaining)) if isinstance(item, Cell) else item
        )
        return reference(*args, **kwargs)

    return Recipe(compute, [cell.node for cell in cells_in(frozen)])


def _plain(cell: Cell, value: Any) -> Any:
    return value.item() if cell.weak else value[()]


def _attach(replay: Recipe, result: Any, new: set[Any]) -> None:
    def attach(node: Node, recipe: Recipe) -> None:
        if node.equation in new and node.recipe is None:
            node.recipe = recipe

    def part(position: int) -> Recipe:
        return Recipe(lambda *values: replay.compute(*values)[position], replay.inputs)

    if isinstance(result, Cell):
        attach(result.node, replay)
    elif isinstance(result, list | tuple):
        for position, item in enumerate(result):
            if isinstance(item, Cell):
                attach(item.node, part(position))


def call(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Traces a NumPy function. One outside the table still runs on what is constant anyway."""
    if (implementation := table.lookup(function)) is not None:
        return dispatch(implementation, args, kwargs, function)
    return on_constants(function, args, kwargs)


def on_constants(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Calls NumPy's own function on the values of traced arrays."""

    def plain(item: Any) -> Any:
        if not isinstance(item := direct(item), Cell):
            return item
        if (value := constant_value(item.node)) is None:
            raise table.untraceable(table.name_of(function))
        return _plain(item, value)

    args, kwargs = substitute((args, kwargs), plain)
    return function(*args, **kwargs)
