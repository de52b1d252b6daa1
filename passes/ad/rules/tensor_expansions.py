"""A `tensor.pad` whose value varies, as simpler ops."""

from mlir import ir

from pullback.passes.ad.engine.prepare import Expansion
from pullback.passes.ad.engine.registry import expansion
from pullback.passes.analysis.shapes import shape
from pullback.passes.builders import arrays, tensors
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Values, branch
from pullback.passes.ir.expr import Expr, as_index
from pullback.passes.ir.slices import Slice, cast
from pullback.passes.ir.walk import body, is_inside


@expansion("tensor.pad")
def pad_with_a_computed_value(ctx: Expansion, op: ir.Operation) -> Values | None:
    source, (low, high, value) = op.operands[0], tensors.padding_of(op)
    if not is_inside(value, op) and not (ctx.mode is None and ctx.is_active(value)):
        return None
    inside = Slice.box(low, shape(source))
    sizes = [a + size + b for a, size, b in zip(low, inside.sizes, high, strict=True)]

    def element(*at: Expr) -> Expr:
        offsets = [i - start for i, start in zip(at, low, strict=True)]
        within = as_index(0).eq(0)
        for offset, size in zip(offsets, inside.sizes, strict=True):
            within &= (offset >= 0) & (offset < size)
        border = lambda: Mapping().inline(body(op), at)  # noqa: E731
        return branch(within, lambda: [tensors.zeros_like(value)], border)[0]

    return [
        cast(inside.insert(source, arrays.tabulate(sizes, value.type, element)), op.result.type)
    ]
