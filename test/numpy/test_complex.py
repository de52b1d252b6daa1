"""Complex numbers: the gradient's convention, higher orders, Python's own, and what is refused."""

import cmath

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback
from pullback import check_grads, grad, jacfwd, jacrev, jit

pytestmark = pytest.mark.usefixtures("plain_pipeline")

Z = np.array([0.5 + 1j, -1.5 + 0.25j, 2 - 1j])
A = np.outer(Z, Z[::-1]) + np.diag([1, 3, 6j])


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_descent_subtracts_the_gradient(dtype):
    found = jit(grad(lambda z: np.sum(abs(z) ** 2) + 3 * z.imag[0]))(z := Z.astype(dtype))
    assert found.dtype == dtype
    assert_allclose(found, 2 * z + [3j, 0, 0], rtol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda z: np.exp(z) / np.sqrt(z),
        lambda z: np.fft.irfft(np.fft.fft(z) ** 2),
        lambda z: np.linalg.eigvals(A + np.diag(z)),
        lambda z: abs(np.linalg.eigh(A + np.outer(z, z)).eigenvectors) ** 2,
        lambda z: np.linalg.slogdet(A * z),
    ],
)
def test_second_derivatives(function):
    check_grads(function, (Z,), order=2)


def test_the_tuned_pipeline_multiplies_large_matrices(monkeypatch):
    monkeypatch.delenv("PULLBACK_PIPELINE")
    a, b = np.random.default_rng(0).normal(size=(2, 70, 140)).view(complex)
    found = jit(grad(lambda a: np.sum(abs(a @ b) ** 2)))(a)
    assert_allclose(found, 2 * a @ b @ b.conj().T, rtol=1e-10)


def test_python_numbers_in_loops():
    def orbit(c):
        z, path = 0, []
        for k in range(40):
            z = cmath.exp(1j * k) * z * z / 4 + complex(c, c / 2) if k % 3 else z.conjugate() + c
            path.append(z)
        return abs(sum(path)) + cmath.phase(z) + isinstance(z, complex)

    value, slope = jit(pullback.value_and_grad(orbit), strict=True)(0.3)
    assert value == pytest.approx(orbit(0.3))
    assert slope == pytest.approx((orbit(0.3 + 1e-6) - orbit(0.3 - 1e-6)) / 2e-6)


@pytest.mark.parametrize("jacobian", [jacfwd, jacrev])
def test_a_jacobian_has_one_complex_side(jacobian):
    assert_allclose(jacobian(lambda x: np.exp(1j * x))(Z.real), np.diag(1j * np.exp(1j * Z.real)))
    assert_allclose(jacobian(lambda z: abs(z) ** 2)(Z), np.diag(2 * Z))
    with pytest.raises(TypeError, match="real and the imaginary part"):
        jacobian(np.conj)(Z)


def test_hooks_and_callbacks_see_complex_arrays():
    seen = []
    grad(lambda z: pullback.hook(z, seen.append).imag.sum())(Z)
    assert_allclose(seen, [[1j] * 3])
    assert_allclose(jit(lambda z: pullback.pure_callback(np.conj, z, z))(Z), Z.conj())


def test_vectors_of_repeated_values_have_no_slope():
    def loss(z, column):
        return (
            abs(np.linalg.eigh(np.diag([1, 1, 3]) + z * A).eigenvectors[:, column].sum() - 5) ** 2
        )

    assert np.isnan(grad(loss)(0j, 0))
    assert np.isfinite(grad(loss)(0j, 2))


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda z: z.sum(), "return its real part"), (lambda z: z.astype(float).sum(), "take .real")],
)
def test_no_imaginary_part_is_dropped(function, message):
    with pytest.raises(TypeError, match=message):
        grad(function)(Z)


def test_mlir_takes_and_returns_complex_arrays():
    square = pullback.parse("""
      func.func @f(%z: tensor<?xcomplex<f64>>, %s: complex<f64>) -> tensor<?xcomplex<f64>> {
        %r = linalg.map ins(%z : tensor<?xcomplex<f64>>) outs(%z : tensor<?xcomplex<f64>>)
          (%x: complex<f64>, %_: complex<f64>) {
            %y = complex.mul %x, %x : complex<f64>
            %w = complex.mul %y, %s : complex<f64>
            linalg.yield %w : complex<f64>
          }
        return %r : tensor<?xcomplex<f64>>
      }""")["f"]
    assert_allclose(square(Z, 2j), 2j * Z * Z)
    check_grads(square, (Z, np.complex128(2j)))
