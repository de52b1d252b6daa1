"""Every element type survives vector loops, with their tails, tiles and tasks."""

import numpy as np
import pytest

import pullback


def mixture(x):
    flags = x > x[:1]
    return (
        *(np.max(x, axis) for axis in (0, 1, None)),
        *(np.argmin(x, axis) for axis in (0, 1, None)),
        *(np.sum(flags, axis) for axis in (0, 1)),
        np.any(flags & flags[::-1], 1),
        np.all(flags, 0),
        np.where(flags, x, x[:, ::-1]).T,
        x[1::3, ::2] * x[1::3, :1],
        np.roll(x, 1, 0) + np.roll(x, -2, 1),
        np.sum(x.astype("f4"), 1),
    )


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [("?", (1031, 37)), ("i1", (2003, 3)), ("u1", (5, 613)), ("i4", (3001, 77)), ("f2", (67, 21))],
)
def test_against_numpy(dtype, shape):
    x = np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)
    for found, wanted in zip(pullback.jit(mixture)(x), mixture(x), strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)
