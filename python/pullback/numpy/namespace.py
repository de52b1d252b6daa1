"""NumPy's and SciPy's names as `pullback.numpy` has them: traced where they would not dispatch."""

import functools
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from pullback.trace import table
from pullback.trace.dispatch import cells_in, direct
from pullback.trace.dtypes import is_supported
from pullback.trace.graph import substitute
from pullback.trace.primitives import asarray, result_type
from pullback.trace.state import state
from pullback.trace.tracer import apply_function

# A large result of these is cheaper to compute where it is used than to read from memory.
_FORMULAS, _MOST_STORED = (np.arange, np.eye, np.identity, np.tri), 64
_SHARED = "a view of an ordinary ndarray, which would not change; write to a .copy() of it"


def _can_trace(item: Any) -> bool:
    return type(item) is np.ndarray and is_supported(item.dtype)


def _tracing(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which also finds traced arrays in lists, and whose results can be assigned to."""

    @functools.wraps(function)
    def traced(*args: Any, **kwargs: Any) -> Any:
        if state.scope is None:
            return function(*args, **kwargs)
        if cells_in(substitute((args, kwargs), direct)):
            return apply_function(function, args, kwargs)
        result = function(*args, **kwargs)
        if function in _FORMULAS and _can_trace(result) and result.size > _MOST_STORED:
            return apply_function(function, args, kwargs)
        given = [*filter(_can_trace, (*args, *kwargs.values()))]

        def constant(item: Any) -> Any:
            if not _can_trace(item):
                return item
            array = asarray(item).as_ndarray()
            array.frozen = _SHARED if any(np.may_share_memory(item, x) for x in given) else None
            array.order = tuple(range(item.ndim)) if item.flags.c_contiguous else None
            return array

        return substitute(result, constant)

    return traced


def mirror(original: str, module: str) -> Callable[[str], Any]:
    """The `__getattr__` of a `module` that has the names of the `original` one."""

    def attribute(name: str) -> Any:
        if name.startswith("_") and name not in ("__all__", *np.__all__):
            raise AttributeError(f"module '{module}' has no attribute '{name}'")
        found = getattr(import_module(original), name)
        if callable(found) and not isinstance(found, np.ufunc | type) and table.lookup(found):
            found = _tracing(found)
            found.__module__, found.__qualname__ = module, name  # so that it pickles by name
        return vars(sys.modules[module]).setdefault(name, found)

    return attribute


class Joiner:
    """`np.r_` or `np.c_`, by its name."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getitem__(self, key: Any) -> Any:
        plain = getattr(np, self._name)
        if not cells_in(substitute(key, direct)):
            return _tracing(plain.__getitem__)(key)
        given = key if isinstance(key, tuple) else [key]
        parts = [asarray(np.r_[part] if isinstance(part, slice) else part) for part in given]
        dtype = result_type(*parts)
        arrays: list[Any] = [np.atleast_1d(asarray(part, dtype)) for part in parts]
        if plain is np.r_:
            return np.concatenate(arrays)
        return np.concatenate([a if a.ndim > 1 else a[:, None] for a in arrays], -1)
