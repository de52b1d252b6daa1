"""More gradient workloads, at sizes that fill no vector and in shapes that no tile divides."""

import numpy
from workloads import cross_entropy, dense_layers, integers, normal, workload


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


@workload("awkward")
def relu_regression(np, flow):
    def loss(layers, x, y):
        for w, b in layers[:-1]:
            x = np.maximum(x @ w + b, 0)
        w, b = layers[-1]
        return np.mean((x @ w + b - y) ** 2)

    x, y = normal(0, 1009, 13, dtype="f4"), normal(1, 1009, 1, dtype="f4")
    return loss, (dense_layers([13, 101, 67, 1]), x, y)


@workload("awkward")
def attention(np, flow):
    def loss(p, mask):
        scores = np.where(mask, np.einsum("hqd,hkd->hqk", p["q"], p["k"]) / 5, -1e9)
        weights = np.exp(scores - np.max(scores, axis=-1, keepdims=True))
        weights = weights / np.sum(weights, axis=-1, keepdims=True)
        return np.sum(np.einsum("hqk,hkd->hqd", weights, p["v"]) ** 2)

    p = {name: normal(i, 6, 197, 24, dtype="f4") for i, name in enumerate("qkv")}
    return loss, (p, numpy.tri(197, dtype=bool))


@workload("awkward")
def channel_norm(np, flow):
    def loss(p):
        x = p["x"] - np.mean(p["x"], axis=(0, 2, 3), keepdims=True)
        y = x / np.sqrt(np.mean(x * x, axis=(0, 2, 3), keepdims=True) + 1e-5)
        return np.mean(np.maximum(y * p["scale"][:, None, None], 0) ** 2)

    return loss, ({"x": normal(0, 8, 67, 29, 29, dtype="f4"), "scale": normal(1, 67, dtype="f4")},)


@workload("awkward")
def column_softmax(np, flow):
    def loss(z, wanted):
        z = z - np.max(z, axis=0)
        return -np.sum(wanted * (z - np.log(np.sum(np.exp(z), axis=0))))

    return loss, (normal(0, 1000, 1531, dtype="f4"), normal(1, 1000, 1531, dtype="f4") ** 2)


@workload("awkward")
def symmetrized(np, flow):
    return lambda a: np.sum(np.tanh(a + a.T) * a), (normal(0, 1201, 1201, dtype="f4"),)


@workload("awkward")
def factorization(np, flow):
    def loss(p, users, items, ratings):
        predicted = np.sum(p["user"][users] * p["item"][items], axis=1)
        return np.mean((predicted - ratings) ** 2) + 1e-4 * np.sum(p["user"] ** 2)

    p = {"user": normal(0, 6040, 17, dtype="f4"), "item": normal(1, 3706, 17, dtype="f4")}
    pairs = integers(1, 6040, 50_001), integers(2, 3706, 50_001)
    return loss, (p, *pairs, normal(3, 50_001, dtype="f4"))


@workload("awkward")
def chamfer_distance(np, flow):
    def loss(x, y):
        distances = np.sum((x[:, None] - y) ** 2, axis=-1)
        return np.mean(np.min(distances, axis=0)) + np.mean(np.min(distances, axis=1))

    return loss, (normal(0, 1031, 3, dtype="f4"), normal(1, 997, 3, dtype="f4"))


@workload("awkward")
def sinkhorn(np, flow):
    def soft_minimum(z, axis):
        least = np.min(z, axis=axis, keepdims=True)
        return np.squeeze(least, axis) - np.log(np.sum(np.exp(least - z), axis=axis))

    def loss(x, y):
        def step(_, potentials):
            f = soft_minimum(costs - potentials[1], 1)
            return f, soft_minimum(costs - f[:, None], 0)

        costs = np.sum((x[:, None] - y) ** 2, axis=-1)
        f, g = flow.fori_loop(0, 10, step, (np.zeros(203), np.zeros(251)))
        return np.sum(f) + np.sum(g)

    return loss, (normal(0, 203, 2), normal(1, 251, 2))


@workload("awkward")
def batched_gru(np, flow):
    def loss(p, xs):
        def step(h, x):
            update, reset = (1 / (1 + np.exp(-x @ w - h @ u)) for w, u in p[:2])
            w, u = p[2]
            h = (1 - update) * h + update * np.tanh(x @ w + (reset * h) @ u)
            return h, h

        return np.mean(flow.scan(step, np.zeros((7, 45), "f4"), xs)[1] ** 2)

    p = [[normal(i + n, n, 45, scale=0.2, dtype="f4") for n in (13, 45)] for i in range(3)]
    return loss, (p, normal(9, 211, 7, 13, dtype="f4"))


@workload("awkward")
def holt_smoothing(np, flow):
    def loss(p, series):
        def step(state, y):
            level, trend = state
            smoothed = p[0] * y + (1 - p[0]) * (level + trend)
            slope = p[1] * (smoothed - level) + (1 - p[1]) * trend
            return (smoothed, slope), (y - level - trend) ** 2

        return np.mean(flow.scan(step, (series[0], 0 * series[0]), series)[1])

    return loss, (numpy.array([0.3, 0.1]), normal(0, 100_003))


@workload("awkward")
def burgers_equation(np, flow):
    def loss(start):
        def step(_, u):
            p = np.pad(u, 1)
            below, above, right, left = p[2:, 1:-1], p[:-2, 1:-1], p[1:-1, 2:], p[1:-1, :-2]
            return u + 0.01 * (below + above + right + left - 4 * u - u * (below - above))

        return np.sum(flow.fori_loop(0, 50, step, start) ** 2)

    return loss, (normal(0, 151, 203, dtype="f4"),)
