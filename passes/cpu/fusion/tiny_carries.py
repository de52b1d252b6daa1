"""Passing tiny tensors through control flow as scalars, which can stay in registers."""

from collections.abc import Iterator, Sequence

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.builders import tensors
from pullback.passes.cpu.fusion.definitions import is_tiny, points
from pullback.passes.ir import types
from pullback.passes.ir.clone import rebuild, set_operands
from pullback.passes.ir.walk import (
    before,
    blocks,
    body,
    constant_value,
    replace,
    terminator,
    walk,
)


def scalarize_carries(function: ir.Operation) -> None:
    for op in reversed([op for op in walk(function) if op.name in traits.CONTROL_FLOW]):
        if op.name == "scf.while":
            _scalarize_while(op)
        else:
            _scalarize_results(op)


def _scalarize_results(op: ir.Operation) -> None:
    is_loop = op.name == "scf.for"
    chosen = _choose(list(body(op).arguments)[1:] if is_loop else list(op.results))
    if not any(chosen):
        return
    for block in blocks(op):
        _split_terminator(block, chosen)
    if is_loop:
        _split_arguments(body(op), chosen)
    _split_op(op, chosen if is_loop else [], chosen)


def _scalarize_while(op: ir.Operation) -> None:
    test, step = blocks(op)
    carried, forwarded = _choose(list(test.arguments)), _choose(list(step.arguments))
    if any(carried) or any(forwarded):
        for block, entering, leaving in ((test, carried, forwarded), (step, forwarded, carried)):
            _split_terminator(block, leaving)
            _split_arguments(block, entering)
        _split_op(op, carried, forwarded)


def _choose(values: Sequence[Value]) -> list[bool]:
    """Which values to split: not those that are indexed at run time, which need memory."""
    return [
        types.is_tensor(value.type)
        and is_tiny(types.static_shape(value.type))
        and all(constant_value(index) is not None for index in _indices_into(value))
        for value in values
    ]


def _indices_into(tensor: Value) -> Iterator[Value]:
    for use in tensor.uses:
        user, operand = use.owner.operation, use.operand_number
        if user.name in (traits.INSERTION if operand else traits.PARTIAL_READ):
            yield from list(user.operands)[operand + 1 :]


def _positions(value: Value) -> list[tuple[int, ...]]:
    return list(points(types.static_shape(value.type)))


def _split(values: Sequence[Value], chosen: Sequence[bool]) -> list[Value]:
    """`values`, with scalars in place of the chosen ones among the last."""
    flags = [False] * (len(values) - len(chosen)) + list(chosen)
    return [
        part
        for value, split in zip(values, flags, strict=True)
        for part in ([tensors.extract(value, at) for at in _positions(value)] if split else [value])
    ]


def _split_types(values: Sequence[Value], chosen: Sequence[bool]) -> list[ir.Type]:
    return [
        type
        for value, split in zip(values, chosen, strict=True)
        for type in (
            [types.element(value.type)] * len(_positions(value)) if split else [value.type]
        )
    ]


def _join(parts: Sequence[Value], models: Sequence[Value], chosen: Sequence[bool]) -> list[Value]:
    remaining = iter(parts)
    return [
        tensors.from_elements(
            [next(remaining) for _ in _positions(model)], ir.ShapedType(model.type).shape
        )
        if split
        else next(remaining)
        for model, split in zip(models, chosen, strict=True)
    ]


def _split_terminator(block: ir.Block, chosen: Sequence[bool]) -> None:
    end = terminator(block)
    with before(end):
        set_operands(end, _split(list(end.operands), chosen))


def _split_arguments(block: ir.Block, chosen: Sequence[bool]) -> None:
    first = len(block.arguments) - len(chosen)
    old, location = list(block.arguments)[first:], block.owner.location
    new = [block.add_argument(type, location) for type in _split_types(old, chosen)]
    with ir.InsertionPoint.at_block_begin(block), location:
        for argument, joined in zip(old, _join(new, old, chosen), strict=True):
            argument.replace_all_uses_with(joined)
    for _ in old:
        block.erase_argument(first)


def _split_op(op: ir.Operation, operands: Sequence[bool], results: Sequence[bool]) -> None:
    old = list(op.results)
    with before(op):
        new = rebuild(op, _split_types(old, results), _split(list(op.operands), operands))
        joined = _join(list(new.results), old, results)
    replace(op, joined)
