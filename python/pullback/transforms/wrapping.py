"""What every transformed function has in common: its name, its pickle, and a trace to run in."""

import functools
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

from pullback.dialect.errors import BadType, BadValue
from pullback.frontends.python.tiers import eagerly
from pullback.trace.state import state

P = ParamSpec("P")


class Transformed:
    """`transform(function, **options)`. A subclass says in `trace` what it does to tracers."""

    __wrapped__: Callable[..., Any]
    __name__: str

    def __init__(
        self, transform: Callable[..., Any], function: Callable[..., Any], **options: Any
    ) -> None:
        if not callable(function):
            raise BadType(f"{transform.__name__} takes a function, got {type(function).__name__}")
        self.__name__ = type(function).__name__
        functools.update_wrapper(self, function, updated=())
        self._transform = transform
        self._options = options

    def trace(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if state.scope is not None:
            return self.trace(*args, **kwargs)
        if self._jitted is not None:
            return self._jitted(*args, **kwargs)
        return eagerly(self, args, kwargs)

    @functools.cached_property
    def _jitted(self) -> Callable[..., Any] | None:
        """A transform of a jitted function is jitted too: `grad(jit(f))` traces once."""
        return self.jit_alike(self, same_axes=True)

    def jit_alike(self, outer: "Transformed", *, same_axes: bool) -> Callable[..., Any] | None:
        """`outer` with the options of the `jit` among these transforms, if there is one."""
        inner = self.__wrapped__
        return (
            inner.jit_alike(outer, same_axes=same_axes) if isinstance(inner, Transformed) else None
        )

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"{self._transform.__name__}({self.__wrapped__!r})"

    def __reduce__(self) -> Any:
        _reveal(self)
        return functools.partial(self._transform, **self._options), (self.__wrapped__,)


def _reveal(function: Any) -> None:
    """Lets pickle find a function whose name a decorator took, by a name that goes through it."""
    while isinstance(function, Transformed):
        function = function.__wrapped__
    if not isinstance(function, types.FunctionType):
        return
    found: Any = sys.modules.get(function.__module__)
    path = function.__qualname__
    for name in path.split("."):
        found = getattr(found, name, None)
    while isinstance(found, Transformed):
        found, path = found.__wrapped__, f"{path}.__wrapped__"
    if found is function:
        function.__qualname__ = path


def as_positions(argnums: Any, option: str) -> tuple[int, ...]:
    given = tuple(argnums) if isinstance(argnums, Sequence) else (argnums,)
    if not all(hasattr(position, "__index__") for position in given):
        raise BadType(f"{option} must be an integer or a sequence of integers, got {argnums!r}")
    return tuple(map(int, given))


def resolve_positions(positions: Sequence[int], count: int, option: str) -> list[int]:
    """`positions` among `count` arguments, counted from the start."""
    for position in positions:
        if not -count <= position < count:
            raise BadType(
                f"{option} names argument {position}, but the call has {count} positional "
                "argument(s); pass that one by position"
            )
    resolved = [position % count for position in positions]
    if len(set(resolved)) < len(resolved):
        raise BadValue(f"{option} names an argument twice: {tuple(positions)}; list each once")
    return resolved
