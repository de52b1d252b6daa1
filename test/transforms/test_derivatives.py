"""The derivative transforms, alone and composed, against closed forms."""

import gc
import itertools
import math
import weakref
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback
from pullback import grad, hessian, jacfwd, jacrev, jit, jvp, value_and_grad, vjp, vmap
from pullback.compiler import driver as compiler

X = np.array([0.5, -1.0, 2.0])
M = np.arange(6.0).reshape(2, 3) / 4
BOTH_WAYS = pytest.mark.parametrize("compiled", [lambda f: f, jit], ids=["eager", "jit"])


@dataclass
class Line:
    slope: np.ndarray
    offset: float


@BOTH_WAYS
def test_gradients_have_the_structure_and_dtypes_of_their_arguments(compiled):
    def loss(line, count, extra, *, scale):
        y = line.slope * extra["x"] + line.offset
        return scale * np.sum(y) * count, {"y": y, "count": count + 1, "note": "text"}

    f = compiled(value_and_grad(loss, argnums=(0, -1), has_aux=True))
    slope = np.ones(3, "f4")
    (value, aux), (line, extra) = f(Line(slope, 1.0), 2, {"x": X, "unused": M}, scale=0.5)
    assert (value, aux["count"], aux["note"]) == (4.5, 3, "text")
    assert_allclose(aux["y"], X + 1)
    assert_allclose(line.slope, X.astype("f4"), strict=True)
    assert line.offset == 3
    assert_allclose(extra["unused"], 0 * M, strict=True)


def test_without_jit_python_branches_on_values():
    def f(x, data):
        steps = 0
        while np.sum(x * x) < float(data[0]):
            x, steps = 2 * x, steps + 1
        if pullback.fori_loop(0, 2, lambda i, c: c + x[i], 0.0) > 0:
            return x[int(x[0] > 1)] * steps
        return np.sum(x[data > 0]) * np.unique(data).size * math.sqrt(data[2])

    data = np.array([20.0, -1.0, 4.0])
    assert_allclose(grad(f)(X, data), [12, 0, 12])
    assert_allclose(grad(f)(-X, data), [2, 0, 0])
    assert hessian(lambda x: x**3 if x > 0 else x)(2.0) == 12


def test_without_jit_new_data_needs_no_new_compile(monkeypatch):
    def f(t, x):
        return np.sum(captured * x) * t + np.sum(x[:1] * np.array([t]))

    programs, original = set(), compiler.Compilation.executable
    monkeypatch.setattr(
        compiler.Compilation, "executable", lambda p: programs.add(p) or original(p)
    )
    for t in np.linspace(0.11, 0.52, 12):
        captured = X * t
        assert_allclose(grad(f, 1)(t, X), captured * t + [t, 0, 0])
    grad(f, 1)(t, X)  # nor does a call from another line
    assert len(programs) <= 2  # one for the first calls, and one that needs no new trace


def test_nested_derivatives_never_confuse_perturbations():
    def forward(f):
        return lambda x: jvp(f, (x,), (1.0,))[1]

    def all_pairs(x):
        return [
            outer(lambda x, inner=inner: x * inner(lambda y: x + y)(x))(x)
            for outer, inner in itertools.product([grad, forward], repeat=2)
        ]

    assert jit(all_pairs)(3.0) == [1, 1, 1, 1]
    assert_allclose(grad(grad(grad(np.sin)))(0.3), -np.cos(0.3))


def test_auxiliary_results_stay_differentiable_outside():
    inner = grad(lambda x: (x * x, x**3), has_aux=True)
    assert grad(lambda x: sum(inner(x)))(2.0) == 14


@BOTH_WAYS
def test_jacobians_nest_outputs_then_inputs(compiled):
    def f(m, x):
        return {"product": m @ x, "total": np.sum(x * x)}, x

    def both(m, x):
        return [jacobian(f, (0, 1), has_aux=True)(m, x) for jacobian in (jacrev, jacfwd)]

    for blocks, aux in compiled(both)(M, X):
        assert_allclose(blocks["product"][0], np.einsum("ij,k->ijk", np.eye(2), X))
        assert_allclose(blocks["product"][1], M)
        assert_allclose(blocks["total"][0], 0 * M, strict=True)
        assert_allclose(blocks["total"][1], 2 * X, strict=True)
        assert_allclose(aux, X)


def test_hessian_over_a_dynamic_axis():
    f = jit(hessian(lambda x: np.sum(x**3) + np.sum(x) ** 2), dynamic_axes={0: 0})
    for x in (X, X[:2]):
        assert_allclose(f(x), np.diag(6 * x) + 2)


