"""Derivatives through `eigh` and `svd` where values repeat, against forms that need neither."""

import numpy as np
import pytest
import scipy.linalg

import pullback

pytestmark = pytest.mark.usefixtures("plain_pipeline")

RNG = np.random.default_rng(0)
W, D = RNG.normal(size=(2, 4, 4))
SPECTRA = [[1, 1, 4, 5], [2, 2, 2, 2], [0, 0, 1, 1], [0, 0, 0, 0], [1, 1 + 1e-12, 3, 3 + 1e-8]]


def rotation(n=4):
    return np.linalg.qr(RNG.normal(size=(n, n)))[0]


def matrices(spectra):
    return [q * values @ q.T for values in spectra for q in (np.eye(4), rotation(), rotation())]


def applied(function, a):
    w, q = np.linalg.eigh((a + a.T) / 2)
    return q * function(w) @ q.T


def both_modes(f):
    def slopes(a, d):
        return np.sum(pullback.grad(f)(a) * d), pullback.jvp(f, (a,), (d,))[1]

    return pullback.jit(slopes)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 3e-6), (np.float32, 5e-2)])
def test_a_function_of_a_symmetric_matrix(dtype, tolerance):
    slopes = both_modes(lambda a: np.sum(W.astype(dtype) * applied(np.exp, a)))
    for a in matrices(SPECTRA):
        expected = W * scipy.linalg.expm_frechet(a, (D + D.T) / 2)[1]
        found = slopes(a.astype(dtype), D.astype(dtype))
        np.testing.assert_allclose(found, expected.sum(), atol=tolerance * np.linalg.norm(expected))


def test_small_values_keep_their_size_and_a_test_of_rank_its_answer():
    def loss(a):
        return np.trace(applied(lambda w: np.log(np.where(w > 1e-13, w, 1)), a))

    f = pullback.jit(pullback.value_and_grad(loss))
    for values in [[1e-12, 1e-11, 1e-10, 1], [0, 0, 1, 2]]:
        assert f(np.diag(values) * 1.0)[0] == pytest.approx(loss(np.diag(values)), rel=1e-14)


@pytest.mark.parametrize("shape", [(3, 3), (4, 3), (3, 4)])
def test_a_function_of_any_matrix(shape):
    w, d = RNG.normal(size=(2, *shape))

    def by_svd(a):
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        return np.sum(w * (u * (s + s**3) @ vh))

    slopes = both_modes(by_svd)
    for values in [[1, 1, 1], [2, 1, 1], [1, 0, 0], [2, 1, 0], [0, 0, 0]]:
        a = rotation(shape[0])[:, :3] * values @ rotation(shape[1])[:3]
        expected = np.sum(w * (d + d @ a.T @ a + a @ d.T @ a + a @ a.T @ d))
        np.testing.assert_allclose(slopes(a, d), expected, atol=1e-5)


def along(f, a):
    return lambda t: f(a + t * D)


def forward(f):
    return lambda t: pullback.jvp(f, (t,), (1.0,))[1]


@pytest.mark.parametrize("outer", [forward, pullback.grad])
@pytest.mark.parametrize("inner", [forward, pullback.grad])
def test_second_derivatives_are_right_or_nan(inner, outer):
    def top(a):
        w, q = np.linalg.eigh((a + a.T) / 2)
        return w[-1] + (W[0] @ q[:, -1]) ** 2 + np.sum(w**3)

    def tied(a):
        return np.sum(W * applied(np.exp, a))

    a, h = matrices([[1, 1, 1, 3]])[1], 1e-4
    found = pullback.jit(lambda t: [outer(inner(along(f, a)))(t) for f in (top, tied)])(0.0)
    expected = (top(a + h * D) - 2 * top(a) + top(a - h * D)) / h**2
    assert found[0] == pytest.approx(expected, rel=1e-5)
    assert np.isnan(found[1])


def test_one_of_two_tied_vectors_has_no_gradient():
    a = matrices([[1, 1, 2, 3]])[1]
    assert np.isnan(pullback.grad(lambda a: W[0] @ np.linalg.eigh(a)[1][:, 0])(a)).all()
    assert np.isnan(pullback.grad(lambda a: W[0] @ np.linalg.svd(a)[2][-1])(a)).all()
