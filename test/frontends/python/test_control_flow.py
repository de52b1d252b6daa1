"""Python's own loops and branches become compiled ones, and keep their meaning."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import pytest

import pullback

pytestmark = pytest.mark.usefixtures("plain_pipeline")
X = np.linspace(0.21, 1.43, 40)


def fills_zeros(x):
    out = np.zeros(len(x))
    for i in range(1, len(x)):
        out[i] = out[i - 1] * 0.5 + math.sin(x[i])
    return out @ x


def swaps_buffers(x):
    u, new = x.copy(), np.zeros(len(x))
    for _ in range(50):
        for i in range(1, len(x) - 1):
            new[i] = u[i] + 0.2 * (u[i - 1] - 2 * u[i] + u[i + 1])
        u, new = new, u
    return np.sum(u**2)


def newton(a):
    root = a
    while True:
        step = (root * root - a) / (2 * root)
        root -= step
        if abs(step) < 1e-14:
            return root


def returns_early(x):
    return sum(newton(a) for a in x if a > 0.5)


def breaks_and_continues(x):
    total = 0
    for i, value in enumerate(reversed(x)):
        if i % 3 == 0 and value > 0.3:
            continue
        if total > 9:
            break
        total += value
    else:
        total = -total
    return total * i


def triangles(x):
    a = np.outer(x[:8], x[8:16])
    for i, j in np.ndindex(8, 8):
        a[i][j] += a[i, :j].sum() / 9
    return max(a[i, i] for i in range(8)) + min(x[3], x[2])


@dataclass
class Spring:
    stiffness: float
    position: float = 1.0
    velocity: float = 0.0

    def step(self):
        self.velocity -= 0.01 * self.stiffness * self.position
        self.position += 0.01 * self.velocity


def objects_and_lists(x):
    spring, history, tally = Spring(x[0]), [], {"sum": 0.0}
    for _ in range(500):
        spring.step()
        history.append(spring.position)
        tally["sum"] += history[-1] ** 2
    return np.mean(np.array(history)) + tally["sum"]


def filters(x):
    large = [a * b for a, b in zip(x, x[2:], strict=False) if a > 0.7]
    return np.sum(np.array(large) ** 2) / len(large) + any(a > 1.3 for a in x)


def pairs(x):
    return sum(1 / (1 + math.dist(a, b)) for a, b in itertools.combinations(x.reshape(-1, 2), 2))


def masks(x):
    y = np.asarray(x, dtype=float).copy()
    assert isinstance(y, np.ndarray)
    for k in range(10):
        y[y > 0.1 * k + 0.05] *= 0.9
    return float(y[y > 0.3].mean()) + y[int(x[0] * 11)].item()


def closures(x):
    total = 0.0

    def add(value):
        nonlocal total
        total += value**2 if value < 1 else value

    for value in x:
        add(value)
    return total


PROGRAMS = [
    *(fills_zeros, swaps_buffers, returns_early, breaks_and_continues, triangles),
    *(objects_and_lists, filters, pairs, masks, closures),
]


@pytest.mark.parametrize("function", PROGRAMS)
def test_a_program_compiles_as_it_is(function):
    compiled = pullback.jit(pullback.value_and_grad(function), strict=True)
    tiers = compiled.snapshot([X], {})[0].tiers
    assert {tier.tier for tier in tiers if tier.construct == "loop"} == {"compiled"}
    for x in (X, X[::-1] * 0.9):
        value, gradient = compiled(x)
        slope = (function(x * (1 + 1e-7)) - function(x * (1 - 1e-7))) / 2e-7
        assert (value, gradient @ x) == pytest.approx((function(x), slope), rel=1e-6)


@pytest.mark.parametrize("function", [fills_zeros, returns_early, objects_and_lists])
def test_under_every_transform_without_jit(function):
    gradient = pullback.grad(function)(X)
    assert pullback.jvp(function, (X,), (X,))[1] == pytest.approx(gradient @ X)
    np.testing.assert_allclose(pullback.vjp(function, X)[1]()[0], gradient)
    np.testing.assert_allclose(
        pullback.vmap(pullback.grad(function))(np.stack([X, X]))[1], gradient
    )
    pullback.check_grads(function, (X,), order=2, modes="rev")


def test_the_code_does_not_grow_with_the_trips():
    sizes = [
        len(pullback.jit(fills_zeros).lower(np.ones(n)).ir("input").split()) for n in (99, 10**5)
    ]
    assert sizes[0] == sizes[1]


def test_a_variable_that_one_path_leaves_unbound_raises_there():
    def f(x):
        if x > 0:
            y = 2 * x
        return y

    compiled = pullback.jit(f)
    assert compiled(1.0) == 2
    with pytest.raises(UnboundLocalError):
        compiled(-1.0)


def test_an_alias_sees_a_write_through_a_carried_name():
    def f(x):
        first = x.copy()
        current = first
        for _ in range(9):
            current[0] += 1
            current = current * 2
        return first[0] + current[0]

    assert pullback.jit(f, strict=True)(X) == f(X)


def test_a_list_outgrows_the_room_that_it_was_given():
    def f(x):
        items = []
        while len(items) < x:
            items.append(x)
        return sum(items)

    assert pullback.jit(f, strict=True)(70_000.0) == 70_000.0**2


def test_the_bodies_of_our_own_loops_may_write_outside_them():
    def f(x):
        seen, clock = np.zeros(3), [0.0]

        def step(i, total):
            clock[0] += 0.5
            pullback.cond(total > 1, lambda: seen.__setitem__(i % 3, total), lambda: None)
            return total + x * clock[0]

        total = pullback.fori_loop(0, 9, step, 0.0)
        return pullback.while_loop(
            lambda t: t < clock[0] * 9, lambda t: step(0, t) * 2, total
        ), seen

    np.testing.assert_allclose(np.hstack(pullback.jit(f, strict=True)(0.7)), np.hstack(f(0.7)))


class Scale:
    def __init__(self, factor):
        self.__factor = factor

    def __call__(self, value):
        return self.__factor * value


class Shifted(Scale):
    def __call__(self, value):
        return super().__call__(value) + 1


def test_methods_and_vectorized_functions():
    def f(x):
        clipped = np.vectorize(lambda a, b: a if a < b else math.sqrt(a))(x, 1.0)
        return sum(map(Shifted(x[0]), clipped))

    assert pullback.jit(f, strict=True)(X) == pytest.approx(f(X))


def test_a_captured_list_is_first_read_inside_a_loop():
    steps = [np.sin, np.tanh]

    def f(x):
        for _ in range(100):
            for step in steps:
                x = step(x)
        return x

    traced = pullback.jit(f).snapshot([X], {})[0]
    assert [tier.tier for tier in traced.tiers] == ["unrolled", "compiled"]


def test_a_scan_whose_effects_cannot_be_carried_is_unrolled():
    def f(x):
        names = []
        _, ys = pullback.scan(lambda c, y: (names.append(f"{len(names)}") or c + y, c), 0.0, x[:6])
        return ys * len("".join(names))

    np.testing.assert_allclose(pullback.jit(f, strict=True)(X), f(X))
