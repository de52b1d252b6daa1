"""Random loops that update arrays in place, against Python, with static and with dynamic sizes.

They are rewound, split, unrolled or left alone. `PULLBACK_RANDOM_PROGRAMS` and
`PULLBACK_RANDOM_SEED` make the run longer, or another one.
"""

import linecache
import os
import random

import numpy as np
import pytest

import pullback

COUNT = int(os.environ.get("PULLBACK_RANDOM_PROGRAMS", "16"))
SEED = int(os.environ.get("PULLBACK_RANDOM_SEED", "0"))
SIZE = 70
PROGRAM = """
def f(x, m):
    n = len(x)
    u, v, a, s, total = x[:, 0].copy(), x[:, 1].copy(), x[:, 2:].copy(), x[0, 2], x[1, 2]
    for i in range({bounds}):
{body}
    return np.sum(np.sin(a) * x[:, 2:]) + np.sin(u) @ np.cos(v + 1) + np.sin(s) + total
"""
BOUNDS = ["1, n - 1", "1, n - 1", "n - 2, 0, -1", "1, m"]
ON_SCALARS = [
    "s = 0.5 * s + np.exp(-x[i, 3] ** 2)",
    "s = np.tanh(s + {u}[i])",
    "s = 0.3 * s * {u}[i - 1] + 0.5 * x[i, 4]",
    "total += np.log(1 + s * s)",
    "total -= 0.1 * np.sin({u}[i] * s)",
    "{u}[i] = np.cos(s) * x[i, 5]",
    "{u}[i] = 0.5 * {u}[i + 1] * {v}[i] + 0.1",
    "{u}[i + 1] = 0.5 * np.sin({v}[i - 1])",
    "{u}[i - 1] += 0.1 * {u}[i] * {v}[i + 1]",
]
ON_SLICES = [
    "{u}[i] = np.tanh(0.1 * {u}[:i] @ {v}[:i] + s)",
    "{u}[i] = np.tanh(0.01 * np.sum({u} * {u}))",
    "s = np.sin(0.1 * a[i] @ a[i - 1] + s)",
    "a[i, 3] = np.tanh(0.1 * a[:i, 3] @ a[:i, 2])",
    "a[i, :2] = np.sin(0.1 * {u}[i:] @ a[i:, :2])",
    "kept = {u}[:i] * 2; {u}[0] = np.sin({u}[0] + s); s = np.sin(0.05 * kept @ {u}[:i])",
    "{u}[1:-1] = 0.3 * ({v}[2:] + {v}[:-2]) + 0.2 * {v}[1:-1] ** 2",
    "{u}[:] = np.sin(np.roll({u}, 2) * {v})",
    "a += 0.01 * np.outer({u}, a[0] * 1.0) * 0.1",
    "{v}[:] = np.tanh(0.1 * a @ np.sin(a[i]))",
    "u, v = v, u",
]
HEADERS = ["if {u}[i] > 0:", "if i % 3 == 1:", "for j in range(3):", "for j in range(i % 4):"]


def block(rng, forms, depth):
    for _ in range(rng.choice([1, 2, 2, 3]) if depth > 2 else rng.choice([2, 3, 4])):
        names = dict(zip("uv", rng.choice(["uv", "vu", "uu"]), strict=True))
        is_nested = depth < 4 and rng.random() < (0.1 if forms is ON_SCALARS else 0.25)
        yield "    " * depth + rng.choice(HEADERS if is_nested else forms).format(**names)
        yield from block(rng, forms, depth + 1) if is_nested else ()


def function_of(seed):
    rng = random.Random(seed)
    forms = rng.choice([ON_SCALARS, ON_SCALARS + 2 * ON_SLICES[:6], ON_SCALARS + ON_SLICES])
    source = PROGRAM.format(bounds=rng.choice(BOUNDS), body="\n".join(block(rng, forms, 2)))
    name = f"<sweep {seed}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), names := {"np": np})
    return names["f"], source


@pytest.mark.filterwarnings("ignore:.* may share memory")  # a swap in a branch is not compiled
@pytest.mark.parametrize("seed", range(SEED, SEED + COUNT))
def test_a_sweep_has_the_value_and_the_slope_that_python_gives(seed):
    (f, source), rng = function_of(seed), np.random.default_rng(seed)
    print(source)
    gradient = pullback.jit(pullback.value_and_grad(f), dynamic_axes={0: 0} if seed % 2 else None)
    x, direction = rng.uniform(-1, 1, (2, SIZE, 22))
    for m in (SIZE - 1, 0, 4):
        found, slopes = gradient(x, m)
        assert found == pytest.approx(f(x, m), rel=1e-9)
        # A complex step has no rounding error, and NumPy compares real parts first.
        expected = f(x + 1e-30j * direction, m).imag / 1e-30
        assert np.sum(slopes * direction) == pytest.approx(expected, rel=1e-7)
