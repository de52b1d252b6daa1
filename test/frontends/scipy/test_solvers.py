"""SciPy's solvers: higher orders, large systems, reports, failures, and what is refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, interpolate, optimize, sparse, special, stats
from scipy.sparse import linalg

import pullback
from pullback import check_grads, grad, jit

pytestmark = pytest.mark.usefixtures("plain_pipeline")

X = np.array([0.5, 1.5, 1.0])
TIGHT = {"rtol": 1e-11, "atol": 1e-11}


def decay(x, **options):
    return integrate.solve_ivp(lambda t, y: -x[0] * y**2, (0, x[1]), x[2:], **options)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: optimize.brentq(lambda t: x[0] * t**3 + t - x[1], 0, 3, xtol=1e-15),
        lambda x: integrate.quad(lambda t: np.sin(x[0] * t * x[1]), 0, x[2])[0],
        lambda x: decay(x, **TIGHT).y[0, -1],
        lambda x: linalg.spsolve(sparse.diags([x, x[1:] ** 2], [0, 1], format="csc"), x[::-1]),
        lambda x: special.gammainc(x[0], x[1]) * special.kv(x[2], x[1]),
    ],
)
def test_second_derivatives(function):
    check_grads(function, (X,), order=2, eps=1e-4)


@pytest.mark.parametrize("method", ["RK45", "Radau", "BDF"])
@pytest.mark.parametrize("size", [2, 40])  # by sensitivities, and by the adjoint
def test_gradients_meet_the_tolerances_whatever_their_scale(method, size):
    times = np.array([0, 0.5, 1])

    def loss(rates, y0):
        options = {"rtol": 1e-8, "atol": 1e-10}
        found = integrate.solve_ivp(lambda t, y: -rates * y, (0, 1), y0, method, times, **options)
        return 1e-12 * found.y.sum()

    rates, y0 = np.linspace(0.5, 3, size), np.linspace(1, 2, size)
    by_rates, by_start = jit(grad(loss, (0, 1)))(rates, y0)
    decays = 1e-12 * np.exp(-np.outer(rates, times))
    assert_allclose(by_start, decays.sum(1), rtol=1e-6)
    assert_allclose(by_rates, -y0 * (decays @ times), rtol=1e-6)


def test_the_steps_and_the_counts_are_scipys():
    def report(x):
        found = decay(x)
        return found.t, found["y"], found.nfev, found.success

    for got, expected in zip(jit(report)(X), report(X), strict=True):
        assert_allclose(got, expected, rtol=1e-12)


def test_what_is_not_a_root_has_no_derivative():
    def attempt(a):
        return optimize.root(lambda y: y * y + a, [1.0]).x[0]

    assert np.isnan(grad(attempt)(1.0))
    assert grad(attempt)(-4.0) == pytest.approx(-0.25)


def test_an_error_of_the_solver_reaches_the_caller():
    with pytest.raises(ValueError, match="different signs"):
        jit(grad(lambda a: optimize.brentq(lambda t: t - a, 0, 1)))(2.0)


def test_the_backward_pass_reuses_the_factors(monkeypatch):
    calls, splu = [], linalg.splu

    def loss(x):
        return linalg.spsolve(sparse.diags(x, format="csc"), np.ones(len(x))).sum()

    gradient, x = jit(grad(loss)), np.linspace(1, 2, 100_000)  # too large to be made dense
    gradient(x)
    monkeypatch.setattr(linalg, "splu", lambda *args: calls.append(1) or splu(*args))
    assert_allclose(gradient(x), -1 / x**2)
    assert calls == [1]


def test_a_captured_matrix_is_read_at_every_call():
    matrix = sparse.eye(3, format="csr")
    gradient = jit(grad(lambda x: (matrix @ x).sum()))
    assert gradient(X).tolist() == [1, 1, 1]
    matrix.data[0] = 5
    assert gradient(X).tolist() == [5, 1, 1]


def test_a_solver_of_constants_takes_every_option():
    def scaled(x):
        return x * integrate.quad(np.exp, 0, 1, weight="cos", wvar=0)[0]

    assert jit(grad(scaled))(1.0) == pytest.approx(np.e - 1)


def counted(x):
    calls = []
    return optimize.brentq(lambda t: calls.append(t) or t - x[0], 0, 1)


def assigned(x):
    matrix = sparse.lil_matrix((2, 2))
    matrix[0, 0] = x[0]
    return matrix.sum()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (counted, "writes outside itself"),
        (assigned, "coo_array"),
        (lambda x: special.ellipk(x[0]), r"scipy.special.ellipk cannot.*pure_callback"),
        (lambda x: linalg.eigsh(np.diag(x), 1)[0][0], r"linalg.eigsh cannot"),
        (lambda x: integrate.nquad(lambda t: t * x[0], [(0, 1)])[0], r"nquad cannot"),
        (lambda x: stats.rice.logpdf(x, 1).sum(), r"scipy.stats.rice cannot"),
        (lambda x: stats.norm.entropy(0, x[0]), r"entropy cannot"),
        (lambda x: optimize.nnls(np.eye(3), x)[1], r"scipy.optimize.nnls cannot"),
        (lambda x: interpolate.CubicSpline([0, 1, 2], x).roots()[0], r"CubicSpline.roots cannot"),
        (lambda x: sparse.csr_array(np.diag(x)).sum(), "pattern of a sparse matrix"),
    ],
)
def test_a_refusal_names_its_cause(function, message):
    with pytest.raises(pullback.Error, match=message):
        grad(function)(X)
