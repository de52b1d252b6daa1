"""Gradient modes: their flags, and what they do to derivatives."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pullback
from pullback import enable_grad, grad, inference_mode, jit, jvp, no_grad, set_forward_grad_enabled

MODES = {
    "none": (contextlib.nullcontext, (27, 27)),
    "no_grad": (no_grad, (9, 27)),
    "grad off": (lambda: pullback.set_grad_enabled(False), (9, 27)),
    "forward off": (lambda: set_forward_grad_enabled(False), (27, 9)),
    "inference": (inference_mode, (9, 9)),
}


def flags():
    return (
        pullback.is_grad_enabled(),
        pullback.is_forward_grad_enabled(),
        pullback.is_inference_mode_enabled(),
    )


def test_modes_nest_and_restore_on_an_exception():
    with inference_mode():
        assert flags() == (False, False, True)
        with inference_mode(False), no_grad():
            assert flags() == (False, True, False)
            with pytest.raises(KeyError), enable_grad(), set_forward_grad_enabled(False):
                assert flags() == (True, False, False)
                raise KeyError
            assert flags() == (False, True, False)
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(flags).result() == (True, True, False)
    assert flags() == (True, True, False)


def test_modes_decorate_functions_and_generators():
    assert no_grad()(flags)() == no_grad(flags)() == (False, True, False)
    assert inference_mode(flags)() == (False, False, True)
    assert no_grad(flags).__name__ == "flags"

    @no_grad()
    def steps():
        yield flags()[0], (yield flags()[0])

    running = steps()
    assert (next(running), flags()[0], running.send(7)) == (False, True, (False, 7))


def test_each_mode_stops_its_own_derivatives_wherever_it_is():
    jitted = jit(lambda x: x * x)
    with no_grad():
        jitted(3.0)

    def both(square, mode, x):
        def cube(x):
            with mode():
                y = square(x)
            return y * x

        def looped(x):
            return pullback.fori_loop(0, 1, lambda i, c: cube(c), x)

        def mapped(x):
            return pullback.vmap(cube)(x * np.ones(2))[1]

        return [(grad(f)(x), jvp(f, (x,), (1.0,))[1]) for f in (cube, looped, mapped)]

    @jit
    def everything(x):
        return {
            name: both(np.square, mode, x) + both(jitted, mode, x)
            for name, (mode, _) in MODES.items()
        }

    assert everything(3.0) == {name: [expected] * 6 for name, (_, expected) in MODES.items()}


def test_grad_inside_no_grad_differentiates_and_is_a_constant_outside():
    def f(x):
        with no_grad():
            slope = grad(lambda y: y**3)(x)
        return slope * x

    assert f(2.0) == 24
    assert grad(f)(2.0) == 12
    with inference_mode():
        assert jvp(np.square, (3.0,), (1.0,)) == (9, 6)


def test_no_grad_stops_copies_views_and_written_values_alone():
    def f(x):
        y = x * 1
        with no_grad():
            copied, view = x.copy(), y[:2]
            y[0] = x[1]
        return np.sum(copied) + np.sum(view) + 10 * np.sum(y)

    np.testing.assert_array_equal(grad(f)(np.ones(3)), [0, 10, 10])


def test_a_jitted_function_sees_the_mode_of_each_call():
    f = jit(lambda x: x + pullback.is_grad_enabled())
    x = np.zeros(1)
    assert (f(x), no_grad(f)(x), f(x)) == (1, 0, 1)


def test_a_bare_switch_warns_that_it_does_nothing():
    with pytest.warns(UserWarning, match="only in `with`"):
        pullback.set_grad_enabled(False)
    assert pullback.is_grad_enabled()


def test_cotangents_stop_at_tangents_too_so_the_modes_commute():
    def cube(x):
        return no_grad(np.square)(x) * x

    def forward(f):
        return lambda x: jvp(f, (x,), (1.0,))[1]

    assert jit(lambda x: (grad(forward(cube))(x), forward(grad(cube))(x)))(3.0) == (6, 6)


def test_the_ir_of_a_jitted_function_keeps_its_stops():
    def f(x):
        with no_grad():
            square = x * x
        return square * x + 100 * pullback.stop_gradient(x)

    lowered = jit(f).lower(3.0)
    assert (grad(lowered)(3.0), jvp(lowered, (3.0,), (1.0,))[1]) == (9, 27)


def test_a_stopped_or_hooked_array_is_a_copy_whether_traced_or_not():
    def f(x):
        y = x.copy()
        kept = pullback.stop_gradient(y), pullback.hook(y, print)
        y[0] = 7
        return kept

    np.testing.assert_array_equal([f(np.ones(2)), jit(f)(np.ones(2))], np.ones((2, 2, 2)))
