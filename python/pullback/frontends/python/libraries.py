"""Whose code something is, which decides whether it is rewritten, trusted or feared."""

import enum
import functools
import sys
import sysconfig
from types import FunctionType, ModuleType
from typing import Any


class Origin(enum.Enum):
    USER = enum.auto()  # rewritten, with all that it reads watched
    OURS = enum.auto()  # takes traced arrays as they are
    NUMERIC = enum.auto()  # computes its result from its arguments, which are arrays
    PURE = enum.auto()  # the same for other objects
    OPAQUE = enum.auto()  # may do anything


_NUMERIC = {"numpy", "scipy", "pandas", "ml_dtypes"}
_PURE = {
    *("abc", "bisect", "builtins", "cmath", "collections", "contextvars", "copy", "dataclasses"),
    *("decimal", "enum", "fractions", "functools", "heapq", "inspect", "itertools", "math"),
    *("numbers", "operator", "optree", "re", "statistics", "string", "textwrap", "types"),
    *("typing", "warnings"),
}
_OPAQUE = {"torch", "jax", "numba", "matplotlib", "dask", "distributed", "mlir"}
# Classes in C that do not say whose they are.
_MISNAMED = {("uarray", "_Function"): "scipy.fft", ("builtins", "SuperLU"): "scipy.sparse.linalg"}


@functools.cache
def origin_of_module(name: str) -> Origin:
    package = name.partition(".")[0]
    if package == "pullback":
        return Origin.OURS
    if package in _NUMERIC:
        return Origin.NUMERIC
    if package in _OPAQUE:
        return Origin.OPAQUE
    if package == "optree" or (_is_standard(package) and package.lstrip("_") in _PURE):
        return Origin.PURE
    # The context managers of `contextlib` run the user's generators.
    return Origin.OPAQUE if _is_standard(package) and package != "contextlib" else Origin.USER


def _is_standard(package: str) -> bool:
    """A user's `wave.py` is not."""
    file = getattr(sys.modules.get(package), "__file__", None)
    in_place = file is None or file.startswith(sysconfig.get_path("stdlib"))
    return package in sys.stdlib_module_names and in_place


def module_of(thing: Any) -> str:
    """Of a function, a class or a module, or else of an object's class."""
    if isinstance(thing, FunctionType):
        return str(thing.__globals__.get("__name__"))
    if isinstance(thing, ModuleType):
        return thing.__name__
    named = thing if isinstance(thing, type) or type(thing) is type(len) else type(thing)
    return _MISNAMED.get((named.__module__, named.__name__), str(named.__module__))


def origin_of(thing: Any) -> Origin:
    return origin_of_module(module_of(thing))


def class_attribute(kind: type, name: str, default: Any = None) -> Any:
    """As it stands in the class that defines it, with no descriptor applied."""
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), default)


def users_method(instance: Any, name: str) -> Any:
    """A special method that the user's class defines in Python, if it does."""
    kind = type(instance)
    if origin_of_module(kind.__module__) is not Origin.USER:
        return None
    method = class_attribute(kind, name)
    is_written = isinstance(method, FunctionType) and not is_generated(method)
    return method if is_written and origin_of(method) is Origin.USER else None


def is_generated(function: FunctionType) -> bool:
    """Whether it is one of the methods that `dataclass` or `namedtuple` writes."""
    name = function.__code__.co_qualname
    return name.startswith("__create_fn__") or module_of(function).startswith("namedtuple_")
