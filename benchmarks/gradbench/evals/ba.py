"""Bundle adjustment: the errors of points seen by cameras, and their sparse Jacobian."""

from functools import partial
from typing import NamedTuple

import numpy as np

import pullback.numpy as pnp
from evals import Array, Function, Json, floats
from evals.rotations import rotate
from pullback import grad, jacrev, jit, vmap


class Scene(NamedTuple):
    cameras: Array
    points: Array
    # A row per observation:
    weights: Array
    features: Array
    camera_index: Array
    point_index: Array

    def observations(self) -> tuple[Array, Array, Array, Array]:
        cameras, points = self.cameras[self.camera_index], self.points[self.point_index]
        return cameras, points, self.weights, self.features


class SparseMatrix(NamedTuple):
    """Compressed rows: `rows[i]` is where row `i` starts in the other two."""

    rows: Array
    cols: Array
    vals: Array


def reprojection_error(camera: Array, point: Array, weight: Array, feature: Array) -> Array:
    rotation, centre, focal_length, principal_point, kappa = np.split(camera, [3, 6, 7, 9])
    seen = rotate(rotation, point - centre)
    projected = seen[:2] / seen[2]
    r2 = np.sum(projected**2)
    distorted = projected * (1 + kappa[0] * r2 + kappa[1] * r2**2)
    return weight * (distorted * focal_length + principal_point - feature)


def weight_error(weight: Array) -> Array:
    return 1 - weight**2


def errors(scene: Scene) -> tuple[Array, Array]:
    return vmap(reprojection_error)(*scene.observations()), weight_error(scene.weights)


def jacobian(scene: Scene) -> SparseMatrix:
    """Of all reprojection errors and then all weight errors, for cameras, points and weights."""

    def block(camera: Array, point: Array, weight: Array, feature: Array) -> Array:
        parts = jacrev(reprojection_error, argnums=(0, 1, 2))(camera, point, weight, feature)
        return np.column_stack(parts)

    blocks = vmap(block)(*scene.observations())
    vals = np.concatenate([blocks.ravel(), vmap(grad(weight_error))(scene.weights)])

    p, height, width = blocks.shape
    indices = partial(pnp.arange, dtype=np.int32)
    weight_cols = scene.cameras.size + scene.points.size + indices(p)
    block_cols = np.column_stack(
        [
            11 * scene.camera_index[:, None] + indices(11),
            scene.cameras.size + 3 * scene.point_index[:, None] + indices(3),
            weight_cols,
        ]
    )
    cols = np.concatenate([np.broadcast_to(block_cols[:, None], blocks.shape).ravel(), weight_cols])
    rows = np.concatenate([width * indices(height * p), blocks.size + indices(p + 1)])
    return SparseMatrix(rows, cols, vals)


def read(input: Json) -> tuple[Scene]:
    """The input gives one of everything. Compiled code sees only the copies."""
    n, m, p = input["n"], input["m"], input["p"]
    order = np.arange(p, dtype=np.int32)
    scene = Scene(
        cameras=np.tile(floats(input["cam"]), (n, 1)),
        points=np.tile(floats(input["x"]), (m, 1)),
        weights=np.full(p, float(input["w"])),
        features=np.tile(floats(input["feat"]), (p, 1)),
        camera_index=order % n,
        point_index=order % m,
    )
    return (scene,)


def write_errors(errors: tuple[Array, Array]) -> Json:
    reprojection, weight = errors
    return {
        "reproj_error": {"elements": reprojection[0].tolist(), "repeated": len(reprojection)},
        "w_err": {"element": weight[0].item(), "repeated": len(weight)},
    }


def write_jacobian(matrix: SparseMatrix) -> Json:
    """The protocol sends only the first 30 entries of each array, and the last."""
    return {name: [*a[:30].tolist(), a[-1].item()] for name, a in matrix._asdict().items()}


jit_for_any_size = jit(dynamic_axes={"scene": 0})
FUNCTIONS = {
    "objective": Function(jit_for_any_size(errors), read, write_errors),
    "jacobian": Function(jit_for_any_size(jacobian), read, write_jacobian),
}
