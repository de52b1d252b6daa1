"""Sums of products over the windows of an array, in any number of dimensions."""

from typing import Any

import numpy as np

from pullback.numpy.arguments import Traced, promoted
from pullback.passes.analysis.shapes import shape
from pullback.passes.builders import tensors
from pullback.passes.builders.generics import generic
from pullback.passes.ir.access import Access, as_affine
from pullback.passes.ir.expr import Expr
from pullback.trace.emission import indices
from pullback.trace.graph import Spec
from pullback.trace.primitives import record


def _sliding_dot(x: Expr, kernel: Expr, counts: list[Any]) -> Expr:
    sizes, outer = indices(counts), range(x.rank)
    ins = [
        Access(x, [as_affine(k) + as_affine(x.rank + k) for k in outer]),
        Access(kernel, [x.rank + k for k in outer]),
    ]
    out = Access(tensors.full(sizes, 0, x.element), outer)
    return generic([*sizes, *shape(kernel)], ins, [out], lambda e: [e[2] + e[0] * e[1]])[0]


def correlated(x: Any, kernel: Any, margins: Any, mode: str = "constant", **options: Any) -> Traced:
    """The product of `kernel` with each window of `x`, once `np.pad` has added the `margins`."""
    x, kernel = promoted(x, kernel)
    x = np.pad(x, margins, mode, **options)  # type: ignore[call-overload]
    counts = [n - m + 1 for n, m in zip(x.shape, kernel.shape, strict=True)]
    return record(_sliding_dot, x, kernel, counts, like=Spec(counts, x.dtype))
