"""Parameters are read at each call, and differentiated on request."""

import copy
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback
from pullback import Parameter, grad

jit = partial(pullback.jit, strict=True)

X = np.array([0.5, -1.0, 2.0])


def test_a_parameter_acts_as_an_array():
    w = alias = Parameter(X.copy())
    w -= 1
    w[0] = 4
    assert w is alias
    assert_allclose(np.concatenate([2 * w, w.T, np.exp(w)[:1]]), [8, -4, 2, 4, -2, 1, np.exp(4)])


def test_updates_neither_recompile_nor_go_stale(traces):
    w = Parameter(X.copy())

    @jit
    def f(x):
        return np.sum(w * 2) + w.value @ x + w[0] + w.sum()

    assert_allclose(f(X), 3 * X.sum() + X @ X + X[0])
    w.value = np.ones(3)
    assert_allclose(f(X), 10 + X.sum())
    w.value *= 2
    assert_allclose(f(X), 20 + 2 * X.sum())
    assert len(traces) == 1


def test_weights_get_gradients_under_every_transform():
    w, b, unused = Parameter(X.copy()), Parameter(2.0), Parameter(np.ones((2, 2), "f4"))

    def f(x):
        return pullback.fori_loop(0, 3, lambda i, c: c + w[i] ** 2 * x[i], 0.0) * b

    @jit
    def everything(x):
        slope = grad(f, None, weights=w)
        return grad(f, weights=[w, unused, w])(x), [
            grad(f, argnums=None, weights={"b": b})(x),
            grad(lambda x: np.sum(slope(x)), None, weights=[w])(x),
            pullback.vmap(slope)(np.stack([x, 2 * x])),
        ]

    (dx, (dw, dunused, tied)), (named, [second], lanes) = everything(X)
    assert_allclose([dx, dw, tied, second], [2 * X * X, 4 * X * X, 4 * X * X, 4 * X])
    assert_allclose(dunused, np.zeros((2, 2), "f4"), strict=True)
    assert named == {"b": np.sum(X**3)}
    assert_allclose(lanes, [4 * X * X, 8 * X * X])


def test_a_parameter_passed_as_an_argument_is_still_that_parameter():
    f = jit(lambda w, x: grad(lambda: w @ x, None, weights=[w])()[0] + w)
    for w in (Parameter(X), Parameter(2 * X)):
        assert_allclose(f(w, X), X + w.value)


def test_a_copy_of_a_parameter_is_another_one():
    w = Parameter(X)
    target = copy.deepcopy(w)
    assert_allclose(grad(lambda: target @ X, None, weights=[w, target])(), [0 * X, X])


def test_work_for_what_was_not_asked_is_pruned():
    w = Parameter(X)

    def ir(**options):
        return jit(grad(lambda x: np.sum(np.sin(w) + x), **options)).lower(X).ir("lower")

    assert "math.cos" in ir(weights=[w])
    assert "math.cos" not in ir()


W = Parameter(X.copy())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: setattr(W, "value", X[:2]), r"cannot take a value of float64\[2\]"),
        (lambda: setattr(W, "value", X.astype("f4")), "cannot take a value of float32"),
        (lambda: jit(lambda x: setattr(W, "value", x))(X), "cannot write to a Parameter"),
        (lambda: jit(lambda x: W.__isub__(x))(X), "cannot write to a Parameter"),
        (lambda: grad(np.sum, weights=[X]), "must hold Parameters"),
        (lambda: grad(np.sum, None), "nothing to differentiate"),
        (lambda: grad(np.sum, weights=[Parameter([1])])(X), r"weights\[0\], which has dtype int"),
    ],
)
def test_misuse_is_refused(call, message):
    with pytest.raises(pullback.Error, match=message):
        call()


def test_a_weight_is_an_array_to_numpy():
    assert_allclose(grad(lambda: np.asarray(W).sum(), None, weights=[W])(), [np.ones(3)])


def test_a_read_in_another_thread_is_refused():
    w = Parameter(X.copy())

    def loss():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(np.sum, w).result() + w[0]

    with pytest.raises(pullback.Error, match="another thread"):
        grad(loss, None, weights=[w])()


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_a_view_taken_beforehand_is_refused(wrap):
    w = Parameter(np.eye(3))
    for taken in (w.T, w.value):
        with pytest.raises(pullback.Error, match="a view of a weight"):
            wrap(grad(lambda: np.sum(taken @ X), None, weights=[w]))()  # noqa: B023


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_a_write_to_its_array_after_a_read_is_refused(wrap):
    w = Parameter(array := X.copy())

    def loss(x):
        value = w @ x
        array[:] = 0
        return value

    with pytest.raises(pullback.Error, match="shares memory"):
        wrap(grad(loss))(X)
    assert_allclose(array, X)
