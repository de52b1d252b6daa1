"""Composites that LAPACK computes. Each works on the last two axes, and the others are a batch."""

from collections.abc import Sequence

from mlir import ir

from pullback.dialect.composites import tensor_type
from pullback.dialect.declaration import Op
from pullback.dialect.errors import InvalidIR
from pullback.dialect.fields import FLAG, MATRICES, STRING, attribute, operand
from pullback.dialect.signatures import DYNAMIC
from pullback.dialect.traits import PURE, SHAPE_PRESERVING
from pullback.dialect.value import Value

_SINGLE = "Whether the results are rounded to `f32`, which widens what counts as a repeated value."
_SPREAD = "Set by differentiation, once it has moved repeated values apart for their users."


def _may_agree(a: Sequence[int], b: Sequence[int]) -> bool:
    return len(a) == len(b) and all(m == n or DYNAMIC in (m, n) for m, n in zip(a, b, strict=True))


class OnMatrices(Op):
    matrix: Value = operand(MATRICES, "The matrices.")

    def _sizes(self) -> tuple[int, int, int]:
        """The number of rows, the number of columns, and the smaller of the two."""
        rows, columns = tensor_type(self.matrix).shape[-2:]
        return rows, columns, DYNAMIC if DYNAMIC in (rows, columns) else min(rows, columns)

    def _order(self) -> int:
        rows, columns, _ = self._sizes()
        if not _may_agree([rows], [columns]):
            raise InvalidIR(f"expects square matrices, got {self.matrix.type}")
        return rows

    def _each(self, *sizes: int) -> ir.Type:
        """The type with an array of these sizes for each matrix."""
        type = tensor_type(self.matrix)
        return ir.RankedTensorType.get([*type.shape[:-2], *sizes], type.element_type)


class Solve(OnMatrices, name="ad.solve"):
    """Solves `matrix @ result = rhs`.

    This op and the determinants share one LU factorization of a matrix, with their derivatives
    too, and compute it outside any loop that does not change the matrix.
    """

    traits = (PURE, SHAPE_PRESERVING)

    rhs: Value = operand(MATRICES, "The right-hand sides, as columns, with the same batch axes.")
    triangle: str | None = attribute(
        STRING, '`"lower"` or `"upper"`: the rest of the matrix counts as zero.', default=None
    )
    transposed: bool = attribute(FLAG, "Whether to solve with the transpose.", default=False)
    checked: bool = attribute(
        FLAG, "Whether a singular matrix is a run-time error, or gives NaN.", default=True
    )

    def infer(self) -> list[ir.Type]:
        expected, found = ir.RankedTensorType(self._each(self._order())), tensor_type(self.rhs)
        if self.triangle not in (None, "lower", "upper"):
            raise InvalidIR(f"expects 'triangle' to be lower or upper, got {self.triangle}")
        if expected.element_type != found.element_type or not _may_agree(
            expected.shape, found.shape[:-1]
        ):
            raise InvalidIR(f"cannot solve a {self.matrix.type} for a {found}")
        return [found]


class Det(OnMatrices, name="ad.det"):
    """The determinant. Its derivatives of every order are right at singular matrices too."""

    def infer(self) -> list[ir.Type]:
        self._order()
        return [self._each()]


class Cofactors(OnMatrices, name="ad.cofactors"):
    """The matrix of cofactors, which is the gradient of `ad.det`."""

    traits = (PURE, SHAPE_PRESERVING)

    def infer(self) -> list[ir.Type]:
        self._order()
        return [self.matrix.type]


class SlogDet(OnMatrices, name="ad.slogdet"):
    """The sign of the determinant, and the logarithm of its magnitude."""

    results = ("sign", "logarithm")

    def infer(self) -> list[ir.Type]:
        self._order()
        return [self._each()] * 2


class Cholesky(OnMatrices, name="ad.cholesky"):
    """The lower Cholesky factor of the symmetric matrix that has this lower triangle.

    One that is not positive definite is a run-time error.
    """

    traits = (PURE, SHAPE_PRESERVING)

    def infer(self) -> list[ir.Type]:
        self._order()
        return [self.matrix.type]


class Eigh(OnMatrices, name="ad.eigh"):
    """The ascending eigenvalues of a symmetric matrix, and its eigenvectors as columns."""

    results = ("values", "vectors")
    upper: bool = attribute(FLAG, "Read the upper triangle, not the lower one.", default=False)
    single: bool = attribute(FLAG, _SINGLE, default=False)
    spread: bool = attribute(FLAG, _SPREAD, default=False)

    def infer(self) -> list[ir.Type]:
        return [self._each(self._order()), self.matrix.type]


class QR(OnMatrices, name="ad.qr"):
    """An orthonormal `q` and an upper triangular `r`, which has `min(rows, columns)` rows."""

    results = ("q", "r")
    full: bool = attribute(FLAG, "Whether more columns make `q` square.", default=False)

    def infer(self) -> list[ir.Type]:
        rows, columns, rank = self._sizes()
        return [self._each(rows, rows if self.full else rank), self._each(rank, columns)]


class SVD(OnMatrices, name="ad.svd"):
    """The left singular vectors as columns, the descending values, and the right ones as rows."""

    results = ("u", "s", "vh")
    full: bool = attribute(FLAG, "Whether more vectors make `u` and `vh` square.", default=False)
    single: bool = attribute(FLAG, _SINGLE, default=False)
    spread: bool = attribute(FLAG, _SPREAD, default=False)

    def infer(self) -> list[ir.Type]:
        rows, columns, rank = self._sizes()
        left, right = (rows, columns) if self.full else (rank, rank)
        return [self._each(rows, left), self._each(rank), self._each(right, columns)]
