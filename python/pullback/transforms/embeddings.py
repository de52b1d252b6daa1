"""Looking up rows of a table, as `ad.embedding` and `ad.embedding_renorm`."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback.dialect.embedding import Embedding, EmbeddingRenorm
from pullback.dialect.errors import BadIndex, BadType, BadValue
from pullback.frontends.python.tiers import eagerly
from pullback.passes.ir.expr import Expr
from pullback.trace.dispatch import obeying_modes
from pullback.trace.dtypes import is_float
from pullback.trace.emission import as_tensor
from pullback.trace.graph import Spec
from pullback.trace.primitives import asarray, known, record
from pullback.trace.state import state
from pullback.trace.tracer import Tracer


def embedding(
    indices: Any,
    weight: Any,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Any:
    """The rows of the matrix `weight` at `indices`, which are int32 or int64, of any rank.

    An index that is negative or too large is an error. The row at `padding_idx` is returned as
    stored, and has no derivative. A row whose `norm_type`-norm is above `max_norm` is returned
    scaled down to it, with no derivative through the factor; `weight` itself never changes.
    `scale_grad_by_freq` divides a row's derivative by how often this call looks it up. With
    `sparse`, the gradient of `weight` is a `SparseRows`, unless the table has a dense use too.
    """
    options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
    _check_static(options)
    if sparse and scale_grad_by_freq:
        raise BadValue("scale_grad_by_freq needs a dense gradient; pass sparse=False")
    if state.scope is None:
        return eagerly(embedding, (indices, weight, *options), {})
    indices, weight = _operands(indices, weight)
    padding = None if padding_idx is None else _padding_row(padding_idx, weight)
    limit, power = (None, 2.0) if max_norm is None else _norm(max_norm, norm_type)

    def build(table: Expr, at: Expr) -> Any:
        op = Embedding(table, as_tensor(at), padding, limit, power, bool(scale_grad_by_freq))
        return op.emit().result

    rows = record(
        build, weight, indices, like=Spec([*indices.shape, weight.shape[1]], weight.dtype)
    )
    if sparse and (equation := rows.node.equation):
        equation.sparse_table = weight.node
    return obeying_modes(rows)


def embedding_renorm(indices: Any, weight: Any, max_norm: float, norm_type: float = 2.0) -> Any:
    """A copy of `weight` whose rows at `indices` are scaled as `embedding` would return them."""
    _check_static([max_norm, norm_type])
    if state.scope is None:
        return eagerly(embedding_renorm, (indices, weight, max_norm, norm_type), {})
    indices, weight = _operands(indices, weight)
    limit, power = _norm(max_norm, norm_type)

    def build(table: Expr, at: Expr) -> Any:
        return EmbeddingRenorm(table, as_tensor(at), limit, power).emit().result

    return obeying_modes(record(build, weight, indices, like=weight.spec))


def _check_static(options: Sequence[Any]) -> None:
    if any(isinstance(option, Tracer) and known(option) is None for option in options):
        raise BadType("the options of an embedding are compiled in; name them in static_argnames")


def _operands(indices: Any, weight: Any) -> tuple[Tracer, Tracer]:
    is_empty_list = isinstance(indices, list | tuple) and not indices
    at, table = asarray(indices, np.int64 if is_empty_list else None), asarray(weight)
    if at.dtype not in (np.int32, np.int64):
        raise BadType(
            f"the indices of an embedding must be int32 or int64, got {at.dtype}; "
            "they come first, and the table second"
        )
    if table.ndim != 2 or not is_float(table.dtype):
        raise BadType(f"the table of an embedding must be a matrix of floats, got {table.spec}")
    return at, table


def _padding_row(padding_idx: Any, weight: Tracer) -> int:
    if not hasattr(padding_idx, "__index__"):
        raise BadType(f"padding_idx must be an integer or None, got {padding_idx!r}")
    row, rows = operator.index(padding_idx), weight.shape[0]
    if isinstance(rows, int) and not -rows <= row < rows:
        raise BadIndex(f"padding_idx {row} is out of range for a table of {rows} rows")
    return row


def _norm(max_norm: Any, norm_type: Any) -> tuple[float, float]:
    if not max_norm >= 0 or not norm_type > 0:
        raise BadValue(f"expected max_norm >= 0 and norm_type > 0, got {max_norm}, {norm_type}")
    return float(max_norm), float(norm_type)
