"""Runge-Kutta steps of y[0]' = x[0] and y[i]' = x[i] y[i - 1], from y = 0."""

import numpy as np

from evals import Array, Function, Json, floats
from pullback import fori_loop, grad, jit

END_TIME = 2.0


def solve(x: Array, steps: int) -> Array:
    h = END_TIME / steps

    def slope(y: Array) -> Array:
        return x * np.concatenate([[1.0], y[:-1]])

    def step(_: Array, y: Array) -> Array:
        k1 = slope(y)
        k2 = slope(y + h / 2 * k1)
        k3 = slope(y + h / 2 * k2)
        k4 = slope(y + h * k3)
        return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    return fori_loop(0, steps, step, np.zeros_like(x))


def read(input: Json) -> tuple[Array, int]:
    return floats(input["x"]), input["s"]


FUNCTIONS = {
    "primal": Function(jit(solve), read),
    "gradient": Function(jit(grad(lambda x, steps: solve(x, steps)[-1])), read),
}
