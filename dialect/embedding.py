"""Embedding lookups, whose options change the derivative as no gather does."""

from mlir import ir

from pullback.dialect.composites import tensor_type
from pullback.dialect.declaration import Op
from pullback.dialect.errors import InvalidIR
from pullback.dialect.fields import (
    FLAG,
    FLOAT_TENSOR,
    INDEX_TENSOR,
    INTEGER,
    NUMBER,
    attribute,
    operand,
)
from pullback.dialect.signatures import DYNAMIC
from pullback.dialect.value import Value

MAX_NORM = "A row whose norm is above this is scaled by `max_norm / (norm + 1e-7)`."
NORM_TYPE = "The `p` of that norm. Absent means 2."


class Lookup(Op):
    weight: Value = operand(FLOAT_TENSOR, "The table, of rank 2.")
    indices: Value = operand(INDEX_TENSOR, "Row numbers. Out of range is a run-time error.")

    def table_type(self, max_norm: float | None, norm_type: float) -> ir.RankedTensorType:
        type = tensor_type(self.weight)
        if type.rank != 2:
            raise InvalidIR(f"expects 'weight' to have rank 2, got {type}")
        if max_norm is not None and not max_norm >= 0:
            raise InvalidIR(f"expects 'max_norm' to be at least 0, got {max_norm}")
        if not norm_type > 0:
            raise InvalidIR(f"expects 'norm_type' to be positive, got {norm_type}")
        return type


class Embedding(Lookup, name="ad.embedding"):
    """Looks up rows of a table. The result has the shape of `indices`, then that of a row.

    No derivative flows through the scaling of `max_norm`, and the table is not changed. Forward
    mode is the transpose of reverse mode, so it honours the other options too.
    """

    padding_idx: int | None = attribute(
        INTEGER, "A row whose derivative is zero. Negative counts from the end.", default=None
    )
    max_norm: float | None = attribute(NUMBER, MAX_NORM, default=None)
    norm_type: float = attribute(NUMBER, NORM_TYPE, default=2.0)
    scale_grad_by_freq: bool = attribute(
        FLAG, "Whether a row's derivative is divided by its count in `indices`.", default=False
    )

    def infer(self) -> list[ir.Type]:
        type = self.table_type(self.max_norm, self.norm_type)
        rows, padding = type.shape[0], self.padding_idx
        if padding is not None and rows != DYNAMIC and not -rows <= padding < rows:
            raise InvalidIR(f"has 'padding_idx' {padding}, which is out of range for {rows} rows")
        shape = [*tensor_type(self.indices).shape, type.shape[1]]
        return [ir.RankedTensorType.get(shape, type.element_type)]


class EmbeddingRenorm(Lookup, name="ad.embedding_renorm"):
    """The table with each row in `indices` scaled as `ad.embedding` scales it.

    No derivative flows through the scaling: that of the result is that of `weight`.
    """

    max_norm: float = attribute(NUMBER, MAX_NORM)
    norm_type: float = attribute(NUMBER, NORM_TYPE, default=2.0)

    def infer(self) -> list[ir.Type]:
        return [self.table_type(self.max_norm, self.norm_type)]
