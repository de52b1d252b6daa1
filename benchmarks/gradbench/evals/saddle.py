"""A saddle point, by one gradient descent through another."""

from functools import partial

import numpy as np

from evals import Array, Function, Json, floats
from evals.descent import MODE_PAIRS, Mode, argmax, argmin
from pullback import jit


def payoff(x: Array, y: Array) -> Array:
    return np.sum(x**2) - np.sum(y**2)


def saddle_point(outer: Mode, inner: Mode, start: Array) -> Array:
    def best_reply(x: Array, mode: Mode) -> Array:
        return argmax(lambda y: payoff(x, y), start, mode)

    x = argmin(lambda x: payoff(x, best_reply(x, inner)), start, outer)
    return np.concatenate([x, best_reply(x, outer)])


def read(input: Json) -> tuple[Array]:
    return (floats(input["start"]),)


FUNCTIONS = {
    name: Function(jit(partial(saddle_point, *pair)), read) for name, pair in MODE_PAIRS.items()
}
