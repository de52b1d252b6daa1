"""Functions that take another way for very small or very large arrays."""

import numpy as np
import pytest

import pullback


@pytest.mark.parametrize("n", [1, 2, 3, 4])
def test_small_matrices_need_no_lapack(n):
    rng = np.random.default_rng(n)
    a, b = rng.normal(size=(50, n, n)), rng.normal(size=(50, n, 2))
    a[0] = np.eye(n)[::-1]

    def f(a, b):
        return np.linalg.inv(a), np.linalg.solve(a, b), *np.linalg.slogdet(a)

    compiled = pullback.jit(f)
    assert "lapack" not in compiled.lower(a, b).ir("lower")
    for found, expected in zip(compiled(a, b), f(a, b), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)
    pullback.check_grads(np.linalg.solve, (a[:3] + 3 * np.eye(n), b[:3]))
    a[7, -1] = 0
    with pytest.raises(np.linalg.LinAlgError):
        compiled(a, b)


@pytest.mark.parametrize("has_ties", [False, True])
def test_a_long_sort_is_stable_and_has_derivatives(has_ties, tmp_path):
    x, weights = np.random.default_rng(0).normal(size=(2, 5000, 2))
    x = x.round(1) if has_ties else x
    order, expected = np.argsort(x, 0, kind="stable"), np.empty_like(x)
    np.put_along_axis(expected, order, weights, 0)

    def f(x):
        return np.sum(np.sort(x, 0) * weights)

    np.testing.assert_array_equal(pullback.jit(lambda x: np.argsort(x, 0))(x), order)
    np.testing.assert_array_equal(pullback.vmap(np.median, 1)(x), np.median(x, 0))
    np.testing.assert_array_equal(pullback.jit(pullback.grad(f))(x), expected)
    assert pullback.jvp(f, [x], [x])[1] == pytest.approx(f(x))
    pullback.export(pullback.grad(f), x, to=tmp_path / "f.mlir")


def awkward_keys(dtype, shape):
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind == "i":
        limits = np.iinfo(dtype)
        ends = rng.choice([limits.min, 0, limits.max - 50], shape)
        return (ends + rng.integers(0, 50, shape)).astype(dtype)
    # Near ties differ only in bits that do not fit beside a position.
    keys = rng.choice([-1e30, -1, 1], shape) * (
        1 + np.finfo(dtype).eps * rng.integers(0, 99, shape)
    )
    specials = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan], shape)
    return np.where(rng.random(shape) < 0.1, specials, keys).astype(dtype)


@pytest.mark.parametrize("shape", [(140_000,), (3, 50_000), (0, 5000)])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "i4"])
def test_long_sorts_order_awkward_keys(dtype, shape):
    keys = awkward_keys(dtype, shape)
    kept = keys.copy()
    values, order = pullback.jit(lambda x: (np.sort(x), np.argsort(x)))(keys)
    np.testing.assert_array_equal(order, np.argsort(keys, kind="stable"), strict=True)
    np.testing.assert_array_equal(values, np.sort(keys), strict=True)
    assert np.signbit(values[values == 0]).sum() == np.signbit(keys[keys == 0]).sum()
    assert keys.tobytes() == kept.tobytes()


@pytest.mark.parametrize("method", ["linear", "lower", "higher", "nearest", "midpoint"])
@pytest.mark.parametrize("q", [0, 0.3, 0.5, 0.9998, 1])
def test_one_quantile_of_a_long_axis(q, method):
    x = np.random.default_rng(0).normal(size=(3, 5000))
    x[1, 17] = np.nan

    def f(x):
        return np.quantile(x, q, axis=1, method=method)

    np.testing.assert_allclose(pullback.jit(f)(x), f(x), rtol=1e-14)
    gradient = pullback.jit(pullback.grad(lambda x: f(x)[0]))(x)
    np.testing.assert_allclose(gradient[0] @ x[0], f(x)[0], rtol=1e-14)
