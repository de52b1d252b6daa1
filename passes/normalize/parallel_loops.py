"""`scf.forall` and `scf.parallel` as nests of `scf.for`."""

from mlir import ir

from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Values, for_op
from pullback.passes.ir.expr import Expr, exprs
from pullback.passes.ir.slices import Slice, join_sizes
from pullback.passes.ir.walk import body, ops


def in_order(op: ir.Operation) -> Values:
    """The iterations are independent, so running them in order is one valid schedule."""
    block, operands = body(op), exprs(op.operands)
    *contents, last = ops(block)
    if op.name == "scf.forall":
        limits = join_sizes(op, 0, "staticLowerBound", "staticUpperBound", "staticStep")
    else:
        rank = len(block.arguments)
        limits = [[*operands[k * rank : (k + 1) * rank]] for k in range(3)]
    bounds = list(zip(*limits, strict=True))

    def nest(indices: list[Expr], shared: list[Expr]) -> Values:
        if len(indices) < len(bounds):
            step = lambda i, carries: nest([*indices, i], carries)  # noqa: E731
            return list(for_op(bounds[len(indices)], shared, step).results)
        mapping = Mapping(zip(block.arguments, [*indices, *shared], strict=False))
        mapping.clone_all(contents)
        return (_write_slices if op.name == "scf.forall" else _reduce)(last, mapping, shared)

    return nest([], operands[len(operands) - len(op.results) :])


def _write_slices(in_parallel: ir.Operation, mapping: Mapping, shared: list[Expr]) -> Values:
    arguments = list(in_parallel.block.arguments)
    outputs = Mapping().bind(arguments[len(arguments) - len(shared) :], shared)
    for write in ops(body(in_parallel)):
        piece, dest = write.operands[0], write.operands[1]
        part = Slice.of(write).map(lambda size: Expr(mapping[size]))
        outputs[dest] = part.insert(mapping[piece], outputs[dest])
    return list(outputs.values())


def _reduce(reduce: ir.Operation, mapping: Mapping, so_far: list[Expr]) -> Values:
    pairs = zip(so_far, mapping.all(reduce.operands), strict=True)
    return [mapping.inline(body(reduce, k), pair)[0] for k, pair in enumerate(pairs)]
