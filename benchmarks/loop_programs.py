"""Numerical programs as people write them, which Numba also compiles as they stand.

Each has a maker of its arguments, from a random generator. The gradient is for the first.
"""

import math

import numpy as np

PROGRAMS = {}


def program(make_arguments):
    def register(loss):
        PROGRAMS[loss.__name__] = loss, make_arguments
        return loss

    return register


@program(lambda r: (r.uniform(0.1, 0.4, 1000), r.standard_normal(1000), 500))
def heat_rod(conductivity, start, steps):
    n = len(start)
    u, new = start.copy(), np.zeros(n)
    for _ in range(steps):
        for i in range(1, n - 1):
            new[i] = u[i] + conductivity[i] * (u[i - 1] - 2 * u[i] + u[i + 1])
        u, new = new, u
    return np.sum(u**2)


@program(lambda r: (r.uniform(0.3, 0.5, (100, 100)), r.standard_normal((300, 100))))
def seismic_misfit(speed, recorded):
    previous, field = np.zeros(speed.shape), np.zeros(speed.shape)
    misfit = 0.0
    for t in range(recorded.shape[0]):
        following = 2 * field - previous
        following[1:-1, 1:-1] += speed[1:-1, 1:-1] ** 2 * (
            field[2:, 1:-1]
            + field[:-2, 1:-1]
            + field[1:-1, 2:]
            + field[1:-1, :-2]
            - 4 * field[1:-1, 1:-1]
        )
        if t < 40:
            following[5, 50] += math.sin(0.3 * t)
        previous, field = field, following
        misfit += np.sum((field[3] - recorded[t]) ** 2)
    return misfit


def predator_prey(state, rates):
    prey, predators = state
    return np.array(
        [
            rates[0] * prey - rates[1] * prey * predators,
            rates[2] * prey * predators - rates[3] * predators,
        ]
    )


@program(lambda r: (r.uniform(0.8, 1.2, 4), r.uniform(0.5, 2, (10_000, 2))))
def runge_kutta_fit(rates, observed):
    h = 0.002
    path = np.zeros((len(observed), 2))
    path[0] = 2.0, 1.0
    for i in range(len(observed) - 1):
        k1 = predator_prey(path[i], rates)
        k2 = predator_prey(path[i] + h / 2 * k1, rates)
        k3 = predator_prey(path[i] + h / 2 * k2, rates)
        k4 = predator_prey(path[i] + h * k3, rates)
        path[i + 1] = path[i] + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return np.mean((path - observed) ** 2)


def lattice(r):
    return np.indices((8, 8, 8)).reshape(3, -1).T.copy() * 1.1 + 0.03 * r.standard_normal(
        (512, 3)
    ), 8.8


@program(lattice)
def lennard_jones(positions, box):
    energy = 0.0
    for i in range(len(positions)):
        for j in range(i + 1, len(positions)):
            r2 = 0.0
            for k in range(3):
                d = positions[i, k] - positions[j, k]
                if d > box / 2:
                    d -= box
                elif d < -box / 2:
                    d += box
                r2 += d * d
            if r2 > 6.25:
                continue
            s6 = 1 / r2**3
            energy += 4 * (s6 * s6 - s6) * (1 - r2 / 6.25) ** 2
    return energy


@program(lambda r: (r.uniform(-1, 1, (200, 200)) + 120 * np.eye(200), r.standard_normal(200)))
def cholesky_by_hand(a, b):
    n = a.shape[0]
    low = np.zeros((n, n))
    for i in range(n):
        for j in range(i):
            low[i, j] = (a[i, j] - np.dot(low[i, :j], low[j, :j])) / low[j, j]
        low[i, i] = math.sqrt(a[i, i] - np.sum(low[i, :i] ** 2))
    z = np.empty(n)
    for i in range(n):
        z[i] = (b[i] - low[i, :i] @ z[:i]) / low[i, i]
    return z @ z


def track_with_gaps(r):
    seen = np.cumsum(r.standard_normal((3000, 2)), axis=0)
    seen[r.random(3000) < 0.1] = np.nan
    return r.uniform(0.5, 1.5, 3), seen


@program(track_with_gaps)
def kalman_with_gaps(noise, seen):
    move = np.eye(4)
    move[0, 2] = move[1, 3] = 0.1
    sensor = np.eye(2, 4)
    q = np.diag(np.array([noise[0], noise[0], noise[1], noise[1]]))
    mean, covariance, total = np.zeros(4), np.eye(4), 0.0
    for y in seen:
        mean = move @ mean
        covariance = move @ covariance @ move.T + q
        if not np.isnan(y[0]):
            surprise = y - sensor @ mean
            s = sensor @ covariance @ sensor.T + noise[2] * np.eye(2)
            gain = covariance @ sensor.T @ np.linalg.inv(s)
            mean += gain @ surprise
            covariance -= gain @ s @ gain.T
            total += np.log(np.linalg.det(s)) + surprise @ np.linalg.solve(s, surprise)
    return total


@program(
    lambda r: (np.array([0.1, 0.05, 0.1, 0.8]) * r.uniform(0.9, 1.1), r.standard_normal(100_000))
)
def garch(parameters, returns):
    omega, alpha, leverage, beta = parameters
    variance, total = np.var(returns), 0.0
    for t in range(1, len(returns)):
        shock = alpha + leverage if returns[t - 1] < 0 else alpha
        variance = omega + shock * returns[t - 1] ** 2 + beta * variance
        total += math.log(2 * math.pi * variance) + returns[t] ** 2 / variance
    return total / 2


