"""More gradient workloads, at sizes that fill no vector and in shapes that no tile divides."""

import numpy
from workloads import cross_entropy, integers, normal, workload


@workload("awkward")
def logistic_regression(np, flow):
    def loss(w, x, y):
        return np.mean(np.logaddexp(0.0, -y * (x @ w))) + 1e-3 * np.sum(w * w)

    return loss, (normal(0, 37, scale=0.2), normal(1, 30_011, 37), numpy.sign(normal(2, 30_011)))


@workload("awkward")
def narrow_softmax(np, flow):
    args = normal(0, 60_013, 7, dtype="f4"), integers(1, 7, 60_013)
    return lambda z, labels: cross_entropy(np, z, labels), args


@workload("awkward")
def batch_norm(np, flow):
    def loss(p):
        x = p["x"] - np.mean(p["x"], axis=0)
        y = x / np.sqrt(np.mean(x * x, axis=0) + 1e-5) * p["scale"]
        return np.mean(np.maximum(y, 0) ** 2)

    return loss, ({"x": normal(0, 3001, 333, dtype="f4"), "scale": normal(1, 333, dtype="f4")},)


@workload("awkward")
def total_variation(np, flow):
    def loss(u, noisy):
        down, across = u[1:, :-1] - u[:-1, :-1], u[:-1, 1:] - u[:-1, :-1]
        return np.sum(np.sqrt(down**2 + across**2 + 1e-6)) + np.sum((u - noisy) ** 2)

    return loss, (normal(0, 701, 997, dtype="f4"), normal(1, 701, 997, dtype="f4"))


@workload("awkward")
def springs(np, flow):
    def energy(x, first, second, rest):
        d = x[first] - x[second]
        return np.sum((np.sqrt(np.sum(d * d, axis=1) + 1e-9) - rest) ** 2)

    ends = integers(1, 10_007, 100_003), integers(2, 10_007, 100_003)
    return energy, (normal(0, 10_007, 3), *ends, normal(3, 100_003) ** 2)


@workload("awkward")
def soft_kmeans(np, flow):
    def loss(centres, x):
        distances = np.sum((x[:, None, :] - centres) ** 2, axis=-1)
        nearest = np.min(distances, axis=1)
        return np.sum(nearest - np.log(np.sum(np.exp(nearest[:, None] - distances), axis=1)))

    return loss, (normal(0, 19, 11), normal(1, 5003, 11))


@workload("awkward")
def kalman_filter(np, flow):
    def loss(p, observations):
        def step(state, y):
            mean, covariance = state
            mean, covariance = p["a"] @ mean, p["a"] @ covariance @ p["a"].T + 0.1 * np.eye(3)
            error, variance = y - p["c"] @ mean, p["c"] @ covariance @ p["c"] + 1
            gain = covariance @ p["c"] / variance
            state = mean + gain * error, covariance - variance * gain[:, None] * gain
            return state, np.log(variance) + error * error / variance

        return np.sum(flow.scan(step, (np.zeros(3), np.eye(3)), observations)[1])

    return loss, ({"a": normal(0, 3, 3, scale=0.4), "c": normal(1, 3)}, normal(2, 5001))


@workload("awkward")
def hidden_markov(np, flow):
    def loss(p, symbols):
        def step(alpha, symbol):
            scores = alpha[:, None] + p["move"]
            top = np.max(scores, axis=0)
            return top + np.log(np.sum(np.exp(scores - top), axis=0)) + p["emit"][symbol], None

        return np.sum(flow.scan(step, np.zeros(21), symbols)[0])

    return loss, ({"move": normal(0, 21, 21), "emit": normal(1, 50, 21)}, integers(2, 50, 1003))


@workload("awkward")
def wave_equation(np, flow):
    def loss(speed, start):
        def step(_, state):
            u, v = state
            inner = u[2:] - 2 * u[1:-1] + u[:-2]
            v = v + 0.1 * speed * np.concatenate([np.zeros(1), inner, np.zeros(1)])
            return u + 0.1 * v, v

        return np.sum(flow.fori_loop(0, 777, step, (start, np.zeros(1001)))[0] ** 2)

    return loss, (1 + normal(0, 1001, scale=0.1), normal(1, 1001))
