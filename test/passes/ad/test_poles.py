"""At a pole a derivative is right or NaN, and a dead zero in front of it gives zero."""

import math

import numpy as np
import pytest

import pullback

INF, NAN = math.inf, math.nan
MODES = {"reverse": pullback.jacrev, "forward": pullback.jacfwd}
SKEW = np.array([[1.0, 0.0], [2.0, 0.0]])


def looped(x):
    return pullback.fori_loop(0, 3, lambda i, s: s * 1.5, np.sqrt(x))


def matern(d):
    r = np.sqrt(np.sum(d**2))
    return (1 + r + r * r / 3) * np.exp(-r)


# Each function of x = [0, 1] has the limit for the slope in x[0], and the exact one in x[1].
LIMITS = {
    "cos_of_a_root": (lambda x: np.cos(np.sqrt(x[0])) + x[1], [-0.5, 1]),
    "root_times_root": (lambda x: np.sqrt(x[0]) * np.sqrt(2 * x[0]) + x[1], [2**0.5, 1]),
    "cube_of_a_root": (lambda x: np.sum(np.cbrt(x) ** 3), [1, 1]),
    "root_of_a_cube": (lambda x: np.sum(np.cbrt(x**3)), [1, 1]),
    "exp_of_log": (lambda x: np.sum(np.exp(np.log(x) + 1)), [math.e, math.e]),
    "reciprocals": (lambda x: np.sum(1 / (1 + 1 / x)), [1, 0.25]),
    "powers": (lambda x: np.sum((x**0.25) ** 4), [1, 1]),
    "arccos": (lambda x: np.sum(np.cos(np.arccos(1 - x))), [-1, -1]),
    "product": (lambda x: np.sum(np.cos(np.eye(2) @ np.sqrt(x))), [-0.5, -math.sin(1) / 2]),
    "loop": (lambda x: np.cos(looped(x[0])) + x[1], [-(1.5**6) / 2, 1]),
    "checkpoint": (lambda x: np.cos(pullback.checkpoint(np.sqrt)(x[0])) + x[1], [-0.5, 1]),
    "behind_a_checkpoint": (lambda x: pullback.checkpoint(np.cos)(np.sqrt(x[0])) + x[1], [-0.5, 1]),
    "solve": (lambda x: np.cos(np.linalg.solve(np.eye(2), np.sqrt(x))[0]) + x[1], [-0.5, 1]),
}
EXACT = {
    "pole": (lambda x: np.sum(np.sqrt(x)), [INF, 0.5]),
    "untaken": (lambda x: np.sum(np.where(x > 0, -x * np.log(x), 0)), [0, -1]),
    "untaken_quotient": (lambda x: np.sum(np.where(x > 0, -np.sin(x) / -x, 1)), [0, -0.30116868]),
    "unused": (lambda x: np.sum(np.sin(-np.log(x))[1:]), [0, -1]),
    "not_gathered": (lambda x: np.sum(-np.sqrt(x)[np.array([1, 1])]), [0, -1]),
    "loser": (lambda x: np.max(np.log(x)), [0, 1]),
    "inactive_factor": (lambda x: np.sum(np.array([0.0, -2.0]) * np.sqrt(x)), [0, -1]),
    "inactive_column": (lambda x: np.sum(-SKEW[:, ::-1] @ np.sqrt(x)), [0, -1.5]),
    "broadcast": (lambda x: np.sum((np.sqrt(x)[:, None] * -np.ones(20))[1]), [0, -10]),
    "loop": (lambda x: -looped(x)[1], [0, -(1.5**3) / 2]),
    "branch": (
        lambda x: pullback.cond(x[0] > 0, lambda r: r[0], lambda r: -r[1], np.sqrt(x)),
        [0, -0.5],
    ),
    "checkpoint": (lambda x: -pullback.checkpoint(np.sqrt)(x)[1], [0, -0.5]),
    "saturated": (lambda x: np.sum(1 / (1 + np.exp(1000 / (1 + x * x)))), [0, 0]),
    "kink": (lambda x: matern(x[:1]) + np.sqrt(x[0] ** 2) + x[1], [0, 1]),
    "finite_slope": (lambda x: np.sum((x ** (x[1] + 1)) ** 2), [0, 4]),
}


@pytest.fixture(params=["plain", "tuned"])
def pipeline(request, monkeypatch):
    monkeypatch.setenv("PULLBACK_PIPELINE", request.param)


def derivatives(cases, transform):
    """All in one program, which compiles sooner than each alone."""
    every = pullback.jit(lambda x: {name: transform(f)(x) for name, (f, _) in cases.items()})
    return every(np.array([0.0, 1.0]))


