"""Rotations in space, for ba and ht."""

import numpy as np

from evals import Array


def rotate(rotation: Array, x: Array) -> Array:
    """Turns `x` about the vector `rotation`, by its length: Rodrigues' formula."""
    angle = np.sqrt(np.sum(rotation**2))
    axis = rotation / angle
    along = axis * np.sum(axis * x, axis=-1, keepdims=True)
    turned = along + (x - along) * np.cos(angle) + np.cross(axis, x) * np.sin(angle)
    return np.where(angle > 0, turned, x + np.cross(rotation, x))
