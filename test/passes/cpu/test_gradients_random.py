"""The tuned pipeline gives the plain one's gradients, for random NumPy programs.

Sizes are awkward, static or dynamic, and untaken branches hold NaNs and infinities that the masks
of a derivative must remove. `PULLBACK_FUZZ_SEEDS=100:600` runs other seeds.
"""

import math
import os
import random

import numpy as np
import pytest

import pullback

SIZES = [2, 3, 3, 4, 7, 10, 16, 21, 33, 67, 130, 257, 1031]
MAX_ELEMENTS = 100_000


def softmax(x, axis):
    e = np.exp(x - np.max(x, axis, keepdims=True))
    return e / np.sum(e, axis, keepdims=True)


def normalize(x, axis):
    x = x - np.mean(x, axis, keepdims=True)
    return x / np.sqrt(np.mean(x * x, axis, keepdims=True) + 0.1)


def along(axis, part):
    return (slice(None),) * axis + (part,)


def difference(x, axis):
    steps = x[along(axis, slice(1, None))] - x[along(axis, slice(None, -1))]
    return np.concatenate([x[along(axis, slice(0, 1))], steps], axis)


def gather(x, y, axis):
    """Indices come from the data, so that they suit any size."""
    return np.take_along_axis(x, np.argmax(y, axis, keepdims=True), axis) * y


def distances(x, y, axis):
    a, b = np.moveaxis(x, axis, 0), np.moveaxis(y, axis, 0)[:2]
    nearest = np.min((a[:, None] - b[None]) ** 2, axis=1)
    return np.moveaxis(np.log1p(nearest), 0, axis)


def low_rank(x, y, axis):
    """Products of every small and thin shape."""
    rows, basis = np.moveaxis(x, axis, -1), np.sin(np.arange(5.0))
    factor = np.mean(y, tuple(k for k in range(y.ndim) if k != axis))[:, None] * basis + 0.1
    return np.moveaxis(np.tanh(0.1 * rows @ factor) @ factor.T, -1, axis) + y


def recurrence(x, y, axis):
    def step(state, row):
        state = np.tanh(0.5 * state + row)
        return state, state * row

    rows = pullback.scan(step, np.sum(y, axis), np.moveaxis(x, axis, 0))[1]
    return np.moveaxis(rows, 0, axis)


# Each keeps the shape of its operands, and their values near 1.
STEPS = [
    lambda x, y, axis: np.tanh(x) * y,
    lambda x, y, axis: x - 0.5 * y,
    lambda x, y, axis: x / (1 + y * y),
    lambda x, y, axis: np.maximum(x, 0) + np.sin(y),
    lambda x, y, axis: np.where(x > 0.1, np.log(x), y),
    lambda x, y, axis: np.where(y > 0.1, x * np.sqrt(y), x),
    lambda x, y, axis: np.where(y > 0.1, x / np.maximum(y, 0), x) * 0.1,
    lambda x, y, axis: softmax(x, axis) + y,
    lambda x, y, axis: normalize(x, axis),
    lambda x, y, axis: x - np.max(np.exp(np.sin(y)), axis, keepdims=True),
    lambda x, y, axis: x * np.tanh(np.mean(y, axis, keepdims=True)) + y,
    lambda x, y, axis: x + np.mean(x * y),
    lambda x, y, axis: x * np.mean(y, tuple(k for k in range(y.ndim) if k != axis), keepdims=True),
    lambda x, y, axis: np.roll(x, 1, axis) - np.roll(y, -1, axis),
    lambda x, y, axis: np.flip(x, axis) * y,
    lambda x, y, axis: difference(x, axis),
    lambda x, y, axis: np.swapaxes(np.cos(np.swapaxes(x, axis, -1)), axis, -1) + y,
    gather,
    distances,
    low_rank,
]


def random_loss(chance, rank):
    def draw(count, steps):
        pick = chance.randrange
        return [(chance.choice(steps), pick(3), pick(3), pick(rank)) for _ in range(count)]

    def run(plan, *start):
        values = list(start)
        for step, first, second, axis in plan:
            values.append(step(values[-1 - first % 2], values[-1 - second % len(values)], axis))
        return values[-1], values[-2]

    def loop(x, y, axis):
        return pullback.fori_loop(0, 3, lambda _, state: run(body, *state), (x, y))[axis % 2]

    body = draw(chance.randint(1, 3), STEPS)
    plan = draw(chance.randint(2, 5), [*STEPS, recurrence, loop, loop, loop])

    def loss(x, y):
        a, b = run(plan, x, y)
        return np.sum(a * np.cos(b))

    return loss


SEEDS = range(*map(int, os.environ.get("PULLBACK_FUZZ_SEEDS", "0:16").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_gradient(seed, monkeypatch):
    monkeypatch.setenv("PULLBACK_TARGET", ["avx2", "avx512", "neon"][seed % 3])
    chance, shape = random.Random(seed), [MAX_ELEMENTS + 1]
    while not 300 < math.prod(shape) <= MAX_ELEMENTS:
        shape = chance.choices(SIZES, k=chance.choice([1, 2, 2, 3]))
    loss = random_loss(chance, len(shape))
    axes = [axis for axis in range(len(shape)) if chance.random() < 0.25]
    arguments = np.random.default_rng(seed).standard_normal((2, *shape))

    def gradients(pipeline):
        monkeypatch.setenv("PULLBACK_PIPELINE", pipeline)
        function = pullback.value_and_grad(loss, argnums=(0, 1))
        value, both = pullback.jit(function, dynamic_axes={0: axes, 1: axes})(*arguments)
        return value, *both

    for found, wanted in zip(gradients("tuned"), gradients("plain"), strict=True):
        assert np.isfinite(wanted).all()
        np.testing.assert_allclose(found, wanted, rtol=1e-7, atol=1e-8 * np.abs(wanted).max())
