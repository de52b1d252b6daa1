"""Thin products of tensors that a loop does not change run once, in front of it."""

import numpy as np
import pytest

import pullback

N = 40
RNG = np.random.default_rng(0)
A, W = RNG.normal(size=(2, N, N)) / N**0.5


def loop_of(product, trips=N):
    def loss(a, w):
        total = 0.0
        for t in range(trips):
            total = np.sin(total) + np.sum(np.tanh(product(a, w, t)) ** 2)
        return total

    return loss


def products_in_loops(f):
    text = pullback.jit(f, strict=True).lower(A, W).ir("raise-loops")
    return text.partition("scf.for")[2].count("arith.addf %out") - 1  # one is np.sum's


HOISTED = {
    "row": loop_of(lambda a, w, t: w @ a[t]),
    "transposed": loop_of(lambda a, w, t: a[:, t] @ w.T),
    "backwards": loop_of(lambda a, w, t: a[N - 1 - t, 3:] @ w[:-3, 5:]),
    "triangle": loop_of(lambda a, w, t: a[:, t] @ a[:, t + 1 :]),
    "lower triangle": loop_of(lambda a, w, t: w[: t + 1] @ a[t]),
    "blocks": loop_of(lambda a, w, t: a[2 * t : 2 * t + 2] @ w, N // 2),
    "offset": loop_of(lambda a, w, t: w @ a[t + 7], 20),
}
LEFT = {
    "band": loop_of(lambda a, w, t: w[t : t + 2] @ a[t], N - 2),
    "moving depth": loop_of(lambda a, w, t: w[:, : t + 1] @ a[t, : t + 1]),
    "sliding depth": loop_of(lambda a, w, t: w[:, :20] @ a[t, t : t + 20], 20),
    "changing factor": loop_of(lambda a, w, t: (w * t / N) @ a[t]),
    "short": loop_of(lambda a, w, t: w @ a[t], 9),
}


@pytest.mark.parametrize("name", HOISTED | LEFT)
def test_the_value_and_the_gradient_are_those_of_the_loop(name):
    f, step = (HOISTED | LEFT)[name], 1e-6 * RNG.normal(size=(2, N, N))
    value, gradients = pullback.jit(pullback.value_and_grad(f, (0, 1)), strict=True)(A, W)
    change = (f(*np.add((A, W), step)) - f(*np.subtract((A, W), step))) / 2
    np.testing.assert_allclose(value, f(A, W), rtol=1e-10)
    np.testing.assert_allclose(np.sum(gradients * step), change, rtol=1e-5)
    assert products_in_loops(f) == (name in LEFT)


def test_what_no_trip_computes_gives_no_nan():
    def loss(w):
        total = 0.0
        for t in range(N):
            total = np.sin(total) + np.sum((w[: t + 1] @ a[t])[1:])
        return total

    a = A.copy()
    expected = pullback.grad(loss)(W)
    a[0] = np.nan  # only w[0] meets it, and the loss leaves that out
    np.testing.assert_allclose(pullback.grad(loss)(W), expected)


def test_a_row_past_the_end_is_still_an_error():
    with pytest.raises(IndexError):
        pullback.jit(loop_of(lambda a, w, t: w @ a[t + 1]))(A, W)
