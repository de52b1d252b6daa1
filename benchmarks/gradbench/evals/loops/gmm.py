"""The Gaussian mixture, a point and a component at a time."""

import math

import numpy as np
from scipy.special import multigammaln

from evals import Array, Function
from evals.gmm import Mixture, read, write
from pullback import grad, jit


def logsumexp(x: Array) -> float:
    peak, total = x.max(), 0.0
    for element in x:
        total += math.exp(element - peak)
    return float(peak + math.log(total))


def log_posterior(mixture: Mixture, x: Array, m: int, gamma: float) -> float:
    alpha, mu, q, below = mixture
    (n, d), k = x.shape, len(alpha)
    factors, prior = np.zeros((k, d, d)), 0.0
    for c in range(k):
        position = 0
        for column in range(d):
            factors[c, column, column] = math.exp(q[c, column])
            prior += m * q[c, column]
            for row in range(column + 1, d):
                factors[c, row, column] = below[c, position]
                position += 1
        prior -= gamma**2 / 2 * np.sum(factors[c] ** 2)

    likelihood, beta = 0.0, np.empty(k)
    for i in range(n):
        for c in range(k):
            total = alpha[c]
            for row in range(d):
                whitened = 0.0
                for column in range(row + 1):
                    whitened += factors[c, row, column] * (x[i, column] - mu[c, column])
                total += q[c, row] - whitened * whitened / 2
            beta[c] = total
        likelihood += logsumexp(beta)
    likelihood -= n * (d / 2 * math.log(2 * math.pi) + logsumexp(alpha))
    freedom = d + m + 1
    normalizer = freedom * d * math.log(gamma / math.sqrt(2)) - multigammaln(freedom / 2, d)
    return float(likelihood + k * normalizer + prior)


FUNCTIONS = {
    "objective": Function(jit(log_posterior, static_argnums=2, strict=True), read),
    "jacobian": Function(jit(grad(log_posterior), static_argnums=2, strict=True), read, write),
}
