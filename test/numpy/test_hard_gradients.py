"""Derivatives that automatic differentiation is known to get wrong, by kind, in both modes."""

from functools import partial
from math import exp, inf, log, pi, sqrt

import numpy as np
import pytest
import scipy.special as sp

import pullback
import pullback.numpy as pnp
from numpy_cases import assigned, changed

W = np.array([1.0, 10.0, 100.0])
det, norm, grad = np.linalg.det, np.linalg.norm, pullback.grad


def cofactors(a):
    """Exact, for small integers."""
    a = np.array(a)
    if a.size == 1:
        return np.ones((1, 1))
    minors = [np.delete(np.delete(a, i, 0), j, 1) for i, j in np.ndindex(a.shape)]
    signs = (-1) ** np.add.outer(*[np.arange(len(a))] * 2)
    return signs * np.reshape([m[0] @ cofactors(m)[0] for m in minors], a.shape)


def det_hessian(a):
    """A determinant is linear in each element, so a difference is exact."""
    units = np.eye(np.size(a)).reshape(-1, *np.shape(a))
    return np.reshape([cofactors(a + e) - cofactors(a) for e in units], np.shape(a) * 2)


def swap(x):
    y = x.copy()
    y[0], y[2] = y[2], y[0]
    return y @ W


def shift_in_place(x):
    y = x.copy()
    y[1:] += y[:-1]
    return y @ W


def stale_copy(x):
    y = x * x
    before, view = y.copy(), y[::-1]
    y[0] = 0
    return before[0] + view @ W


def fill_matrix(x):
    out = pnp.eye(2)
    out[0] += x[:2]
    out[:, 1] *= x[2]
    return out.sum()


def halve_until_small(x):
    return pullback.while_loop(lambda y: y > 1, lambda y: y / 2, x) * x


ZERO = np.zeros(3)

