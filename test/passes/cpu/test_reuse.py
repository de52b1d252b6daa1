"""Temporaries that live in the buffers of results."""

import re

import numpy as np

import pullback

SIZE = 600


def chain(x, wide):
    hidden = x @ x
    early = hidden @ x
    return early @ wide, early.T @ hidden


def test_only_a_temporary_that_dies_in_time_takes_no_arena():
    rng = np.random.default_rng(0)
    x, wide = (rng.integers(-1, 2, (SIZE, n)).astype(np.float32) for n in (SIZE, 2 * SIZE))

    def arena_matrices(function):
        jitted = pullback.jit(function)
        for found, expected in zip(jitted(x, wide), function(x, wide), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-5 * abs(expected).max())
        total = re.search(r"allocate ([\d,]+) bytes", jitted.lower(x, wide).ir("plan-memory"))
        return int(total[1].replace(",", "")) // x.nbytes

    # `x @ x` is dead before the result is begun, unless a later result reads it.
    assert arena_matrices(lambda x, wide: (x @ x @ x @ wide,)) == 1
    assert arena_matrices(chain) == 2
