"""Each GradBench derivative, strictly: its own validators accept NaN, and some accept zeros.

Objectives run on plain arrays here, as ordinary NumPy, to give the expected values.
"""

import io
import json
from functools import partial
from importlib import import_module

import compare
import numpy as np
import optree
import pytest
import tool
from evals import ba, descent, det, gmm, ht, kmeans, llsq, lse, lstm, ode, particle, saddle
from numpy.testing import assert_allclose
from scipy import sparse, special, stats

import pullback


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def differences(f, x, step=1e-4):
    """The Jacobian by central differences of fourth order, with the axes of `x` last."""

    def along(direction):
        near, far = (f(x + h * direction) - f(x - h * direction) for h in (step, 2 * step))
        return (8 * near - far) / (12 * step)

    columns = np.stack([along(unit.reshape(x.shape)) for unit in np.eye(x.size)], axis=-1)
    return columns.reshape(columns.shape[:-1] + x.shape)


def assert_close(actual, expected, tolerance=1e-8):
    scale = np.abs(expected).max()
    assert 0 < scale < np.inf
    assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * scale, strict=True)


def test_the_protocol(monkeypatch, capsys):
    hello = {"kind": "evaluate", "module": "hello"}
    messages = [
        {"kind": "start", "eval": "hello"},
        {"kind": "define", "module": "unheard_of"},
        {"kind": "define", "module": "hello"},
        {**hello, "function": "double", "input": 3},
        {"kind": "analysis", "of": 3, "valid": True},
        {**hello, "function": "cube", "input": 3},
        {**hello, "module": "lse", "function": "primal", "input": {"x": [0, 0], "min_runs": 4}},
    ]
    lines = (json.dumps({"id": id, **message}) for id, message in enumerate(messages))
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(lines)))
    tool.serve()
    answers = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [answer["id"] for answer in answers] == list(range(7))
    assert [a.get("success") for a in answers] == [None, False, True, True, None, False, True]
    assert [answers[3]["output"], answers[6]["output"]] == pytest.approx([6, np.log(2)])
    assert [timing["name"] for timing in answers[6]["timings"]] == ["compile"] + 4 * ["evaluate"]


def test_the_quick_comparison_refuses_nan_and_other_shapes():
    assert compare.agree({"a": [[1.0, 2]]}, {"a": [[1.00001, 2]]})
    for other in ([1.001, 2], [np.nan, 2], [[1.0, 2]], None):
        assert not compare.agree({"a": [1.0, 2]}, {"a": other})
    assert not compare.agree([np.nan], [np.nan])


def test_ba(rng):
    cameras, points = rng.normal(size=(2, 11)), rng.normal([0, 0, 8], size=(3, 3))
    cameras[:, :3] *= [[0.2], [0]]  # no rotation is a case of its own
    weights, features = rng.normal(size=5), rng.normal(size=(5, 2))
    pairs = np.array([[1, 0, 0, 1, 0], [2, 0, 1, 1, 2]], np.int32)

    @np.errstate(invalid="ignore")
    def errors(flat):
        cameras, points, weights = np.split(flat, [22, 31])
        scene = ba.Scene(cameras.reshape(2, 11), points.reshape(3, 3), weights, features, *pairs)
        reprojection = list(map(ba.reprojection_error, *scene.observations()))
        return np.concatenate([*reprojection, ba.weight_error(weights)])

    found = ba.FUNCTIONS["jacobian"].compiled(ba.Scene(cameras, points, weights, features, *pairs))
    expected = differences(errors, np.concatenate([cameras, points, weights], axis=None))
    assert_close(sparse.csr_array((found.vals, found.cols, found.rows)).toarray(), expected)


def test_det(rng):
    a = rng.normal(size=(5, 5))
    assert_close(det.FUNCTIONS["gradient"].compiled(a), np.linalg.det(a) * np.linalg.inv(a).T)


def test_gmm(rng):
    (n, d, k), m, gamma = (6, 3, 4), 2, 1.5
    mixture = gmm.Mixture(*(rng.normal(size=s) / 2 for s in (k, (k, d), (k, d), (k, 3))))
    x = rng.normal(size=(n, d))

    def log_posterior(mixture):
        precisions = [q.T @ q for q in gmm.precision_factors(mixture.q, mixture.l)]
        gaussians = map(stats.multivariate_normal, mixture.mu, np.linalg.inv(precisions))
        density = special.softmax(mixture.alpha) @ [gaussian.pdf(x) for gaussian in gaussians]
        prior = stats.wishart(d + m + 1, np.eye(d) / gamma**2)
        return np.sum(np.log(density)) + sum(map(prior.logpdf, precisions))

    assert_close(gmm.log_posterior(mixture, x, m, gamma), log_posterior(mixture))
    found = gmm.FUNCTIONS["jacobian"].compiled(mixture, x, m, gamma)
    for name, part in mixture._asdict().items():
        varied = lambda part, name=name: log_posterior(mixture._replace(**{name: part}))  # noqa: E731
        assert_close(getattr(found, name), differences(varied, part))


