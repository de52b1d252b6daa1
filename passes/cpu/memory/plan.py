"""Giving every buffer its storage: the stack, the state's arena, or the state's heap."""

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.builders.native.addresses import (
    advance,
    as_word,
    is_null,
    pointer,
)
from pullback.passes.builders.native.calls import call_c
from pullback.passes.builders.native.memory import stack_scope
from pullback.passes.builders.native.memrefs import buffer_at
from pullback.passes.cpu.abi.state import Field, current_state
from pullback.passes.cpu.abi.symbols import entries, is_entry
from pullback.passes.cpu.library import heap
from pullback.passes.cpu.memory.arena import Reservation, pack
from pullback.passes.cpu.memory.blocks import call_heap, take_block
from pullback.passes.cpu.memory.lifetimes import (
    SMALL_BYTES,
    Lifetime,
    Order,
    lifetimes,
    static_bytes,
)
from pullback.passes.cpu.memory.reuse import reuse_results
from pullback.passes.declaration import Pass
from pullback.passes.ir.control import Values, branch
from pullback.passes.ir.expr import (
    Expr,
    check,
    emit,
    integer_attribute,
    select,
)
from pullback.passes.ir.functions import Symbols, is_declaration
from pullback.passes.ir.walk import at_start, before, body, replace

FRAME_BYTES = 64 * 1024


def fits_on_stack(lifetime: Lifetime) -> bool:
    size = static_bytes(lifetime.allocation.result.type)
    is_small = size is not None and size <= SMALL_BYTES
    return is_small and not lifetime.is_carried and not lifetime.is_returned


class PlanMemory(Pass, flag="ad-plan-memory"):
    """Places buffers by their lifetimes, so that a call or an iteration allocates nothing.

    Those of static size share one arena, small ones inside kernels go on the stack, and the
    rest take blocks from a heap that keeps them for reuse.
    """

    def run(self, module: ir.Operation) -> None:
        symbols = Symbols(module)
        for function in symbols.functions():
            if not is_declaration(function):
                _plan(symbols, function)
        _reset_heap_on_entry(symbols)


class Deallocate(Pass, flag="ad-deallocate"):
    """Takes each buffer from the heap, and frees it after its last use."""

    def run(self, module: ir.Operation) -> None:
        symbols = Symbols(module)
        for function in symbols.functions():
            order = Order(function)
            buffers = (x for x in lifetimes(order) if x.allocation.name == "memref.alloc")
            _place_all([(x.allocation, take_block(symbols, x, order)) for x in buffers])
        _reset_heap_on_entry(symbols)


def _plan(symbols: Symbols, function: ir.Operation) -> None:
    order = Order(function)
    in_arena, on_stack, on_heap = [], [], []
    frame = 0
    for lifetime in lifetimes(order):
        op = lifetime.allocation
        size = static_bytes(op.result.type)
        if size is None or size > heap.MAX_BYTES or lifetime.is_carried or lifetime.is_returned:
            on_heap.append(lifetime)
        elif is_entry(function) and stack_scope(op.block).name not in traits.PARALLEL_LOOP:
            in_arena.append(lifetime)
        elif op.name == "memref.alloca" or (fits_on_stack(lifetime) and frame < FRAME_BYTES):
            on_stack.append(op)
            frame += size
        else:
            on_heap.append(lifetime)
    requests = [
        Reservation(
            order.start[x.first], order.end(x.last), static_bytes(x.allocation.result.type) or 0
        )
        for x in in_arena
    ]
    # Replacing an allocation erases it, and other lifetimes may name it until all are placed.
    addresses = [(x.allocation, take_block(symbols, x, order)) for x in on_heap]
    if in_arena:
        reused = reuse_results(function, order, requests)
        offsets, total = pack(
            [r._replace(size=0) if k in reused else r for k, r in enumerate(requests)]
        )
        with at_start(body(function)):
            arena = _reserve(symbols, total)
        for k, (lifetime, offset) in enumerate(zip(in_arena, offsets, strict=True)):
            with before(lifetime.allocation):
                address = reused[k].address() if k in reused else advance(arena, offset // 8)
                addresses.append((lifetime.allocation, address))
    _place_all(addresses)
    for op in on_stack:
        _move_to_stack(op)


def _place_all(addresses: list[tuple[ir.Operation, Value]]) -> None:
    for op, address in addresses:
        with before(op):
            replace(op, [buffer_at(address, op.result.type, list(op.operands))])


def _move_to_stack(allocation: ir.Operation) -> None:
    """Puts it where it runs once a frame, so that a loop does not grow the stack."""
    with at_start(body(stack_scope(allocation.block))):
        slot = emit(
            "memref.alloca",
            allocation.result.type,
            alignment=integer_attribute(heap.ALIGNMENT // 2),
            operandSegmentSizes=ir.DenseI32ArrayAttr.get([0, 0]),
        )
    replace(allocation, [slot])


def _reserve(symbols: Symbols, total: int) -> Expr:
    """The state's arena, grown first if it is smaller than `total` bytes."""
    state, size = current_state(symbols), as_word(min(total, heap.MAX_BYTES))

    def grow() -> Values:
        call_c("free", None, Field.ARENA.get(state, pointer()), symbols=symbols)
        arena = heap.system_allocate(size, symbols)
        Field.ARENA.set(state, arena)
        Field.ARENA_BYTES.set(state, select(is_null(arena), 0, size))
        check(~is_null(arena), f"cannot allocate {total:,} bytes for temporaries", "memory")
        return []

    branch(Field.ARENA_BYTES.get(state) < size, grow)
    return Field.ARENA.get(state, pointer())


def _reset_heap_on_entry(symbols: Symbols) -> None:
    is_used = any(name in symbols for name in (heap.ACQUIRE, heap.RECYCLE))
    for function in entries(symbols.module) if is_used else []:
        with at_start(body(function)):
            call_heap(symbols, heap.RESET)
