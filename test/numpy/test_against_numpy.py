"""The dispatch table against NumPy, over dtypes, edge values and aliases.

`PULLBACK_RANDOM_PROGRAMS` and `PULLBACK_RANDOM_SEED` make the run longer, or another one.
"""

import os
import re

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, assume, example, given, seed, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import pullback
from numpy_cases import GLOBALS, POINTS, SECTIONS, cases, leaves
from pullback.dialect.errors import BadWrite, GuardFailed, NotTraceable
from pullback.trace.table import FUNCTIONS

pytestmark = [pytest.mark.usefixtures("plain_pipeline"), pytest.mark.filterwarnings("ignore")]

EXAMPLES = int(os.environ.get("PULLBACK_RANDOM_PROGRAMS", "100"))
SEED = int(os.environ.get("PULLBACK_RANDOM_SEED", "0"))
WHOLE = [*map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])]
DTYPES = [*map(np.dtype, ["f8", "f4", "f2"]), *WHOLE]
UFUNCS = [key for key in FUNCTIONS if isinstance(key, np.ufunc) and key.signature is None]
# The factorizations and SciPy's functions have tests of their own, on values that suit them.
APART = ("special", "systems", "spectra", "scipy", "complex", "complex_systems", "fourier")
TEXTS = [text for section in SECTIONS if section not in APART for text in cases(section)]
ERRORS = (TypeError, ValueError, IndexError, OverflowError, ZeroDivisionError)


def examples(count):
    def decorate(test):
        options = settings(
            max_examples=count,
            deadline=None,
            database=None,
            phases=[Phase.generate],  # each step of shrinking would compile
            suppress_health_check=list(HealthCheck),
        )
        return seed(SEED)(options(test))

    return decorate


def edges(dtype, *, extreme=True):
    """Without `extreme` floats, the order of a sum does not matter."""
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        sizes = [0, 1, 0.5, 2, 2.5, 3, np.inf]
        sizes += [0.1, 200, 3e9, limits.max, limits.tiny, limits.smallest_subnormal] * extreme
        return np.array([*sizes, *(-size for size in sizes), np.nan]).astype(dtype)
    limits = np.iinfo(dtype)
    numbers = [0, 1, 2, 3, 7, 64, -1, -2, limits.max, limits.max - 1, limits.min]
    return np.array([n for n in numbers if n >= limits.min], dtype)


def mismatch(got, expected, tolerance, scale=0):
    got, expected = np.asarray(got), np.asarray(expected)
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return f"{got.dtype}{got.shape}, not {expected.dtype}{expected.shape}"
    if got.dtype.kind == "f":
        tolerance = max(tolerance, 8 * float(np.finfo(got.dtype).eps))
        floor = max(tolerance * scale, float(np.finfo(got.dtype).tiny))
        right = np.isclose(got.astype(float), expected.astype(float), tolerance, floor, True)
    else:
        right = got == expected
    return (
        None
        if right.all()
        else f"{got[~right]}, not {expected[~right]}, at {np.argwhere(~right).tolist()}"
    )


def outcome(function, point):
    try:
        return leaves(function(**point))
    except (*ERRORS, pullback.Error) as error:
        return error


def faults(function, points, tolerance=0, scale=0):
    """Each call must give NumPy's result or class of error, or say that it cannot be traced."""
    compiled = pullback.jit(function, strict=True)
    for point in points:
        expected, found = outcome(function, point), outcome(compiled, point)
        if isinstance(found, NotTraceable | BadWrite | GuardFailed):
            continue
        if isinstance(expected, Exception) or isinstance(found, Exception):
            if not any(isinstance(expected, kind) and isinstance(found, kind) for kind in ERRORS):
                yield f"{found!r}, not {expected!r}, for {point}"
            continue
        for got, wanted in zip(found, expected, strict=True):
            if fault := mismatch(got, wanted, tolerance, scale):
                yield f"{fault} for {point}"


def ufunc_faults(ufunc, dtypes):
    """On every combination of edge values."""
    grids = np.meshgrid(*map(edges, dtypes))
    point = {name: grid.ravel() for name, grid in zip("ab", grids, strict=False)}
    return faults(lambda **named: ufunc(*named.values()), [point])


@examples(EXAMPLES)
@given(st.data())
def test_ufuncs(data):
    ufunc = data.draw(st.sampled_from(UFUNCS))
    dtypes = [data.draw(st.sampled_from(DTYPES)) for _ in range(ufunc.nin)]
    assert [*ufunc_faults(ufunc, dtypes)] == []


@examples(EXAMPLES // 4)
@given(st.sampled_from(DTYPES), st.sampled_from(DTYPES))
def test_casts(source, target):
    assert [*faults(lambda a: a.astype(target), [{"a": edges(source)}])] == []


def names_in(text):
    return [name for name in POINTS[0] if re.search(rf"(?<![\w.'])\b{name}\b(?![=\'])", text)]


def expression_faults(text, points):
    return faults(lambda **named: eval(text, GLOBALS | named), points, 1e-11, scale=10)


def shrunk(text, longest):
    """The arguments of an expression, with no axis longer than that."""
    return {n: POINTS[0][n][(*[slice(longest)] * POINTS[0][n].ndim, ...)] for n in names_in(text)}


def points_for(text, dtype):
    """The data of an expression has this dtype, and edge values. Its indices stay as they are."""
    elements = st.sampled_from([*edges(dtype, extreme=False)])
    return st.fixed_dictionaries(
        {
            name: arrays(dtype, a.shape, elements=elements, fill=st.nothing())
            if (a := POINTS[0][name]).dtype.kind == "f" and name != "g"
            else st.just(a)
            for name in names_in(text)
        }
    )


@examples(EXAMPLES)
@given(st.data())
def test_functions(data):
    text, dtype = data.draw(st.sampled_from(TEXTS)), data.draw(st.sampled_from(DTYPES))
    assume(not ("sinc" in text and dtype == np.float16))  # NumPy 2.0 gives NaN at zero
    points = data.draw(st.lists(points_for(text, dtype), min_size=4, max_size=4))
    assert [*expression_faults(text, points)] == []


@examples(EXAMPLES // 2)
@given(st.sampled_from(TEXTS), st.integers(0, 2))
@example("M[:, -k]", 0)
def test_short_and_empty_axes(text, longest):
    assert [*expression_faults(text, [shrunk(text, longest)])] == []


def alias_faults(text, writes_result):
    """A write to the result reaches the arguments, or the reverse, only where NumPy's does."""

    def function(**named):
        named = {name: np.copy(array) for name, array in named.items()}
        results = leaves(eval(text, GLOBALS | named))
        for array in results if writes_result else named.values():
            if np.ndim(array) and hasattr(array, "dtype"):
                array[...] = 1
        return results, [*named.values()]

    return faults(function, [{name: POINTS[0][name] for name in names_in(text)}], 1e-11, scale=10)


@examples(EXAMPLES // 2)
@given(st.sampled_from(TEXTS), st.booleans())
def test_aliases(text, writes_result):
    assert [*alias_faults(text, writes_result)] == []
