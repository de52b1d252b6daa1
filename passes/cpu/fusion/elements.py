"""Formulas for the ops that make a tensor of scalars, or take one from it."""

from itertools import takewhile

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.analysis.extents import as_size
from pullback.passes.cpu import tuning
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Formula
from pullback.passes.cpu.formulas.reading import scalar, size_node
from pullback.passes.cpu.formulas.writing import Writer
from pullback.passes.cpu.fusion.definitions import Definitions, is_tiny, points
from pullback.passes.ir import types
from pullback.passes.ir.control import Loop
from pullback.passes.ir.walk import ancestors, constant_value, defining_block, within


def filler(value: Value) -> Formula:
    """A scalar that fills a tensor. A zero there is where an accumulation starts."""
    node = scalar(value)
    is_zero = node.is_constant and isinstance(node.data, float) and node.data == 0
    return nodes.nothing(node.type, node.data) if is_zero else node


def define_splat(known: Definitions, op: ir.Operation, shaped: Value, node: Formula) -> bool:
    known.define(op, op.result, known.extents.shape(shaped), lambda _: node)
    return True


def _empty(known: Definitions, op: ir.Operation) -> bool:
    return define_splat(known, op, op.result, nodes.nothing(types.element(op.result.type)))


def _splat(known: Definitions, op: ir.Operation) -> bool:
    return define_splat(known, op, op.result, filler(op.operands[0]))


def _fill(known: Definitions, op: ir.Operation) -> bool:
    value, dest = op.operands
    return value.type == types.element(dest.type) and define_splat(known, op, dest, filler(value))


def _constant(known: Definitions, op: ir.Operation) -> bool:
    if (value := constant_value(op.result)) is None:
        return False
    return define_splat(known, op, op.result, nodes.number(value, types.element(op.result.type)))


def _from_elements(known: Definitions, op: ir.Operation) -> bool:
    shape = known.extents.shape(op.result)
    if not is_tiny(shape):
        return False
    elements = dict(zip(points(shape), op.operands, strict=True))
    known.define(op, op.result, shape, lambda at: scalar(elements[tuple(i.data for i in at)]))
    return True


def _dim(known: Definitions, op: ir.Operation) -> bool:
    extent = known.extents.canonical(op.result)
    if op.operands[0] not in known or extent == op.result:
        return False
    op.result.replace_all_uses_with(Writer()(size_node(as_size(extent))))
    return True


def _extract(known: Definitions, op: ir.Operation) -> bool:
    source, *indices = op.operands
    if (found := known.get(source)) is None:
        return False
    in_loop = defining_block(source) != op.block
    is_cheap = reads_in_turn(op) and found.costs_at_most(tuning.RECOMPUTE_COST)
    node = known.read(source, [*map(scalar, indices)], repeated=in_loop and not is_cheap)
    op.result.replace_all_uses_with(Writer()(node))
    return True


def reads_in_turn(extract: ir.Operation) -> bool:
    """Whether the loops between a tensor and a read of it take each element just once."""
    source, *indices = extract.operands
    home = defining_block(source)
    around = takewhile(lambda op: within(home, op) is not None, ancestors(extract))
    counters = [Loop(op).induction if op.name == "scf.for" else None for op in around]
    return all(counter is not None and counter in indices for counter in counters)


def _insert(known: Definitions, op: ir.Operation) -> bool:
    value, dest, *indices = op.operands
    place, shape = [*map(scalar, indices)], known.extents.shape(dest)
    if dest not in known or not is_tiny(shape) or not all(i.is_constant for i in place):
        return False
    known.define(
        op, op.result, shape, lambda at: scalar(value) if at == place else known.read(dest, at)
    )
    return True


HANDLERS = {
    "tensor.empty": _empty,
    "tensor.splat": _splat,
    "linalg.fill": _fill,
    "arith.constant": _constant,
    "tensor.from_elements": _from_elements,
    "tensor.dim": _dim,
    "tensor.extract": _extract,
    "tensor.insert": _insert,
}