@pytest.mark.parametrize("in_triangles", [True, False])
def test_ht(rng, in_triangles):
    bones, vertices, points = 22, 7, 5
    parents = np.array([-1, *(0 if bone % 4 == 1 else bone - 1 for bone in range(1, bones))])
    hand = ht.Hand(
        parents,
        *(np.eye(4) + rng.normal(size=(2, bones, 4, 4)) / 4),
        base_positions=rng.normal(size=(vertices, 4)),
        weights=rng.random((vertices, bones)),
        triangles=rng.integers(vertices, size=(vertices, 3)),
        is_mirrored=np.array(in_triangles),
    )
    us = rng.random((points, 2)) if in_triangles else None
    measured = ht.Measurements(rng.normal(size=(points, 3)), rng.integers(7, size=points), us)
    theta, errors = rng.normal(size=26), ht.FUNCTIONS["objective"].compiled

    expected = differences(lambda theta: errors(theta, hand, measured), theta)
    if in_triangles:
        shifted = lambda by: errors(theta, hand, measured._replace(us=us + by))  # noqa: E731
        expected = np.hstack([differences(shifted, np.zeros(2)), expected])
    assert_close(ht.FUNCTIONS["jacobian"].compiled(theta, hand, measured), expected)

    def follows(bone, angle):
        rigid = hand._replace(weights=np.eye(bones)[[bone] * vertices])
        moved = (errors(pose, rigid, measured) for pose in (theta, theta + np.eye(26)[angle]))
        return not np.allclose(*moved)

    moved = [[bone for bone in range(bones) if follows(bone, angle)] for angle in range(6, 11)]
    assert moved == [[2, 3, 4], [2, 3, 4], [3, 4], [4], [6, 7, 8]]


def test_kmeans_steps_to_the_means(rng):
    points = rng.random((50, 3))
    centroids = points[:6]
    nearest = np.linalg.norm(points[:, None] - centroids, axis=2).argmin(axis=1)
    means = np.array([points[nearest == k].mean(axis=0) for k in range(6)])
    assert_close(kmeans.FUNCTIONS["dir"].compiled(centroids, points), centroids - means)


def test_llsq(rng):
    x, t = rng.normal(size=12), np.linspace(-1, 1, 17)
    powers = np.vander(t, len(x), increasing=True)
    expected = powers.T @ (powers @ x - np.sign(t))
    assert_close(llsq.FUNCTIONS["gradient"].compiled(x, len(t)), expected)


def test_lse(rng):
    x = 1000 + rng.normal(size=37)
    assert_close(lse.FUNCTIONS["gradient"].compiled(x), special.softmax(x))


def test_lstm(rng):
    main, extra, state = (rng.normal(size=s) for s in ((2, 2, 4, 3), (3, 3), (2, 2, 3)))
    text = rng.integers(2, size=(6, 3)).astype(float)
    by_main, by_extra = lstm.FUNCTIONS["jacobian"].compiled(main, extra, state, text)
    assert_close(by_main, differences(lambda main: lstm.loss(main, extra, state, text), main))
    assert_close(by_extra, differences(lambda extra: lstm.loss(main, extra, state, text), extra))


def test_ode(rng):
    x = 1 + rng.random(12)
    found = ode.FUNCTIONS["gradient"].compiled(x, 5)
    assert_close(found, differences(lambda x: ode.solve(x, 5)[-1], x))
    # Four stages are exact up to y[3], and y[i] is a product of t x[j] / (j + 1).
    assert_close(ode.solve(x, 5)[:4], np.cumprod(2 * x[:4] / np.arange(1, 5)))


@pytest.mark.parametrize("modes", descent.MODE_PAIRS)
def test_particle(modes):
    outer, inner = descent.MODE_PAIRS[modes]
    miss, w = pullback.jit(partial(particle.miss, mode=inner)), np.array(0.1)
    assert_close(pullback.jit(outer(miss))(w), differences(miss, w, step=1e-5), 1e-7)
    assert_close(particle.FUNCTIONS[modes].compiled(np.array(0.0)), 0.2071918746486116)


@pytest.mark.parametrize("modes", descent.MODE_PAIRS)
def test_saddle(modes):
    found = saddle.FUNCTIONS[modes].compiled(np.ones(2))
    assert_close(found, np.full(4, 8.246324826140356e-06))


@pytest.mark.parametrize("modes", descent.MODE_PAIRS)
def test_a_derivative_goes_through_the_descent(modes):
    """In saddle it is zero, since the best reply does not depend on `x`."""
    outer, inner = descent.MODE_PAIRS[modes]

    @pullback.jit
    def reply(x):
        return np.sum(descent.argmax(lambda y: np.sum(x**2 * y - y**2), np.ones(2), inner))

    x = np.array([0.5, -2.0])
    found = pullback.jit(outer(reply))(x)
    assert_close(found, differences(reply, x, step=1e-6), 1e-7)
    assert_close(found, x, 1e-4)


def loop_inputs(rng):
    def lists(**shapes):
        return {name: rng.normal(size=shape).tolist() for name, shape in shapes.items()}

    return {
        "ba": {"n": 3, "m": 4, "p": 20, "w": 0.4, **lists(cam=11, x=3, feat=2)},
        "gmm": {
            "m": 1,
            "gamma": 0.7,
            **lists(alpha=5, mu=(5, 10), q=(5, 10), l=(5, 45), x=(30, 10)),
        },
        "lstm": lists(sequence=(20, 14), main_params=(4, 56), extra_params=(3, 14), state=(4, 14)),
        "ode": {"s": 20, **lists(x=20)},
    }


@pytest.mark.parametrize("name", compare.AS_LOOPS)
def test_the_plain_loops_agree_with_the_vectorized_forms(name, rng):
    forms = (import_module(f"{package}.{name}").FUNCTIONS for package in ("evals", "evals.loops"))
    input = loop_inputs(rng)[name]
    for pair in zip(*(functions.values() for functions in forms), strict=True):
        expected, found = (optree.tree_leaves(f.compiled(*f.read(input))) for f in pair)
        for ours, theirs in zip(found, expected, strict=True):
            assert_close(ours, theirs)
