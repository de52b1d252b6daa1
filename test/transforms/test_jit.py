"""What `jit` compiles in, what it reads at each call, and when it compiles again."""

import array
import collections
import dataclasses
import itertools
import warnings
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import pullback

jit = partial(pullback.jit, strict=True)

X = np.arange(6.0).reshape(2, 3)
Pair = namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Layer:
    weight: np.ndarray
    bias: float
    power: int = dataclasses.field(default=1, metadata={"static": True})


def test_python_numbers_are_run_time_values(traces):
    f = jit(lambda x, scale, count, flag: np.where(flag, x * scale, count))
    np.testing.assert_array_equal(f(X, 2.0, 3, True), 2 * X)
    np.testing.assert_array_equal(f(X, 5.0, 4, False), np.full((2, 3), 4.0))
    assert len(traces) == 1


def test_a_new_shape_or_dtype_compiles_and_a_new_layout_does_not(traces):
    f = jit(lambda x: x + x)
    for x in (X, np.asfortranarray(X), X[::-1], X.astype("f4"), X.T, X):
        np.testing.assert_array_equal(f(x), x + x, strict=True)
    assert len(traces) == 3


def test_static_arguments_go_by_position_or_name_and_by_type(traces):
    f = jit(lambda x, n, *, op="add": getattr(np, op)(x, n), static_argnums=1)
    ints = np.arange(3)
    assert f(ints, 1).dtype == np.int64
    assert f(ints, 1.0).dtype == np.float64
    np.testing.assert_array_equal(f(ints, n=2, op="multiply"), [0, 2, 4])
    np.testing.assert_array_equal(f(ints, 1), [1, 2, 3])
    assert len(traces) == 3
    np.testing.assert_array_equal(jit(static_argnames="n")(lambda x, n: x[:n])(ints, 2), [0, 1])


def test_nested_arguments_and_results_keep_their_structure():
    def f(layer, extra):
        a, b = extra.values()
        return {"z": Layer(layer.weight**layer.power, layer.bias), "a": Pair(a - b, [None, "text"])}

    compiled = jit(f)
    got = compiled(Layer(X, 0.5, 2), {"y": 5, "x": 1})
    assert list(got) == ["z", "a"]
    assert got["a"] == Pair(4, [None, "text"])
    np.testing.assert_array_equal(got["z"].weight, X**2)
    np.testing.assert_array_equal(compiled(Layer(X, 0.5, 3), {"y": 5, "x": 1})["z"].weight, X**3)
    assert compiled(Layer(X, 0.5, 2), {"x": 1, "y": 5})["a"].first == -4


def test_results_share_no_memory():
    constant = np.arange(100.0)
    f = jit(lambda x: (x, x, constant))
    first = f(X)
    first[0][:] = first[2][:] = -1
    np.testing.assert_array_equal(first[1], np.arange(6).reshape(2, 3))
    np.testing.assert_array_equal(f(X)[2], np.arange(100))


def test_dynamic_axes_serve_every_size(traces):
    def loss(w, batch):
        return np.sum((batch["x"] @ w - batch["y"]) ** 2) / batch["x"].shape[0]

    f = jit(pullback.value_and_grad(loss), dynamic_axes={"batch": 0})
    w = np.ones(3)
    for n in (1, 2, 7):
        batch = {"x": np.arange(3.0 * n).reshape(n, 3), "y": np.ones(n)}
        value, gradient = f(w, batch)
        np.testing.assert_allclose(value, loss(w, batch))
        np.testing.assert_allclose(gradient, 2 * (batch["x"] @ w - 1) @ batch["x"] / n)
    assert len(traces) == 1
    with pytest.raises(ValueError, match="broadcast"):
        f(w, {"x": X, "y": np.ones(3)})


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        (lambda n: {"x": np.zeros(n)}, "'batch['x']' changed from float64[7] to float64[8]; name"),
        (lambda n: np.zeros(n, "fd"[n % 2]), "from float64[7] to float32[8]; pass one dtype"),
        (lambda n: [1.0] * n, "'batch' changed its nesting"),
        (str, "'batch' changed from '7' to '8'"),
    ],
)
def test_repeated_compiles_warn_once_and_name_the_argument(argument, cause):
    f = jit(lambda w, batch: w)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for n in range(1, 12):
            f(1.0, argument(n))
    [warning] = caught
    assert cause in str(warning.message)
    assert warning.filename == __file__


def test_a_transform_of_a_jitted_function_is_jitted_with_its_options(traces):
    f = jit(lambda x, n: np.sum(x[:n] ** 3), static_argnums=1, dynamic_axes={0: 0})
    second, lanes = pullback.hessian(f), pullback.vmap(f, (0, None))
    for x in (X[1], X[1, :2]):
        np.testing.assert_allclose(second(x, 1).diagonal()[:2], [18, 0])
        np.testing.assert_allclose(lanes(X, 2), [1, 91])
    assert len(traces) == 2


