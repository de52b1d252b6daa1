"""Computing values straight into the tensors that they update: slices, tapes and loop carries."""

from collections.abc import Sequence

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Node, Source
from pullback.passes.cpu.formulas.reading import is_plain, positions_in
from pullback.passes.cpu.formulas.rewriting import loads
from pullback.passes.cpu.formulas.writing import Writer
from pullback.passes.cpu.fusion.definitions import Definitions, loops_over, storage
from pullback.passes.cpu.fusion.kernels import write_generic
from pullback.passes.support import tensors, types
from pullback.passes.support.access import Access
from pullback.passes.support.control import Loop
from pullback.passes.support.expr import Expr
from pullback.passes.support.slices import Slice
from pullback.passes.support.structured import Structured
from pullback.passes.support.walk import position, producer, terminator


def _element_for(known: Definitions, value: Value, own: Node, others: Sequence[Value] = ()) -> Node:
    """The formula for `value`, which is stored first if it would read what is being overwritten.

    That is any element of the destination but `own`, the one being written, or any of `others`.
    """
    at, unsafe = loops_over(known.extents.shape(value)), {storage(own.data.value), *others}
    node = known.read(value, at)
    if any(load is not own and storage(load.data.value) in unsafe for load in loads([node])):
        return nodes.load(Source(known.copy(value)), at)
    return node


def _write(known: Definitions, node: Node, dest: Value, own: Node) -> Expr:
    space = known.extents.shape(dest)
    return write_generic(known.extents, space, [Access.whole(Expr(dest))], [node], {own: 0})[0]


def write_piece(known: Definitions, piece: Value, box: Slice, dest: Value) -> Expr:
    """Builds `dest` with `piece` in a slice of it."""
    found, updated = known.get(piece), Expr(dest)
    if found is None:
        updated = box.insert(piece, dest)
    elif found.elements:
        writer = Writer()
        for point, element in found.elements.items():
            place = positions_in(box, [*map(nodes.index, point)])
            updated = tensors.insert(writer(element), updated, writer.all(place))
    else:
        own = nodes.load(Source(dest), positions_in(box, loops_over(found.shape)))
        node = _element_for(known, piece, own)
        updated = box.insert(_write(known, node, box.extract(dest), own), dest)
    known.overwrite(dest)
    known.extents.declare(updated, known.extents.shape(dest))
    return updated


def write_carries(known: Definitions, loop: Loop, resized: set[int]) -> None:
    """Ends a loop's body by writing each new carry over the old, so that nothing is allocated."""
    end, values = terminator(loop.body), loop.yielded
    slots = [
        slot
        for slot, (carry, value) in enumerate(zip(loop.carries, values, strict=True))
        if isinstance(carry.type, ir.RankedTensorType)
        and slot not in resized
        and _is_elsewhere(known, value, carry)
    ]
    carries = [loop.carries[slot] for slot in slots]
    owns = [nodes.load(Source(carry), loops_over(known.extents.shape(carry))) for carry in carries]
    formulas = [
        _element_for(known, values[slot], own, carries)
        for slot, own in zip(slots, owns, strict=True)
    ]
    for slot, carry, node, own in zip(slots, carries, formulas, owns, strict=True):
        end.operands[slot] = carry if node is own else _write(known, node, carry, own)
        known.overwrite(carry)


def _is_elsewhere(known: Definitions, value: Value, carry: Value) -> bool:
    """Whether `value` is certain not to be `carry`, updated in place."""
    if not is_plain(types.element(value.type)):
        return False
    while value not in known and (op := producer(value)) is not None:
        if op.name in ("tensor.insert", "tensor.insert_slice"):
            value = op.operands[1]
        elif op.name == "tensor.cast":
            value = op.operands[0]
        elif op.name == "scf.for" or Structured.matches(op):
            value = op.operands[len(op.operands) - len(op.results) + position(value)]
        else:
            return op.name.startswith("tensor.")
    return value != carry
