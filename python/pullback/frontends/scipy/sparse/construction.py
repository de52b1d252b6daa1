"""The functions that make sparse matrices, given traced values."""

import inspect
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from pullback.dialect.errors import BadValue, NeedsValue
from pullback.frontends.python.conversions import type_of
from pullback.frontends.python.stand_ins import as_ours, stand_in, when_traced
from pullback.frontends.scipy.sparse.matrices import (
    FORMATS,
    Sparse,
    class_of,
    constant,
    from_numbered,
    taken,
)
from pullback.numpy.arguments import Traced, static, traced
from pullback.trace.primitives import known


def as_sparse(x: Any) -> Sparse:
    if isinstance(x := as_ours(x), Sparse):
        return x
    if (value := known(traced(x))) is None:
        raise NeedsValue(
            "the pattern of a sparse matrix must be constant, so it cannot come from a traced "
            "array; give the values with their rows and columns"
        )
    return as_ours(scipy.sparse.coo_matrix(value))  # type: ignore[no-any-return]


def _numbers(x: Traced, first: int = 1) -> Any:
    return np.arange(first, first + static(x.size, "a sparse matrix"), dtype=float).reshape(x.shape)


def _matrix(kind: Any, arg1: Any, shape: Any = None, dtype: Any = None, copy: Any = None) -> Sparse:
    if not isinstance(arg1, tuple):
        given = as_sparse(arg1)
        return Sparse(kind, given.shape, traced(given.values, dtype), given.rows, given.columns)
    values, pattern = traced(arg1[0], dtype), constant(arg1[1:])
    has_positions = len(pattern) == 1 and not kind.__name__.startswith("dia")
    builder = scipy.sparse.coo_array if has_positions else kind  # the others add up duplicates
    found = builder((_numbers(values), *pattern), shape=constant(shape)).tocoo(copy=False)
    values = taken(values.ravel(), found.data.astype(np.intp) - 1)
    return Sparse(kind, found.shape, values, found.row, found.col)


for _format in FORMATS:
    for _kind in (class_of(_format, is_array=True), class_of(_format, is_array=False)):
        when_traced(f"scipy.sparse.{_kind.__name__}")(partial(_matrix, _kind))


def _placed(name: str, *args: Any, **named: Any) -> Sparse:
    """A function that only places the entries of its first argument, which may nest."""
    original = getattr(scipy.sparse, name)
    options = inspect.signature(original).bind(*args, **named).arguments
    parts, dtype = options.pop(next(iter(options))), options.pop("dtype", None)
    values: list[Traced] = []

    def numbered(part: Any) -> Any:
        if isinstance(part, list | tuple):
            return [*map(numbered, part)]
        if part is None:
            return None
        first = sum(x.size for x in values)
        if "diags" in name:
            values.append(traced(part).ravel())
            return _numbers(traced(part), first + 1)
        values.append((matrix := as_sparse(part)).values)
        numbers = matrix.numbered()
        numbers.data += first
        return numbers.asformat(matrix.format)

    found = original(numbered(parts), **constant(options))
    return from_numbered(found, traced(np.concatenate(values), dtype))  # type: ignore[no-any-return]


for _name in (
    *("diags", "diags_array", "spdiags", "bmat", "block_array", "block_diag"),
    *("hstack", "vstack", "tril", "triu"),
):
    when_traced(f"scipy.sparse.{_name}")(partial(_placed, _name))


@when_traced("scipy.sparse.kron")
def kron(A: Any, B: Any, format: str | None = None) -> Sparse:
    a, b = as_sparse(A), as_sparse(B)
    rows = np.add.outer(a.rows * b.shape[0], b.rows).ravel()
    columns = np.add.outer(a.columns * b.shape[1], b.columns).ravel()
    kind = class_of(format or "coo", is_array=a.is_array or b.is_array)
    shape = a.shape[0] * b.shape[0], a.shape[1] * b.shape[1]
    return Sparse(kind, shape, np.outer(a.values, b.values).ravel(), rows, columns)


@stand_in(scipy.sparse.issparse)
def issparse(x: Any) -> bool:
    return issubclass(type_of(x), scipy.sparse.sparray | scipy.sparse.spmatrix)


def square_sparse(x: Any) -> Sparse:
    if (a := as_sparse(x)).shape[0] != a.shape[1]:
        raise BadValue(f"matrix must be square (has shape {a.shape})")
    return a