def test_vmap_places_axes_and_composes():
    def mapped(m, x):
        scaled = vmap(
            lambda p, k: (p["a"] * p["b"] * k, p["b"]), ({"a": 1, "b": None},), (-1, None)
        )
        return (
            scaled({"a": m, "b": x[:2]}, k=x),
            vmap(vmap(np.multiply, (None, 0)), (0, None))(x, x),
            vmap(grad(lambda row: np.sum(row * row * x)))(m),
            grad(lambda x: np.sum(vmap(lambda row: row @ x)(m)))(x),
            vmap(lambda: x[0], axis_size=2)(),
            vmap(lambda v: pullback.while_loop(lambda c: c * c < 9, lambda c: 2 * c, v))(x),
        )

    (product, shared), *rest = jit(mapped)(M, X)
    assert_allclose(product, M * X[:2, None] * X)
    assert_allclose(shared, X[:2])
    expected = [np.outer(X, X), 2 * M * X, M.sum(0), [0.5, 0.5], [4, -4, 4]]
    for got, wanted in zip(rest, expected, strict=True):
        assert_allclose(got, wanted)
    assert_allclose(vmap(np.sum)(M), M.sum(1))


def test_the_function_from_vjp_can_be_called_again_and_transformed():
    x = X.copy()
    value, pull, aux = vjp(lambda m, x: ({"y": np.exp(m @ x), "n": 3}, x[0]), M, x, has_aux=True)
    x[:] = 0  # the residuals are its own
    y = np.exp(M @ X)
    assert_allclose(value["y"], y)
    assert aux == 0.5
    assert_allclose(pull()[1], y @ M)
    assert_allclose(pull({"n": 0, "y": np.array([2.0, 0.0])})[1], 2 * y[0] * M[0])
    assert_allclose(vmap(lambda row: pull({"y": row, "n": 0})[1])(np.eye(2)), y[:, None] * M)
    assert_allclose(jit(lambda x: vjp(np.sin, x)[1]()[0])(X), np.cos(X))
    for cotangent, error, message in [
        (y, TypeError, "must be nested as"),
        ({"y": X, "n": 0}, ValueError, r"cotangent\['y'\] must be float64\[2\], got float64\[3\]"),
        ({"y": y.astype("f4"), "n": 0}, TypeError, "got float32"),
    ]:
        with pytest.raises(error, match=message):
            pull(cotangent)


def test_the_function_from_vjp_passes_into_and_out_of_jit():
    forward = jit(lambda x: vjp(lambda x: np.sin(x) * x, x))
    backward = jit(lambda pull, seed: pull(seed)[0])
    for x in (X, 2 * X):
        slope = np.sin(x) + x * np.cos(x)
        assert_allclose(forward(x)[1](X)[0], slope * X)
        assert_allclose(backward(forward(x)[1], X), slope * X)
    assert_allclose(backward(vjp(np.exp, X)[1], X), np.exp(X) * X)
    assert_allclose(vjp(lambda x: (x * x, x > 0), X)[1]((X, None))[0], 2 * X * X)


def test_a_python_integer_for_a_result_is_a_constant():
    assert [grad(lambda x: max(x, 0))(x) for x in (-1.0, 1.0)] == [0, 1]


def test_an_argument_that_is_overwritten_under_another_name_is_read_first():
    state = np.ones(3)

    def f(x, weights):
        value = x @ weights
        state[:] += 1
        return value

    np.testing.assert_array_equal(grad(f)(X, state), [1, 1, 1])
    np.testing.assert_array_equal(vjp(f, X, state)[1]()[0], [2, 2, 2])
    np.testing.assert_array_equal(state, [3, 3, 3])


def test_without_jit_any_method_works_on_what_is_not_differentiated():
    assert_allclose(grad(lambda x, data: x @ np.frombuffer(data.tobytes()))(X, 2 * X), 2 * X)


def test_dropping_the_function_from_vjp_frees_its_residuals():
    gc.disable()
    try:
        pull = vjp(lambda x: np.sum(np.tanh(M @ x) ** 2), X)[1]
        residuals = [weakref.ref(x) for x in pull._held if isinstance(x, np.ndarray)]
        del pull
        assert residuals
        assert all(residual() is None for residual in residuals)
    finally:
        gc.enable()


def test_loops_and_branches_differentiate_in_both_modes_to_second_order():
    def f(x, steps):
        def update(i, a):
            a[i] = np.sin(a[i - 1]) * a[i]
            return a

        a = pullback.fori_loop(1, steps, update, x)
        carry, ys = pullback.scan(lambda c, v: (np.tanh(c + v), c * x), 0, a, reverse=True)
        grown = pullback.while_loop(lambda c: c < 9, lambda c: c * (1 + x[2]), x[0])
        return pullback.cond(carry > 0, lambda: grown * carry, lambda: grown) + np.sum(ys)

    pullback.check_grads(jit(f), (X, np.array(3)), order=2)


