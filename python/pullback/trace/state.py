"""What each thread is doing: the scope that it traces into, and its gradient modes."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pullback.dialect.errors import Place

if TYPE_CHECKING:
    from pullback.trace.graph import Scope

# Bits of `state.modes`. The first two are also bits of `Node.depends`, beside DATA.
REVERSE, FORWARD, INFERENCE, DATA = 1, 2, 4, 8
DERIVATIVES = REVERSE | FORWARD


class State(threading.local):
    scope: "Scope | None" = None
    modes: int = DERIVATIVES
    dispatching: bool = False  # inside the implementation of a NumPy function
    last_refusal: tuple[str, Place | None] = ("", None)  # see `errors.unmasked`


state = State()


@contextmanager
def in_modes(modes: int) -> Iterator[None]:
    previous, state.modes = state.modes, modes
    try:
        yield
    finally:
        state.modes = previous
