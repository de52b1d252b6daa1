"""Arguments that are no arrays, and gradients that are called again and again without `jit`."""

import gc
import pickle
import weakref

import numpy as np
import pytest
from scipy import sparse

import pullback
from pullback.frontends.python import tiers

pytestmark = pytest.mark.filterwarnings("error")


class Model:
    def __init__(self, scale):
        self.weights, self.scale, self.calls = np.arange(3.0), scale, 0

    def loss(self, x):
        self.calls += 1
        return self.scale * np.sum(self.weights * x**2)


def test_an_object_of_the_users_own_class():
    gradient, x = pullback.jit(pullback.grad(lambda x, m: m.loss(x)), strict=True), np.ones(3)
    first, second = Model(1.0), Model(2.0)
    assert gradient(x, first).tolist() == [0, 2, 4]
    assert gradient(x, second).tolist() == [0, 4, 8]
    first.weights[0], first.scale = 5, 3.0
    assert gradient(x, first).tolist() == [30, 6, 12]
    assert (first.calls, second.calls) == (2, 1)


def test_a_sparse_matrix():
    gradient = pullback.jit(pullback.grad(lambda x, a: np.sum(a @ x)), strict=True)
    a = sparse.csr_array([[1.0, 0], [2, 3]])
    assert gradient(np.ones(2), a).tolist() == [3, 3]
    a.data *= 2
    assert gradient(np.ones(2), a).tolist() == [6, 6]
    assert gradient(np.ones(2), a.T.tocsr()).tolist() == [2, 10]


def test_a_random_generator():
    def f(x, rng):
        return x + rng.normal(size=2)

    ours, theirs, compiled = (
        np.random.default_rng(0),
        np.random.default_rng(0),
        pullback.jit(f, strict=True),
    )
    for _ in range(3):
        np.testing.assert_array_equal(compiled(1.0, ours), f(1.0, theirs))


def square(x):
    return np.sum(x * x)


def test_a_repeated_gradient_is_not_traced_again(monkeypatch):
    x = np.arange(3.0)
    for _ in range(3):
        pullback.grad(square)(x)
    monkeypatch.delattr(tiers.Attempt, "__init__")
    assert pullback.grad(square)(x + 1).tolist() == [2, 4, 6]
    assert pickle.loads(pickle.dumps(pullback.grad(square))).__wrapped__ is square


def test_it_still_sees_what_changes_and_what_needs_a_value():
    def f(x, n):
        return scale * np.sum(np.eye(n) * x[0]) * len(str(x[1].item() > 0))

    gradient = pullback.grad(f)
    for k in range(1, 9):
        scale = float(k)
        assert gradient(np.array([1.0, k - 4]), k)[0] == k * k * (4 if k > 4 else 5)


def test_it_keeps_no_function_alive():
    def f(x):
        return x * x

    assert [pullback.grad(f)(3.0) for _ in range(4)] == [6] * 4
    reference = weakref.ref(f)
    del f
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("wrap", [pullback.jit, lambda f: f])
def test_a_long_list_of_floats(wrap):
    def f(x, scale):
        x[3] = 2 * x[0]
        return np.sum(np.sin(x[:2])) + scale * x[3]

    def whole(x):
        return np.sum(np.asarray(x) ** 2)

    x, gradient = [k / 100 for k in range(100)], wrap(pullback.grad(f))
    for _ in range(4):
        assert gradient(given := [*x], np.float32(3)) == pytest.approx([7, np.cos(0.01)] + [0] * 98)
        assert given == [0, 0.01, 0.02, 0, *x[4:]]
        assert wrap(pullback.grad(whole))(x) == [2 * value for value in x]
    assert "tensor.extract " not in pullback.jit(np.sin).lower(x).ir()
    assert pullback.jit(lambda x: x[5] * np.float32(2))(x).dtype == np.float32


@pytest.mark.filterwarnings("ignore:.*runs as it would without jit")
def test_a_table_with_a_column_of_text():
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame({"x": [1.0, 2], "name": ["a", "b"]})
    gradient = pullback.jit(pullback.grad(lambda w, t: np.sum(w * t["x"].to_numpy())))
    assert gradient(1.0, table) == 3
    table.loc[0, "x"] = 5
    assert gradient(1.0, table) == 7