def test_calls_that_alternate_never_take_each_others_program():
    f = jit(lambda a, b=1, c=1: (a - b) * c)
    calls = [
        ((X, 2), {}),
        ((X, 2.5), {}),
        ((X,), {"c": 2}),
        ((X,), {"b": 2}),
        ((X,), {"c": 2, "b": 3}),
        ((X.astype("f4"), 2.5), {}),
        ((X.astype("f4"), np.float64(2.5)), {}),
    ]
    for args, kwargs in calls * 2:
        for _ in range(10):  # until it takes the native path
            got = f(*args, **kwargs)
            np.testing.assert_array_equal(got, f.__wrapped__(*args, **kwargs), strict=True)


def test_static_arguments_that_alternate_never_take_each_others_program():
    f = jit(lambda n, a, op="add", b=1: getattr(np, op)(a["x"], n) * b, static_argnums=0)
    tree = {"x": np.array([True, False])}
    calls = [(1, tree), (True, tree), (2, tree), (2, tree, "multiply"), (2, tree, "add", 3)]
    for args in calls * 2:
        for _ in range(10):
            np.testing.assert_array_equal(f(*args), f.__wrapped__(*args), strict=True)


def test_nestings_that_alternate_never_take_each_others_program():
    pair = collections.namedtuple("pair", "a b")

    def f(tree, extra=None):
        first, second = tree.values() if isinstance(tree, dict) else tree
        shift = len(type(tree).__name__) + (0 if extra is None else sum(extra))
        return first - 2 * (0 if second is None else second) + shift

    x, y, compiled = np.ones(2), np.arange(2.0), jit(f)
    nestings = [[x, y], (x, y), pair(x, y), (x, None), {"a": x, "b": y}, {"b": y, "a": x}]
    nestings.append(collections.OrderedDict(b=y, a=x))
    for tree, extra in itertools.product(nestings * 2, [{}, {"extra": [x]}, {"extra": [x, y]}]):
        for _ in range(10):
            np.testing.assert_array_equal(compiled(tree, **extra), f(tree, **extra))


def test_static_fields_and_other_attributes_of_a_dataclass_never_go_stale():
    @dataclasses.dataclass
    class Model:
        weight: np.ndarray
        gain: int = dataclasses.field(default=1, metadata={"static": True})
        sign = 1

    f, model = jit(lambda m: m.weight * m.gain * m.sign), Model(np.arange(2))
    assert (f(model).dtype, f(Model(model.weight, 1.0)).dtype) == (int, float)
    model.sign = -1
    assert f(model)[1] == -1
    model.sign = model.weight * 0.5
    with pytest.raises(TypeError, match="'sign' of a Model is not a field"):
        f(model)
    Model.__hash__ = object.__hash__
    assert jit(lambda m: m.sign[1], static_argnums=0)(model) == 0.5
    with pytest.raises(TypeError, match="'gain' is static, so it must be hashable"):
        f(Model(X, [1]))


def test_anything_with_a_buffer_is_an_array():
    np.testing.assert_array_equal(jit(np.negative)(array.array("d", [1, 2])), [-1, -2])
    np.testing.assert_array_equal(pullback.grad(np.sum)(memoryview(X)), np.ones((2, 3)))


def test_a_jitted_function_returns_numpy_scalars_inside_another_too():
    double = jit(lambda a: 2 * a)
    assert jit(lambda x: x * double(1.0))(X.astype("f4")).dtype == double(1.0).dtype == float


def test_a_jitted_method_and_threads():
    @dataclasses.dataclass
    class Model:
        scale: float

        @jit
        def apply(self, x):
            return self.scale * x

    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda k: Model(float(k)).apply(X), range(8)))
    np.testing.assert_array_equal(got, np.arange(8)[:, None, None] * X)


def test_the_ir_of_each_stage_parses_again():
    lowered = jit(pullback.grad(lambda x: np.sum(np.sin(x)))).lower(X)
    assert "ad.vjp" in lowered.ir("input")
    assert "ad." not in lowered.ir("lower")
    for stage in ("input", "lower"):
        again = pullback.parse(lowered.ir(stage))[lowered.__name__]
        np.testing.assert_allclose(again(X), np.cos(X))


def test_a_lowered_function_holds_what_was_captured():
    table, weight = np.arange(100.0), pullback.Parameter(2.0)
    lowered = jit(lambda x: (x * weight + table)[table > 97]).lower(1.0)
    weight.value = 5.0
    again = pullback.parse(lowered.ir())[lowered.__name__]
    np.testing.assert_array_equal([lowered(3.0), again(3.0)], [[104, 105]] * 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jit(lambda x, n: x, static_argnums=1)(X, [1]), "must be hashable"),
        (lambda: jit(lambda x: x, static_argnums=1), "has no argument 1"),
        (lambda: jit(lambda x: x, dynamic_axes={"y": 0}), "has no argument 'y'"),
        (lambda: jit(lambda x: x, dynamic_axes={0: 2})(X), "axis 2 of argument 'x'"),
        (lambda: jit(lambda x: object())(X), "holds a object"),
        (lambda: jit(lambda x: x)(np.array(["a"])), "dtype <U1"),
        (lambda: jit(lambda x: x)(X.view(np.matrix)), "a matrix cannot be traced"),
        (lambda: jit(np.sin, dynamic_axes=0), "maps arguments to axes"),
        (lambda: jit(3), "takes a function"),
    ],
)
def test_misuse_is_refused_at_the_users_line(call, message):
    with pytest.raises(pullback.Error, match=message) as caught:
        call()
    assert caught.value.place.file == __file__
