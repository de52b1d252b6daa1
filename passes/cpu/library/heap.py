"""The state's heap, for buffers whose size or lifetime is known only at run time.

A block that is given back waits in the list of its size class, so a loop, or the next call,
reuses memory that is already mapped. The state knows every block, so a failure leaks none.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import auto

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.builders.pointers import (
    advance,
    as_pointer,
    as_word,
    call_external,
    is_null,
    load,
    pointer,
    store,
    word,
)
from pullback.passes.cpu.abi.state import SIZE_CLASSES, Field, Word
from pullback.passes.ir import types
from pullback.passes.ir.control import Values, branch, repeat, while_loop
from pullback.passes.ir.expr import Expr, apply, constant, create, emit, integer_attribute, maximum
from pullback.passes.ir.functions import Symbols

ACQUIRE, RELEASE, SWEEP = "pullback_acquire", "pullback_release", "pullback_sweep"
RESET, FREE_ALL = "pullback_reset", "pullback_free_all"
SYMBOLS = (ACQUIRE, RELEASE, SWEEP, RESET, FREE_ALL)

ALIGNMENT = 64
MAX_BYTES = 2**56
_HUGE_PAGES_FROM, _LARGEST_PAGE, _MADV_HUGEPAGE = 4 << 20, 1 << 16, 14
# Idle blocks are freed when the heap would exceed this multiple of what was ever in use at once.
_SLACK = 2
_EXCHANGE, _ACQUIRE_ORDER, _RELEASE_ORDER = 0, 4, 5


class Block(Word):
    """The words in front of a block's data."""

    NEXT = -ALIGNMENT // 8  # in the list of all blocks
    LINK = auto()  # in the list of its size class, or of the allocation that owns it
    BYTES = auto()
    SIZE_CLASS = auto()
    IN_USE = auto()


def system_allocate(symbols: Symbols, size: Expr) -> Expr:
    """Aligned memory from libc, or null. `size` is a multiple of the alignment."""
    start = Expr(
        call_external(symbols, "aligned_alloc", [as_word(ALIGNMENT), size], pointer()).result
    )

    def ask_for_huge_pages() -> Values:
        page = as_pointer((as_word(start) + (_LARGEST_PAGE - 1)) & -_LARGEST_PAGE)
        advice = constant(_MADV_HUGEPAGE, types.integer(32))
        call_external(symbols, "madvise", [page, size - _LARGEST_PAGE, advice], advice.type)
        return []

    if sys.platform == "linux":
        branch((size >= _HUGE_PAGES_FROM) & ~is_null(start), ask_for_huge_pages)
    return start


def build_heap(module: ir.Operation) -> None:
    """Defines the heap's functions. Each takes the state first."""
    symbols, address = Symbols(module), pointer()
    functions: list[tuple[str, list[ir.Type], Callable[..., Value | None]]] = [
        (ACQUIRE, [word()], _acquire),
        (RELEASE, [address], _release),
        (SWEEP, [address, address, word()], _sweep),
        (RESET, [], _reset),
        (FREE_ALL, [], _free_all),
    ]
    for name, inputs, build in functions:

        def body(arguments: list[Expr], build: Callable[..., Value | None] = build) -> Values:
            result = build(symbols, *arguments)
            return [] if result is None else [result]

        symbols.define(name, [address, *inputs], body, private=False)


def _acquire(symbols: Symbols, state: Expr, size: Expr) -> Value:
    """A block of at least `size` bytes, or null."""
    last = maximum(size + ALIGNMENT, 8 * ALIGNMENT) - 1
    shift = as_word(61) - apply("math.ctlz", last)  # four classes to each power of two
    size_class, capacity = shift * 4 + ((last >> shift) & 3), ((last >> shift) + 1) << shift
    waiting = _free_list(state, size_class)

    def reuse() -> Values:
        store(Block.LINK.get(first), waiting)
        return [first]

    def mark_in_use() -> Values:
        Block.IN_USE.set(block, 1)
        Field.BYTES_IN_USE.set(state, in_use)
        Field.PEAK_BYTES.set(state, peak)
        return []

    with _locked(state):
        in_use = Field.BYTES_IN_USE.get(state) + capacity
        peak = maximum(Field.PEAK_BYTES.get(state), in_use)
        first = load(waiting, pointer())
        (block,) = branch(
            is_null(first), lambda: [_grow(symbols, state, capacity, size_class, peak)], reuse
        )
        branch(~is_null(block), mark_in_use)
    return block


