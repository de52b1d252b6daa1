"""Log-sum-exp, from its primitives."""

import numpy as np

from evals import Array, Function, Json, floats
from pullback import grad, jit


def logsumexp(x: Array) -> Array:
    """Along the last axis."""
    peak = np.max(x, axis=-1)
    return peak + np.log(np.sum(np.exp(x - peak[..., None]), axis=-1))


def read(input: Json) -> tuple[Array]:
    return (floats(input["x"]),)


FUNCTIONS = {
    "primal": Function(jit(logsumexp), read),
    "gradient": Function(jit(grad(logsumexp)), read),
}
