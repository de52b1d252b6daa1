"""The state's heap, for buffers whose size or lifetime is known only at run time.

A block that is given back waits in the list of its size class, so a loop, or the next call,
reuses memory that is already mapped. The state knows every block, so a failure leaks none.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from enum import auto

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.builders.native.addresses import (
    advance,
    as_pointer,
    as_word,
    is_null,
    load,
    pointer,
    store,
    word,
)
from pullback.passes.builders.native.calls import call_c
from pullback.passes.builders.native.memory import Atomic, Pointer, Variable, Word
from pullback.passes.builders.native.statements import as_long_as, loop, when
from pullback.passes.cpu.abi.state import SIZE_CLASSES, Field
from pullback.passes.cpu.abi.symbols import DISOWN
from pullback.passes.ir import types
from pullback.passes.ir.control import Values
from pullback.passes.ir.expr import Expr, apply, constant, maximum, select
from pullback.passes.ir.functions import Symbols

ACQUIRE, RELEASE, SWEEP = "pullback_acquire", "pullback_release", "pullback_sweep"
RECYCLE, RESET, FREE_ALL = "pullback_recycle", "pullback_reset", "pullback_free_all"
SYMBOLS = (ACQUIRE, RELEASE, SWEEP, RECYCLE, RESET, FREE_ALL, DISOWN)

ALIGNMENT = 64
MAX_BYTES = 2**56
KEPT_BYTES = 256 * 1024  # a loop keeps a block of up to this size from one trip to the next
_HUGE_PAGES_FROM, _LARGEST_PAGE, _MADV_HUGEPAGE = 4 << 20, 1 << 16, 14
# Idle blocks are freed when the heap would exceed this multiple of what was ever in use at once.
_SLACK = 2


class Header(Word):
    """The words in front of a block's data."""

    NEXT = -ALIGNMENT // 8  # in the list of all blocks
    LINK = auto()  # in the list of its size class, or of the allocation that owns it
    BYTES = auto()
    SIZE_CLASS = auto()
    IN_USE = auto()


def system_allocate(size: Expr, symbols: Symbols | None = None) -> Expr:
    """Aligned memory from libc, or null. `size` is a multiple of the alignment."""
    start = Expr(call_c("aligned_alloc", pointer(), ALIGNMENT, size, symbols=symbols))
    if sys.platform == "linux":
        with when((size >= _HUGE_PAGES_FROM) & ~is_null(start)):
            page = as_pointer((as_word(start) + (_LARGEST_PAGE - 1)) & -_LARGEST_PAGE)
            advice = constant(_MADV_HUGEPAGE, types.integer(32))
            call_c("madvise", advice.type, page, size - _LARGEST_PAGE, advice, symbols=symbols)
    return start


def build_heap(module: ir.Operation) -> None:
    """Defines the heap's functions. Each takes the state first."""
    symbols, address = Symbols(module), pointer()
    functions: list[tuple[str, list[ir.Type], Callable[..., Value | None]]] = [
        (ACQUIRE, [word()], _acquire),
        (RELEASE, [address], _release),
        (SWEEP, [address], _sweep),
        (RECYCLE, [address, address, word(), word()], _recycle),
        (RESET, [], _reset),
        (FREE_ALL, [], _free_all),
        (DISOWN, [address, word()], _disown),
    ]
    for name, inputs, build in functions:

        def body(arguments: list[Expr], build: Callable[..., Value | None] = build) -> Values:
            result = build(*arguments)
            return [] if result is None else [result]

        symbols.define(name, [address, *inputs], body, private=False)


def _acquire(state: Expr, size: Expr) -> Value:
    """A block of at least `size` bytes, or null."""
    last = maximum(size + ALIGNMENT, 8 * ALIGNMENT) - 1
    shift = as_word(61) - apply("math.ctlz", last)  # four classes to each power of two
    size_class, capacity = shift * 4 + ((last >> shift) & 3), ((last >> shift) + 1) << shift
    waiting = _free_list(state, size_class)
    with _locked(state):
        in_use = Field.BYTES_IN_USE.get(state) + capacity
        peak = maximum(Field.PEAK_BYTES.get(state), in_use)
        block = Variable(load(waiting, pointer()))
        with when(is_null(block.value)) as otherwise:
            block.value = _grow(state, capacity, size_class, peak)
        with otherwise():
            store(Header.LINK.get(block.value), waiting)
        with when(~is_null(block.value)):
            Header.IN_USE.set(block.value, 1)
            Field.BYTES_IN_USE.set(state, in_use)
            Field.PEAK_BYTES.set(state, peak)
    return block.value


