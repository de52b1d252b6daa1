"""Matrix and tensor products."""

from typing import Any

import numpy as np

from pullback.trace.errors import BadValue
from pullback.trace.primitives import Operand, asarray, contract, result_type
from pullback.trace.sizes import broadcast_shapes, common_size, describe
from pullback.trace.table import implements
from pullback.trace.tracer import Tracer


@implements(np.matmul)
def matmul(x1: Any, x2: Any, /) -> Tracer:
    a, b = (asarray(x, result_type(x1, x2)) for x in (x1, x2))
    message = f"matmul cannot multiply shapes {describe(a.shape)} and {describe(b.shape)}"
    if not a.ndim or not b.ndim:
        raise BadValue(message)
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    depth = common_size(a.shape[-1], b.shape[-1 - len(columns)], message)
    sizes, start = (*batch, *rows, *columns, depth), len(batch)
    k = len(sizes) - 1
    left = [*range(start - len(a.shape[:-2]), start + len(rows)), k]
    right = [*range(start - len(b.shape[:-2]), start), k, *range(start + len(rows), k)]
    return contract(sizes, Operand(a, left), Operand(b, right), range(k))
