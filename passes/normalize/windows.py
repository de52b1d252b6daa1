"""Ops that write through a window, as the adjoint of a convolution or a pooling does."""

from pullback.passes.analysis.linear import in_loops
from pullback.passes.analysis.shapes import shape
from pullback.passes.analysis.structured import Structured
from pullback.passes.ir import types
from pullback.passes.ir.access import Index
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
    sizes, form = op.static_sizes(), in_loops(index, op.loops)
    if isinstance(index, int) or form is None or not form.terms:
        return None
    if form.constant < 0 or not all(sizes[d] and step > 0 for d, step in form.terms.items()):
        return None
    reach = form.interval((0, (sizes[loop] or 1) - 1) for loop in form.terms)[1] + 1
    return reach if reach < 2**63 else None
