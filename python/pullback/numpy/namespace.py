"""NumPy's functions as `pullback.numpy` has them, traced where NumPy would not dispatch."""

import functools
from collections.abc import Callable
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


def _tracing(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which also finds traced arrays in lists, and whose results can be assigned to."""

    @functools.wraps(function)
    def traced(*args: Any, **kwargs: Any) -> Any:
        if state.scope is None:
            return function(*args, **kwargs)
        if cells_in(substitute((args, kwargs), direct)):
            return apply_function(function, args, kwargs)
        result = function(*args, **kwargs)
        is_new = type(result) is np.ndarray and result is not kwargs.get("out")
        return asarray(result) if is_new and is_supported(result.dtype) else result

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


def counterpart(item: Any) -> Any:
    """What stands for one of NumPy's names."""
    if item is np.linalg:
        module = ModuleType("pullback.numpy.linalg", item.__doc__)
        vars(module).update({name: counterpart(getattr(item, name)) for name in item.__all__})
        return module
    if item is np.r_:
        return _Joiner(
            item, lambda parts: np.concatenate([*map(np.atleast_1d, map(asarray, parts))])
        )
    if item is np.c_:
        return _Joiner(item, lambda parts: np.column_stack([*map(asarray, parts)]))
    is_function = callable(item) and not isinstance(item, np.ufunc | type)
    return _tracing(item) if is_function and table.lookup(item) else item
