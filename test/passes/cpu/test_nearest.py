"""Gradients through a minimum of sums, whose adjoint skips all but the winners."""

import numpy as np
import pytest

import pullback


def squared(points, centres):
    return np.sum(np.min(np.sum((points[:, None] - centres) ** 2, axis=2), axis=1))


def chamfer(points, centres):
    distances = np.sqrt(np.sum((points[:, None] - centres) ** 2, axis=2))
    return np.mean(np.min(distances, axis=0)) + 3 * np.mean(np.min(distances, axis=1))


def point_by_point(points, centres):
    """The centres' gradient is a carry, which each point updates in place."""

    def add(i, total):
        return total + np.min(np.sum((pullback.stop_gradient(points)[i] - centres) ** 2, axis=1))

    return pullback.fori_loop(0, len(points), add, 0.0)


def curvature(points, centres):
    """Its gradient has two gates: a cotangent and the derivative of that."""
    return np.sum(pullback.grad(chamfer, 1)(points, centres) ** 2)


def soft(points, centres):
    """Every candidate has a cotangent, beside the winner's."""
    distances = np.sum((points[:, None] - centres) ** 2, axis=2)
    return np.sum(np.min(distances, axis=1)) + np.mean(distances**2)


@pytest.mark.parametrize(
    ("cost", "centres", "dynamic_axes", "skips"),
    [
        (squared, 19, {}, True),
        (squared, 16, {0: 0, 1: 0}, True),
        (squared, 3, {}, False),
        (chamfer, 19, {}, True),
        (point_by_point, 19, {}, True),
        (curvature, 19, {}, True),
        (soft, 19, {}, False),
    ],
)
def test_gradients_match_the_plain_pipeline(cost, centres, dynamic_axes, skips):
    rng = np.random.default_rng(0)
    arguments = [rng.integers(3, size=(n, 6)) / 2 for n in (700, centres)]  # with many ties
    lowered = pullback.jit(pullback.grad(cost, (0, 1)), dynamic_axes=dynamic_axes).lower(*arguments)
    assert ("llvm.intr.expect" in lowered.ir("generate-loops")) == skips
    plain = pullback.parse(lowered.ir("lower"), pipeline="plain")[lowered.__name__]
    for poison in (0.5, np.nan):
        arguments[0][5, 2] = poison
        for found, expected in zip(lowered(*arguments), plain(*arguments), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-9)
