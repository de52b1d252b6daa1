"""What a function reads from outside, writes, draws, prints and raises, at every call."""

import logging
import math
import random
import types
import warnings

import numpy as np
import pytest

import pullback

pytestmark = pytest.mark.usefixtures("plain_pipeline")
X = np.array([0.5, 1.5, 2.0])
RATE = 1.0


def value_of(transformed):
    return lambda *args: transformed(*args)[0]


@pytest.fixture(params=["jit", "grad", "jit of grad", "vjp"])
def wrap(request):
    return {
        "jit": lambda f: pullback.jit(f, strict=True),
        "grad": lambda f: value_of(pullback.value_and_grad(f)),
        "jit of grad": lambda f: value_of(pullback.jit(pullback.value_and_grad(f), strict=True)),
        "vjp": lambda f: lambda x, *rest: pullback.vjp(lambda x: f(x, *rest), x)[0],
    }[request.param]


def as_in_python(story):
    def test(wrap):
        np.testing.assert_allclose(np.hstack(story(wrap)), np.hstack(story(lambda f: f)))

    return test


@as_in_python
def test_globals_attributes_arrays_and_helpers_change(wrap):
    global RATE
    model = types.SimpleNamespace(layers=[np.eye(3)], options={"power": 2})
    data, activation, RATE = np.ones(100), np.tanh, 1.0

    def loss(x):
        for layer in model.layers:
            x = activation(layer @ x)
        return RATE * np.sum(x ** model.options["power"]) + data.max()

    seen = [(f := wrap(loss))(X)]
    for RATE in (2.0, 3.0):  # noqa: B007
        seen.append(f(X))
    data[7], model.options["power"] = 5, 3
    seen.append(f(X))
    model.layers.append(2 * np.eye(3))
    seen.append(f(X))
    activation = np.square
    return [*seen, f(X)]


@as_in_python
def test_writes_happen(wrap):
    work, history, calls = np.zeros(3), [], 0

    def loss(x, state):
        nonlocal calls
        calls += 1
        work[:] = work / 2 + x
        x[0] *= 2
        state["last"] = x[1:] * calls
        history.append(x.sum())
        return history[-1] + work[0]

    f, x, state = wrap(loss), X.copy(), {"last": np.zeros(2)}
    return [*(f(x, state) for _ in range(4)), x, work, history, calls, state["last"]]


@as_in_python
def test_draws_are_fresh_and_from_the_same_stream(wrap):
    rng = np.random.default_rng(0)
    np.random.seed(1)
    random.seed(2)

    def loss(x):
        own, total = np.random.default_rng(3), 0.0
        for _ in range(20):
            total += rng.normal(x, 0.1).sum() * own.random() + x[np.random.randint(3)]
        return total + random.gauss(x[0], 2) + rng.permutation(x)[0]

    f = wrap(loss)
    return [f(X), f(X), rng.random(), np.random.rand(), random.random()]


def test_a_generator_without_a_seed_differs_at_each_call(wrap):
    f = wrap(lambda x: x * np.random.default_rng().random())
    assert f(1.0) != f(1.0)


def test_a_draw_has_the_derivative_of_its_parameters_or_refuses():
    rng = np.random.default_rng(0)
    noise = np.random.default_rng(0).standard_normal()
    assert pullback.grad(lambda p: rng.normal(p[0], p[1]))(X) == pytest.approx([1, noise, 0])
    with pytest.raises(pullback.Error, match="`beta` has no derivative"):
        pullback.grad(lambda a: rng.beta(a, 2.0))(1.0)


def test_output_shows_values(wrap, capsys, caplog):
    def loss(x):
        for i in range(9):
            if i % 4 == 0:
                print(f"{i}: {x[i % 3]:.1f}", x[:2], "%d" % i, sep="|")  # noqa: UP031
        logging.getLogger("user").warning("sum %.1f", x.sum())
        return x.sum()

    f = wrap(loss)
    f(X), f(2 * X)
    found = capsys.readouterr().out, [(r.getMessage(), r.lineno) for r in caplog.records]
    caplog.clear()
    loss(X), loss(2 * X)
    assert found == (capsys.readouterr().out, [(r.getMessage(), r.lineno) for r in caplog.records])


def test_a_raise_follows_the_effects_before_it_and_repeats_none(wrap, capsys):
    log, rng = [], np.random.default_rng(0)

    def loss(x):
        print("start")
        log.append(rng.random())
        if x.min() < 0:
            raise KeyError(f"negative: {x.min()}")
        return math.log(x[0])

    f = wrap(loss)
    assert f(X) == math.log(0.5)
    with pytest.raises(KeyError, match=r"negative: -2\.0"):
        f(-X)
    with pytest.raises(ValueError, match=r"math domain|positive"):
        f(0 * X)
    assert (capsys.readouterr().out, log) == ("start\n" * 3, [*np.random.default_rng(0).random(3)])


def test_an_except_clause_sees_errors_of_compiled_code():
    def loss(x):
        try:
            return np.linalg.cholesky(np.diag(x)).sum()
        except np.linalg.LinAlgError:
            return x.sum()

    compiled = pullback.jit(pullback.value_and_grad(loss))
    assert compiled(X)[0] == pytest.approx(loss(X))
    with warnings.catch_warnings(action="ignore"):
        assert compiled(-X)[1].tolist() == [1, 1, 1]


def test_a_number_that_keeps_changing_is_passed_in(traces):
    scale = 0.1
    f = pullback.jit(lambda x: x * scale)
    for scale in np.linspace(1, 2, 9).tolist():
        assert f(2.0) == 2 * scale
    assert len(traces) == 2


def test_one_array_under_two_names_is_right_or_refused():
    def f(a, b):
        a[0] = 7
        return b[0]

    compiled, same = pullback.jit(f), X.copy()
    assert compiled(X.copy(), X) == 0.5
    with pytest.warns(match="shares memory"):
        assert compiled(same, same) == 7


def test_a_hook_gets_the_real_objects_and_arrays():
    seen = []

    def loss(x):
        log, gain = seen, np.full(3, 2.0)
        return pullback.hook(x, lambda d: log.append(d * gain)).sum()

    pullback.jit(pullback.grad(loss))(X)
    assert np.array(seen).tolist() == [[2, 2, 2]]


def test_lower_takes_a_snapshot():
    data = X.copy()
    lowered = pullback.jit(lambda x: x @ data).lower(X)
    data[:] = 0
    assert lowered(X) == X @ X
