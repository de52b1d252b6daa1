"""What a plugin needs to give rules to the ops of its own dialect."""

import pullback.passes.ad.rules  # noqa: F401  (first, so that a plugin's rule replaces ours)
from pullback.dialect.context import preload_every_dialect
from pullback.passes.ad.engine.batch import Batch
from pullback.passes.ad.engine.families import batch_elementwise, elementwise, linear
from pullback.passes.ad.engine.forward import Forward
from pullback.passes.ad.engine.registry import (
    batch,
    forward,
    lowering,
    no_derivative,
    pole,
    pure,
    reverse,
)
from pullback.passes.ad.engine.reverse import Reverse
from pullback.passes.ir.expr import Expr, apply, emit, exprs, select

__all__ = [
    "Batch",
    "Expr",
    "Forward",
    "Reverse",
    "apply",
    "batch",
    "batch_elementwise",
    "elementwise",
    "emit",
    "exprs",
    "forward",
    "linear",
    "lowering",
    "no_derivative",
    "pole",
    "pure",
    "reverse",
    "select",
]

preload_every_dialect()  # a rule may build any op
