"""What each thread is doing: the scope that it traces into, and its gradient modes."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# Bits of `state.modes`.
REVERSE, FORWARD, INFERENCE = 1, 2, 4
DERIVATIVES = REVERSE | FORWARD
NANS = 128  # inside `debug_nans`

# Bits of `Node.depends`. REVERSE and FORWARD say that a derivative being traced reaches the node.
DATA = 8  # it differs from one run to the next
SAVEABLE = 16  # a custom function may save it, and a second derivative must then see that


def later(modes: int) -> int:
    """More bits of `Node.depends`: for derivatives that may be taken of the finished IR."""
    return (modes & DERIVATIVES) << 5


def ever(modes: int) -> int:
    """The bits that stopping these modes clears."""
    return modes & DERIVATIVES | later(modes)


class State(threading.local):
    scope: Any = None  # a `graph.Scope`, if any is being traced
    modes: int = DERIVATIVES
    dispatching: bool = False  # inside the implementation of a NumPy function


state = State()


@contextmanager
def in_modes(modes: int) -> Iterator[None]:
    previous, state.modes = state.modes, modes
    try:
        yield
    finally:
        state.modes = previous


@contextmanager
def untraced() -> Iterator[None]:
    """Runs code on plain values, in the middle of a trace."""
    scope, state.scope = state.scope, None
    try:
        yield
    finally:
        state.scope = scope
