"""Transformed functions pickle, keep their names, and plug into SciPy as they are."""

import inspect
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, optimize

import pullback
from pullback import grad, hessian, jacfwd, jit, value_and_grad, vmap

TRANSFORMS = [
    jit,
    grad,
    value_and_grad,
    vmap,
    jacfwd,
    pullback.jacrev,
    hessian,
    pullback.checkpoint,
]


def rosenbrock(x, steepness=100.0):
    """A curved valley."""
    return np.sum(steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@jit
@grad
def decorated(x):
    return x**3


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms_keep_the_name_docstring_and_signature(transform):
    f = pickle.loads(pickle.dumps(transform(rosenbrock)))
    assert (f.__name__, f.__doc__) == ("rosenbrock", "A curved valley.")
    assert inspect.signature(f) == inspect.signature(rosenbrock)


def test_a_pickle_keeps_the_options_and_compiles_again():
    f, x = jit(vmap(grad(rosenbrock), in_axes=(1, None)), static_argnums=1), np.eye(3, 2)
    assert_allclose(f(x, 100.0), pickle.loads(pickle.dumps(f))(x, 100.0))
    assert_allclose(f(x, 100.0)[0], optimize.rosen_der(x[:, 0]))
    assert pickle.loads(pickle.dumps(decorated))(2.0) == 12


def test_minimize_takes_gradients_hessians_and_their_products():
    def product(x, v):
        return pullback.jvp(grad(rosenbrock), (x,), (v,))[1]

    for f, method, options in [
        (jit(value_and_grad(rosenbrock)), "L-BFGS-B", {"jac": True}),
        (rosenbrock, "trust-exact", {"jac": grad(rosenbrock), "hess": jit(hessian(rosenbrock))}),
        (rosenbrock, "Newton-CG", {"jac": grad(rosenbrock), "hessp": jit(product)}),
        (rosenbrock, "trust-constr", {"jac": grad(rosenbrock), "hessp": jit(product)}),
    ]:
        found = optimize.minimize(f, [0.8, 1.2, 0.9], method=method, **options)
        assert_allclose(found.x, 1, atol=1e-3, err_msg=method)


def test_solve_ivp_takes_a_jacobian():
    def decay(t, y, rate):
        return np.stack([-rate * y[0], rate * y[0] - t * y[1]])

    for method, compiled in [("BDF", jit), ("Radau", lambda f: f), ("LSODA", jit)]:
        f, jacobian = jit(decay), compiled(jacfwd(decay, 1))
        found = integrate.solve_ivp(f, (0, 1), [1, 0], method, jac=jacobian, args=(1e4,), rtol=1e-6)
        assert found.njev
        assert_allclose(found.y[1, -1], np.exp(-0.5), rtol=1e-3)


class Model:
    def __init__(self):
        self.weight = pullback.Parameter(3.0)

    def loss(self, x):
        return self.weight**2 * x


MODEL = Model()


def global_loss(x):
    return MODEL.loss(x)


def test_pickled_weights_stay_the_functions_or_are_refused():
    def sent(loss):
        return pickle.loads(pickle.dumps(grad(loss, None, weights=MODEL.weight)))

    assert sent(MODEL.loss)(2.0) == 12
    with pytest.raises(ValueError, match="weights are copies"):
        sent(global_loss)(2.0)


def test_an_error_inside_scipy_names_the_users_line():
    with pytest.raises(pullback.Error, match=r"scipy\.linalg\.schur cannot be traced") as caught:
        grad(lambda x: linalg.schur(x)[0].sum())(np.eye(2))
    assert caught.value.place.file == __file__


def test_a_series_defers_to_a_traced_array():
    series = pytest.importorskip("pandas").Series([2.0, 3.0])
    assert_allclose(grad(lambda x: np.sum(series * x))(np.ones(2)), [2, 3])