@pytest.mark.parametrize("mode", MODES)
def test_a_limit_is_right_or_nan(mode, pipeline):
    for name, (limit, beside) in derivatives(LIMITS, MODES[mode]).items():
        expected = LIMITS[name][1]
        assert np.isnan(limit) or np.isclose(limit, expected[0]), name
        # Forward, an odd pole cannot tell a zero tangent that is dead from one that is not.
        assert np.isclose(beside, expected[1]) or (name, mode) == ("root_of_a_cube", "forward")


@pytest.mark.parametrize("mode", MODES)
def test_a_dead_zero_cancels_a_pole(mode, pipeline):
    for name, found in derivatives(EXACT, MODES[mode]).items():
        np.testing.assert_allclose(found, EXACT[name][1], atol=1e-12, err_msg=name)


def test_a_zero_seed_is_dead(pipeline):
    jacobian = pullback.jacrev(lambda x: -np.sqrt(x))(np.array([0.0, 1.0]))
    assert jacobian.tolist() == [[-INF, 0], [0, -0.5]]


def distances(x):
    return np.sum(np.sqrt((x[:, None] - x) ** 2) ** 3)


@pytest.mark.parametrize("outer", MODES)
@pytest.mark.parametrize("inner", MODES)
def test_second_derivatives(inner, outer):
    limits = {
        "matern": (lambda x: matern(x[:1]), -1 / 3),
        "norm": (lambda x: (2 * np.linalg.norm(x[:1])) * np.linalg.norm(x[:1]), 4),
        "root_of_a_fourth_power": (lambda x: np.sqrt(x[0] ** 4), 2),
        "norm_of_squares": (lambda x: np.linalg.norm(x[:1] * x[:1]), 2),
        "power": (lambda x: (x[0] ** 8) ** 0.25, 2),
        "norm_of_a_remainder": (lambda x: np.linalg.norm(np.exp(x[:1]) - 1 - x[:1]), 1),
        "arccos": (lambda x: np.arccos(1 - x[0] ** 4), 8**0.5),
        "exp_of_log": (lambda x: np.exp(np.log(x[0] ** 4) / 2), 2),
    }
    exact = {
        "untaken_root": (lambda x: np.sum(np.where(x > 0, x * np.sqrt(x), x * x)), [2, 0.75]),
        "untaken_quotient": (lambda x: np.sum(np.where(x > 0, -1 / x, x * x)), [2, -2]),
        "untaken_power": (lambda x: np.sum(np.where(x > 0, -(x**-0.5), x * x)), [2, -0.75]),
        "outside": (lambda x: np.sum(np.where(x > 0.5, np.log(x - 0.5) * x, x * x)), [2, 0]),
        "live_zero": (lambda x: np.sum((np.exp(x / (2 - x)) - 1) ** 2 * (x < 1)), [0.5, 0]),
        "distances": (distances, [12, 12]),
        "norm_of_nothing": (lambda x: np.linalg.norm(np.maximum(x - 2, 0)), [0, 0]),
        "untaken_kink": (lambda x: np.sum(np.where(x > 0, np.sqrt(x**4), 3 * x * x)), [6, 2]),
    }
    found = derivatives(limits | exact, lambda f: MODES[outer](MODES[inner](f)))
    for name, (_, expected) in limits.items():
        assert np.isnan(found[name][0, 0]) or np.isclose(found[name][0, 0], expected), name
    for name, (_, expected) in exact.items():
        np.testing.assert_allclose(np.diag(found[name]), expected, atol=1e-12, err_msg=name)


