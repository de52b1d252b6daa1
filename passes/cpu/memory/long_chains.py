"""Keeping upstream's bufferization linear.

Its analysis compares every read of a buffer with every write, once for each of them. So a tensor
that is updated or read many times gets new names, which the analysis takes for other buffers.
"""

from dataclasses import dataclass

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.traits import Trait
from pullback.dialect.value import Value
from pullback.passes.analysis.aliases import destinations
from pullback.passes.builders.arrays import copy
from pullback.passes.builders.buffers import buffer_type
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, emit
from pullback.passes.ir.slices import cast
from pullback.passes.ir.walk import (
    after,
    at_start,
    blocks,
    body,
    captured_uses,
    captures,
    ops,
    producer,
)

# The uses of one name. A chain that cannot be renamed by the second limit goes on in a copy.
_MANY_USES, _TOO_MANY_USES = 24, 192
_READERS = Trait(
    traits.LINALG, traits.INSERTION, traits.ELEMENT_READ, traits.SIZE_QUERY, traits.ASSEMBLY
)


def cut_long_chains(function: ir.Operation) -> None:
    for argument in filter(_is_tensor, body(function).arguments):
        if len(list(argument.uses)) > _MANY_USES:
            with at_start(body(function)):
                _spread(argument, list(argument.uses))  # nothing writes to an argument
    _cut_inside(function)


@dataclass(eq=False)
class _Family:
    """Tensors that may share a buffer. It `is_whole` if the block sees all uses of that buffer."""

    is_whole: bool
    uses: int = 0
    uses_ahead: int = 0


def _cut_inside(parent: ir.Operation) -> None:
    for block in blocks(parent):
        # A loop has its carries to itself, and a function does not have its arguments.
        families = {x: _Family(parent.name in traits.LOOP) for x in block.arguments}
        for value, family in families.items():
            family.uses = family.uses_ahead = len(list(value.uses))
        for op in ops(block):
            if op.name in traits.CONTROL_FLOW:
                _cut_inside(op)
            if op.name not in traits.ELEMENTWISE or _is_tensor(op.results[0]):
                _follow(op, families)


def _follow(op: ir.Operation, families: dict[Value, _Family]) -> None:
    """Counts off the uses that an op makes, and gives its results their families."""
    for _, _, value in captured_uses(op):
        if value in families:
            families[value].uses_ahead -= 1
    for result, family in _heirs(op, families):
        count = len(list(result.uses))
        is_last = family.is_whole and not family.uses_ahead
        if family.uses > (_MANY_USES if is_last else _TOO_MANY_USES) and _ends_update(op):
            result, family, is_last = _renamed(op, result, in_place=is_last), _Family(True), True
        if count > _MANY_USES and is_last and len(reads := _reads(result)) == count:
            with after(producer(result) or op):
                _spread(result, reads)
            family.is_whole = False
        family.uses += count
        family.uses_ahead += count
        families[result] = family


def _heirs(op: ir.Operation, families: dict[Value, _Family]) -> list[tuple[Value, _Family]]:
    """The tensors that an op returns, each with its family."""
    results = list(op.results)
    sources = [0] if op.name in traits.VIEW else destinations(op)
    given = [op.operands[k] for k in sources if _is_tensor(op.operands[k])]
    old = [families.get(value) or _Family(is_whole=False) for value in given]
    if op.name in traits.ALLOCATION or op.name in traits.ASSEMBLY:
        return [(result, _Family(is_whole=True)) for result in results if _is_tensor(result)]
    if old and op.name not in traits.STRUCTURED_CONTROL:
        return list(zip(results, old, strict=False))
    # A loop may swap its buffers, and any other op may return whichever tensor it uses.
    is_whole = op.name in traits.LOOP and all(x.is_whole and not x.uses_ahead for x in old)
    for value in given if op.name in traits.LOOP else captures([op]):
        if value in families:
            families[value].is_whole = False
    uses = sum(family.uses for family in old)
    return [(result, _Family(is_whole, uses)) for result in results if _is_tensor(result)]


def _ends_update(op: ir.Operation) -> bool:
    """Whether an op writes tensors, and no slice that is still to be put back."""
    written = [op.operands[k] for k in destinations(op)]
    return bool(written) and not any(producer(x, "tensor.extract_slice") for x in written)


def _renamed(op: ir.Operation, result: Value, *, in_place: bool) -> Value:
    uses, unit = list(result.uses), ir.UnitAttr.get()
    with after(op):
        if in_place:
            buffer = emit("bufferization.to_buffer", buffer_type(result.type), [result])
            new = _tensor_of(buffer, result.type, writable=unit)
        else:
            new = cast(copy(result), result.type)
    for use in uses:
        use.owner.operands[use.operand_number] = new
    return new


def _spread(tensor: Value, reads: list[ir.OpOperand]) -> None:
    """Divides the reads of a tensor that nothing will write among several names."""
    type = tensor.type
    buffer = emit(
        "bufferization.to_buffer", buffer_type(type), [tensor], read_only=ir.UnitAttr.get()
    )
    for first in range(0, len(reads), _MANY_USES):
        name = _tensor_of(buffer, type)
        for use in reads[first : first + _MANY_USES]:
            use.owner.operands[use.operand_number] = name


def _tensor_of(buffer: Value, type: ir.Type, **flags: ir.Attribute) -> Expr:
    return emit("bufferization.to_tensor", type, [buffer], restrict=ir.UnitAttr.get(), **flags)


def _reads(tensor: Value) -> list[ir.OpOperand]:
    """The uses of a tensor that neither write it nor pass it on."""

    def only_reads(use: ir.OpOperand) -> bool:
        user = use.owner.operation
        if user.name in traits.VIEW:
            return all(map(only_reads, user.result.uses))
        return user.name in _READERS and use.operand_number not in destinations(user)

    return [*filter(only_reads, tensor.uses)]


def _is_tensor(value: Value) -> bool:
    return types.is_tensor(value.type)