# A function, a point, and the gradient there. Where that has twice the axes, it is the Hessian,
# and a list of one number is the second derivative at a scalar.
KINDS = {
    "pow": [
        (lambda x: x**0 + x**1 + x**2.5, 0, 1),
        (lambda x: np.sum(x ** np.arange(4.0)), 0, [2]),
        (lambda x: np.sum(x ** np.array([3.0, 2.0])), [-2, -3], [12, -6]),
        (lambda v: v[0] ** v[1], [0, 3], [0, 0]),
        (lambda v: v[0] ** v[1], [0, 1], [1, 0]),
        (lambda v: v[0] ** v[1], [2, 1], [[0, 1 + log(2)], [1 + log(2), 2 * log(2) ** 2]]),
        (lambda v: v[0] ** v[1], [0, 3], [[0, 0], [0, 0]]),
        (lambda x: np.polyval([4, 3, 2, 1], x), 0, [6]),
        (lambda x: np.vander(x, 3).sum(), [0, 2], [1, 5]),
        (lambda x: np.float_power(x, 2) + 0.0**x, 3, 6),
    ],
    "where": [
        (lambda x: np.where(x != 0, 1 / x, 5 * x).sum(), [0, 2], [5, -0.25]),
        (lambda x: np.where(x > 0, x * np.log(x), 0).sum(), [0, -1, 1], [0, 0, 1]),
        (lambda x: np.where(x > 0, np.sqrt(x), x * x).sum(), [-1, 4], [[2, 0], [0, -1 / 32]]),
        (lambda x: np.where(abs(x) < 1, np.arcsin(x) ** 2, x), 3, 1),
        (lambda x: np.select([x < 0, x > 0], [np.log(-x), np.log(x)]).sum(), [-2, 4], [-0.5, 0.25]),
        (lambda x: np.maximum(np.log(x), -5).sum(), [0, 2], [0, 0.5]),
        (lambda x: assigned(np.log(x), x <= 0, 0).sum(), [0, -1, 2], [0, 0, 0.5]),
        (lambda x: np.nansum(np.sqrt(x)), [-1, 4], [0, 0.25]),
        (lambda x: np.sum(1 / x, where=x != 0), [0, 2], [0, -0.25]),
    ],
    "unused": [
        (lambda x: np.sqrt(x)[1], [0, 4, -1], [0, 0.25, 0]),
        (lambda x: (x / x[::-1])[0], [0, 2], [0.5, 0]),
        (lambda x: np.log(x)[[1]].sum(), [0, 2], [[0, 0], [0, -0.25]]),
        (lambda x: np.cumsum(np.log(x))[0], [2, 0], [0.5, 0]),
        (lambda x: np.cumprod(x)[1], [2, 3, inf], [3, 2, 0]),
        (lambda x: np.outer(x, x)[0, 0], [3, inf], [6, 0]),
        (lambda x: np.triu(1 / (x[:, None] - x), 1).sum(), [3, 1], [-0.25, 0.25]),
        (lambda x: x[0] * np.sin(x[1]), [0, 0], [[0, 1], [1, 0]]),
        (lambda x: np.log(x) ** 2, 1, [2]),
    ],
    "prod": [
        (lambda x: np.prod(x, (0, 1)), [[2, 0], [3, 4]], [[0, 24], [0, 0]]),
        (lambda x: np.prod(x), [2, 0, 3], [[0, 3, 0], [3, 0, 2], [0, 2, 0]]),
        (lambda x: np.prod(x), [1e-200, 1e-200, 1e200], [1, 1, 0]),
        (lambda x: np.cumprod(x, 0).sum(), [[0, 2], [3, 0]], [[4, 1], [0, 2]]),
        (lambda x: np.cumprod(x).sum(), [0, 0, 5], [[0, 6, 0], [6, 0, 0], [0, 0, 0]]),
        (lambda x: np.nanprod(x), [np.nan, 0, 5], [0, 5, 0]),
    ],
    "ties": [
        (lambda x: x.min(), [[1, 1], [2, 1]], [[1 / 3, 1 / 3], [0, 1 / 3]]),
        (lambda x: np.maximum(x, x) + np.minimum(x, 2), 2, 1.5),
        (lambda x: np.ptp(x), [1, 1], [0, 0]),
        (lambda x: np.max(x), [-inf, 3, 3], [0, 0.5, 0.5]),
        (lambda x: np.nanmax(x), [np.nan, 3, 3], [0, 0.5, 0.5]),
        (lambda x: np.max(x * x), [2, -2], [[1, 0], [0, 1]]),
        (lambda x: norm(x, inf), [2, -2, 1], [0.5, -0.5, 0]),
        (lambda x: x[np.argmax(x)], [1, 3, 3], [0, 1, 0]),
    ],
    "kink": [
        (lambda x: np.maximum(x, 0) - np.maximum(-x, 0), 0, 1),
        (lambda x: np.maximum(x, 0) + np.minimum(x, 0), 0, 1),
        (lambda x: x * abs(x) + np.sign(x) * x, 0, 0),
        (lambda x: np.clip(x, 0, 1).sum(), [0, 0.5, 1, 2], [0.5, 1, 0.5, 0]),
        (lambda x: np.where(abs(x) <= 1, x * x / 2, abs(x) - 0.5), -1, -1),
        (lambda x: abs(x) ** 2, 0, [2]),
        (lambda x: x % 2 + np.floor(x) + x // 3, 6, 1),
        (lambda x: np.interp(x, [0, 1, 2], [0, 3, 6]).sum(), [1, 3], [3, 0]),
    ],
    "norm": [
        (lambda x: norm(x), ZERO, ZERO),
        (lambda x: norm(x, axis=1).sum(), [[0, 0], [3, 4]], [[0, 0], [0.6, 0.8]]),
        (lambda x: norm(x) ** 2, ZERO, 2 * np.eye(3)),
        (lambda x: np.square(np.sqrt(x @ x)), ZERO, 2 * np.eye(3)),
        (lambda x: np.sqrt(x @ x) + np.sqrt(np.einsum("i,i", x, x)), ZERO, ZERO),
        (lambda x: norm(x) ** 3 + norm(x, 3) + norm(x, 1) + norm(x, inf), ZERO, ZERO),
        (lambda x: norm(x, 1.5), [0, 2], [0, 1]),
        (
            lambda x: norm(x[:, None] - x, axis=-1).sum(),
            [[0, 0], [3, 4]],
            [[-1.2, -1.6], [1.2, 1.6]],
        ),
        (lambda x: np.hypot(*x) + np.hypot(*x) ** 2, [0, 0], [0, 0]),
        (lambda x: np.std(x), [2, 2], [0, 0]),
        (lambda x: np.std(x) ** 2, [2, 2], [[0.5, -0.5], [-0.5, 0.5]]),
        (lambda a: norm(a, "nuc") + norm(a, 2) ** 2, np.diag([2, 1, 1]), np.diag([5, 1, 1])),
    ],
    "logspace": [
        (lambda x: np.logaddexp(x[0], x[1]), [-inf, 2], [0, 1]),
        (lambda x: np.logaddexp(x[0], x[1]), [7, 7], [[0.25, -0.25], [-0.25, 0.25]]),
        (lambda x: np.logaddexp2(x[0], x[1]), [-2000, -2000], [0.5, 0.5]),
        (lambda x: np.logaddexp(0, x).sum(), [-100, 0, 900], [exp(-100), 0.5, 1]),
        (lambda x: np.logaddexp(np.logaddexp(x[0] - inf, x[1] - inf), x[2]), W, [0, 0, 1]),
        (lambda x: np.logaddexp.reduce(x), [1e300, 1e300], [0.5, 0.5]),
        (lambda x: np.logaddexp.reduce(x), [900, 900], [[0.25, -0.25], [-0.25, 0.25]]),
        (lambda x: np.logaddexp.reduce(x + np.array([[0], [-inf]]), 1)[0], [1, 1], [0.5, 0.5]),
        (lambda x: np.logaddexp.accumulate(x)[-1], [-inf, 3, 3], [0, 0.5, 0.5]),
        (lambda x: x.max() + np.log(np.exp(x - x.max()).sum()), [5, 5, -inf], [0.5, 0.5, 0]),
        (lambda x: np.logaddexp(np.log(x[0]), np.log(x[1])), [1e-300, 1], [1, 1]),
    ],
    "saturation": [
        (lambda x: sp.expit(x).sum(), [-700, 50, 900], [exp(-700), exp(-50), 0]),
        (lambda x: sp.log_expit(x).sum(), [-900, 50], [1, exp(-50)]),
        (lambda x: 1 / (1 + np.exp(-x)), -1000, [0]),
        (lambda x: np.exp(-np.exp(x)) + np.tanh(x) + 1 / np.cosh(x), 1000, 0),
        (lambda x: sp.erf(x) + sp.ndtr(3 * x), 10, 2 / sqrt(pi) * exp(-100)),
        (lambda x: sp.log_ndtr(x), -1e5, 1e5 + 1e-5),
        (lambda x: np.log1p(np.exp(x)), -700, exp(-700)),
        (lambda x: np.exp(-1 / x**2), 0, 0),
    ],
    "overflow": [
        (lambda x: np.hypot(*x), [3e200, 4e200], [0.6, 0.8]),
        (lambda x: np.hypot(*x), [3e-200, 4e-200], [0.6, 0.8]),
        (lambda x: np.arctan2(*x), [3e200, 4e200], [1.6e-201, -1.2e-201]),
        (lambda x: np.arctan2(*x), [3e-200, 4e-200], [1.6e199, -1.2e199]),
        (lambda x: np.arccosh(x) + np.log(x) + np.arcsinh(-x), 1e200, 1e-200),
        (lambda x: np.arctan(x), 1e150, 1e-300),
        (lambda x: 1e-300 / x, 1e-160, -1e20),
        (lambda x: x**2.0 + np.sqrt(x), 1e200, 2e200),
        (lambda x: x**2.5, 1e-200, 2.5e-300),
        (lambda x: np.cbrt(x), 1e300, 1e-200 / 3),
        (lambda x: np.log10(x), 1e308, 1e-308 / log(10)),
    ],
    "special_point": [
        (lambda x: np.sinc(x).sum(), [0, 1, -2], [0, -1, -0.5]),
        (lambda x: np.sinc(x), 1e-7, [-(pi**2) / 3]),
        (lambda v: sp.xlogy(*v), [0, 0], [0, 0]),
        (lambda v: sp.xlogy(*v), [0, 4], [[0, 0.25], [0.25, 0]]),
        (lambda y: sp.xlogy(0, y) + sp.xlog1py(0, y - 1), 0, 0),
        (lambda v: sp.xlog1py(*v), [0, 1], [log(2), 0]),
        (lambda x: sp.gammaln(x).sum(), [1, 2], [-np.euler_gamma, 1 - np.euler_gamma]),
        (lambda x: sp.digamma(x).sum(), [1, -0.5], [pi**2 / 6, pi**2 / 2 + 4]),
        (lambda x: sp.logit(x + 0.5) + sp.expit(x), 0, 4.25),
        (lambda x: sp.log_expit(x), 0, [-0.25]),
        (lambda v: np.arctan2(*v), [0, -2], [-0.5, 0]),
    ],
    "repeated_eigenvalues": [
        (lambda a: np.sum(np.linalg.eigvalsh(a) ** 2), np.eye(3), 2 * np.eye(3)),
        (lambda a: np.linalg.eigh(a)[1][0, -1], np.diag([1, 1, 3]), np.eye(3, k=-2) / 2),
        (lambda a: np.linalg.pinv(a)[0, 1], np.eye(3, 2), [[0, -1], [0, 0], [0, 0]]),
    ],
    "fancy_index": [
        (lambda x: x[[[0, -3], [2, 0]]].sum(), W, [3, 0, 1]),
        (lambda x: np.prod(x[[0, 0, 1]]), [2, 3], [[6, 4], [4, 0]]),
        (lambda x: assigned(0 * x, [-1, 2, 0], x) @ W, W, [0, 100, 1]),
        (lambda x: assigned(x, [1, 1], x[[1, 1]] + x[[0, 2]]) @ W, W, [1, 10, 110]),
        (lambda x: changed(x, lambda y: np.add.at(y, [1, 1, 0], x)) @ W, W, [11, 20, 101]),
        (lambda x: x[[0, 1, 0], [1, 0, 1]] @ W, np.eye(2), [[0, 101], [10, 0]]),
        (lambda x: x[np.array([True, False, True])] @ W[:2], W, [1, 0, 10]),
        (lambda x: np.take(x, [4, -1, 7], mode="wrap") @ W, W, [0, 101, 10]),
    ],
    "slice": [
        (lambda x: x[::-1][1:][::-1] @ W[:2], W, [1, 10, 0]),
        (lambda x: x[9:-9:-2] @ W[:2] + x[5:].sum() + x[0:2:-1].sum(), W, [10, 0, 1]),
        (lambda x: assigned(x, np.s_[::-2], x[:2]) @ W, W, [100, 11, 0]),
        (lambda x: x[::-1, ::-2].ravel() @ W[:2], np.ones((2, 2)), [[0, 10], [0, 1]]),
        (lambda x: np.roll(x, -4) @ W, W, [100, 1, 10]),
    ],
    "einsum": [
        (
            lambda a: np.einsum("iji->j", a) @ W[:2],
            np.ones((2, 2, 2)),
            [[[1, 0], [10, 0]], [[0, 1], [0, 10]]],
        ),
        (lambda a: np.einsum("ii,jj", a, a), [[1, 2], [3, 4]], [[10, 0], [0, 10]]),
        (lambda a: np.einsum("ij,k->", a, W), np.ones((1, 2)), [[111, 111]]),
        (lambda a: np.einsum("ij,ij->", a, np.outer(W, W)), np.ones((3, 1)), 111 * W[:, None]),
        (lambda x: np.einsum("i,i,i", x, x, x), [1, 2], [[6, 0], [0, 12]]),
    ],
    "empty": [
        (lambda x: np.prod(x[:0]) * x[0] + np.max(x[3:], initial=0), W, [1, 0, 0]),
        (lambda x: (x[:, None][:, :0] @ x[None][:0] + x).sum(), W, [3, 3, 3]),
        (lambda x: np.concatenate([x[:0], x, np.cumsum(x[3:]), np.sort(x[:0])]) @ W, W, W),
        (lambda x: x[[]].sum() + assigned(x, np.s_[3:], x[0]).sum(), W, [1, 1, 1]),
        (lambda x: det(np.diag(x[:0])) * x[1] + norm(x[:0]) + np.diff(x[:1]).sum(), W, [0, 1, 0]),
        (lambda x: np.pad(x, 1).sum() + np.logaddexp.reduce(np.append(x, 1)), ZERO[:0], ZERO[:0]),
    ],
    "axes": [
        (lambda x: np.sum(x, ()) @ W + np.mean(x[None], (-2,)) @ W, W, 2 * W),
        (lambda x: np.var(x, (-1, 0), ddof=1), [[0, 2]], [[-2, 2]]),
        (
            lambda x: np.transpose(x, (2, 0, -2))[0, 1, 1],
            np.ones((2, 2, 2)),
            np.eye(8)[6].reshape(2, 2, 2),
        ),
        (lambda x: np.cumsum(x, -2)[0] @ W[:2], np.eye(2), [[1, 10], [0, 0]]),
        (lambda x: np.average(x, 0, weights=[1, 3]) @ W[:2], np.eye(2), [[0.25, 2.5], [0.75, 7.5]]),
    ],
    "sort": [
        (lambda x: np.sort(x)[::-1] @ W, [2, 3, 1], [10, 1, 100]),
        (lambda x: np.sort(x) @ W, [2, 1, 2], [10, 1, 100]),
        (lambda x: np.sort(x, 0)[0] @ W[:2], [[2, 1], [1, 2]], [[0, 10], [1, 0]]),
        (lambda x: np.sort(x)[:2].sum(), [np.nan, inf, -inf], [0, 1, 1]),
        (lambda x: np.sort(x) ** 2 @ W, [3, 1, 2], np.diag([200, 2, 20])),
        (lambda x: np.median(x), [4, 1, 9, 2], [0.5, 0, 0, 0.5]),
        (lambda x: np.median(x), [inf, 1, 2], [0, 0, 1]),
    ],
    "nested": [
        (lambda x: x * grad(lambda y: x * y)(x), 3, 6),
        (lambda x: grad(lambda y: grad(lambda z: x * y * z * z)(y))(x), 3, 24),
        (lambda x: x * grad(lambda y: x)(x) + pullback.jvp(lambda y: x * y, (x,), (x,))[1], 3, 6),
        (lambda x: pullback.vmap(grad(lambda y: np.sum(x * y * y)))(x).sum(), W, [444] * 3),
    ],
    "alias": [
        (lambda x: grad(lambda a, b: a * a * b)(x, x), 3, 12),
        (lambda x: np.trace(x @ x.T) + np.sum(x * x.T), [[1, 2], [3, 4]], [[4, 10], [10, 16]]),
        (lambda x: changed(x, lambda y: np.multiply(y, y, out=y)) @ W, [1, 2, 3], [2, 40, 600]),
    ],
    "inplace": [
        (swap, W, [100, 10, 1]),
        (shift_in_place, W, [11, 110, 100]),
        (stale_copy, [1, 2, 3], [2, 40, 6]),
        (fill_matrix, [1, 2, 3], [1, 3, 3]),
    ],
    "loop": [
        (lambda x: pullback.fori_loop(3, 1, lambda i, y: y * y, x), 5, 1),
        (lambda x: pullback.fori_loop(0, 3, lambda i, y: y * x, 1.0), 0, 0),
        (lambda x: pullback.fori_loop(0, 4, lambda i, c: (c[1], c[0] * c[1]), (x, x))[0], 1, [20]),
        (lambda x: pullback.scan(lambda c, y: (y, c), 0.0, x, reverse=True)[1] @ W, W, [0, 1, 10]),
        (halve_until_small, 5, 1.25),
    ],
}


def derivatives(function, expected, x):
    if np.ndim(expected) == x.ndim:
        return grad(function)(x), pullback.jacfwd(function)(x)
    return pullback.hessian(function)(x), pullback.jacrev(grad(function))(x)


@pytest.mark.parametrize("kind", KINDS)
def test_kind(kind, plain_pipeline):
    noise = 1e-12 if kind == "repeated_eigenvalues" else 0
    for number, (function, point, expected) in enumerate(KINDS[kind]):
        both = pullback.jit(partial(derivatives, function, expected))(np.array(point, float))
        for got in both:
            np.testing.assert_allclose(
                got, np.reshape(expected, got.shape), 1e-11, noise, err_msg=f"case {number}"
            )


@pytest.mark.parametrize("n", [2, 3, 4])
def test_det_at_every_rank(n):
    """Each matrix is in a batch with one of full rank."""
    rng = np.random.default_rng(0)
    products = [rng.integers(-3, 4, (n, r)) @ rng.integers(-3, 4, (r, n)) for r in range(n + 1)]
    gradient = grad(lambda a: det(a).sum())
    f = pullback.jit(lambda a: (gradient(np.stack([a, np.eye(n)])), pullback.hessian(det)(a)))
    for a in (*products, np.eye(n, k=1), np.eye(n)[::-1]):
        batch, hessian = f(a.astype(float))
        np.testing.assert_allclose(batch, [cofactors(a), np.eye(n)], atol=1e-10)
        np.testing.assert_allclose(hessian, det_hessian(a), atol=1e-10)
