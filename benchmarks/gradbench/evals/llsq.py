"""The least-squares error of a polynomial that stands in for the sign function."""

import numpy as np

import pullback.numpy as pnp
from evals import Array, Function, Json, floats
from pullback import fori_loop, grad, jit


def squared_error(x: Array, n: int) -> Array:
    """At `n` points of [-1, 1]. The coefficients `x` start with the constant term."""
    t = -1 + pnp.arange(n) * 2 / (n - 1)
    fit = fori_loop(0, len(x), lambda j, so_far: so_far * t + x[-1 - j], np.zeros(n))
    return np.sum((np.sign(t) - fit) ** 2) / 2


def read(input: Json) -> tuple[Array, int]:
    return floats(input["x"]), input["n"]


FUNCTIONS = {
    "primal": Function(jit(squared_error, static_argnums=1), read),
    "gradient": Function(jit(grad(squared_error), static_argnums=1), read),
}
