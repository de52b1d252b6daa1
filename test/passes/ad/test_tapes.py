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


LOADED = """
func.func private @f(%x: tensor<1000xf64>, %steps: index) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y = scf.for %i = %c0 to %steps step %c1 iter_args(%u = %x) -> tensor<1000xf64> {
    %v = math.sin %u : tensor<1000xf64>
    scf.yield %v : tensor<1000xf64>
  }
  %first = tensor.extract %y[%c1] : tensor<1000xf64>
  return %first : f64
}
func.func @gradient(%x: tensor<1000xf64>, %steps: index) -> tensor<1000xf64> {
  %df = "ad.grad"() {of = @f} : () -> ((tensor<1000xf64>, index) -> tensor<1000xf64>)
  %g = func.call_indirect %df(%x, %steps) : (tensor<1000xf64>, index) -> tensor<1000xf64>
  return %g : tensor<1000xf64>
}"""


@pytest.mark.parametrize("earlier_calls", [0, 20])
def test_loaded_ir_is_held_to_the_budget(earlier_calls, monkeypatch):
    x = np.linspace(1, 2, 1000)
    expected, taped = megabytes(lambda: pullback.parse(LOADED)["gradient"](x, 4000))
    monkeypatch.setenv("PULLBACK_MAX_TAPE_BYTES", "4000000")
    gradient = pullback.parse(LOADED)["gradient"]
    for _ in range(earlier_calls):
        gradient(x, 4)
    found, size = megabytes(lambda: gradient(x, 4000))
    np.testing.assert_allclose(found, expected, rtol=1e-12)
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


def cholesky(a):
    low = np.zeros(a.shape)
    for i in range(len(a)):
        for j in range(i + 1):
            rest = a[i, j]
            for k in range(j):
                rest -= low[i, k] * low[j, k]
            if i == j:
                low[i, j] = np.sqrt(rest)
            else:
                low[i, j] = rest / low[j, j]
    return np.sum(np.sin(low))


def doolittle(a):
    a = a.copy()
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j]
        for j in range(i, len(a)):
            for k in range(i):
                a[i, j] -= a[i, k] * a[k, j]
    return np.sum(np.sin(a))


def relaxation(a):
    """It reads the whole vector, and reads a part before a write that it uses after that."""
    x = a[0].copy()
    for i in range(len(a) ** 2 // 4):
        earlier = x[3:] * 1.0
        x[i % len(x)] = np.tanh(np.mean(x * x))
        x[0] = 0.5 * x[0] + np.mean(earlier * x[:-3])
    return np.sum(np.sin(x))


def definite(n):
    root = np.random.default_rng(0).normal(size=(n, n))
    return root @ root.T / n + np.eye(n)


@pytest.mark.parametrize("f", [cholesky, doolittle])
def test_a_factorization_in_place_saves_what_it_overwrites(f):
    a = definite(300)
    _, size = megabytes(lambda: pullback.jit(pullback.grad(f), strict=True)(a))
    assert size < 10 * a.nbytes / 1e6


@pytest.mark.parametrize("f", [cholesky, doolittle, relaxation])
def test_a_rewound_tensor_has_derivatives(f):
    pullback.check_grads(pullback.jit(f, strict=True), [definite(40)], order=2)


def test_a_stencil_of_dynamic_size_saves_one_tensor_a_step():
    def f(u):
        for _ in range(500):
            u[1:-1] += 0.1 * u[1:-1] * (u[2:] - u[:-2])
        return u.sum()

    x = np.linspace(0, 1, 2000)
    gradient = pullback.jit(pullback.grad(lambda u: f(u.copy())), dynamic_axes={0: 0}, strict=True)
    assert megabytes(lambda: gradient(x))[1] < 1.5 * 500 * x.nbytes / 1e6
