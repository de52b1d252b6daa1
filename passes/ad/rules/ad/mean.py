"""`ad.mean`, which is transformed through its lowering."""

from pullback.dialect.composites import Mean
from pullback.passes.ad.engine.registry import lowering
from pullback.passes.analysis.shapes import dim, product
from pullback.passes.builders import arrays
from pullback.passes.ir import types
from pullback.passes.ir.control import Values
from pullback.passes.ir.expr import Expr, as_index


@lowering(Mean)
def lower(op: Mean) -> Values:
    x = Expr(op.input)
    if not op.reduced:
        return [x]
    wide = types.widened(x.element)
    count = as_index(product([dim(x, axis) for axis in op.reduced])).astype(wide)
    total = arrays.total(arrays.convert(x, wide), op.reduced, keepdim=op.keepdim)
    return [arrays.elementwise(lambda s: (s / count).astype(x.element), total, element=x.element)]
