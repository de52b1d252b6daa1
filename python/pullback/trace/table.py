"""The dispatch table: what each NumPy function, ufunc method and array method does when traced."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pullback.dialect.errors import NotTraceable

Implementation = Callable[..., Any]
F = TypeVar("F", bound=Implementation)


class Member(NamedTuple):
    """A method of arrays, or an attribute such as `T`."""

    implementation: Implementation
    is_property: bool


SCIPY = "pullback.frontends.scipy"
FUNCTIONS: dict[object, Implementation] = {}
MEMBERS: dict[str, Member] = {}
COMPLEX: dict[Implementation, Implementation] = {}


def implements(*functions: object) -> Callable[[F], F]:
    """Registers what NumPy functions do when an argument is traced.

    A key is a function or a ufunc; `operator.getitem` or `operator.setitem`; a method of ufuncs
    such as `np.ufunc.reduce`, which gets the ufunc first; or a name such as "scipy.special.erf",
    which spares importing that module. A keyword that the implementation lacks is refused.
    """

    def register(implementation: F) -> F:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def when_complex(*functions: object) -> Callable[[F], F]:
    """Registers what functions of the table do instead if an argument is complex."""

    def register(implementation: F) -> F:
        COMPLEX.update({FUNCTIONS[function]: implementation for function in functions})
        return implementation

    return register


def member(*names: str, is_property: bool = False) -> Callable[[F], F]:
    """Registers a method or property of traced arrays. It gets the array first."""

    def register(implementation: F) -> F:
        MEMBERS.update(dict.fromkeys(names, Member(implementation, is_property)))
        return implementation

    return register


def name_of(function: Any) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    special = sys.modules.get("scipy.special")
    if isinstance(function, np.ufunc) and getattr(special, name, None) is function:
        return f"scipy.special.{name}"
    if getattr(function, "__objclass__", None) is np.ufunc:
        return f"ufunc.{name}"
    module = getattr(function, "__module__", None)
    if module and module.startswith("scipy."):
        module = module.partition("._")[0]
    return f"{module}.{name}" if module else str(name)


def lookup(function: object) -> Implementation | None:
    if found := FUNCTIONS.get(function):
        return found
    load_support(name := name_of(function))
    return FUNCTIONS.get(name)


@functools.cache
def load_support(name: str) -> None:
    """SciPy is slow to import, so what traces each of its packages loads when that is first met."""
    library, package, *_ = f"{name}.".split(".")
    if library == "scipy" and package.isidentifier() and find_spec(f"{SCIPY}.{package}"):
        import_module(f"{SCIPY}.{package}")


def untraceable(name: str) -> NotTraceable:
    return NotTraceable(
        f"{name} cannot be traced; call it as `pullback.pure_callback(function, example_result, "
        "*args)` if it needs no derivative, or else in the forward of a pullback.Function"
    )


def without_defaults(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]] | None:
    """The same call of `function`, less the arguments that only repeat its defaults, if any do."""
    try:
        signature = inspect.signature(function)
        given = signature.bind(*args, **kwargs)
    except (TypeError, ValueError):
        return None
    for name, value in [*given.arguments.items()]:
        parameter = signature.parameters[name]
        is_default = type(value) is type(parameter.default) and value == parameter.default
        if is_default and parameter.kind is not parameter.POSITIONAL_ONLY:
            del given.arguments[name]
    is_shorter = len(given.args) + len(given.kwargs) < len(args) + len(kwargs)
    return ([*given.args], given.kwargs) if is_shorter else None


def check_call(
    name: str, implementation: Implementation, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> None:
    """Refuses arguments that an implementation does not take."""
    try:
        inspect.signature(implementation).bind(*args, **kwargs)
    except TypeError as error:
        raise NotTraceable(
            f"{name} cannot be traced with these arguments: {error}; leave that one out"
        ) from None
