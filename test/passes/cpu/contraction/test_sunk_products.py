"""Thin products that a loop only adds up run once, behind it."""

import numpy as np
import pytest

import pullback

RNG = np.random.default_rng(0)
W, XS = RNG.normal(size=(40, 40)) / 7, RNG.normal(size=(50, 3, 40))


def recurrence(w, xs):
    h = xs[0]
    for t in range(1, len(xs)):
        h = np.tanh(h @ w + xs[t])
    return np.sum(h**2)


def two_layers(w, xs):
    h = xs[0]
    for t in range(len(xs) - 1, 0, -2):
        h = np.tanh(np.sin(h @ w) @ (2 * w.T) + xs[t])
    return np.sum(h**2)


def learning(w, xs):
    """This sum is read on the way."""
    w = w.copy()
    for x in xs.reshape(-1, 40):
        w += np.outer(0.01 * np.tanh(w @ x), x)
    return np.sum(w**2)


@pytest.mark.parametrize("xs", [XS, XS[:, 0]], ids=["batch", "vector"])
@pytest.mark.parametrize("f", [recurrence, two_layers, learning])
def test_the_gradient_is_that_of_the_loop(f, xs):
    gradient, direction = pullback.jit(pullback.grad(f), strict=True), RNG.normal(size=W.shape)
    expected = f(W + 1e-30j * direction, xs).imag / 1e-30
    assert np.sum(gradient(W, xs) * direction) == pytest.approx(expected, rel=1e-9)


def test_any_number_of_trips():
    gradient = pullback.jit(pullback.grad(recurrence), dynamic_axes={1: 0}, strict=True)
    for length in (50, 2, 1):
        expected = recurrence(W + 1e-30j, XS[:length]).imag / 1e-30
        assert gradient(W, XS[:length]).sum() == pytest.approx(expected, rel=1e-9)


def test_no_loop_carries_the_gradient_of_the_weights():
    lowered = pullback.jit(pullback.grad(recurrence), strict=True).lower(W, XS[:, 0])
    stages = (lowered.ir(stage).splitlines() for stage in ("checks", "fold-contractions"))
    carried = [sum("scf.for" in x and "40x40" in x for x in lines) for lines in stages]
    assert carried == [1, 0]
