"""Scientific programs as their authors would write them. Each maps a vector to a loss."""

import numpy as np
from scipy.special import expit, gammaln, xlogy

import pullback
import pullback.numpy as pnp
from pullback.numpy import scipy

rng = np.random.default_rng(0)
X, y, t = rng.normal(size=(12, 3)), rng.normal(size=12), np.linspace(0, 1, 12)
counts, symbols = rng.poisson(3, 12), rng.integers(0, 3, 12)


def gaussian_process(p):
    scales, variance, noise = np.exp(p[:3]), p[3] ** 2, p[4] ** 2
    distances = np.linalg.norm((X[:, None] - X) / scales, axis=-1)
    K = variance * (1 + np.sqrt(3) * distances) * np.exp(-np.sqrt(3) * distances)
    K[np.diag_indices_from(K)] += noise + 1e-6
    L = np.linalg.cholesky(K)
    alpha = scipy.linalg.cho_solve((L, True), y)
    return 0.5 * y @ alpha + np.log(np.diag(L)).sum() + len(y) / 2 * np.log(2 * np.pi)


def kalman_filter(p):
    F, H = pnp.array([[1, p[0]], [0, p[1]]]), np.array([[1.0, 0.0]])
    Q, R = np.diag(p[2:4] ** 2), np.atleast_2d(p[4] ** 2)

    def step(state, z):
        mean, P = F @ state[0], F @ state[1] @ F.T + Q
        residual, S = z - H @ mean, H @ P @ H.T + R
        gain = P @ H.T @ np.linalg.inv(S)
        surprise = residual @ np.linalg.solve(S, residual) + np.linalg.slogdet(S)[1]
        return (mean + gain @ residual, (np.eye(2) - gain @ H) @ P), surprise

    return pullback.scan(step, (np.zeros(2), np.eye(2)), y)[1].sum()


def hidden_markov_model(p):
    moves = scipy.special.log_softmax(p[:4].reshape(2, 2), axis=1)
    emissions = scipy.special.log_softmax(p[4:10].reshape(2, 3), axis=1)

    def step(alpha, symbol):
        return np.logaddexp.reduce(alpha[:, None] + moves) + emissions[:, symbol], None

    return -scipy.special.logsumexp(pullback.scan(step, np.log([0.5, 0.5]), symbols)[0])


def n_body(p):
    def step(_, state):
        x, v = state
        apart = x[None] - x[:, None]
        r = np.sqrt((apart**2).sum(-1))
        np.fill_diagonal(r, np.inf)
        v += 0.01 * np.einsum("ijk,ij,j->ik", apart, r**-3, p[:4])
        return x + 0.01 * v, v

    x, v = pullback.fori_loop(0, 5, step, (p.reshape(4, 3) + X[:4], np.zeros((4, 3))))
    return np.cross(x, v).sum(0) @ x.mean(0)


def reaction_diffusion(p):
    u = np.outer(p[:6], p[6:])
    for _ in range(2):
        ghost = np.pad(u, 1, mode="edge")
        laplacian = (
            ghost[2:, 1:-1] + ghost[:-2, 1:-1] + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u
        )
        u[1:-1] += 0.1 * (laplacian + u * (1 - u))[1:-1]
        u[0], u[-1] = 0, u[-2]
    return np.trapezoid(np.trapezoid(np.hypot(*np.gradient(u, 0.2)) ** 2))


def cubic_spline(p):
    knots, values = np.cumsum(p[:6]) - p[0], p[6:]
    h = np.diff(knots)
    A = np.diag(2 * (h[:-1] + h[1:])) + np.diag(h[1:-1], 1) + np.diag(h[1:-1], -1)
    m = pnp.r_[0, np.linalg.solve(A, 6 * np.diff(np.diff(values) / h)), 0]
    k = np.clip(np.searchsorted(knots, t + 0.01) - 1, 0, len(h) - 1)
    a, b = knots[k + 1] - t, t - knots[k]
    fit = (m[k] * a**3 + m[k + 1] * b**3) / (6 * h[k]) + np.interp(t + 0.01, knots, values)
    return np.median(abs(fit - y))


def attention(p):
    q, k, v = np.split(X @ np.tile(p.reshape(3, 4), 3) * np.arange(12) / 9, 3, axis=-1)
    q, k, v = (a.reshape(12, 2, 2).swapaxes(0, 1) for a in (q, k, v))
    scores = q @ k.mT / np.sqrt(q.shape[-1])
    scores[:, ~np.tri(12, dtype=bool)] = -np.inf
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    out = np.hstack(weights @ v)
    return ((out - out.mean(-1, keepdims=True)) / out.std(-1, keepdims=True))[:, 0] @ y


def count_regression(p):
    mean, size, zero = np.exp(X @ p[:3] + p[3:6][symbols]), p[6], expit(p[7])
    log_pmf = gammaln(counts + size) - gammaln(size) - gammaln(counts + 1)
    log_pmf += xlogy(counts, mean / (mean + size)) - size * np.log1p(mean / size)
    return -np.sum(np.log(zero * (counts == 0) + (1 - zero) * np.exp(log_pmf)))


def rigid_alignment(p):
    moved, fixed = p.reshape(4, 3) - p.reshape(4, 3).mean(0), X[:4]
    U, _, Vt = np.linalg.svd(moved.T @ fixed)
    U[:, -1] *= np.sign(np.linalg.det(U @ Vt))
    return np.sqrt(np.mean(np.square(moved @ U @ Vt - fixed)))


def finite_elements(p):
    triangles = np.array([[0, 1, 2], [1, 3, 2], [2, 3, 4]])
    nodes = np.array([[0, 0], [1, 0], [0, 1], [1, 1], [0.5, 2]]) + 0.2 * p[:10].reshape(5, 2)
    corners = np.concatenate([np.ones((3, 3, 1)), nodes[triangles]], axis=2)
    slopes = np.linalg.inv(corners)[:, 1:]
    local = slopes.mT @ slopes * np.abs(np.linalg.det(corners))[:, None, None] / 2
    K = pnp.zeros((5, 5))
    np.add.at(K, (triangles[:, :, None], triangles[:, None]), local)
    free = np.setdiff1d(np.arange(5), [0])
    return np.linalg.eigvalsh(K[np.ix_(free, free)])[0]
