"""Places a charge so that it steers a particle through the origin."""

from functools import partial

import numpy as np

import pullback.numpy as pnp
from evals import Array, Function, Json, floats
from evals.descent import MODE_PAIRS, Mode, argmin
from pullback import jit, while_loop

TIME_STEP = 0.1

Motion = tuple[Array, Array]  # a position and a velocity


def miss(w: Array, mode: Mode) -> Array:
    """The squared distance from the origin at which the particle crosses the x axis."""
    charges = pnp.array([[10.0, 10.0 - w], [10.0, 0.0]])

    def potential(x: Array) -> Array:
        return np.sum(1 / np.linalg.norm(x - charges, axis=1))

    def stays_above(motion: Motion) -> Array:
        x, v = motion
        return x[1] + TIME_STEP * v[1] > 0

    def euler_step(motion: Motion) -> Motion:
        x, v = motion
        return x + TIME_STEP * v, v - TIME_STEP * mode(potential)(x)

    x, v = while_loop(stays_above, euler_step, (np.array([0.0, 8.0]), np.array([0.75, 0.0])))
    return (x[0] - x[1] / v[1] * v[0]) ** 2


def steer(outer: Mode, inner: Mode, w: Array) -> Array:
    return argmin(lambda w: miss(w, inner), w, outer)


def read(input: Json) -> tuple[Array]:
    return (floats(input["w"]),)


FUNCTIONS = {name: Function(jit(partial(steer, *pair)), read) for name, pair in MODE_PAIRS.items()}
