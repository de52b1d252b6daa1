"""The primitives give NumPy's values, in lean IR."""

import operator

import numpy as np
import pytest

import pullback
from pullback.trace import layout, primitives, sizes

X = np.arange(24.0).reshape(2, 3, 4)


def test_layout_primitives_move_elements_as_numpy_does():
    def moved(x):
        scalars = [layout.reshape(x[0, 0, k], [1]) for k in (2, 1)]
        return {
            "transpose": layout.transpose(x, [2, 0, 1]),
            "diagonal": layout.rearrange(x[0, :, :3], [3], [0, 0]),
            "broadcast": layout.broadcast_to(x[:, :1], [5, 2, 3, 4]),
            "collapse": layout.reshape(x, [6, 4]),
            "expand": layout.reshape(x, [2, 1, 3, 2, 2, 1]),
            "regroup": layout.reshape(x, [8, 3]),
            "concat": layout.concat([x, x[:, :1], x[:, :0]], 1),
            "scalars": layout.concat(scalars, 0),
            "iota": primitives.iota([2, 3], 1),
            "reduce": primitives.reduce(operator.mul, x, [0, 2], 1),
        }

    expected = {
        "transpose": X.transpose(2, 0, 1),
        "diagonal": [0, 5, 10],
        "broadcast": np.broadcast_to(X[:, :1], (5, 2, 3, 4)),
        "collapse": X.reshape(6, 4),
        "expand": X.reshape(2, 1, 3, 2, 2, 1),
        "regroup": X.reshape(8, 3),
        "concat": np.concatenate([X, X[:, :1]], 1),
        "scalars": [2, 1],
        "iota": [[0, 1, 2]] * 2,
        "reduce": X.prod((0, 2)),
    }
    for name, got in pullback.jit(moved)(X).items():
        assert got.shape == np.shape(expected[name]), name
        np.testing.assert_array_equal(got, expected[name], name)


def test_conversions_keep_the_sign_of_unsigned_integers():
    targets = ["f4", "i8", "u2", "i1", "?"]
    x = np.array([0, 7, 200], np.uint8)
    got = pullback.jit(lambda x: [primitives.astype(x, dtype) for dtype in targets])(x)
    for array, dtype in zip(got, targets, strict=True):
        np.testing.assert_array_equal(array, x.astype(dtype), strict=True)


def test_python_numbers_are_weak_and_numpy_scalars_are_not():
    f = pullback.jit(lambda x, a, b: (x * a, x * b, x * (a * 2 + 1), x * np.exp(a), x * 2.5))
    got = f(np.ones(2, "f4"), 2.0, np.float64(2))
    assert [y.dtype for y in got] == ["f4", "f8", "f4", "f8", "f4"]


def test_dynamic_sizes_cancel_and_are_checked():
    def pairs(x, y):
        n = x.shape[0]
        flat = layout.reshape(x + y, [n * 4])
        assert sizes.quotient(flat.shape, [n]) == 4
        return layout.reshape(flat, [n, 2, 2]) / n

    f = pullback.jit(pairs, dynamic_axes={"x": 0, "y": 0})
    for n in (3, 1):
        np.testing.assert_allclose(f(X[0, :n], X[1, :n]), (X[0] + X[1])[:n].reshape(n, 2, 2) / n)
    with pytest.raises(ValueError, match="could not be broadcast"):
        f(X[0], X[1, :2])


def test_python_numbers_keep_pythons_arithmetic():
    def f(a, n):
        halves = pullback.fori_loop(0, 3, lambda i, total: total + 2**-i, 0)
        return (a > 0) + (n > 0), (a > 0) - (a < 0), (a > 0) & True, n**-1, halves

    assert pullback.jit(f)(0.5, 2) == f(0.5, 2) == (2, 1, True, 0.5, 1.75)
    with pytest.raises(OverflowError, match="out of bounds for int8"):
        pullback.jit(np.add)(np.int8(1), 300)
