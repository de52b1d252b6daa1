"""The dispatch table: what each NumPy function, ufunc method and array method does when traced."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pullback.dialect.errors import NotTraceable

Implementation = Callable[..., Any]
F = TypeVar("F", bound=Implementation)


class Member(NamedTuple):
    """A method of arrays, or an attribute such as `T`."""

    implementation: Implementation
    is_property: bool


FUNCTIONS: dict[object, Implementation] = {}
MEMBERS: dict[str, Member] = {}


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


def member(*names: str, is_property: bool = False) -> Callable[[F], F]:
    """Registers a method or property of traced arrays. It gets the array first."""

    def register(implementation: F) -> F:
        MEMBERS.update(dict.fromkeys(names, Member(implementation, is_property)))
        return implementation

    return register


def name_of(function: Any) -> str:
    name = getattr(function, "__name__", repr(function))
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
    return FUNCTIONS.get(function) or FUNCTIONS.get(name_of(function))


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
