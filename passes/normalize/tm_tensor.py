"""The scan, scatter and sort that torch-mlir leaves in its exports, as ops of ours and upstream's.

MLIR does not know their dialect, so it parses only their generic form, and verifies nothing.
"""

from collections.abc import Callable, Sequence
from typing import Any

from mlir import ir

from pullback.dialect.composites import Argsort
from pullback.dialect.errors import InvalidIR, Unsupported
from pullback.passes.analysis.shapes import dim, shape
from pullback.passes.builders import arrays, tensors
from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Values, loop_nest
from pullback.passes.ir.expr import PREDICATES, Expr, as_index, exprs, predicate
from pullback.passes.ir.rewrite import rewrite
from pullback.passes.ir.slices import cast
from pullback.passes.ir.walk import attribute, blocks, body, ops, position, producer


def import_ops(module: ir.Operation) -> None:
    def imported(op: ir.Operation) -> Values:
        values = _PATTERNS[op.name](op)
        return [cast(x, result.type) for x, result in zip(values, op.results, strict=True)]

    rewrite(module, _PATTERNS, imported)
    rewrite(module, [_YIELD], lambda op: _require(op, False, "to end a region"))


def _require(op: ir.Operation, holds: object, expected: str) -> None:
    if not holds:
        raise InvalidIR.at(op, f"'{op.name}' op expects {expected}")


def _operands(op: ir.Operation, ins: int, outs: int) -> list[Expr]:
    operands = exprs(op.operands)
    are_tensors = all(types.is_tensor(x.type) and not types.unfit_tensor(x.type) for x in operands)
    _require(op, are_tensors and len(operands) == ins + outs, f"{ins + outs} ranked tensors")
    _require(op, [x.type for x in operands[ins:]] == [*op.results.types], "to return its outputs")
    return operands


def _attribute(op: ir.Operation, name: str, kind: type) -> Any:
    _require(op, isinstance(found := attribute(op, name), kind), f"the attribute '{name}'")
    return found


def _axis(op: ir.Operation, tensor: Expr) -> int:
    axis: int = _attribute(op, "dimension", ir.IntegerAttr).value
    _require(op, 0 <= axis < tensor.rank, f"a dimension below {tensor.rank}, got {axis}")
    return axis


def _region(op: ir.Operation, arguments: Sequence[ir.Type], result: ir.Type) -> Callable[..., Expr]:
    last = ops(body(op))[-1:] if len(blocks(op)) == len(op.regions) == 1 else []
    fits = [(x.name, [y.type for y in x.operands]) for x in last] == [(_YIELD, [result])]
    expected = f"a region from {', '.join(map(str, arguments))} to {result}"
    _require(op, fits and [*body(op).arguments.types] == [*arguments], expected)
    return lambda *elements: Mapping().inline(body(op), elements)[0]


def _scan(op: ir.Operation) -> Values:
    x, out, total = _operands(op, 1, 2)
    axis, is_inclusive = _axis(op, x), _attribute(op, "inclusive", ir.BoolAttr).value
    fits = x.type == out.type and (total.rank, total.element) == (x.rank - 1, x.element)
    _require(op, fits, "an output like its input, and an accumulator without that dimension")
    combine = _region(op, [x.element] * 2, x.element)
    sizes, others = shape(x), [k for k in range(x.rank) if k != axis]

    def step(earlier: list[Expr], carries: list[Expr]) -> Values:
        (out, total), at = carries, [i + 1 if k == axis else i for k, i in enumerate(earlier)]
        term = tensors.extract(x, at if is_inclusive else earlier)
        value = combine(tensors.extract(out, earlier), term)
        return tensors.insert(value, out, at), tensors.insert(value, total, [at[k] for k in others])

    first = x if is_inclusive else arrays.broadcast(total, sizes, others)
    return loop_nest([n - (k == axis) for k, n in enumerate(sizes)], [first, total], step)


def _scatter(op: ir.Operation) -> Values:
    updates, indices, original = _operands(op, 2, 1)
    axes, rank = [*_attribute(op, "dimension_map", ir.DenseI64ArrayAttr)], original.rank
    is_table = types.static_shape(indices.type)[1:] == [len(axes)] and types.is_integer(
        indices.type
    )
    _require(op, is_table, "a row of integers for each update, as long as its dimension_map")
    window = range(rank - updates.rank + 1, rank)
    fits = 1 <= updates.rank <= rank + 1 and {*axes, *window} == {*range(rank)}
    _require(op, fits and updates.element == original.element, "updates that fit the output")
    combine = _region(op, [original.element] * 2, original.element)

    def step(point: list[Expr], carries: list[Expr]) -> Values:
        at = [as_index(0)] * window.start + point[1:]
        for column, axis in enumerate(axes):
            at[axis] += as_index(tensors.extract(indices, [point[0], column]))
        value = combine(tensors.extract(updates, point), tensors.extract(carries[0], at))
        return [tensors.insert(value, carries[0], at)]

    return loop_nest(shape(updates), [original], step)


def _sort(op: ir.Operation) -> Values:
    columns = _operands(op, 0, max(len(op.operands), 1))
    _require(
        op, len({(*types.static_shape(x.type),) for x in columns}) == 1, "tensors of one shape"
    )
    _region(op, [x.element for x in columns for _ in range(2)], types.boolean())
    axis, (key, is_descending) = _axis(op, columns[0]), _order(op)
    sizes, last = shape(columns[0]), as_index(dim(columns[0], axis)) - 1

    def along(at: Sequence[Expr], index: Expr) -> list[Expr]:
        return [*at[:axis], index, *at[axis:]]

    def mirrored(index: Expr) -> Expr:
        """Sorting a mirror image keeps equal keys in their order."""
        return last - index if is_descending else index

    keys = arrays.tabulate(
        [*sizes[:axis], *sizes[axis + 1 :], sizes[axis]],
        columns[key].element,
        lambda *at: tensors.extract(columns[key], along(at[:-1], mirrored(at[-1]))),
    )
    order = Argsort(keys).emit().result

    def in_order(column: Expr) -> Expr:
        def element(*at: Expr) -> Expr:
            others = [*at[:axis], *at[axis + 1 :]]
            source = as_index(tensors.extract(order, [*others, mirrored(at[axis])]))
            return tensors.extract(column, along(others, mirrored(source)))

        return arrays.tabulate(sizes, column.element, element)

    return [*map(in_order, columns)]


def _order(op: ir.Operation) -> tuple[int, bool]:
    """Which operand has the keys, and whether they descend."""
    test, arguments = producer(ops(body(op))[-1].operands[0]), [*body(op).arguments]
    if test is not None and test.name in PREDICATES and all(x in arguments for x in test.operands):
        a, b = map(position, test.operands)
        relation = predicate(test)
        is_signed = test.name == "arith.cmpf" or relation[0] == "s"
        if a ^ b == 1 and is_signed and relation[1:] in ("lt", "le", "gt", "ge"):
            return a // 2, (relation[1] == "g") == (a < b)
    raise Unsupported.at(
        op, f"'{op.name}' must compare the two keys directly; sort on keys that you compute first"
    )


_YIELD = "tm_tensor.yield"
_PATTERNS = {"tm_tensor.scan": _scan, "tm_tensor.scatter": _scatter, "tm_tensor.sort": _sort}
OP_NAMES = frozenset([*_PATTERNS, _YIELD])
