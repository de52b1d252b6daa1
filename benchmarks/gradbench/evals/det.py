"""A determinant, by expansion in minors: all n! terms, with no minor shared."""

import numpy as np

from evals import Array, Function, Json, floats
from pullback import fori_loop, grad, jit


def determinant(a: Array) -> Array:
    n = len(a)
    if n == 1:
        return a[0, 0]

    def add_term(j: Array, total: Array) -> Array:
        minor = np.where(np.arange(n - 1) < j, a[1:, :-1], a[1:, 1:])
        term = a[0, j] * determinant(minor)
        return total + np.where(j % 2 == 0, term, -term)

    return fori_loop(0, n, add_term, 0.0)


def read(input: Json) -> tuple[Array]:
    return (floats(input["A"]).reshape(input["ell"], input["ell"]),)


FUNCTIONS = {
    "primal": Function(jit(determinant), read),
    "gradient": Function(jit(grad(determinant)), read, lambda matrix: matrix.ravel().tolist()),
}
