"""What is computed from pandas objects has pandas' values, or is refused."""

from functools import partial

import numpy as np
import pytest

import pullback
from pullback import grad, jacfwd, jacrev, vmap

jit = partial(pullback.jit, strict=True)

pd = pytest.importorskip("pandas")

X = np.array([0.5, 1.5, 2.0])
S = pd.Series([1.0, 2.0, 4.0], index=[2, 1, 0])
GAPS = pd.Series([1.0, np.nan, 4.0])
FRAME = pd.DataFrame(np.arange(9.0).reshape(3, 3) ** 2, index=S.index, columns=[*"abc"])


def both_ways(text):
    """The objects captured, and as arguments."""
    captured, passed = eval(f"lambda x: {text}"), eval(f"lambda x, S, GAPS, FRAME: {text}")
    return [lambda: jit(captured)(X), lambda: jit(passed)(X, S, GAPS, FRAME)]


@pytest.mark.parametrize(
    "text",
    [
        *("np.sum((x - S) ** 2)", "(x * S).std()", "np.std(x * S)", "np.exp(S * x).var(ddof=0)"),
        *("np.mean(x * GAPS)", "(x * GAPS).max()", "(x * GAPS)[2]", "(x * S)[1:].sum()"),
        *("x @ FRAME.T - S", "(S * x) @ FRAME", "(FRAME * x).std()", "(FRAME * x).sum(axis=1) + S"),
        *(
            "np.dot(S, x * GAPS)",
            "np.where(x > 1, S, GAPS)[0]",
            "x @ S",
            "np.clip(x * S, 1, 4).std()",
        ),
    ],
)
def test_values_are_those_of_pandas(text):
    expected = eval(f"lambda x: {text}")(X)
    for call in both_ways(text):
        np.testing.assert_allclose(call(), expected)


@pytest.mark.parametrize(
    "text",
    [
        *("(x * S)[0]", "(x * GAPS)[-1]", "x * S + GAPS", "(x * S) @ GAPS", "FRAME * x - S"),
        *("(x * S)[1:] - (x * S)[:-1]", "np.cumsum(x * GAPS)", "(x * S).sort()"),
    ],
)
def test_what_depends_on_labels_is_refused(text):
    for call in both_ways(text):
        with pytest.raises(pullback.Error, match="to_numpy"):
            call()


def test_one_function_tells_arrays_and_labels_apart():
    spread, total = jit(lambda s: s.std()), jit(lambda a, b: np.sum(a * b))
    for argument in (X, S, X, GAPS, X):
        assert spread(argument) == pytest.approx(argument.std())
    assert total(S, S) == 21
    with pytest.raises(pullback.Error, match="align"):
        total(S, S.sort_index())


def test_transforms():
    np.testing.assert_allclose(grad(lambda x: np.sum(x * GAPS))(X), [1, 0, 4])
    np.testing.assert_allclose(grad(lambda s: s.var())(S), S - S.mean())
    for jacobian in (jacrev, jacfwd):
        np.testing.assert_allclose(jacobian(lambda x: x * S)(X), np.diag(S))
        np.testing.assert_allclose(jacobian(lambda s: s * s)(S), np.diag(2 * S))
    np.testing.assert_allclose(vmap(lambda t: (t * S).std())(X), X * S.std())
