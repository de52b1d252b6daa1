"""Traced Python integers are exact or an error, and checks that can be proved are left out."""

import itertools
import sys
from functools import partial

import numpy as np
import pytest

import pullback
from pullback import fori_loop, while_loop
from pullback.dialect.errors import GuardFailed, NotInt64, SliceOutOfBounds

jit = partial(pullback.jit, strict=True)

EDGES = [0, 1, -1, 2, -3, 10, 62, 63, 64, 2**31, 3037000500, -(2**32), 2**62, 2**63 - 1, -(2**63)]
X = np.arange(1.0, 6.0)


@pytest.mark.parametrize(
    "text",
    [
        *(f"a {operator} b" for operator in ("+", "-", "*", "//", "%", "**", "<<", ">>", "&", "^")),
        *("-a", "abs(a)", "~a", "divmod(a, b)[0] * 2", "a % 7 * b", "(a & 3) ** 40", "a / b"),
    ],
)
def test_arithmetic_is_pythons_or_refused(text):
    plain = eval(f"lambda a, b: {text}")
    compiled = jit(plain)
    for a, b in itertools.product(EDGES, EDGES):
        if (text in ("a ** b", "a << b") and b > 64 and a not in (0, 1, -1)) or (
            "<" in text and b > 64
        ):
            continue  # Python would run out of memory
        try:
            expected = plain(a, b)
        except (ZeroDivisionError, ValueError) as error:
            with pytest.raises((type(error), NotInt64)):
                compiled(a, b)
            continue
        if text == "a / b":
            assert compiled(a, b) == pytest.approx(expected, rel=1e-15)
        elif type(expected) is int and -(2**63) <= expected < 2**63:
            assert compiled(a, b) == expected
        else:
            with pytest.raises(NotInt64, match="<string>:1"):
                compiled(a, b)


def test_counters_and_carries_do_not_wrap():
    series = jit(lambda n: fori_loop(0, n, lambda i, s: s + 1 / 10**i, 0.0))
    factorial = jit(lambda n: fori_loop(1, n + 1, lambda i, p: p * i, 1))
    doubling = jit(lambda k: while_loop(lambda k: k > 0, lambda k: k + k, k))
    assert series(19) == pytest.approx(10 / 9)
    assert factorial(20) == 2432902008176640000
    for call in (lambda: series(20), lambda: factorial(21), lambda: doubling(1)):
        with pytest.raises(OverflowError) as raised:
            call()
        assert isinstance(raised.value, GuardFailed)


def test_bounds_near_the_limit():
    def last(lower, upper):
        return fori_loop(lower, upper, lambda i, _: i + 2, 0)

    assert jit(last)(2**63 - 1, 0) == 0
    assert jit(lambda: last(2**62, 2**62 + 2))() == 2**62 + 3
    for bounds, static in itertools.product([(2**63 - 3, 2**63 - 1)], [(), (0, 1)]):
        with pytest.raises(NotInt64):
            jit(last, static_argnums=static)(*bounds)
    with pytest.raises(NotInt64):
        jit(lambda: last(2**64, 2**64 + 2))()


@pytest.mark.parametrize("dtype", ["i1", "i4", "u1", "u4", "u8"])
def test_a_python_integer_must_fit_the_dtype_that_it_meets(dtype):
    x, limits = np.array([2, 5], dtype), np.iinfo(dtype)
    add, clip = jit(lambda x, n: x + n), jit(np.clip)
    assert add(x, 3).tolist() == [5, 8]
    assert clip(x, -sys.maxsize, sys.maxsize).tolist() == [2, 5]
    for n in {limits.min - 1, limits.max + 1} - {2**64}:
        with pytest.raises(OverflowError):
            add(x, n)


def test_an_unsigned_index_does_not_count_from_the_end():
    read, drop = jit(lambda x, k: x[k]), jit(np.delete)
    assert read(X, np.uint64(1)) == 2
    assert drop(X, np.uint64(1)).tolist() == [1, 3, 4, 5]
    with pytest.raises(IndexError):
        read(X, np.uint64(2**64 - 1))


def stencil(x):
    def row(i, total):
        inner = fori_loop(i + 1, 4, lambda j, s: s + x[(2 * i + j) % 5] / (j + 1), 0.0)
        return total + x[i + 1] * x[i : i + 3].sum() + x[i + 2 : i : -1][0] + inner

    return fori_loop(0, x.shape[0] - 2, row, 0.0)


@pytest.mark.parametrize("axes", [{}, {0: 0}])
def test_indexing_by_counters_needs_no_check(axes):
    compiled = jit(stencil, dynamic_axes=axes)
    assert compiled(X) == pytest.approx(stencil(X))
    assert "cf.assert" not in compiled.lower(X).ir()


@pytest.mark.parametrize("text", ["i - 1 : i", "i : i + 3", "i : i + 4 : 3", "i : i - 2 : -1"])
@pytest.mark.parametrize("use", ["x[{}].sum()", "len(x[{}])"])
def test_a_slice_that_numpy_would_cut_is_refused(text, use):
    plain = eval(f"lambda x, i: {use.format(text)}")
    length = eval(f"lambda i: len(X[{text}])")
    compiled, full = jit(plain), max(map(length, range(5)))
    for i in range(-8, 8):
        if length(i) == full and eval(f"-5 <= slice({text.replace(':', ',')}).start < 5"):
            assert compiled(X, i) == plain(X, i)
        else:
            with pytest.raises(SliceOutOfBounds):
                compiled(X, i)
