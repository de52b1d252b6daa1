"""Computing values straight into the tensors that they update: slices, tapes and loop carries."""

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.analysis.aliases import base_of, destinations
from pullback.passes.analysis.extents import estimate
from pullback.passes.builders import tensors
from pullback.passes.cpu import tuning
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Formula, Source
from pullback.passes.cpu.formulas.reading import is_plain, positions_in
from pullback.passes.cpu.formulas.rewriting import loads
from pullback.passes.cpu.formulas.writing import Writer
from pullback.passes.cpu.fusion.definitions import Definitions, loops_over
from pullback.passes.cpu.fusion.generics import write_generic
from pullback.passes.ir import types
from pullback.passes.ir.access import Access
from pullback.passes.ir.control import Loop
from pullback.passes.ir.expr import Expr
from pullback.passes.ir.slices import Slice
from pullback.passes.ir.walk import position, producer, terminator, users

_SHIFTS = ("tensor.extract_slice", "tensor.pad")


def _reads(node: Formula, dest: Value, but: Formula | None = None) -> bool:
    """Whether a formula reads any element of `dest`, `but` the one that it will replace."""
    home = base_of(dest)
    return any(load is not but and base_of(load.data.value) == home for load in loads([node]))


def _element(known: Definitions, value: Value) -> Formula:
    return known.read(value, loops_over(known.extents.shape(value)))


def _set_aside(known: Definitions, value: Value) -> Formula:
    """An element of `value`, from a tensor of its own that no update can disturb."""
    return nodes.load(Source(known.copy(value)), loops_over(known.extents.shape(value)))


def _write(known: Definitions, node: Formula, dest: Value, own: Formula) -> Expr:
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
        if _reads(node := _element(known, piece), dest, but=own):
            node = _set_aside(known, piece)
        updated = box.insert(_write(known, node, box.extract(dest), own), dest)
    known.overwrite(dest)
    known.extents.declare(updated, known.extents.shape(dest))
    return updated


def write_carries(known: Definitions, loop: Loop, resized: set[int]) -> None:
    """Ends a loop's body by writing each new carry over the old, so that it needs no new buffer.

    A large one whose neighbouring elements are read, as by a stencil, alternates two buffers.
    """
    end, values, carries = terminator(loop.body), loop.yielded, loop.carries
    pending: dict[int, Formula] = {}
    for slot, (carry, value) in enumerate(zip(carries, values, strict=True)):
        is_tensor = isinstance(carry.type, ir.RankedTensorType)
        if not is_tensor or slot in resized or not _is_elsewhere(known, value, carry):
            continue
        node = _element(known, value)
        is_unsafe = _reads(node, carry, but=_element(known, carry))
        is_stencil = is_unsafe or (value in known and any(u.name in _SHIFTS for u in users(carry)))
        is_large = estimate(known.extents.shape(carry)) > tuning.SMALL_CARRY
        if is_stencil and is_large and values.count(value) == 1:
            end.operands[slot] = known.copy(value)
        else:
            pending[slot] = _set_aside(known, value) if is_unsafe else node

    def readers(slot: int) -> list[int]:
        return [k for k, node in pending.items() if k != slot and _reads(node, carries[slot])]

    while pending:
        slot = next((k for k in pending if not readers(k)), next(iter(pending)))
        pending.update({k: _set_aside(known, values[k]) for k in readers(slot)})
        node, carry = pending.pop(slot), carries[slot]
        own = _element(known, carry)
        end.operands[slot] = carry if node is own else _write(known, node, carry, own)
        known.overwrite(carry)


def _is_elsewhere(known: Definitions, value: Value, carry: Value) -> bool:
    """Whether `value` is certain not to be `carry`, updated in place."""
    if not is_plain(types.element(value.type)):
        return False
    while value not in known and (op := producer(value)) is not None:
        if op.name in traits.CAST:
            value = op.operands[0]
        elif op.name != "scf.while" and (updated := destinations(op)):
            value = op.operands[updated[position(value)]]
        else:
            return op.name.startswith("tensor.")
    return value != carry
