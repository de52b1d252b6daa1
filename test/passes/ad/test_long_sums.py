"""The float32 sums of a backward pass are as accurate as a reduction."""

import numpy as np
import pytest

import pullback

N = 1_000_000
TENTH, TOTAL = np.float32(0.1), N * float(np.float32(0.1))


def looped(step):
    return lambda w, at: pullback.fori_loop(0, len(at), lambda i, s: s + step(w, at, i), TENTH)


def nested(w, at):
    def row(i, total):
        return pullback.fori_loop(0, 1000, lambda j, s: s + np.sin(w[at[i + j]]), total)

    return pullback.fori_loop(0, N // 1000, row, TENTH)


@pytest.mark.parametrize(
    ("f", "rows"),
    [
        (lambda w, at: np.sum(w[at]), 2),
        (lambda w, at: np.sum(w[at]), 5 * N),
        (lambda w, at: np.sum(np.cumsum(w)), N),
        (lambda w, at: np.sum(np.cumsum(w.reshape(N, 2), axis=0)), 2 * N),
        (looped(lambda w, at, i: w[at[i]]), 2),
        (looped(lambda w, at, i: np.sum(np.sin(w) * (1 + at[i]).astype("f4"))), 20),
        (nested, 2),
    ],
    ids=["scatter", "large_table", "cumsum", "cumsum_of_rows", "read", "captured", "nested"],
)
def test_a_million_equal_terms(f, rows):
    slope = pullback.jit(pullback.grad(lambda w, at: TENTH * f(w, at)))
    found = slope(np.zeros(rows, "f4"), np.zeros(N, "i4"))
    assert found.dtype == np.float32
    assert found[0] == pytest.approx(TOTAL, rel=1e-6)


def test_dynamic_sizes():
    slope = pullback.jit(pullback.grad(lambda w, at: TENTH * np.sum(w[at])), dynamic_axes={1: 0})
    assert slope(np.zeros(3, "f4"), np.ones(N, "i4")) == pytest.approx([0, TOTAL, 0], rel=1e-6)
