"""The cost of a k-means clustering, and the Newton step that lowers it."""

import numpy as np

from evals import Array, Function, Json, floats
from pullback import grad, jit, jvp


def cost(centroids: Array, points: Array) -> Array:
    squared_distances = np.sum((points[:, None] - centroids) ** 2, axis=2)
    return np.sum(np.min(squared_distances, axis=1))


def newton_step(centroids: Array, points: Array) -> Array:
    """The Hessian is diagonal, so its product with ones is all of it."""
    gradient, diagonal = jvp(
        lambda c: grad(cost)(c, points), (centroids,), (np.ones_like(centroids),)
    )
    return gradient / diagonal


def read(input: Json) -> tuple[Array, Array]:
    return floats(input["centroids"]), floats(input["points"])


FUNCTIONS = {"cost": Function(jit(cost), read), "dir": Function(jit(newton_step), read)}
