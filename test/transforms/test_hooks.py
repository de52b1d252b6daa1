"""Hooks run in compiled code, once per backward pass."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback
from pullback import grad, hook, jit

X = np.array([0.5, -1.0, 2.0])


def test_a_hook_sees_the_summed_cotangent_at_each_call():
    seen = []

    def f(x):
        y = hook(x * x, lambda cotangent: seen.append(cotangent))
        return np.sum(2 * y) + np.sum(y * x)

    compiled = jit(grad(f))
    compiled(X)
    gc.collect()  # the code alone keeps the lambda alive
    assert_allclose(compiled(2 * X), 8 * X + 12 * X * X)
    assert_allclose(seen, [2 + X, 2 + 2 * X])
    jit(f)(X), f(X), pullback.jvp(f, (X,), (X,))
    assert len(seen) == 2


def test_a_hook_replaces_the_cotangent_and_is_never_stale():
    for limit in (0.1, 0.7):
        clipped = grad(lambda x: hook(x, lambda d: np.clip(d, -limit, limit)) @ X)  # noqa: B023
        assert_allclose(clipped(X), np.clip(X, -limit, limit))


def test_a_hook_runs_once_per_iteration_and_per_backward_pass():
    seen = []
    _, pull = pullback.vjp(
        lambda x: pullback.fori_loop(0, 3, lambda i, c: 2 * hook(c, seen.append), x), 1.0
    )
    assert not seen
    assert (pull(), pull(10.0)) == ((8,), (80,))
    assert seen == [2, 4, 8, 20, 40, 80]
    assert all(type(cotangent) is np.ndarray for cotangent in seen)


def test_hooks_under_vmap_and_at_second_order():
    seen = []

    def f(x):
        return hook(x * x, seen.append) * x

    assert_allclose(pullback.vmap(grad(f))(X), 3 * X * X)
    assert_allclose(np.hstack(seen), X)
    assert grad(grad(f))(2.0) == 12
    assert pullback.hessian(f)(2.0) == 12


def test_an_exception_in_a_hook_reaches_the_caller():
    def picky(cotangent):
        if cotangent[0] < 0:
            raise KeyError("negative")

    f = jit(grad(lambda x, w: hook(x, picky) @ w))
    with pytest.raises(KeyError, match="negative"):
        f(X, -X)
    assert_allclose(f(X, X), X)


@pytest.mark.parametrize("replace", [lambda d: d[:2], lambda d: d.astype("f4")])
def test_a_replacement_must_have_the_type_of_the_cotangent(replace):
    with pytest.raises(pullback.Error, match=r"hook must return None or float64\[3\]"):
        grad(lambda x: np.sum(hook(x, replace)))(X)


def test_a_replacement_has_no_derivative_unless_it_is_the_cotangent_itself():
    def second(fn):
        return grad(grad(lambda x: hook(x * x, fn) * x))(2.0)

    assert second(lambda d: d) == 12
    with pytest.raises(pullback.Error, match="a hook replaced") as caught:
        second(lambda d: 2 * d)
    assert caught.value.place.file == __file__


def test_code_that_calls_a_lowered_function_keeps_its_hooks_alive():
    seen = []
    inner = [jit(grad(lambda x: hook(x, seen.append) * x)).lower(1.0)]
    outer = jit(lambda x: inner[0](x)).lower(1.0)
    outer(1.0)
    inner.clear()
    gc.collect()
    assert (outer(2.0), seen) == (4, [1, 2])
