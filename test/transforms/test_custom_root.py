"""`custom_root`: derivatives come from the equation, whatever solves it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pullback import check_grads, custom_root, grad, jacfwd, jit, vmap

pytestmark = pytest.mark.usefixtures("plain_pipeline")


def newton(f, x):
    while abs(f(x)) > 1e-14:
        x = x - f(x) * 1e-6 / (f(x + 1e-6) - f(x))
    return x


def cube_root(a, *options):
    return custom_root(lambda x: x**3 - a, 1.0, newton, *options)


@pytest.mark.parametrize("options", [(), (lambda g, y: y / g(1.0),)])
def test_every_order_even_from_the_solution(options):
    derivative, expected = (lambda a: cube_root(a, *options)), 1.0
    for order, transform in enumerate([grad, jacfwd, grad]):
        derivative, expected = transform(derivative), expected * (1 / 3 - order)
        assert jit(derivative)(1.0) == pytest.approx(expected)


def test_lanes_and_plain_calls():
    a = np.array([1.0, 8.0])
    assert_allclose(vmap(grad(cube_root))(a), a ** (-2 / 3) / 3)
    assert cube_root(8.0) == pytest.approx(2)


MATRIX = np.array([[2.0, 1.0], [0.0, 3.0]])


def linear(b, tangent_solve=None):
    def f(x):
        return {"u": MATRIX @ x["u"] - b * x["v"], "v": x["v"] - b[0]}

    def solve(_, guess):
        return {"u": np.linalg.solve(MATRIX, b * b[0]), "v": b[0]}, "done"

    root, note = custom_root(f, None, solve, tangent_solve, has_aux=True)
    assert note == "done"
    return root


def test_nested_unknowns_and_auxiliary_data():
    check_grads(linear, (np.array([0.5, 2.0]),), order=2)


def test_a_tangent_solve_that_ignores_its_function_is_caught():
    def ignoring(_, y):
        return {"u": np.linalg.solve(MATRIX, y["u"]), "v": y["v"]}

    with pytest.raises(ValueError, match="g is the transpose"):
        grad(lambda b: linear(b, ignoring)["u"][0])(np.ones(2))
