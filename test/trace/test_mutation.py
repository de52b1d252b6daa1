"""Writes have NumPy's effect on every alias, or are refused."""

import queue
import sys
from functools import partial

import numpy as np
import pytest

import pullback
import pullback.numpy as pnp
from pullback import fori_loop
from pullback.trace.layout import reshape

jit = partial(pullback.jit, strict=True)

X = np.arange(1.0, 7.0).reshape(2, 3)


def aliases(x):
    y = x.copy()
    row, column, element, alias = y[1], y[:, 2], y[1, 2], y
    tail = row[1:]
    tail *= 3.0
    before = column * 1
    alias[0] += y[1]
    np.add(row, 1, out=row)
    y[0, 1:] = y[0, :2]
    total = element
    total += 1
    seen_in_loop = fori_loop(0, 2, lambda i, c: c + column[i], 0.0)
    return y, row, column, element, tail, before, total, seen_in_loop


def test_views_follow_their_base_and_write_through():
    for got, expected in zip(jit(aliases)(X), aliases(X), strict=True):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize(
    "program",
    [
        "z = pnp.ascontiguousarray(y.T); z[0] = 9",
        "z = pnp.ascontiguousarray(y.T.T); z[0] = 9",
        "z = pnp.asarray(y.T, order='C'); y[0] = 9",
        "z = y.flat[:3]; y[0] = 9; z[1] = 7",
        "z = y.T; z.flat[1:] = [8, 9]; z.flat[:2] += 1",
        "z = y[0, 0, ...]; z += 10",
        "z = y[0, 0, ...]; y += 1; z[None][0] *= 2; w = z.T; w -= 5",
        "z = y[:1, :1].squeeze(); z += 10",
        "z = y[0, 0]; z[None][0] = 9; w = z[...]; w += 1",
        "z = y[0, 0, ...].copy(); w = z; w += 1; z.reshape(1)[0] *= 3",
        "z = y[np.array(1)]; z[0] = 9",
        "z = y[pnp.array(y.argmin())]; z[0] = 9",
        "z = y[y.argmin()]; z[0] = 9",
    ],
)
def test_views_and_copies_are_numpys(program):
    def f(x):
        exec(program, names := {"np": np, "pnp": pnp, "y": x.copy()})
        return names["y"], names["z"]

    for got, expected in zip(jit(f)(X), f(X), strict=True):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize(
    "program",
    [
        "np.cumsum(np.tile(h, 500), out=(z := pnp.zeros(3000)))",
        "(h * 10000).sum(0, out=(z := pnp.zeros(3, 'f4')))",
        "np.add.reduce(h * 10000, out=(z := pnp.zeros(3)))",
        "np.einsum('ij,ij->j', h * 100, h * 100, out=(z := pnp.zeros(3)))",
        "np.multiply(h, 1.5, out=(z := u.copy()), casting='unsafe')",
        "np.add(u.astype('u8'), 2**60, out=(z := u.astype('i8')), where=u > 2)",
        "np.add(h[0], 1, out=(z := h.copy()))",
        "np.maximum.at(z := u.copy(), [0, 0], np.int64(300))",
        "np.floor_divide.at(z := u * 40, [1, 1], np.int64(257))",
        "np.add.at(z := u.copy(), [0, 0], 300)",
        "np.add.at(z := u * 2, [0, 0], -0.5)",
        "np.multiply.at(z := h / 1000, [0], 1e5)",
    ],
)
def test_outputs_and_updates_compute_in_numpys_dtype(program):
    def f(h, u):
        exec(program, names := {"np": np, "pnp": pnp, "h": h, "u": u})
        return names["z"]

    arguments = X.astype("f2"), X.astype("u1")
    try:
        expected = f(*arguments)
    except OverflowError:  # in newer releases of NumPy
        with pytest.raises(OverflowError):
            jit(f)(*arguments)
    else:
        np.testing.assert_array_equal(jit(f)(*arguments), expected, strict=True)


def test_only_a_ufunc_broadcasts_to_its_output():
    with pytest.raises(ValueError, match="cannot hold"):
        jit(lambda x: np.sum(x, 0, out=x.copy()))(X)


def test_a_contiguous_array_of_unknown_layout_is_not_taken_for_a_copy():
    def f(x):
        y = x * 2
        pnp.ascontiguousarray(y)[0] = 9
        return y

    with pytest.raises(pullback.Error, match="may share memory"):
        jit(f)(X)


def test_a_captured_array_is_read_when_it_is_used():
    def f(x):
        buffer, total = np.zeros(100), 0
        for k in range(3):
            buffer[k] = k + 1
            total = total + np.sum(x * buffer)
        return total

    assert jit(f)(np.ones(100)) == f(np.ones(100)) == 10


def flat(y):
    return reshape(y, [6]).viewing(y)


def test_a_reshaped_array_may_be_written_if_its_base_is_not_read_again():
    def f(x):
        y = flat(x * 2)
        y[0] = 0
        return y

    np.testing.assert_array_equal(jit(f)(X), [0, 4, 6, 8, 10, 12])


def read_base_of_reshape(x):
    y = x.copy()
    flat(y)[0] = 0
    return y


def read_reshape_of_base(x):
    y = x.copy()
    z = flat(y)
    y[0] = 0
    return z


@pytest.mark.parametrize(
    ("function", "builtin", "message"),
    [
        (read_base_of_reshape, ValueError, "may share memory"),
        (read_reshape_of_base, ValueError, "may share memory"),
        (lambda x: np.poly(x[0]), NotImplementedError, "numpy.poly cannot be traced"),
        (lambda x: np.exp(x, subok=False), NotImplementedError, "subok"),
        (lambda x: x.tobytes(), AttributeError, "ndarray.tobytes cannot be traced"),
        (lambda x: x + x[:, :2], ValueError, r"broadcast together with shapes \(2, 3\) \(2, 2\)"),
        (lambda x: np.sum(x, axis=2), np.exceptions.AxisError, "axis 2 is out of bounds"),
        (lambda x: x[2], IndexError, "index 2 is out of bounds"),
    ],
)
def test_what_cannot_be_honoured_is_refused_at_the_users_line(function, builtin, message):
    with pytest.raises(builtin, match=message) as caught:
        jit(function)(X)
    assert isinstance(caught.value, pullback.Error)
    assert caught.value.place.file == __file__


def test_a_tracer_that_outlives_its_function_is_refused():
    kept = queue.SimpleQueue()
    pullback.grad(lambda x: kept.put(x * 2) or x.sum())(X)
    kept = [kept.get()]
    for use in (
        lambda: kept[0] + 1,
        lambda: jit(lambda x: x + kept[0])(X),
        lambda: jit(abs)(kept[0]),
    ):
        with pytest.raises(RuntimeError, match="return it from that function"):
            use()


def test_a_long_chain_of_views_is_no_deep_recursion():
    links = [None] * sys.getrecursionlimit()

    def f(x):
        for _ in iter(links):
            x = x[...]
        return x

    np.testing.assert_array_equal(jit(f)(X), X)
