"""Custom functions. Their rules are wrong on purpose where that shows that they are used."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import pullback
from pullback import Function, grad, jit, jvp, vmap

X = np.array([0.5, -1.0, 2.0])


class Scaled(Function):
    """`x * y`, whose rules are off by the factor `options["gain"]`."""

    @staticmethod
    def forward(ctx, x, options, y):
        assert not pullback.is_grad_enabled()
        assert not pullback.is_forward_grad_enabled()
        ctx.save_for_backward(x, y)
        ctx.gain = options["gain"]
        options["needs"] = ctx.needs_input_grad
        return x * y, x > 0

    @staticmethod
    def backward(ctx, cotangent, _):
        x, y = ctx.saved_tensors
        return ctx.gain * cotangent * y, None, cotangent * x if ctx.needs_input_grad[2] else None

    @staticmethod
    def jvp(ctx, dx, _, dy):
        x, y = ctx.saved_tensors
        return 2 * ctx.gain * dx * y + x * dy, None


class Exp(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.result = np.exp(x)
        return ctx.result

    @staticmethod
    def backward(ctx, cotangent):
        return 2 * cotangent * ctx.result


def custom(backward, forward=lambda ctx, x: x * x):
    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Custom", (Function,), members).apply


swapped = custom(lambda ctx, d: (d, None), lambda ctx, name, x: x)


def test_rules_replace_derivatives_under_every_transform():
    options = {"gain": 10}

    def f(x, y):
        return np.sum(Scaled.apply(x, options, y)[0])

    @jit
    def everything(x, y):
        return (
            grad(f, (0, 1))(x, y),
            jvp(lambda x: f(x, y), (x,), (x,))[1],
            vmap(grad(f))(x, y),
            grad(lambda x: np.sum(vmap(f)(x, y)))(x),
            grad(lambda x: pullback.fori_loop(0, 2, lambda i, c: c + f(x[i], y[i]), 0.0))(x),
            grad(lambda y: np.sum(grad(f)(x, y)))(y),
        )

    (dx, dy), tangent, *rest = everything(X, 3 * X)
    assert_allclose([dx, dy], [30 * X, X])
    assert_allclose(tangent, 60 * X @ X)
    assert_allclose(rest, [30 * X, 30 * X, 30 * X * [1, 1, 0], [10] * 3])
    assert_allclose(grad(f)(X, X), 10 * X)
    assert options["needs"] == (True, False, False)
    assert f(X, X) == X @ X


def test_a_saved_output_stays_differentiable():
    assert_allclose(grad(grad(Exp.apply))(0.3), 4 * np.exp(0.3))


def test_a_rule_may_apply_its_own_function():
    def backward(ctx, cotangent):
        return cotangent * 3 * exp(*ctx.saved_tensors)

    exp = custom(backward, lambda ctx, x: ctx.save_for_backward(x) or np.exp(x))
    assert_allclose(grad(grad(grad(exp)))(0.0), 27)


def test_rules_may_capture_arrays():
    @jit
    def f(x, gain):
        big = np.arange(100.0)
        scaled = custom(lambda ctx, d: np.sum(d * big) * gain, lambda ctx, x: x * big * gain)
        return grad(lambda x: np.sum(scaled(x)))(x)

    assert f(1.0, 2.0) == 9900


def test_a_second_derivative_through_another_saved_value_is_an_error():
    sin = custom(
        lambda ctx, d: d * ctx.saved_tensors[0],
        lambda ctx, x: ctx.save_for_backward(np.cos(x)) or np.sin(x),
    )
    assert_allclose(grad(sin)(0.3), np.cos(0.3))
    with pytest.raises(pullback.Error, match="saved"):
        grad(grad(sin))(0.3)


def test_without_jit_a_function_may_wrap_code_that_cannot_be_traced():
    def forward(ctx, x):
        ctx.slope = -special.j1(x)
        ctx.save_for_backward(x)
        return special.j0(x)

    bessel = custom(lambda ctx, d: d * ctx.slope if ctx.saved_tensors[0] > 0 else None, forward)
    assert_allclose([grad(bessel)(0.3), grad(bessel)(-0.3)], [-special.j1(0.3), 0])


def test_a_saved_value_cannot_hide_from_a_second_derivative_as_a_number():
    def forward(ctx, x):
        ctx.slope = float(np.cos(x))
        return np.sin(x)

    sin = custom(lambda ctx, d: d * ctx.slope, forward)
    assert_allclose(grad(sin)(0.3), np.cos(0.3))
    with pytest.raises(pullback.Error, match="needs a value that the custom function"):
        grad(grad(sin))(0.3)


@pytest.mark.parametrize("read", [lambda x: x, pullback.stop_gradient])
def test_once_differentiable_refuses_a_second_derivative(read):
    backward = pullback.once_differentiable(lambda ctx, d: d * 2 * read(ctx.saved_tensors[0]))
    square = custom(backward, lambda ctx, x: ctx.save_for_backward(x) or x * x)
    assert grad(square)(3.0) == 6
    np.testing.assert_array_equal(pullback.vmap(grad(square))(X), 2 * X)
    with pytest.raises(pullback.Error, match="once"):
        grad(grad(square))(3.0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jvp(Exp.apply, (X,), (X,)), "jvp"),
        (lambda: grad(custom(Function.backward))(1.0), "backward"),
        (lambda: grad(custom(lambda ctx, d: (d, d)))(1.0), r"must return 1 value\(s\)"),
        (lambda: grad(lambda x: swapped("text", x))(1.0), "must be None, since that is a str"),
        (lambda: grad(custom(lambda ctx, d: d * X))(1.0), r"must be float64\[\], got float64\[3\]"),
        (lambda: grad(custom(lambda ctx, d: d.astype("f4")))(1.0), "got float32"),
        (lambda: grad(lambda x: custom(None, lambda ctx, y: x * y)(x))(1.0), "would be lost"),
        (lambda: grad(lambda x: custom(None, lambda ctx, ys: ys[0])([x]))(1.0), "would be lost"),
    ],
)
def test_misuse_is_refused_at_the_users_line(call, message):
    with pytest.raises(pullback.Error, match=message) as caught:
        call()
    assert caught.value.place.file == __file__
