"""Loops and branches give the same compiled as they do in Python."""

import numpy as np
import pytest

import pullback
from pullback import cond, fori_loop, jit, scan, while_loop
from pullback.transforms.carries import Carry

X = np.array([0.5, -1.0, 2.0, 0.25])


def recurrence(x):
    def step(i, a):
        a[i] = np.sin(a[i - 1]) * a[i]
        return a

    return fori_loop(1, x.shape[0], step, x)


def triangular(x):
    def row(i, total):
        return fori_loop(0, i, lambda j, total: total + x[i] * x[j], total)

    return fori_loop(0, x.shape[0], row, 0)


def zeros_carry(x):
    def step(i, out):
        out[i] = x[i] * i
        return out

    return fori_loop(0, 4, step, np.zeros(4))


def scanned(x):
    def step(carry, item):
        return {"b": carry["a"], "a": carry["b"] + item}, (carry["a"] * x, item)

    carry, (rows, items) = scan(step, {"a": 1.0, "b": x[0]}, x, reverse=True)
    return np.sum(rows, axis=1) * items + carry["a"]


def doubling(x):
    count, y = while_loop(
        lambda c: np.sum(c[1] * c[1]) < 50, lambda c: (c[0] + 1, c[1] * 1.5), (0, x)
    )
    return y * count


def branching(x):
    def clear(y):
        y[0] = 0
        return y, 1

    y, k = cond(x[0] > 0, clear, lambda y: (y * y, y[1]), x)
    z, m = cond(x[1] > 0, clear, lambda y: (y * y, y[1]), x)
    return y * k + z * m + x


def no_trips(x):
    carry, ys = scan(lambda c, item: (c * item, c), x, x[:0])
    return fori_loop(3, 1, lambda i, c: c * c, carry) + np.sum(ys)


PROGRAMS = [recurrence, triangular, zeros_carry, scanned, doubling, branching, no_trips]


def everything(x):
    return [program(x) for program in PROGRAMS]


def test_compiled_control_flow_agrees_with_python():
    x = X.copy()
    for program, got, expected in zip(PROGRAMS, jit(everything)(x), everything(x), strict=True):
        np.testing.assert_allclose(got, expected, err_msg=program.__name__, strict=True)
    np.testing.assert_array_equal(x, X)


def test_loops_run_over_dynamic_axes():
    def both(x):
        return recurrence(x), triangular(x), scanned(x), doubling(x)

    f = jit(both, dynamic_axes={0: 0})
    for x in (X, X[:2]):
        for got, expected in zip(f(x), both(x), strict=True):
            np.testing.assert_allclose(got, expected)


def test_a_nest_of_sums_from_python_numbers_is_traced_once(monkeypatch):
    bodies, accept = [], Carry.accept
    monkeypatch.setattr(Carry, "accept", lambda *args: bodies.append(None) or accept(*args))

    def nest(x, depth):
        return fori_loop(0, 2, lambda _, total: total + nest(x, depth - 1), 0.0) if depth else x

    assert jit(lambda x: nest(x, 5) * np.float32(1))(np.float64(0.1)) == pytest.approx(3.2, 1e-15)
    assert len(bodies) == 5


def test_a_python_number_in_the_carry_takes_the_dtype_of_the_body():
    assert jit(triangular)(X.astype("f4")).dtype == np.float32


def test_a_carry_in_python_is_never_the_callers_array():
    def step(i, carry):
        carry[0][0] += 1
        return x, x

    x = X.copy()
    fori_loop(0, 3, step, (x, x))
    np.testing.assert_array_equal(x, X)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: fori_loop(0, 2, lambda i, c: c[1:], x), r"starts as float64\[4\].*float64\[3\]"),
        (lambda x: fori_loop(0, 2, lambda i, c: c * x, np.ones(4, "f4")), "starts as float32"),
        (lambda x: fori_loop(0, 2, lambda i, c: (c, c), x), "must be nested as"),
        (lambda x: fori_loop(0, 2, lambda i, c: None, x), "must be nested as"),
        (lambda x: fori_loop(0, 2.0, lambda i, c: c, x), "must be integers"),
        (lambda x: scan(lambda c, y: c, 0.0, x), "must return a pair"),
        (lambda x: scan(lambda c, y: (c, y), 0.0, (x, x[1:])), r"must be equal, got \(4, 3\)"),
        (lambda x: scan(lambda c, y: (c, y), 0.0), "xs or a length"),
        (lambda x: while_loop(lambda c: c > 0, lambda c: c, x), "must be a scalar"),
        (lambda x: cond(x[0] > 0, lambda: x, lambda: x[1:]), "must return one type"),
        (lambda x: cond(x[0] > 0, lambda: x, lambda: (x,)), "must be nested as"),
    ],
)
def test_malformed_control_flow_is_refused_at_the_users_line(function, message):
    with pytest.raises(pullback.Error, match=message) as caught:
        jit(function)(X)
    assert caught.value.place.file == __file__


def test_a_branch_that_is_known_not_to_run_is_not_traced():
    def guarded(x, i):
        return cond(i < 4, lambda: x[i], lambda: x[0] * 2)

    for f in (pullback.grad(guarded), jit(pullback.grad(guarded))):
        np.testing.assert_array_equal(f(X, np.array(9)), [2, 0, 0, 0])


def test_scan_takes_a_traced_length():
    def power(x, n, keep):
        return pullback.scan(lambda c, _: (c * x, c if keep else None), 1.0, length=n)[0]

    slope = pullback.jit(pullback.grad(power), static_argnums=2)
    assert [slope(2.0, n, False) for n in (0, 3)] == [0, 12]
    with pytest.raises(ValueError, match="must not be negative"):
        slope(2.0, -1, False)
    assert slope(2.0, 3, True) == 12
