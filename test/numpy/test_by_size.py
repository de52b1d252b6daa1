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
