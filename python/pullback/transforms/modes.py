"""Gradient modes. Each thread has its own, and starts with both derivatives on."""

import functools
import inspect
import threading
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast, overload

from pullback.dialect.errors import BadType
from pullback.runtime.nans import watching
from pullback.trace.state import DERIVATIVES, FORWARD, INFERENCE, NANS, REVERSE, in_modes, state

F = TypeVar("F", bound=Callable[..., Any])


class _Outer(threading.local):
    def __init__(self) -> None:
        self.modes: list[int] = []


_outer = _Outer()


class ModeSwitch:
    """Turns some flags on and others off, as a context manager or as a decorator."""

    def __init__(self, *, on: int = 0, off: int = 0) -> None:
        self._on, self._off = on, off

    def _applied(self) -> int:
        return state.modes & ~self._off | self._on

    def __enter__(self) -> None:
        _outer.modes.append(state.modes)
        state.modes = self._applied()

    def __exit__(self, *_: object) -> None:
        state.modes = _outer.modes.pop()

    def __call__(self, function: F) -> F:
        def call(*args: Any, **kwargs: Any) -> Any:
            with in_modes(self._applied()):
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            """The mode holds while the generator runs, and not while it is suspended."""
            generator = function(*args, **kwargs)
            resume, received = generator.send, None
            while True:
                try:
                    item = self(resume)(received)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, received = generator.send, (yield item)
                except BaseException as error:
                    resume, received = generator.throw, error

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return cast(F, functools.wraps(function)(wrapper))


class Switch(ModeSwitch):
    """Sets one flag. PyTorch's works as a bare statement too, so ours warns if it is unused."""

    _unused = False

    def __init__(self, flag: int, enabled: bool) -> None:
        if callable(enabled):
            raise BadType("this mode takes True or False; call it before you decorate with it")
        super().__init__(on=flag if enabled else 0, off=0 if enabled else flag)
        self._unused = True

    def __enter__(self) -> None:
        self._unused = False
        super().__enter__()

    def __call__(self, function: F) -> F:
        self._unused = False
        return super().__call__(function)

    def __del__(self) -> None:
        if self._unused:
            warnings.warn("a gradient mode acts only in `with` or as a decorator", stacklevel=2)


@overload
def no_grad() -> ModeSwitch: ...
@overload
def no_grad(function: F, /) -> F: ...
def no_grad(function: Any = None, /) -> Any:
    """Stops cotangents at whatever is computed inside, and lets tangents through.

    Like every mode, it is a context manager and a decorator. `grad(f)` called inside it still
    differentiates `f`.
    """
    return ModeSwitch(off=REVERSE) if function is None else ModeSwitch(off=REVERSE)(function)


@overload
def enable_grad() -> ModeSwitch: ...
@overload
def enable_grad(function: F, /) -> F: ...
def enable_grad(function: Any = None, /) -> Any:
    """Lets cotangents through again, inside `no_grad`."""
    return ModeSwitch(on=REVERSE) if function is None else ModeSwitch(on=REVERSE)(function)


def set_grad_enabled(mode: bool) -> ModeSwitch:
    """`enable_grad()` if `mode`, else `no_grad()`."""
    return Switch(REVERSE, mode)


def set_forward_grad_enabled(mode: bool) -> ModeSwitch:
    """Lets tangents through whatever is computed inside, or stops them. Cotangents pass."""
    return Switch(FORWARD, mode)


@overload
def inference_mode(mode: bool = True) -> ModeSwitch: ...
@overload
def inference_mode(mode: F) -> F: ...
def inference_mode(mode: Any = True) -> Any:
    """Stops both cotangents and tangents. `inference_mode(False)` turns both on."""
    chosen = (
        ModeSwitch(on=INFERENCE, off=DERIVATIVES)
        if mode
        else ModeSwitch(on=DERIVATIVES, off=INFERENCE)
    )
    return chosen(mode) if callable(mode) else chosen


def is_grad_enabled() -> bool:
    """Whether cotangents flow through what this thread computes now."""
    return bool(state.modes & REVERSE)


def is_forward_grad_enabled() -> bool:
    """Whether tangents flow through what this thread computes now."""
    return bool(state.modes & FORWARD)


def is_inference_mode_enabled() -> bool:
    """Whether this thread is inside `inference_mode()`."""
    return bool(state.modes & INFERENCE)


@contextmanager
def debug_nans() -> Iterator[None]:
    """Inside, a call whose result or gradient has a NaN raises a `FloatingPointError`.

    The error has the line that made the first NaN to reach that result, the pass, and the
    operands. A NaN that is masked out raises nothing.
    """
    with in_modes(state.modes | NANS), watching():
        yield
