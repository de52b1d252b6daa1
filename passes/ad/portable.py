"""What other compilers need of the IR that `--ad-lower` leaves, and our own pipeline does not."""

from collections import Counter

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.masks import Mask, Scale
from pullback.passes.analysis.linear import in_loops
from pullback.passes.analysis.shapes import shape
from pullback.passes.analysis.structured import Structured
from pullback.passes.builders.arrays import reduce
from pullback.passes.builders.masks import expand, factors, product
from pullback.passes.builders.tensors import extract
from pullback.passes.ir import types
from pullback.passes.ir.access import Access, Index, affine_map
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Values, branch, fill_region
from pullback.passes.ir.expr import Expr, compare, constant, create, is_nan
from pullback.passes.ir.rewrite import rewrite
from pullback.passes.ir.slices import Slice
from pullback.passes.ir.walk import after, before, ops

# By the loops that index the two factors, where those of the result come first.
_NAMED: dict[tuple[tuple[Index, ...], ...], str] = {
    ((0,), (0,)): "dot",
    ((0, 1), (1,)): "matvec",
    **{(a, b): "matmul" for a in ((0, 2), (2, 0)) for b in ((2, 1), (1, 2))},
    **{(a, b): "batch_matmul" for a in ((0, 1, 3), (0, 3, 1)) for b in ((0, 3, 2), (0, 2, 3))},
}


def unmask_product(op: ir.Operation) -> Values | None:
    """A masked contraction as a plain one, which compilers recognize, and a rare second try."""
    view = Structured(op)
    *steps, _ = [x for x in ops(view.body) if x.name not in traits.PRECISION_CHANGE]
    is_product = [step.name for step in steps] == [Scale.name, "arith.addf"]
    if not is_product or len(view.results) != 1 or not view.reduced(view.outs[0]):
        return None
    mask, plain = Mask.of(steps[0]), Mapping().clone(op)

    def is_in_doubt(so_far: Expr, x: Expr) -> Expr:
        doubt = compare("ueq", x, 0) if Mask.SIGNED_RESULT in mask else is_nan(x)
        return so_far | doubt.astype(so_far.type)

    def careful() -> Values:
        copy = Mapping().clone(op)
        rewrite(copy, [Scale.name], lambda x: [expand(*factors(x), mask)])
        return list(copy.results)

    rewrite(plain, [Scale.name], lambda x: [product(*factors(x), mask)])
    (result,) = named_product(plain) or plain.results
    axes, none = range(view.results[0].rank), constant(0, types.integer(32))
    doubts = extract(reduce(result, axes, is_in_doubt, none))
    return branch(doubts.ne(0), careful, lambda: [result])


def named_product(op: ir.Operation) -> Values | None:
    """A sum of plain products as `linalg.matmul` or its kin, or else as `linalg.contract`."""
    view = Structured(op)
    if len(view.ins) != 2 or len(view.results) != 1 or not _adds_product(view):
        return None
    if any(len(access.bare) < len(access.indices) for access in view.operands):
        return None
    (out,), uses = view.outs, Counter(loop for access in view.operands for loop in access.bare)
    summed = sorted(uses.keys() - out.bare)
    if not summed or min(uses.values()) < 2:
        return None
    order = [*out.indices, *summed]
    renumbered = [order.index(loop) for loop in range(view.loops)]
    ins = [access.substitute(renumbered, view.loops) for access in view.ins]
    left, right = sorted(ins, key=lambda access: sorted(access.bare))
    operands = [left, right, Access.whole(out.value)]
    maps = [ir.AffineMapAttr.get(affine_map(view.loops, x.indices)) for x in operands]
    name = _NAMED.get((tuple(left.indices), tuple(right.indices)), "contract")
    name = "contract" if len(summed) > 1 else name
    has_maps = name in ("matmul", "batch_matmul", "contract")
    named = create(
        f"linalg.{name}",
        [out.value.type],
        [access.value for access in operands],
        regions=1,
        operandSegmentSizes=ir.DenseI32ArrayAttr.get([2, 1]),
        **({"indexing_maps": ir.ArrayAttr.get(maps)} if has_maps else {}),
    )
    fill_region(
        named.regions[0], [out.value.element] * 3, lambda x: [x[2] + x[0] * x[1]], "linalg.yield"
    )
    return [named.result]


def _adds_product(view: Structured) -> bool:
    *steps, _ = ops(view.body)
    if [step.name for step in steps] != ["arith.mulf", "arith.addf"]:
        return False
    (a, b, so_far), (term, total) = view.arguments, steps
    sides = {*term.operands}, {*total.operands}, view.yielded
    return sides == ({a, b}, {so_far, term.result}, [total.result])


def fit_output(op: Structured) -> None:
    """Cuts off the end of an output that no window reaches. IREE leaves garbage there."""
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
