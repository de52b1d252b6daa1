"""The calls by which an allocation takes a block from the heap, and gives it back."""

from collections.abc import Sequence

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.builders.native.addresses import as_word, is_null, pointer, word
from pullback.passes.builders.native.calls import Argument, call_c
from pullback.passes.builders.native.memory import Pointer, on_stack, record, stack_scope
from pullback.passes.builders.native.memrefs import address_of
from pullback.passes.builders.native.statements import when
from pullback.passes.cpu.abi.state import current_state
from pullback.passes.cpu.library import heap
from pullback.passes.cpu.memory.lifetimes import Lifetime, Order, element_bytes
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, check, compare, create, exprs, select
from pullback.passes.ir.functions import Symbols
from pullback.passes.ir.walk import (
    after,
    ancestors,
    at_start,
    before,
    body,
    terminator,
    users,
    within,
)


def take_block(symbols: Symbols, lifetime: Lifetime, order: Order) -> Value:
    """Gives an allocation a block, which it releases when that is no longer needed."""
    op = lifetime.allocation
    if lifetime.leaves_block:
        return _passed_on(symbols, lifetime, order)
    needing = filter(None, (within(op.block, user) for user in users(op.result)))
    if first := min(needing, key=order.start.__getitem__, default=None):
        op.move_before(first)
    at_end = before if lifetime.last == terminator(op.block) else after
    with before(op):
        size = _checked_size(op)
    if (loop := _outermost_loop(op)) is None:
        with before(op):
            block = _checked_block(symbols, op, heap.ACQUIRE, size)
        if not lifetime.is_returned:
            with at_end(lifetime.last):
                call_heap(symbols, heap.RELEASE, block)
        return block
    owned, block = _recycled(symbols, op, size, [])
    with at_end(lifetime.last), when(size > heap.KEPT_BYTES):  # so that others can have it
        call_heap(symbols, heap.SWEEP, owned)
    with after(loop):
        call_heap(symbols, heap.SWEEP, owned)
    return block


def _passed_on(symbols: Symbols, lifetime: Lifetime, order: Order) -> Value:
    """For an allocation whose storage outlives its own block.

    Whichever of its blocks is still needed is held by a value that is visible at the allocation.
    So it may take any other, and a loop that carries a buffer alternates two.
    """
    op = lifetime.allocation
    with before(op):
        size = _checked_size(op)
    holders = [holder for holder in lifetime.holders if order.is_visible(holder, op)]
    owned, block = _recycled(symbols, op, size, holders)
    if not lifetime.is_returned:
        with after(lifetime.last):
            call_heap(symbols, heap.SWEEP, owned)
    return block


def _recycled(
    symbols: Symbols, op: ir.Operation, size: Expr, holders: Sequence[Value]
) -> tuple[Pointer, Expr]:
    """The list of an allocation's own blocks, and one of them to which no holder refers."""
    with at_start(body(stack_scope(op.block))):
        owned, kept = record([0]), on_stack(len(holders) + 1, word())
    with before(op):
        for position, holder in enumerate(holders):
            kept.put(position, address_of(holder))
        return owned, _checked_block(symbols, op, heap.RECYCLE, owned, kept, len(holders), size)


def _outermost_loop(op: ir.Operation) -> ir.Operation | None:
    """Among those that run in the frame of `op`."""
    scope, found = stack_scope(op.block), None
    for parent in ancestors(op):
        if parent == scope:
            break
        found = parent if parent.name in traits.LOOP else found
    return found


def _checked_size(allocation: ir.Operation) -> Expr:
    type = allocation.result.type
    known = element_bytes(type)
    for extent in types.static_shape(type):
        known *= 1 if extent is None else extent
    size = limit = as_word(heap.MAX_BYTES)
    if known < heap.MAX_BYTES:
        size = as_word(known)
    for dynamic in allocation.operands:  # saturating, so that a later zero still gives zero
        low, high = exprs(
            create("arith.mului_extended", [word()] * 2, [size, as_word(dynamic)]).results
        )
        size = select(high.eq(0) & compare("ult", low, limit), low, limit)
    check(size < limit, f"the size of {_described(allocation)} is negative or overflows", "memory")
    return size


def _checked_block(
    symbols: Symbols, allocation: ir.Operation, name: str, *arguments: Argument
) -> Expr:
    block = Expr(call_c(name, pointer(), current_state(symbols), *arguments, symbols=symbols))
    check(~is_null(block), f"cannot allocate {_described(allocation)}", "memory")
    return block


def _described(allocation: ir.Operation) -> str:
    sizes = types.static_shape(allocation.result.type)
    return f"a tensor of shape {'x'.join('?' if size is None else str(size) for size in sizes)}"


def call_heap(symbols: Symbols, name: str, *arguments: Argument) -> None:
    call_c(name, None, current_state(symbols), *arguments, symbols=symbols)
