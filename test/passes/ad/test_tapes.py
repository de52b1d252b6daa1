"""What a loop saves for its adjoint takes no more memory than it must."""

import numpy as np
import pytest

import pullback
from pullback.compiler.externals import release_memory
from pullback.passes.cpu.abi.state import Field
from pullback.runtime.calling import states


def megabytes(call):
    """What compiled code reserves for a call, whether or not it touches it."""
    release_memory()
    result = call()
    held = (state[Field.ARENA_BYTES] + state[Field.PEAK_BYTES] for state in states.idle)
    return result, sum(held) / 1e6


def test_a_rare_branch_reserves_what_it_uses():
    def f(x, steps):
        total = 0.0
        for t in range(steps):
            total = 0.9999 * total + x[t]
            if t % 5000 == 7:
                total += np.sum(np.sin(np.tanh(x * total)))
        return total

    x, direction = np.random.default_rng(0).normal(size=(2, 100_000)) / 1000
    gradient, size = megabytes(lambda: pullback.jit(pullback.grad(f), strict=True)(x, 10_000))
    assert size < 20
    assert gradient @ direction == pytest.approx(
        pullback.jvp(lambda x: f(x, 10_000), [x], [direction])[1]
    )


def counted(x, steps):
    for _ in range(steps):
        x = np.sin(x) + 0.1 * np.roll(x, 1)
    return x.sum()


def until_done(x, steps):
    time = 0.0
    while time < steps:
        x, time = np.sin(x) + 0.1 * np.roll(x, 1), time + 1
    return x.sum()


def nested(x, steps):
    for _ in range(2):
        x = x * counted(x, steps // 2) / len(x)
    return x.sum()


@pytest.mark.parametrize("f", [counted, until_done, nested])
def test_a_loop_past_the_budget_is_checkpointed(f, monkeypatch):
    x = np.linspace(0, 1, 1000)
    expected, taped = megabytes(lambda: pullback.jit(pullback.grad(f))(x, 4000))
    monkeypatch.setenv("PULLBACK_MAX_TAPE_BYTES", "4000000")
    gradient = pullback.jit(pullback.grad(f), strict=True)
    gradient(x, 4), gradient(x, 4)  # these fit
    found, size = megabytes(lambda: gradient(x, 4000))
    np.testing.assert_allclose(found, expected, rtol=1e-9)
    assert size < 10 < taped / 1.5


def test_effects_happen_once_when_a_loop_turns_out_too_long(monkeypatch, capsys):
    def f(x, steps):
        print("start")
        for _ in range(steps):
            x = np.sin(x) + rng.normal(size=1000)
        return x.sum()

    monkeypatch.setenv("PULLBACK_MAX_TAPE_BYTES", "1000000")
    x, rng = np.ones(1000), np.random.default_rng(0)
    value, _ = pullback.jit(pullback.value_and_grad(f), strict=True)(x, 1000)
    assert capsys.readouterr().out == "start\n"
    following, rng = rng.random(), np.random.default_rng(0)
    assert (value, following) == pytest.approx((f(x, 1000), rng.random()))


def test_a_growing_tape_has_higher_derivatives():
    def f(x):
        total = 0.0
        for k in range(20):
            y = x[k % 3] * (k + 1)
            while abs(y) > 0.1:
                y = 0.7 * np.sin(y) + 0.01 * total * y
            total += y * y
        return total

    x = np.array([0.3, 0.5, 0.9])
    expected = pullback.jit(pullback.jacfwd(pullback.jacfwd(f)))(x)
    for outer in (pullback.jacfwd, pullback.jacrev):
        np.testing.assert_allclose(pullback.jit(outer(pullback.grad(f)))(x), expected, atol=1e-12)