def test_checkpoints_leave_gradients_alone():
    def f(x, wrap, flag):
        step = wrap(lambda c, k: np.sin(c * x) + k)
        c = pullback.fori_loop(0, 11, lambda i, c: step(c, 0.1), x, checkpoint=flag)
        return np.sum(pullback.scan(lambda c, v: (np.cos(c * v), c), c, M, checkpoint=flag)[1])

    saving = jit(grad(lambda x: f(x, pullback.checkpoint, True)))
    assert saving.lower(X).ir("input").count("ad.checkpoint") == 3
    assert_allclose(saving(X), grad(f)(X, lambda step: step, False))


def test_a_loaded_function_is_transformed_like_any_other():
    text = """
    func.func private @square(%x: tensor<?xf64>) -> tensor<?xf64> {
      %y = arith.OP %x, %x : tensor<?xf64>
      return %y : tensor<?xf64>
    }
    func.func @f(%x: tensor<?xf64>, %i: index) -> (tensor<f64>, index) {
      %y = call @square(%x) : (tensor<?xf64>) -> tensor<?xf64>
      %e = tensor.extract %y[%i] : tensor<?xf64>
      %t = tensor.from_elements %e : tensor<f64>
      return %t, %i : tensor<f64>, index
    }"""
    square, double = (pullback.parse(text.replace("OP", op))["f"] for op in ("mulf", "addf"))
    assert_allclose(grad(square, has_aux=True)(X, 2)[0], [0, 0, 4])
    both = jit(vmap(grad(lambda x: square(x, 0)[0] + square(x, 1)[0] * double(x, 2)[1])))
    assert_allclose(both(M), M * [2, 4, 0])
    with pytest.raises(TypeError, match=r"argument 0 of @f must be float64\[\?\], got float32"):
        jit(square)(X.astype("f4"), 0)


def test_check_grads_finds_a_wrong_derivative_in_either_mode():
    def halved(x):
        return x * pullback.stop_gradient(x)

    for mode in ("fwd", "rev"):
        with pytest.raises(AssertionError, match=f"derivative by {mode}"):
            pullback.check_grads(halved, (X,), modes=[mode])
    pullback.check_grads(np.tanh, (X.astype("f4"),))
    pullback.check_grads(np.tanh, (X.astype("f2"),))
    with pytest.raises(AssertionError, match="derivative by"):
        pullback.check_grads(halved, (X.astype("f2"),))
    with pytest.raises(AssertionError, match="derivative by"):
        pullback.check_grads(np.tanh, (X,), eps=0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: grad(np.sin)(X), r"one float scalar, but sin returns float64\[3\]"),
        (lambda: grad(lambda x: (x, x))(1.0), "has_aux=True"),
        (lambda: grad(lambda x: x > 0)(1.0), "returns bool"),
        (lambda: grad(np.sin, has_aux=True)(1.0), "must return a pair"),
        (lambda: grad(np.sin)(1), "argument 0, which has dtype int64"),
        (lambda: grad(lambda p: p["w"])({"w": 1.0, "n": 2}), r"argument 0\['n'\]"),
        (lambda: grad(np.sin)(1j), "return its real part"),
        (lambda: grad(lambda x: x, argnums=1)(1.0), "names argument 1"),
        (lambda: grad(lambda x: x, argnums=(0, -1))(1.0), "twice"),
        (lambda: grad(lambda x: x, argnums="x"), "must be an integer"),
        (lambda: grad(lambda x: np.roots(x)[0].real)(X), "cannot be traced"),
        (lambda: jvp(np.sin, X, X), "as tuples"),
        (lambda: jvp(np.sin, (X,), (M,)), r"must be float64\[3\]"),
        (lambda: jacrev(lambda x: x > 0)(X), "has no Jacobian"),
        (lambda: vmap(np.add)(X, M), r"vmap maps must be equal, got \(3, 2\)"),
        (lambda: vmap(np.add, (0,))(X, X), "in_axes must follow"),
        (lambda: vmap(np.sin)(1.0), "array of rank 0"),
        (lambda: vmap(np.sin, None)(X), "axis_size"),
        (lambda: vmap(np.sin, out_axes=None)(X), "depends on a mapped argument"),
    ],
)
def test_misuse_is_refused_at_the_users_line(call, message):
    with pytest.raises(pullback.Error, match=message) as caught:
        call()
    assert caught.value.place.file == __file__


def test_an_argument_that_is_not_differentiated_keeps_its_attributes():
    line = Line(X, 0.0)
    line.doubled = 2 * X
    assert_allclose(grad(lambda x, line: x @ line.doubled)(X, line), 2 * X)


def test_the_result_of_an_inner_jit_is_a_new_array():
    def f(x):
        y = jit(lambda x: x)(x)
        y[0] = 0
        return np.sum(x + y)

    assert_allclose(grad(f)(X), [1, 2, 2])
