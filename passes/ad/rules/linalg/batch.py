"""Batches a structured op by putting one more parallel loop in front."""

from mlir import ir

from pullback.passes.ad.engine.batch import Batch
from pullback.passes.ad.engine.registry import batch
from pullback.passes.analysis.shapes import dim, shape
from pullback.passes.analysis.structured import Structured
from pullback.passes.builders import tensors
from pullback.passes.builders.generics import generic, loop_index
from pullback.passes.ir import types
from pullback.passes.ir.access import Access
from pullback.passes.ir.control import Values
from pullback.passes.ir.expr import Expr, exprs
from pullback.passes.ir.surgery import hold, release
from pullback.passes.ir.walk import before, region_captures, replace, walk_all


@batch("linalg.generic")
def structured(ctx: Batch, operation: ir.Operation) -> Values:
    op = Structured(operation)
    shifted = range(1, op.loops + 1)

    def carry_over(access: Access, copy: Expr, *, batched: bool) -> Access:
        indices = access.substitute(shifted, op.loops + 1).indices
        return Access(copy, [0, *indices] if batched else indices)

    def start(k: int, out: Access) -> Expr:
        if op.reads(len(op.ins) + k) or not op.covers(out) or ctx.is_batched(out.value):
            return ctx.lanes(out.value)
        return tensors.empty([ctx.size, *shape(ctx[out.value])], out.value.element)

    ins = [carry_over(a, ctx[a.value], batched=ctx.is_batched(a.value)) for a in op.ins]
    outs = [carry_over(out, start(k, out), batched=True) for k, out in enumerate(op.outs)]
    axes = {
        index: (access.value, axis)
        for access in (*ins, *outs)
        for axis, index in enumerate(access.indices)
        if isinstance(index, int)
    }
    captured = region_captures(operation)

    def body(arguments: list[Expr]) -> Values:
        lane = loop_index(0)
        mapping = ctx.in_lane(captured, lane)
        views = {
            mapping[v]: ctx[v] for v in captured if ctx.is_batched(v) and types.is_tensor(v.type)
        }
        copies = op.replay(mapping, arguments, lambda loop: loop_index(loop + 1))
        values = hold(mapping.all(op.yielded))
        for read in walk_all(copies):  # a gather stays a gather, from the whole batch
            if read.name == "tensor.extract" and read.operands[0] in views:
                source, *at = exprs(read.operands)
                with before(read):
                    replace(read, [tensors.extract(views[source], [lane, *at])])
        return release(values)

    return generic([dim(*axes[loop]) for loop in range(op.loops + 1)], ins, outs, body)
