"""Ops that write through a window, as the adjoint of a convolution or a pooling does."""

from mlir import ir

from pullback.passes.analysis.shapes import shape
from pullback.passes.analysis.structured import Structured
from pullback.passes.ir import types
from pullback.passes.ir.access import Index, as_affine, fixed, from_affine, loops_in
from pullback.passes.ir.slices import Slice
from pullback.passes.ir.walk import after, before


def fit_output(op: Structured) -> None:
    """Cuts off the end of the output that no window reaches. IREE leaves garbage there."""
    if len(op.results) != 1:
        return
    (out,), (result,) = op.outs, op.results
    extents = {axis: n for axis, index in enumerate(out.indices) if (n := _extent(op, index))}
    if all(n == types.static_shape(result.type)[axis] for axis, n in extents.items()):
        return
    with before(op.op):
        sizes = [extents.get(axis, size) for axis, size in enumerate(shape(out.value))]
        reached = Slice.box([0] * len(sizes), sizes)
        op.op.operands[len(op.ins)] = part = reached.extract(out.value)
    result.set_type(part.type)
    with after(op.op):
        whole = reached.insert(result, out.value)
    result.replace_all_uses_except(whole, whole.owner.operation)


def _extent(op: Structured, index: Index) -> int | None:
    """How far a window reaches, if that is static."""
    sizes, loops = op.static_sizes(), loops_in(index)
    if isinstance(index, int) or not loops or not all(sizes[loop] for loop in loops):
        return None
    if not _never_falls(index):
        return None
    last = ir.AffineMap.get(0, 0, [as_affine(fixed((size or 1) - 1)) for size in sizes])
    reach = from_affine(index.compose(last))
    return reach.value + 1 if isinstance(reach, ir.AffineConstantExpr) else None  # it overflows


def _never_falls(index: Index) -> bool:
    if isinstance(index, ir.AffineAddExpr | ir.AffineMulExpr):
        return all(_never_falls(from_affine(side)) for side in (index.lhs, index.rhs))
    return isinstance(index, int) or (isinstance(index, ir.AffineConstantExpr) and index.value >= 0)