def _grow(symbols: Symbols, state: Expr, capacity: Expr, size_class: Expr, peak: Expr) -> Value:
    def register() -> Values:
        block = advance(start, -Block.NEXT)
        Block.NEXT.set(block, Field.BLOCKS.get(state))
        Block.BYTES.set(block, capacity)
        Block.SIZE_CLASS.set(block, size_class)
        Field.BLOCKS.set(state, block)
        Field.BYTES_HELD.set(state, Field.BYTES_HELD.get(state) + capacity)
        return [block]

    too_much = Field.BYTES_HELD.get(state) + capacity > peak * _SLACK
    branch(too_much, lambda: _free_idle(symbols, state))
    start = system_allocate(symbols, capacity)
    return branch(is_null(start), lambda: [start], register)[0]


def _release(symbols: Symbols, state: Expr, block: Expr) -> None:
    with _locked(state):
        waiting = _free_list(state, Block.SIZE_CLASS.get(block))
        Block.LINK.set(block, load(waiting))
        Block.IN_USE.set(block, 0)
        store(block, waiting)
        Field.BYTES_IN_USE.set(state, Field.BYTES_IN_USE.get(state) - Block.BYTES.get(block))


def _sweep(symbols: Symbols, state: Expr, owned: Expr, kept: Expr, count: Expr) -> None:
    """Releases the blocks in the list at `owned`, except the `count` whose addresses are `kept`."""

    def is_kept(block: Expr) -> Expr:
        def search(k: Expr, found: list[Expr]) -> Values:
            return [found[0] | load(advance(kept, k)).eq(as_word(block))]

        return repeat(count, [count < 0], search)[0]

    _filter(owned, Block.LINK, is_kept, lambda b: call_external(symbols, RELEASE, [state, b]))


def _reset(symbols: Symbols, state: Expr) -> None:
    """Releases what a failure, or the results of the last call, left in use."""

    def release(block: Expr) -> Expr:
        def give_back() -> Values:
            call_external(symbols, RELEASE, [state, block])
            return []

        branch(Block.IN_USE.get(block).ne(0), give_back)
        return ~is_null(block)

    branch(
        Field.BYTES_IN_USE.get(state).ne(0),
        lambda: _filter(Field.BLOCKS.address(state), Block.NEXT, release, lambda _: None),
    )


def _free_all(symbols: Symbols, state: Expr) -> None:
    """Gives the heap and the arena back to libc."""
    call_external(symbols, RESET, [state])
    _free_idle(symbols, state)
    call_external(symbols, "free", [Field.ARENA.get(state, pointer())])
    for field in (Field.ARENA, Field.ARENA_BYTES, Field.PEAK_BYTES):
        field.set(state, 0)


def _free_idle(symbols: Symbols, state: Expr) -> Values:
    def forget(size_class: Expr, _: list[Expr]) -> Values:
        store(0, _free_list(state, size_class))
        return []

    _filter(
        Field.BLOCKS.address(state),
        Block.NEXT,
        lambda block: Block.IN_USE.get(block).ne(0),
        lambda block: call_external(symbols, "free", [Block.NEXT.address(block)]),
    )
    Field.BYTES_HELD.set(state, Field.BYTES_IN_USE.get(state))
    return repeat(SIZE_CLASSES, [], forget)


def _free_list(state: Expr, size_class: Expr) -> Expr:
    return advance(Field.FREE_BLOCKS.address(state), size_class)


def _filter(
    head: Expr, link: Block, keep: Callable[[Expr], Expr], drop: Callable[[Expr], object]
) -> Values:
    """Unlinks each block of a list that `keep` rejects, and hands it to `drop`."""

    def visit(carried: list[Expr]) -> Values:
        (slot,) = carried
        block = load(slot, pointer())

        def unlink() -> Values:
            store(link.get(block), slot)
            drop(block)
            return [slot]

        return branch(keep(block), lambda: [link.address(block)], unlink)

    while_loop([head], lambda slot: (load(slot[0]).ne(0), slot), visit)
    return []


@contextmanager
def _locked(state: Expr) -> Iterator[None]:
    """Holds a spin lock, since the tasks of a parallel loop share the state."""
    lock = Field.LOCK.address(state)

    def was_taken(_: list[Expr]) -> tuple[Value, Values]:
        codes = {"bin_op": _EXCHANGE, "ordering": _ACQUIRE_ORDER}
        attributes = {name: integer_attribute(code) for name, code in codes.items()}
        return emit("llvm.atomicrmw", word(), [lock, as_word(1)], **attributes).ne(0), []

    while_loop([], was_taken, lambda _: [])
    yield
    ordering, alignment = integer_attribute(_RELEASE_ORDER), integer_attribute(8)
    create("llvm.store", [], [as_word(0), lock], ordering=ordering, alignment=alignment)
