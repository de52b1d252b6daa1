"""A sparse matrix with traced values. SciPy works out each pattern, once, while tracing."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from pullback.dialect.errors import BadValue, NeedsValue
from pullback.frontends.python.counterparts import Counterpart
from pullback.frontends.python.stand_ins import as_ours, traced_class
from pullback.numpy.arguments import Traced, traced
from pullback.trace import layout
from pullback.trace.graph import Array, substitute
from pullback.trace.primitives import full, known
from pullback.trace.table import untraceable
from pullback.trace.tracer import Tracer

FORMATS = ("coo", "csr", "csc", "dia", "lil", "dok", "bsr")


def constant(x: Any) -> Any:
    """Positions or sizes, with no traced array left in them."""

    def plain(item: Any) -> Any:
        if not isinstance(item, Tracer):
            return item
        if (value := known(item)) is None:
            raise NeedsValue("the pattern of a sparse matrix must be constant; make it static")
        return value[()]

    return substitute(x, plain)


def taken(x: Traced, at: Array) -> Traced:
    is_whole = (x.shape[0] == len(at)) is True and np.array_equal(at, np.arange(len(at)))
    return x if is_whole else layout.gather(x, [traced(at)], [0])


def summed(terms: Traced, at: Array, count: int) -> Traced:
    """`count` sums, where each term goes to the one that `at` names."""
    if np.array_equal(np.sort(at), np.arange(count)):
        return taken(terms, np.argsort(at))
    start = full([count, *terms.shape[1:]], terms.dtype.type(0))
    return layout.scatter(start, [traced(at)], [0], terms, add=True)


def class_of(format: str, *, is_array: bool) -> type:
    return getattr(scipy.sparse, f"{format}_{'array' if is_array else 'matrix'}")  # type: ignore[no-any-return]


class Sparse(Counterpart):
    """`values[k]` stands at `rows[k], columns[k]`. Those are distinct, and in row-major order."""

    ndim = 2

    def __init__(
        self, kind: type, shape: tuple[int, int], values: Traced, rows: Array, columns: Array
    ) -> None:
        super().__init__(kind)
        keys, at = np.unique(np.asarray(rows, np.int64) * shape[1] + columns, return_inverse=True)
        self.shape, self.count, self.dtype = shape, len(keys), values.dtype
        self.rows, self.columns = np.divmod(keys, max(shape[1], 1))
        self.values = summed(values.copied(), at, len(keys))
        self.format, self.is_array = kind.__name__[:3], issubclass(kind, scipy.sparse.sparray)

    def _with(self, values: Traced) -> "Sparse":
        return Sparse(self.kind, self.shape, values, self.rows, self.columns)

    def numbered(self) -> Any:
        """SciPy's matrix with this pattern, in which each entry is its own number, from 1."""
        entries = np.arange(1, self.count + 1), (self.rows, self.columns)
        return class_of("csr", is_array=self.is_array)(entries, self.shape)

    def moved(self, move: Callable[[Any], Any]) -> Any:
        """The result of something that only picks and places the entries of a matrix."""
        return from_numbered(move(self.numbered()), self.values)

    def asformat(self, format: str | None, copy: bool = False) -> "Sparse":
        kind = class_of(format or self.format, is_array=self.is_array)
        return Sparse(kind, self.shape, self.values, self.rows, self.columns)

    def toarray(self) -> Traced:
        at = [traced(self.rows), traced(self.columns)]
        return layout.scatter(
            full(self.shape, self.dtype.type(0)), at, [0, 1], self.values, add=True
        )

    def todense(self) -> Traced:
        self._require_array("todense", "toarray()")
        return self.toarray()

    def _require_array(self, name: str, remedy: str) -> None:
        if not self.is_array:
            raise NeedsValue(f"{name} gives an np.matrix, which cannot be traced; use {remedy}")

    def copy(self) -> "Sparse":
        return self._with(self.values)

    def astype(self, dtype: Any) -> "Sparse":
        return self._with(traced(self.values, dtype))

    def conj(self) -> "Sparse":
        return self._with(self.values.conj())

    conjugate = conj
    real = property(lambda self: self._with(self.values.real))
    imag = property(lambda self: self._with(self.values.imag))

    def transpose(self) -> "Sparse":
        format = {"csr": "csc", "csc": "csr"}.get(self.format, self.format)
        kind = class_of(format, is_array=self.is_array)
        return Sparse(kind, self.shape[::-1], self.values, self.columns, self.rows)

    T = property(transpose)

    def sum_duplicates(self) -> None:
        """There are none."""

    sort_indices = eliminate_zeros = sum_duplicates

    def diagonal(self, k: int = 0) -> Traced:
        return _entries(self.numbered().diagonal(k), self.values)

    def trace(self, offset: int = 0) -> Traced:
        return self.diagonal(offset).sum()

    def sum(self, axis: int | None = None) -> Traced:
        if axis is None:
            return self.values.sum()
        self._require_array("a sum along an axis", "`a @ np.ones(n)`, or a sparse array")
        kept = [1, 0][axis]
        return summed(self.values, (self.rows, self.columns)[kept], self.shape[kept]).copied()

    def __getitem__(self, key: Any) -> Any:
        return self.moved(lambda matrix: matrix[constant(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        raise NeedsValue(ASSIGNMENT)

    def __neg__(self) -> "Sparse":
        return self._with(-self.values)

    def __abs__(self) -> "Sparse":
        return self._with(abs(self.values))

    def __add__(self, other: Any) -> Any:
        if not isinstance(other := as_ours(other), Sparse):
            if isinstance(other, int) and other == 0:  # as from `sum`
                return self.copy()
            if not np.ndim(other):
                raise NotImplementedError("adding a nonzero scalar to a sparse array")
            self._require_array("adding a dense array", "toarray() first")
            return self.toarray() + other
        if other.shape != self.shape:
            raise BadValue("inconsistent shapes")
        at = np.r_[self.rows, other.rows], np.r_[self.columns, other.columns]
        return Sparse(
            self._compressed(), self.shape, np.concatenate([self.values, other.values]), *at
        )

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self + -as_ours(other)

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def _compressed(self) -> type:
        return class_of("csc" if self.format == "csc" else "csr", is_array=self.is_array)

    def multiply(self, other: Any) -> "Sparse":
        if isinstance(other := as_ours(other), Sparse):
            if other.shape != self.shape:
                raise untraceable("a product of sparse matrices that broadcasts")
            numbers = np.ravel(other.numbered()[self.rows, self.columns])
            return self._with(self.values * _entries(numbers, other.values))
        if np.ndim(other):
            other = np.broadcast_to(traced(other), self.shape)[self.rows, self.columns]
        return self._with(self.values * other)

    def __mul__(self, other: Any) -> Any:
        return self.multiply(other) if self.is_array or _is_scalar(other) else self @ other

    def __rmul__(self, other: Any) -> Any:
        return (
            self.multiply(other) if self.is_array or _is_scalar(other) else self.__rmatmul__(other)
        )

    def __truediv__(self, other: Any) -> "Sparse":
        if not _is_scalar(other):
            raise untraceable("dividing a sparse matrix by an array")
        return self._with(self.values / other)

    def __imul__(self, other: Any) -> Any:
        if not _is_scalar(other):
            return self * other
        self.values[...] = np.multiply(self.values, other, dtype=self.dtype)
        return self

    def __itruediv__(self, other: Any) -> Any:
        return self.__imul__(1 / other) if _is_scalar(other) else self / other

    def power(self, n: Any) -> "Sparse":
        return self._with(self.values**n)

    def __matmul__(self, other: Any) -> Any:
        other = as_ours(other)
        other = other if isinstance(other, Sparse) else traced(other)
        if other.ndim not in (1, 2) or (other.shape[0] == self.shape[1]) is False:
            raise BadValue(f"matmul: dimension mismatch, {self.shape} and {other.shape}")
        if isinstance(other, Sparse):
            return self._times_sparse(other)
        weights = self.values if other.ndim == 1 else self.values[:, None]
        return summed(weights * taken(other, self.columns), self.rows, self.shape[0]).copied()

    def dot(self, other: Any) -> Any:
        return self * other if _is_scalar(other) else self @ other

    def __rmatmul__(self, other: Any) -> Any:
        return (self.T @ traced(other).T).T.copy()

    def _times_sparse(self, other: "Sparse") -> "Sparse":
        """Each entry of this matrix meets every one in a row of the other."""
        starts = np.searchsorted(other.rows, np.arange(other.shape[0] + 1))
        counts = np.diff(starts)[self.columns]
        left = np.repeat(np.arange(self.count), counts)
        right = np.arange(len(left)) + np.repeat(
            starts[self.columns] - np.cumsum(counts) + counts, counts
        )
        terms, shape = (
            taken(self.values, left) * taken(other.values, right),
            (self.shape[0], other.shape[1]),
        )
        return Sparse(self._compressed(), shape, terms, self.rows[left], other.columns[right])


ASSIGNMENT = (
    "a traced value cannot be assigned into a sparse matrix; collect the values, rows and columns, "
    "and pass them to coo_array"
)
for _format in FORMATS:
    setattr(Sparse, f"to{_format}", lambda self, copy=False, to=_format: self.asformat(to))


def _is_scalar(x: Any) -> bool:
    return not isinstance(x, Sparse) and not scipy.sparse.issparse(x) and not np.ndim(x)


def _entries(numbers: Any, values: Traced) -> Traced:
    """The values with these numbers, where 0 stands for none."""
    return np.concatenate([np.zeros(1, values.dtype), values])[numbers]


def from_numbered(found: Any, values: Traced) -> Any:
    """What SciPy has made of numbered entries, with the values in their place."""
    if isinstance(found, np.matrix) or (scipy.sparse.issparse(found) and found.ndim != 2):
        raise untraceable("an index that gives an np.matrix or a sparse vector")
    if not scipy.sparse.issparse(found):
        return _entries(found.astype(np.intp), values)
    entries = found.tocoo()
    stored = entries.data != 0
    at = entries.row[stored], entries.col[stored]
    return Sparse(
        type(found), found.shape, taken(values, entries.data[stored].astype(np.intp) - 1), *at
    )


@traced_class(scipy.sparse.sparray, scipy.sparse.spmatrix)
def from_scipy(matrix: Any) -> Sparse:
    if matrix.ndim != 2:
        raise untraceable("a sparse array that is not a matrix")
    entries = matrix.tocoo()
    return Sparse(type(matrix), matrix.shape, traced(entries.data), entries.row, entries.col)
