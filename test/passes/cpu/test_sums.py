"""Reordered sums stay accurate, and give the same bits every time."""

import os
import subprocess
import sys

import numpy as np
import pytest

import pullback

TERMS = 10**7


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((TERMS,), None), ((3163, 3163), None), ((TERMS // 3, 3), None), ((2, TERMS // 2), 1)],
)
def test_a_long_f32_sum_is_about_as_accurate_as_numpys(shape, axis, is_dynamic):
    axes = {0: list(range(len(shape)))} if is_dynamic else None
    total = pullback.jit(lambda x: np.sum(x, axis), dynamic_axes=axes)
    # Equal terms round the same way at every step, which random ones do not.
    for terms in (np.random.default_rng(0).random(shape, "f4"), np.full(shape, 0.1, "f4")):
        exact = terms.sum(axis, dtype="f8")
        ours, numpys = (np.abs(s / exact - 1).max() for s in (total(terms), terms.sum(axis)))
        assert ours <= numpys + 8 * np.finfo("f4").eps


@pytest.mark.parametrize(
    ("shape", "axes"), [((100_000,), []), ((20, 200_000), []), ((2, 1_000_003), [1])]
)
def test_a_sum_stays_accurate_where_one_task_runs_all_of_it(shape, axes):
    centre = pullback.jit(lambda x: x - np.mean(x, -1, keepdims=True), dynamic_axes={0: axes})
    assert np.abs(centre(np.full(shape, 0.1, "f4"))).max() <= 8 * np.spacing(np.float32(0.1))


REPEAT = """
import hashlib, numpy as np, pullback
x = np.random.default_rng(0).standard_normal((1501, 333), "f4")
f = pullback.jit(lambda x: (np.sum(np.exp(x)), np.sum(x * x, 0), np.sum(x, 1)))
print(*{hashlib.sha256(b"".join(r.tobytes() for r in f(x))).hexdigest() for _ in range(50)})
"""


def test_sums_depend_on_neither_the_run_nor_the_threads():
    digests = set()
    for seed, threads in enumerate(["1", "5"]):
        settings = {"PULLBACK_NUM_THREADS": threads, "PYTHONHASHSEED": str(seed)}
        environment = os.environ | settings | {"PULLBACK_CACHE_BYTES": "0"}
        printed = subprocess.check_output([sys.executable, "-c", REPEAT], env=environment)
        digests.update(printed.split())
    assert len(digests) == 1
