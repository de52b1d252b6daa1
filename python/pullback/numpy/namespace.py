"""NumPy's functions as `pullback.numpy` has them, traced where NumPy would not dispatch."""

import functools
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from pullback.trace import table
from pullback.trace.dispatch import cells_in, direct
from pullback.trace.dtypes import is_supported
from pullback.trace.graph import substitute
from pullback.trace.primitives import asarray
from pullback.trace.state import state
from pullback.trace.tracer import apply_function

# A large result of these is cheaper to compute where it is used than to read from memory.
_FORMULAS, _MOST_STORED = (np.arange, np.eye, np.identity, np.tri), 64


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
        if result is kwargs.get("out"):
            return result
        return substitute(result, lambda item: asarray(item) if _can_trace(item) else item)

    return traced


class _Joiner:
    """`np.r_` or `np.c_`."""

    def __init__(self, plain: Any, join: Callable[..., Any]) -> None:
        self._plain, self._join = plain, join

    def __getitem__(self, key: Any) -> Any:
        if not cells_in(substitute(key, direct)):
            return self._plain[key]
        parts = key if isinstance(key, tuple) else [key]
        return self._join([np.r_[part] if isinstance(part, slice) else part for part in parts])


def _row(parts: list[Any]) -> Any:
    return np.concatenate([np.atleast_1d(asarray(part)) for part in parts])


def _columns(parts: list[Any]) -> Any:
    return np.column_stack([*map(asarray, parts)])


def _version_of(item: Any) -> Any:
    is_function = callable(item) and not isinstance(item, np.ufunc | type)
    return _tracing(item) if is_function and table.lookup(item) else item


class _Mirror(ModuleType):
    """A module of NumPy's or SciPy's, with the same names."""

    def __getattr__(self, name: str) -> Any:
        if self.__name__ == "scipy" and name in ("linalg", "special"):
            found: Any = _Mirror(f"scipy.{name}")
        else:
            found = _version_of(getattr(import_module(self.__name__), name))
        setattr(self, name, found)
        return found


def counterpart(name: str) -> Any:
    """What a name of `pullback.numpy` stands for."""
    special = {
        "linalg": _Mirror("numpy.linalg"),
        "scipy": _Mirror("scipy"),
        "r_": _Joiner(np.r_, _row),
        "c_": _Joiner(np.c_, _columns),
    }
    return special.get(name) or _version_of(getattr(np, name))
