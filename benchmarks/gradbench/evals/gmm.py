"""The log posterior of a Gaussian mixture, with a Wishart prior on its precision matrices."""

from typing import NamedTuple

import numpy as np
from scipy.special import multigammaln

from evals import Array, Function, Json, floats
from evals.lse import logsumexp
from pullback import grad, jit


class Mixture(NamedTuple):
    """A row per component, whose precision matrix is `Q.T @ Q` for a lower triangular `Q`."""

    alpha: Array  # the weight's logit
    mu: Array  # the mean
    q: Array  # the logarithm of Q's diagonal
    l: Array  # the rest of Q, column by column  # noqa: E741


def precision_factors(q: Array, below: Array) -> Array:
    d = q.shape[1]
    columns, rows = np.triu_indices(d, 1)
    factors = np.exp(q)[:, None, :] * np.eye(d)
    factors[:, rows, columns] = below
    return factors


def log_posterior(mixture: Mixture, x: Array, m: int, gamma: float) -> Array:
    alpha, mu, q, below = mixture
    (n, d), k = x.shape, len(alpha)
    factors = precision_factors(q, below)

    whitened = np.einsum("kij,nkj->nki", factors, x[:, None] - mu)
    beta = alpha + np.sum(q, axis=1) - np.sum(whitened**2, axis=2) / 2
    likelihood = np.sum(logsumexp(beta)) - n * (d / 2 * np.log(2 * np.pi) + logsumexp(alpha))

    freedom = d + m + 1
    normalizer = freedom * d * np.log(gamma / np.sqrt(2)) - multigammaln(freedom / 2, d)
    prior = k * normalizer - gamma**2 / 2 * np.sum(factors**2) + m * np.sum(q)
    return likelihood + prior


def read(input: Json) -> tuple[Mixture, Array, int, float]:
    mixture = Mixture(*(floats(input[name]) for name in Mixture._fields))
    return mixture, floats(input["x"]), input["m"], float(input["gamma"])


def write(gradient: Mixture) -> Json:
    return {name: part.tolist() for name, part in gradient._asdict().items()}


FUNCTIONS = {
    "objective": Function(jit(log_posterior, static_argnums=2), read),
    "jacobian": Function(jit(grad(log_posterior), static_argnums=2), read, write),
}