def _grow(state: Expr, capacity: Expr, size_class: Expr, peak: Expr) -> Expr:
    with when(Field.BYTES_HELD.get(state) + capacity > peak * _SLACK):
        _free_idle(state)
    start = system_allocate(capacity)
    block = advance(start, -Header.NEXT)
    with when(~is_null(start)):
        Header.NEXT.set(block, Field.BLOCKS.get(state))
        Header.BYTES.set(block, capacity)
        Header.SIZE_CLASS.set(block, size_class)
        Field.BLOCKS.set(state, block)
        Field.BYTES_HELD.set(state, Field.BYTES_HELD.get(state) + capacity)
    return select(is_null(start), start, block)


def _release(state: Expr, block: Expr) -> None:
    with _locked(state):
        waiting = _free_list(state, Header.SIZE_CLASS.get(block))
        Header.LINK.set(block, load(waiting))
        Header.IN_USE.set(block, 0)
        store(block, waiting)
        Field.BYTES_IN_USE.set(state, Field.BYTES_IN_USE.get(state) - Header.BYTES.get(block))


def _sweep(state: Expr, owned: Expr) -> None:
    """Releases the blocks in the list at `owned`."""
    for block in _unlinked(owned, Header.LINK, unless=lambda _: constant(0, types.boolean())):
        call_c(RELEASE, None, state, block)


def _recycle(state: Expr, owned: Expr, kept: Expr, count: Expr, size: Expr) -> Expr:
    """A block of at least `size` bytes in the list at `owned`, or null. It is new if none fits.

    The `count` blocks whose addresses are `kept` are left alone, and the rest released.
    """
    found = Variable(as_pointer(0))

    def stays(block: Expr) -> Expr:
        is_kept = Variable(constant(0, types.boolean()))
        for k in loop(0, count):
            is_kept.value |= load(advance(kept, k)).eq(as_word(block))
        room = Header.BYTES.get(block) - ALIGNMENT
        fits = (room >= size) & (room <= maximum(2 * size, KEPT_BYTES))
        is_taken = fits & ~is_kept.value & is_null(found.value)
        found.value = select(is_taken, block, found.value)
        return is_kept.value | is_taken

    for block in _unlinked(owned, Header.LINK, unless=stays):
        call_c(RELEASE, None, state, block)
    with when(is_null(found.value)):
        found.value = Expr(call_c(ACQUIRE, pointer(), state, size))
        with when(~is_null(found.value)):
            Header.LINK.set(found.value, load(owned))
            store(found.value, owned)
    return found.value


def _reset(state: Expr) -> None:
    """Releases what a failure, or the results of the last call, left in use."""
    with when(Field.BYTES_IN_USE.get(state).ne(0)):
        block = Variable(Field.BLOCKS.get(state, pointer()))
        with as_long_as(lambda: ~is_null(block.value)):
            with when(Header.IN_USE.get(block.value).ne(0)):
                call_c(RELEASE, None, state, block.value)
            block.value = Header.NEXT.get(block.value, pointer())


def _free_all(state: Expr) -> None:
    """Gives the heap and the arena back to libc."""
    call_c(RESET, None, state)
    _free_idle(state)
    call_c("free", None, Field.ARENA.get(state, pointer()))
    for field in (Field.ARENA, Field.ARENA_BYTES, Field.PEAK_BYTES):
        field.set(state, 0)


def _disown(state: Expr, data: Expr, size: Expr) -> Value:
    """Gives up the block at `data`, if `size` bytes fill most of it. Returns what to `free`."""

    def is_other(block: Expr) -> Expr:
        return as_word(block).ne(as_word(data)) | (Header.BYTES.get(block) > 2 * size)

    start = Variable(as_pointer(0))
    for block in _unlinked(Field.BLOCKS.address(state), Header.NEXT, unless=is_other):
        for field in (Field.BYTES_HELD, Field.BYTES_IN_USE):
            field.set(state, field.get(state) - Header.BYTES.get(block))
        start.value = Header.NEXT.address(block)
    return start.value


def _free_idle(state: Expr) -> None:
    blocks = Field.BLOCKS.address(state)
    for block in _unlinked(blocks, Header.NEXT, unless=lambda b: Header.IN_USE.get(b).ne(0)):
        call_c("free", None, Header.NEXT.address(block))
    Field.BYTES_HELD.set(state, Field.BYTES_IN_USE.get(state))
    for size_class in loop(0, SIZE_CLASSES):
        store(0, _free_list(state, size_class))


def _free_list(state: Expr, size_class: Expr) -> Expr:
    return advance(Field.FREE_BLOCKS.address(state), size_class)


def _unlinked(head: Expr, link: Header, unless: Callable[[Expr], Expr]) -> Iterator[Expr]:
    """Loops over the blocks that it takes out of a list."""
    slot = Variable(head)
    with as_long_as(lambda: load(slot.value).ne(0)):
        block = load(slot.value, pointer())
        with when(unless(block)) as otherwise:
            slot.value = link.address(block)
        with otherwise():
            store(link.get(block), slot.value)
            yield block


def _locked(state: Expr) -> AbstractContextManager[None]:
    """The tasks of a parallel loop share the state."""
    return Atomic(Pointer(Field.LOCK.address(state), word())).locked()
