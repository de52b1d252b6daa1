"""The gradient descent of particle and saddle, in either mode. It can be differentiated too."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from evals import Array
from pullback import cond, grad, jacfwd, while_loop

Objective: TypeAlias = Callable[[Array], Array]
Mode: TypeAlias = Callable[[Objective], Objective]

# The outer mode, then the inner one.
MODE_PAIRS: dict[str, tuple[Mode, Mode]] = {
    "ff": (jacfwd, jacfwd),
    "fr": (jacfwd, grad),
    "rf": (grad, jacfwd),
    "rr": (grad, grad),
}
TOLERANCE = FIRST_RATE = 1e-5
WINS_BEFORE_DOUBLING = 10


class Search(NamedTuple):
    x: Array
    value: Array
    gradient: Array
    rate: Array
    wins: Array  # the steps in a row that went down at this rate


def argmin(f: Objective, start: Array, mode: Mode) -> Array:
    """A step that does not go down halves the rate, and a run of those that do doubles it."""

    def goes_on(at: Search) -> Array:
        slope = np.linalg.norm(at.gradient)
        return (slope > TOLERANCE) & (at.rate * slope > TOLERANCE)

    def step(at: Search) -> Search:
        x = at.x - at.rate * at.gradient
        value = f(x)

        def accept() -> Search:
            wins = (at.wins + 1) % WINS_BEFORE_DOUBLING
            return Search(x, value, mode(f)(x), np.where(wins == 0, 2, 1) * at.rate, wins)

        return cond(value < at.value, accept, lambda: at._replace(rate=at.rate / 2, wins=0))

    return while_loop(goes_on, step, Search(start, f(start), mode(f)(start), FIRST_RATE, 0)).x


def argmax(f: Objective, start: Array, mode: Mode) -> Array:
    return argmin(lambda x: -f(x), start, mode)
