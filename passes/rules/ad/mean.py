"""`ad.mean`, which is transformed through its lowering."""

from pullback.dialect.composites import Mean
from pullback.passes.engine.registry import lowering
from pullback.passes.support import arrays, types
from pullback.passes.support.control import Values
from pullback.passes.support.expr import Expr, as_index
from pullback.passes.support.shapes import dim, product


@lowering(Mean)
def lower(op: Mean) -> Values:
    x = Expr(op.input)
    if not op.reduced:
        return [x]
    wide = types.widened(x.element)
    count = as_index(product([dim(x, axis) for axis in op.reduced])).astype(wide)
    total = arrays.total(arrays.convert(x, wide), op.reduced, keepdim=op.keepdim)
    return [arrays.elementwise(lambda s: (s / count).astype(x.element), total, element=x.element)]
