"""Shapes that depend on counters and on data, against the same code in plain NumPy."""

import itertools

import numpy as np
import pytest

import pullback
import pullback.numpy as pnp
from pullback import fori_loop
from pullback.dialect.errors import GuardFailed

RNG = np.random.default_rng(0)
X = RNG.normal(size=7)
A = RNG.uniform(-1, 1, (5, 5)) + 6 * np.eye(5)
STARTS, COLUMNS = np.array([0, 2, 2, 6, 7], "u4"), np.array([1, 4, 0, 2, 2, 6, 3], "u4")


def each(lower, upper, array, step):
    """A loop whose `step(i, array)` writes in place."""
    return fori_loop(lower, upper, lambda i, a: (step(i, a), a)[1], array)


def cholesky(a):
    def row(i, a):
        def entry(j, a):
            a[i, j] = (a[i, j] - np.dot(a[i, :j], a[j, :j])) / a[j, j]

        a[...] = each(0, i, a, entry)
        a[i, i] = np.sqrt(a[i, i] - np.sum(a[i, :i] ** 2))

    return each(0, len(a), a, row)


def triangles(a):
    def step(i, c):
        c[i:, i] = c[i, i:] = a[:, i] @ a[:, i:]
        c[i, : i + 1] *= np.max(a[: i + 1, : i + 1])
        c[:i, 0] += np.flip(c[:i, 1]) * a[i::2, i].mean()

    return each(0, len(a), np.zeros_like(a), step)


def sparse_product(x):
    starts, columns = pnp.asarray(STARTS), pnp.asarray(COLUMNS)

    def row(i, y):
        y[i] = np.sin(x)[starts[i] : starts[i + 1]] @ x[columns[starts[i] : starts[i + 1]]]

    return each(0, 4, pnp.zeros(4), row)


def blocks(x):
    return fori_loop(0, 3, lambda i, total: total + np.prod(x[3 * i : 3 * i + 3]), 0.0)


def across_zero(x):
    return fori_loop(0, 7, lambda i, total: total + np.sum(x[i - 2 : i + 1] ** 2), 0.0)


def rings(x):
    def ring(i, y):
        inside = x[(abs(x) >= 0.3 * i) & (abs(x) < 0.3 * i + 0.5)]
        y[i] = np.sum(np.sort(inside) * pnp.arange(inside.size)) + np.sum(np.cos(inside))

    return each(0, 6, pnp.zeros(6), ring)


def through_masks(x):
    y, positive = x.copy(), x > 0
    y[positive] *= np.log(x[positive])
    y[y < 0] = np.cumsum(y[y < 0])
    y[~positive] -= y[~positive].mean()
    return y


def rows_and_pairs(a):
    rows = a[a[:, 0] > 0]
    i, j = np.nonzero(a > 0.5)
    return (rows.T @ rows)[0] + np.sum(a[i, j] * (i - j))


@pytest.mark.parametrize(
    ("function", "x"),
    [(f, A) for f in (cholesky, triangles, rows_and_pairs)]
    + [(f, X) for f in (sparse_product, blocks, across_zero, rings, through_masks)],
)
def test_values_and_both_modes(function, x):
    tangent, other = np.cos(np.arange(x.size)).reshape(x.shape), x + 0.7 * np.sin(9 * x)
    weights = np.exp(np.sin(function(x)))

    def everything(x):
        value, slope = pullback.jvp(function, (x,), (tangent,))
        return value, slope, pullback.vjp(function, x)[1](weights)[0]

    compiled = pullback.jit(everything)
    for point in (x, other):
        value, slope, gradient = compiled(point)
        expected = (function(point + 1e-6 * tangent) - function(point - 1e-6 * tangent)) / 2e-6
        np.testing.assert_allclose(value, function(point), atol=1e-12)
        np.testing.assert_allclose(slope, expected, atol=1e-6)
        np.testing.assert_allclose(np.vdot(gradient, tangent), np.vdot(slope, weights))


@pytest.mark.usefixtures("plain_pipeline")
def test_second_derivatives_and_lanes():
    def loss(x):
        return np.sum(through_masks(x) ** 2) + np.sum(sparse_product(x))

    lanes = np.stack([X, -X])
    np.testing.assert_allclose(pullback.vmap(loss)(lanes), [*map(loss, lanes)])
    pullback.check_grads(pullback.jit(loss), (X,), order=2)


@pytest.mark.parametrize("step", [1, 3, -1, -2])
def test_traced_bounds_clamp_as_numpys_do(step):
    def cut(x, start, stop):
        y = x.copy()
        y[start:stop:step] *= 2
        return x[start:stop:step], x[start::step], x[:stop:step], y

    compiled, bounds = pullback.jit(cut), [-(2**63), -9, -7, -2, 0, 1, 6, 7, 12, 2**63 - 1]
    for start, stop in itertools.product(bounds, bounds):
        for got, expected in zip(compiled(X, start, stop), cut(X, start, stop), strict=True):
            np.testing.assert_array_equal(got, expected)


def test_a_traced_step():
    compiled = pullback.jit(lambda x, step: x[1::step], strict=True)
    for step in (1, 4, 2**63 - 1):
        np.testing.assert_array_equal(compiled(X, step), X[1::step])
    with pytest.raises(ValueError, match="cannot be zero"):
        compiled(X, 0)
    with pytest.raises(GuardFailed):
        compiled(X, -1)


def test_what_is_only_mapped_and_reduced_is_never_gathered():
    def f(x):
        y, positive = x.copy(), x > 0
        y[positive] *= 2
        return np.log(y[positive]).mean() + np.piecewise(x, [x < 0], [np.sin, 1.0])

    assert "scf.for" not in pullback.jit(f).lower(X).ir()
    np.testing.assert_allclose(pullback.jit(f)(X), f(X))


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x, k: x[x > 9].max(), ValueError),
        (lambda x, k: x[x > 9][0], IndexError),
        (lambda x, k: x[:k] + x, ValueError),
        (lambda x, k: x[:k] @ x[k:], ValueError),
        (lambda x, k: pnp.zeros(-k), ValueError),
        (lambda x, k: x[:6].reshape(-k, -2), ValueError),
        (lambda x, k: x.copy().__setitem__(x > 0, x[:2]), ValueError),
        (lambda x, k: np.repeat(x[:2], pnp.array([1, -k])), ValueError),
    ],
)
@pytest.mark.usefixtures("plain_pipeline")
def test_numpys_errors(function, error):
    for run in (function, pullback.jit(function)):
        with pytest.raises(error) as caught:
            run(X, 3)
        assert not isinstance(caught.value, GuardFailed)
