"""Hand tracking: how far measured points are from the skin of a posed hand."""

from typing import NamedTuple

import numpy as np

import pullback.numpy as pnp
from evals import Array, Function, Json, floats
from evals.rotations import rotate
from pullback import fori_loop, jacfwd, jit, vmap

# The wrist is bone 0. Each finger then has four bones, of which the last three move.
KNUCKLES = 2 + 4 * np.arange(5)


class Hand(NamedTuple):
    # Per bone, with 4 x 4 transforms. A parent comes before its children.
    parents: Array
    base_relatives: Array
    inverse_base_absolutes: Array
    # Per vertex: its homogeneous position at rest, and how much each bone moves it.
    base_positions: Array
    weights: Array
    triangles: Array
    is_mirrored: Array


class Measurements(NamedTuple):
    """Points, each matched to a vertex or else, if there are `us`, to a spot in a triangle."""

    points: Array
    correspondences: Array
    us: Array | None


def turn(angle: Array, start: int, end: int) -> Array:
    """The transform that turns the axis `start` towards the axis `end`."""
    transform = pnp.eye(4)
    transform[start, start] = transform[end, end] = np.cos(angle)
    transform[end, start], transform[start, end] = np.sin(angle), -np.sin(angle)
    return transform


def bone_transforms(fingers: Array, hand: Hand) -> Array:
    """A finger's angles are the bend and the spread of its knuckle, and two more bends."""
    bones = len(hand.parents)
    bend, spread = pnp.zeros(bones), pnp.zeros(bones)
    bend[KNUCKLES], spread[KNUCKLES], bend[KNUCKLES + 1], bend[KNUCKLES + 2] = fingers.T
    joints = vmap(lambda bend, spread: turn(spread, 0, 1) @ turn(bend, 1, 2))(bend, spread)

    def attach(bone: Array, transforms: Array) -> Array:
        parent = hand.parents[bone]
        transforms[bone] = np.where(parent < 0, np.eye(4), transforms[parent]) @ transforms[bone]
        return transforms

    return fori_loop(0, bones, attach, hand.base_relatives @ joints) @ hand.inverse_base_absolutes


def skin(theta: Array, hand: Hand) -> Array:
    """The vertices, for a pose of a rotation, a translation and four angles per finger."""
    rotation, translation, fingers = np.split(theta, [3, 6])
    transforms = bone_transforms(fingers.reshape(5, 4), hand)[:, :3]
    vertices = np.einsum("vb,bij,vj->vi", hand.weights, transforms, hand.base_positions)
    vertices[:, 0] *= np.where(hand.is_mirrored, -1, 1)
    return rotate(rotation, vertices) + translation


def triangle_error(u: Array, corners: Array, point: Array) -> Array:
    return point - (u[0] * corners[0] + u[1] * corners[1] + (1 - u[0] - u[1]) * corners[2])


def errors(theta: Array, hand: Hand, measured: Measurements) -> Array:
    vertices = skin(theta, hand)
    if measured.us is None:
        return (measured.points - vertices[measured.correspondences]).ravel()
    corners = vertices[hand.triangles[measured.correspondences]]
    return vmap(triangle_error)(measured.us, corners, measured.points).ravel()


def jacobian(theta: Array, hand: Hand, measured: Measurements) -> Array:
    """A column per entry of `theta`, after two for the `us` of the row's own point."""
    by_theta = jacfwd(errors)(theta, hand, measured)
    if measured.us is None:
        return by_theta
    corners = skin(theta, hand)[hand.triangles[measured.correspondences]]
    by_u = vmap(jacfwd(triangle_error))(measured.us, corners, measured.points)
    return np.hstack([by_u.reshape(-1, 2), by_theta])


def read(input: Json) -> tuple[Array, Hand, Measurements]:
    data, us = input["data"], floats(input["us"]) if input["us"] else None
    hand = Hand(*(np.array(data["model"][name]) for name in Hand._fields))
    measured = Measurements(floats(data["points"]), np.array(data["correspondences"]), us)
    return floats(input["theta"]), hand, measured


jit_for_any_size = jit(dynamic_axes={"measured": 0})
FUNCTIONS = {
    "objective": Function(jit_for_any_size(errors), read),
    "jacobian": Function(jit_for_any_size(jacobian), read),
}
