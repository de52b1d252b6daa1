"""Products and factorizations. A result of None is one that only PyTorch's own derivatives read."""

from typing import Any

import numpy as np

from pullback.dialect.errors import NotTraceable
from pullback.frontends.torch.aten.elementwise import scaled
from pullback.frontends.torch.aten.table import movement, rule, with_value
from pullback.numpy.arguments import Traced
from pullback.numpy.diagonals import eye
from pullback.numpy.from_scipy import expm, solve_triangular
from pullback.trace.graph import Spec
from pullback.trace.primitives import full
from pullback.trace.sizes import same_shape

rule("mm bmm mv dot vdot")(lambda out, a, b: a @ b)
rule("linalg_cross")(lambda out, a, b, dim: np.cross(a, b, axis=dim))


def _added(x: Traced, product: Traced, beta: Any, alpha: Any) -> Traced:
    """With a `beta` of zero, not even a NaN in `x` counts."""
    is_ignored = isinstance(beta, int | float) and beta == 0
    return scaled(product, alpha) + (np.where(False, x, 0) if is_ignored else scaled(x, beta))


rule("addmm addmv baddbmm")(lambda out, x, a, b, **factors: _added(x, a @ b, **factors))
rule("addr")(lambda out, x, a, b, **factors: _added(x, np.outer(a, b), **factors))


@rule("addbmm")
def add_products(out: Spec, x: Traced, a: Traced, b: Traced, **factors: Any) -> Traced:
    return _added(x, np.einsum("bik,bkj->ij", a, b), **factors)


@rule("_trilinear")
def trilinear(out: Spec, *args: Any) -> Traced:
    """Each of three factors lacks some axes of their product."""
    factors, lacking, summed = args[:3], args[3:6], args[6]
    labels = range(factors[0].ndim + len(lacking[0]))
    own = [[k for k in labels if k not in dims] for dims in (*lacking, summed)]
    return np.einsum(*(item for term in zip(factors, own, strict=False) for item in term), own[3])


def _no_failures(a: Traced) -> Traced:
    """LAPACK's status for each matrix. Where it would not be 0, the compiled code has raised."""
    return full(a.shape[:-2], 0)


def _symmetric(a: Traced) -> Traced:
    """`a`, of which one triangle is read, with its gradient spread over both."""
    return with_value((a + a.mT) / 2, a)


movement("_linalg_check_errors")(lambda out, *_, **__: None)
rule("_linalg_det")(lambda out, a: (np.linalg.det(a), None, None))
rule("_linalg_slogdet")(lambda out, a: (*np.linalg.slogdet(a), None, None))
rule("linalg_inv_ex")(lambda out, a, check_errors: (np.linalg.inv(a), _no_failures(a)))
rule("linalg_matrix_exp")(lambda out, a: expm(a))
rule("cholesky")(lambda out, a, upper: np.linalg.cholesky(_symmetric(a), upper=upper))


@rule("linalg_cholesky_ex")
def cholesky(out: Spec, a: Traced, upper: bool, check_errors: bool) -> tuple[Traced, Traced]:
    return np.linalg.cholesky(_symmetric(a), upper=upper), _no_failures(a)


@rule("cholesky_solve")
def cholesky_solve(out: Spec, b: Traced, factor: Traced, upper: bool) -> Traced:
    """PyTorch reads one triangle, but differentiates as if it read the whole factor."""
    lower = factor.mT if upper else factor
    lower = with_value(lower, np.tril(lower))
    return np.linalg.solve(lower.mT, np.linalg.solve(lower, b))


@rule("cholesky_inverse")
def cholesky_inverse(out: Spec, factor: Traced, upper: bool) -> Traced:
    return cholesky_solve(out, eye(factor.shape[-1], dtype=factor.dtype), factor, upper)


@rule("_linalg_solve_ex")
def solve(out: Spec, a: Traced, b: Traced, left: bool, check_errors: bool) -> tuple[Traced, ...]:
    if b.ndim == 1 or same_shape(a.shape[:-1], b.shape):
        x = np.linalg.solve(a, b[..., None])
    else:
        x = np.linalg.solve(a, b) if left else np.linalg.solve(a.mT, b.mT).mT
    return x, None, None, _no_failures(a)


@rule("linalg_solve_triangular")
def solve_triangle(
    out: Spec, a: Traced, b: Traced, upper: bool, left: bool, unitriangular: bool
) -> Traced:
    x = solve_triangular(
        a, b if left else b.mT, int(not left), not upper, unitriangular, check_finite=False
    )
    return x if left else x.mT


@rule("triangular_solve")
def solve_triangle_first(
    out: Spec, b: Traced, a: Traced, upper: bool, transpose: bool, unitriangular: bool
) -> tuple[Traced, Traced]:
    x = solve_triangular(a, b, int(transpose), not upper, unitriangular, check_finite=False)
    return x, np.broadcast_to(a, (*x.shape[:-2], *a.shape[-2:]))


@rule("_linalg_eigh")
def eigh(out: Spec, a: Traced, triangle: Any, has_vectors: bool) -> tuple[Traced, Traced]:
    values, vectors = np.linalg.eigh(_symmetric(a), triangle)
    return values, vectors if has_vectors else None


@rule("_linalg_svd")
def svd(out: Spec, a: Traced, is_full: bool, has_vectors: bool, driver: Any) -> tuple[Traced, ...]:
    return np.linalg.svd(a, is_full) if has_vectors else (None, np.linalg.svdvals(a), None)


@rule("linalg_qr")
def qr(out: Spec, a: Traced, mode: Any) -> Any:
    return (full([0], 0.0), np.linalg.qr(a, "r")) if mode == "r" else np.linalg.qr(a, mode)


@rule("linalg_pinv")
def pinv(out: Spec, a: Traced, atol: Any, rtol: Any, hermitian: bool) -> Traced:
    if hermitian or (atol is not None and atol.node.value != 0):
        raise NotTraceable("`hermitian` and an absolute tolerance have no rule")
    return np.linalg.pinv(a, rtol=rtol)