# Small enough for loop nests, and large enough for the kernel, with ragged tiles.
@pytest.mark.parametrize("sizes", [(5, 3, 1), (40, 20, 3), (70, 300, 45)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_missing_row_gives_no_nan_through_a_product(sizes, dtype):
    rng, (m, k, n) = np.random.default_rng(0), sizes
    x, w = rng.normal(size=(m, k)).astype(dtype), rng.normal(size=(k, n)).astype(dtype)
    whole = np.arange(m) % 3 > 0
    expected = 2 * x[whole].T @ (x[whole] @ w)
    x[::6, 1], x[3::6, 0] = NAN, INF

    def slopes(x, w, keep):
        left = pullback.grad(lambda w: np.sum(np.where(keep[:, None], x @ w, 0) ** 2))(w)
        right = pullback.grad(lambda v: np.sum(np.where(keep, v @ x.T, 0) ** 2))(w.T)
        return left, right.T, pullback.grad(lambda w: np.sum(x @ w))(w)

    *masked, used = pullback.jit(slopes)(x, w, whole)
    np.testing.assert_allclose(masked, [expected] * 2, rtol=1e-3, atol=1e-2)
    assert np.isnan(used[1]).all()
    assert np.isinf(used[0]).all()


@pytest.mark.parametrize("sizes", [(6, 3, 2), (70, 45, 300)])
def test_dead_and_live_zeros_pass_through_a_product(sizes):
    rng, (m, k, n) = np.random.default_rng(0), sizes
    x, w = rng.uniform(1, 2, (m, k)), rng.normal(size=(k, n))
    x[:2], x[:, 0], w[0] = 0, 0, 0  # row 0 is masked out, row 1 is not, and nothing reads column 0
    keep = np.arange(m)[:, None] > 0
    left = pullback.grad(lambda x: np.sum(np.where(keep, np.sqrt(x) @ w, 0) ** 2))
    right = pullback.grad(lambda x: np.sum(np.where(keep.T, w.T @ np.sqrt(x), 0) ** 2))
    for found in left(x), right(x.T.copy()).T:
        assert not found[0].any()
        assert not found[:, 0].any()
        assert np.isnan(found[1, 1:]).all()
        root = np.sqrt(x[2:])
        np.testing.assert_allclose(found[2:, 1:], (root @ w @ w.T)[:, 1:] / root[:, 1:])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_triangle_of_a_deep_product_is_dead_in_whole_tiles(dtype):
    rng, n = np.random.default_rng(0), 611
    x, w = rng.uniform(1, 2, (n, 50)).astype(dtype), rng.uniform(1, 2, (50, n)).astype(dtype)
    keep = np.tri(n, k=-20, dtype=bool)
    expected = (keep @ w.T) / (2 * np.sqrt(x))
    x[:20] = 0  # poles, in the rows that are left out
    left = pullback.grad(lambda x: np.sum(np.where(keep, np.sqrt(x) @ w, 0)))
    right = pullback.grad(lambda x: np.sum(np.where(keep.T, w.T @ np.sqrt(x), 0)))
    for found in left(x), right(x.T.copy()).T:
        np.testing.assert_allclose(found, expected, rtol=1e-4)


CONVOLUTION = """
!image = tensor<4x40x8xf64>
!filter = tensor<3x8x16xf64>
!out = tensor<4x38x16xf64>
func.func @f(%x: !image, %w: !filter) -> !out {
  %zero = arith.constant dense<0.0> : !out
  %y = linalg.conv_1d_nwc_wcf ins(%x, %w : !image, !filter) outs(%zero : !out) -> !out
  return %y : !out
}"""


def test_a_missing_image_gives_no_nan_through_a_convolution(pipeline):
    rng, f = np.random.default_rng(0), pullback.parse(CONVOLUTION)["f"]
    x, w = rng.normal(size=(4, 40, 8)), rng.normal(size=(3, 8, 16))
    slope = pullback.jit(pullback.grad(lambda w, x: np.sum(f(x, w)[1:] ** 2)))
    expected = slope(w, x)
    x[0] = NAN
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(slope(w, x), expected)


def test_tanh_keeps_its_relative_accuracy():
    x = np.array([-300, -25, -1.5, -1, -1e-9, 0, 0.5, 3, 19, 100])
    slope = pullback.vmap(pullback.grad(np.tanh))
    np.testing.assert_allclose(slope(x), np.cosh(x) ** -2, rtol=1e-14)
    curvature = pullback.vmap(pullback.grad(pullback.grad(np.tanh)))
    np.testing.assert_allclose(curvature(x), -2 * np.tanh(x) / np.cosh(x) ** 2, rtol=1e-14)


@pytest.mark.parametrize(
    ("function", "is_near_a_pole"),
    [
        (lambda x: 1 / (1 + np.exp(-x)), False),
        (lambda x: x / np.sqrt(np.sum(x * x) + 1e-6), False),
        (lambda x: np.log1p(np.abs(x)), False),
        (lambda x: np.log(np.exp(x)), True),  # which underflows
        (lambda x: 1 / (1 - np.exp(x)), True),
        (lambda x: x / np.sqrt(np.sum(x) + 1e-6), True),
    ],
)
def test_zeros_are_signed_only_behind_a_pole_that_can_be_reached(function, is_near_a_pole):
    gradient = pullback.jit(pullback.grad(lambda x: np.sum(np.cos(function(x)) * x)))
    assert ("signed" in gradient.lower(np.ones(20)).ir("differentiate")) == is_near_a_pole


def test_a_missing_step_gives_no_nan_through_a_recurrence():
    def loss(w, rows, kept):
        def step(h, inputs):
            row, is_kept = inputs
            return np.where(is_kept, np.tanh((row + h) @ w), h), None

        return np.sum(pullback.scan(step, np.full(40, 0.1), (rows, kept))[0])

    rng = np.random.default_rng(0)
    w, rows, kept = rng.normal(size=(40, 40)) / 6, rng.normal(size=(30, 40)), np.arange(30) % 4 > 0
    gradient = pullback.jit(pullback.grad(loss))
    expected = gradient(w, rows, kept)
    rows[~kept] = NAN
    np.testing.assert_allclose(gradient(w, rows, kept), expected, atol=1e-12, equal_nan=False)
