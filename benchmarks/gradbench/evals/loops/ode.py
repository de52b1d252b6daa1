"""The Runge-Kutta steps, an element at a time."""

import numpy as np

from evals import Array, Function
from evals.ode import END_TIME, read
from pullback import grad, jit


def slope(x: Array, y: Array) -> Array:
    z = np.empty(len(x))
    z[0] = x[0]
    for i in range(1, len(x)):
        z[i] = x[i] * y[i - 1]
    return z


def moved(y: Array, k: Array, h: float) -> Array:
    z = np.empty(len(y))
    for i in range(len(y)):
        z[i] = y[i] + h * k[i]
    return z


def solve(x: Array, steps: int) -> Array:
    h, y = END_TIME / steps, np.zeros(len(x))
    for _ in range(steps):
        k1 = slope(x, y)
        k2 = slope(x, moved(y, k1, h / 2))
        k3 = slope(x, moved(y, k2, h / 2))
        k4 = slope(x, moved(y, k3, h))
        for i in range(len(x)):
            y[i] += h * (k1[i] + 2 * k2[i] + 2 * k3[i] + k4[i]) / 6
    return y


FUNCTIONS = {
    "primal": Function(jit(solve, strict=True), read),
    "gradient": Function(jit(grad(lambda x, steps: solve(x, steps)[-1]), strict=True), read),
}
