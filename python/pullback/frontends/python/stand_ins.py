"""What is registered to run in the place of a function, a method or an object."""

from collections.abc import Callable
from typing import Any, TypeVar

from pullback.frontends.python.libraries import Origin, module_of, origin_of
from pullback.trace import table

F = TypeVar("F", bound=Callable[..., Any])
Function = Callable[..., Any]

STAND_INS: dict[object, Function] = {}
METHOD_STAND_INS: list[tuple[Any, Function]] = []
WHEN_TRACED: dict[str, Function] = {}
TRACED_CLASSES: dict[type, Function] = {}


def stand_in(*functions: object) -> Callable[[F], F]:
    """Registers what rewritten code calls in the place of some functions or classes.

    A key may be a name such as "numba.prange", which spares importing its module.
    """

    def register(replacement: F) -> F:
        STAND_INS.update(dict.fromkeys(functions, replacement))
        return replacement

    return register


def when_traced(*names: str) -> Callable[[F], F]:
    """Registers what a library's function or class does unless its arguments are all constant."""

    def register(replacement: F) -> F:
        WHEN_TRACED.update(dict.fromkeys(names, replacement))
        return replacement

    return register


def traced_class(*classes: type) -> Callable[[F], F]:
    """Registers how a library's object becomes one of ours, once it meets a traced array."""

    def register(convert: F) -> F:
        TRACED_CLASSES.update(dict.fromkeys(classes, convert))
        return convert

    return register


def as_ours(value: Any) -> Any:
    """Our counterpart of a library's object, or else `value` itself."""
    table.load_support(module_of(type(value)))
    converters = (TRACED_CLASSES[kind] for kind in type(value).__mro__ if kind in TRACED_CLASSES)
    convert = next(converters, None) if origin_of(value) is Origin.NUMERIC else None
    return value if convert is None else convert(value)


def method_stand_in(*classes: type) -> Callable[[F], F]:
    """Registers a function that takes a bound method of such a class, and gives its stand-in.

    It may give None, to leave that method as it is.
    """

    def register(choose: F) -> F:
        METHOD_STAND_INS.append((classes, choose))
        return choose

    return register