@program(lambda r: (r.standard_normal(400), r.standard_normal(500)))
def time_warping(a, b):
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0
    for i in range(1, len(a) + 1):
        for j in range(max(1, i - 150), min(len(b), i + 150) + 1):
            cost[i, j] = (a[i - 1] - b[j - 1]) ** 2 + min(
                cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1]
            )
    return cost[-1, -1]


def eccentric_anomaly(mean_anomaly, eccentricity):
    angle = mean_anomaly
    while True:
        step = (angle - eccentricity * math.sin(angle) - mean_anomaly) / (
            1 - eccentricity * math.cos(angle)
        )
        angle -= step
        if abs(step) < 1e-12:
            return angle


@program(lambda r: (r.uniform(0.3, 0.6, 3), r.uniform(0, 3, 10_000), r.standard_normal(10_000)))
def kepler_orbit(orbit, times, velocities):
    total = 0.0
    for time, velocity in zip(times, velocities):  # noqa: B905 (Numba has no `strict`)
        angle = eccentric_anomaly(2 * math.pi * time / (10 * orbit[0]), orbit[1])
        total += (orbit[2] * math.cos(angle) / (1 - orbit[1] * math.cos(angle)) - velocity) ** 2
    return total


def solve_tridiagonal(below, diagonal, above, right):
    """Overwrites `diagonal` and `right`."""
    n = len(right)
    for i in range(1, n):
        w = below[i] / diagonal[i - 1]
        diagonal[i] -= w * above[i - 1]
        right[i] -= w * right[i - 1]
    right[-1] /= diagonal[-1]
    for i in range(n - 2, -1, -1):
        right[i] = (right[i] - above[i] * right[i + 1]) / diagonal[i]


@program(lambda r: (r.uniform(0.5, 2, 500), r.standard_normal(500)))
def implicit_diffusion(rate, start):
    u = start.copy()
    for _ in range(300):
        solve_tridiagonal(-rate, 1 + 2 * rate, -rate, u)
    return u @ start


def sparse_system(r):
    columns = (np.arange(2000)[:, None] + [-40, -1, 1, 40]).ravel()
    inside = (columns >= 0) & (columns < 2000)
    starts = np.concatenate([[0], np.cumsum(inside.reshape(-1, 4).sum(axis=1))])
    return r.uniform(0.5, 1, inside.sum()), columns[inside], starts, r.standard_normal(2000)


@program(sparse_system)
def sparse_relaxation(values, columns, starts, b):
    x = np.zeros_like(b)
    for _ in range(1000):
        change = 0.0
        for row in range(len(b)):
            total = b[row]
            for k in range(starts[row], starts[row + 1]):
                total += values[k] * x[columns[k]]
            change = max(change, abs(total / 4 - x[row]))
            x[row] = total / 4
        if change < 1e-13:
            break
    return x @ b


def triangulated_square(r):
    index = np.arange(900).reshape(30, 30)
    a, b, c, d = (
        corner.ravel()
        for corner in (index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:])
    )
    points = np.indices((30, 30)).reshape(2, -1).T.copy() + 0.1 * r.standard_normal((900, 2))
    return (
        points,
        np.concatenate([np.stack([a, b, c], 1), np.stack([a, c, d], 1)]),
        r.standard_normal(900),
    )


@program(triangulated_square)
def finite_elements(points, triangles, u):
    force = np.zeros(len(points))
    for nodes in triangles:
        x, y = points[nodes, 0], points[nodes, 1]
        slopes = np.array(
            [[y[1] - y[2], y[2] - y[0], y[0] - y[1]], [x[2] - x[1], x[0] - x[2], x[1] - x[0]]]
        )
        area = 0.5 * abs(slopes[0, 0] * slopes[1, 1] - slopes[0, 1] * slopes[1, 0])
        stiffness = slopes.T @ slopes / (4 * area)
        for a in range(3):
            for b in range(3):
                force[nodes[a]] += stiffness[a, b] * u[nodes[b]]
    return np.linalg.norm(force)


def weather(r):
    rain = np.maximum(8 * r.standard_normal(50_000), 0)
    return (
        np.array([3.0, 150, 2, 0.05]) * r.uniform(0.9, 1.1),
        rain,
        5 + 9 * r.standard_normal(50_000),
    )


@program(weather)
def river_flow(parameters, rain, temperature):
    melt_rate, capacity, shape, drain = parameters
    snow, soil, store = 0, 50, 0
    flow = np.empty(len(rain))
    for day, degrees in enumerate(temperature):
        if degrees <= 0:
            snow += rain[day]
            water = 0
        else:
            melt = min(snow, melt_rate * degrees)
            snow -= melt
            water = rain[day] + melt
        runoff = water * (soil / capacity) ** shape if water > 0 and soil < capacity else water
        soil = 0.98 * (soil + water - runoff)
        store += runoff
        flow[day] = drain * store
        store -= flow[day]
    return flow.std()


@program(lambda r: (r.standard_normal((200, 200)), r.standard_normal((200, 200))))
def product_by_loops(a, b):
    c = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            for k in range(a.shape[1]):
                c[i][j] += a[i][k] * b[k][j]
    return np.sum(c * c)
