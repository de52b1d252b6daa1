"""Bundle adjustment, an observation at a time."""

import math

import numpy as np

from evals import Array, Function
from evals.ba import Scene, SparseMatrix, read, weight_error, write_errors, write_jacobian
from pullback import grad, jacrev, jit

WIDTH = 15  # a camera, a point and a weight


def rotate(rotation: Array, point: Array) -> Array:
    squared = rotation @ rotation
    if squared == 0:
        return point + np.cross(rotation, point)
    angle = math.sqrt(squared)
    axis, cosine = rotation / angle, math.cos(angle)
    along = axis * (axis @ point) * (1 - cosine)
    return point * cosine + np.cross(axis, point) * math.sin(angle) + along


def reprojection_error(camera: Array, point: Array, weight: float, feature: Array) -> Array:
    seen, error = rotate(camera[:3], point - camera[3:6]), np.empty(2)
    r2 = (seen[0] ** 2 + seen[1] ** 2) / seen[2] ** 2
    for i in range(2):
        distorted = seen[i] / seen[2] * (1 + camera[9] * r2 + camera[10] * r2**2)
        error[i] = weight * (distorted * camera[6] + camera[7 + i] - feature[i])
    return error


def observation(scene: Scene, i: int) -> tuple[Array, Array, float, Array]:
    camera, point = scene.cameras[scene.camera_index[i]], scene.points[scene.point_index[i]]
    return camera, point, scene.weights[i], scene.features[i]


def errors(scene: Scene) -> tuple[Array, Array]:
    p = len(scene.weights)
    reprojection, weight = np.empty((p, 2)), np.empty(p)
    for i in range(p):
        reprojection[i] = reprojection_error(*observation(scene, i))
        weight[i] = weight_error(scene.weights[i])
    return reprojection, weight


def jacobian(scene: Scene) -> SparseMatrix:
    p, first_point = len(scene.weights), scene.cameras.size
    first_weight, size = first_point + scene.points.size, (2 * WIDTH + 1) * p
    rows, cols, vals = np.zeros(3 * p + 1, np.int32), np.empty(size, np.int32), np.empty(size)
    for i in range(p):
        camera, point, weight = jacrev(reprojection_error, (0, 1, 2))(*observation(scene, i))
        for r in range(2):
            at = (2 * i + r) * WIDTH
            for j in range(11):
                cols[at + j], vals[at + j] = 11 * scene.camera_index[i] + j, camera[r, j]
            for j in range(3):
                cols[at + 11 + j] = first_point + 3 * scene.point_index[i] + j
                vals[at + 11 + j] = point[r, j]
            cols[at + 14], vals[at + 14] = first_weight + i, weight[r]
            rows[2 * i + r + 1] = at + WIDTH
    for i in range(p):
        at = 2 * WIDTH * p + i
        cols[at], vals[at] = first_weight + i, grad(weight_error)(scene.weights[i])
        rows[2 * p + i + 1] = at + 1
    return SparseMatrix(rows, cols, vals)


jit_for_any_size = jit(dynamic_axes={"scene": 0}, strict=True)
FUNCTIONS = {
    "objective": Function(jit_for_any_size(errors), read, write_errors),
    "jacobian": Function(jit_for_any_size(jacobian), read, write_jacobian),
}
