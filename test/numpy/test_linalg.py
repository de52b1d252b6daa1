"""What the table leaves out of np.linalg: failures, dynamic sizes, and shared factorizations."""

import subprocess
import sys

import numpy as np
import pytest

import pullback

pytestmark = pytest.mark.usefixtures("plain_pipeline")

RNG = np.random.default_rng(0)


def test_failures_are_numpys():
    f = pullback.jit(lambda a, b, c: (np.linalg.inv(a), np.linalg.cholesky(b), np.linalg.svd(c)))
    good, bad = np.eye(2), [np.ones((2, 2)), -np.eye(2), np.full((2, 2), np.inf)]
    for k, message in enumerate(["Singular matrix", "not positive definite", "did not converge"]):
        with pytest.raises(np.linalg.LinAlgError, match=rf"test_linalg.py:\d+.*{message}"):
            f(*[bad[k] if k == other else good for other in range(3)])
    assert f(good, good, good)[2].S.tolist() == [1, 1]


def test_one_factorization_serves_every_use_and_every_step():
    def loss(a, y):
        y = pullback.fori_loop(0, 5, lambda _, y: np.linalg.solve(a, y), y)
        return y @ y + np.linalg.slogdet(a).logabsdet

    text = pullback.jit(pullback.value_and_grad(loss)).lower(np.eye(3), np.ones(3)).ir("lower")
    calls = [line for line in text.splitlines() if "call @pullback.lu" in line]
    assert len(calls) == 1
    assert calls[0].startswith("    %"), "it is outside the loops"


def test_one_program_factorizes_tall_wide_and_empty_matrices():
    def loss(a):
        (u, s, vh), (q, r) = np.linalg.svd(a, full_matrices=False), np.linalg.qr(a)
        return np.sum(np.sin(u * s**2 @ vh)) + np.sum(np.sin(q)) + np.sum(r**3)

    f = pullback.jit(pullback.value_and_grad(loss), dynamic_axes={0: (0, 1)})
    for shape in [(5, 2), (2, 4), (3, 3), (0, 2)]:
        a, d = RNG.normal(size=(2, *shape))
        value, gradient = f(a)
        assert value == pytest.approx(loss(a))
        slope = (loss(a + 1e-6 * d) - loss(a - 1e-6 * d)) / 2e-6
        assert np.vdot(gradient, d) == pytest.approx(slope, rel=1e-6)


def test_the_gradient_of_a_large_singular_determinant():
    u, v = (np.linalg.qr(RNG.normal(size=(40, 40)))[0] for _ in "uv")
    s = np.append(RNG.uniform(0.5, 2, 39), 0)
    a = u * s @ v.T
    a[:, -1] = a[:, 0]
    u, s, vh = np.linalg.svd(a)
    expected = np.linalg.det(u @ vh) * np.prod(s[:-1]) * np.outer(u[:, -1], vh[-1])
    gradient = pullback.grad(np.linalg.det)(a)
    np.testing.assert_allclose(gradient, expected, atol=1e-11 * abs(expected).max())


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
@pytest.mark.parametrize(("name", "form"), [("qr", "reduced"), ("svd", False)])
def test_lapack_gets_the_workspace_that_it_asks_for(name, form):
    """A guess in proportion to the rows took 150 times the memory of a column, and overflowed."""
    script = f"""
import resource, numpy as np, pullback
f = pullback.jit(lambda a: np.linalg.{name}(a, {form!r})[1], dynamic_axes={{0: 0}})
f(np.ones((9, 1)))
pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 2**29, -1))
assert np.isclose(abs(f(np.ones((2**21, 1)))).item(), 2**10.5)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_size_that_lapack_cannot_count_is_refused():
    with pytest.raises(np.linalg.LinAlgError, match="too large for LAPACK"):
        pullback.jit(lambda a: np.linalg.qr(a, "r"))(np.ones((2**31 + 1, 0)))
