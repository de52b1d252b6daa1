"""How one thread cuts its part of a contraction into blocks, and which of them it packs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from pullback.passes.builders.native.addresses import Int, as_pointer, as_word, pointer
from pullback.passes.builders.native.calls import call_c
from pullback.passes.builders.native.memory import Pointer, Variable, on_stack
from pullback.passes.builders.native.statements import ceil_div, round_up, when
from pullback.passes.cpu.library.offsets import PADDING, Role
from pullback.passes.cpu.library.packing import panel_size
from pullback.passes.cpu.library.problem import Problem
from pullback.passes.cpu.library.tiles import LINE_BYTES, ROWS, Tiles
from pullback.passes.cpu.target import KIB
from pullback.passes.ir.expr import Expr, maximum, minimum, select

MAX_ROWS = 8 * ROWS  # in a table
MAX_COLUMNS = 512
MAX_DEPTH = 256
_MAX_KEPT_ROWS = 22 * MAX_ROWS  # packed once for several blocks of columns
_MANY_USES = 120  # of each element
_STACK_BYTES = 32 * KIB


class Blocking(NamedTuple):
    """The most rows, columns and depth in a block, and where its packed factors go."""

    rows: Expr
    columns: Expr
    depth: Expr
    packs_left: Expr
    packs_right: Expr
    packed_left: Pointer
    packed_right: Pointer
    strip_step: Expr  # zero, if each table of rows overwrites the last one's strips


@contextmanager
def planned(tiles: Tiles, problem: Problem, rows: Expr, columns: Expr) -> Iterator[Blocking]:
    """A plan for that many rows and columns, whose memory lasts to the end of the block."""
    packs_left = _pays_to_pack(tiles, problem, Role.LEFT, columns, tiles.width)
    packs_right = _pays_to_pack(tiles, problem, Role.RIGHT, rows, ROWS) | (problem.depth.rank > 1)

    depth = Variable(_even_blocks(problem.depth.extent, MAX_DEPTH, tiles.lanes))
    in_half_of_l2 = as_word(tiles.target.l2_bytes // 2 // tiles.element_bytes) / depth.value
    fitting = minimum(maximum(in_half_of_l2 & -tiles.width, tiles.width), MAX_COLUMNS)
    width = Variable(_even_blocks(columns, fitting, tiles.width))
    kept_rows = _even_blocks(rows, _MAX_KEPT_ROWS, MAX_ROWS)
    height = Variable(select(columns > width.value, kept_rows, MAX_ROWS))

    def packed_size(count: Expr, panel: int) -> Expr:
        return count / panel * panel_size(tiles, depth.value, panel)

    strips = select(packs_left, packed_size(height.value, ROWS), 0)
    needed = (packed_size(width.value, tiles.width) + strips) * tiles.element_bytes
    stack = on_stack(_STACK_BYTES // tiles.element_bytes, tiles.element, LINE_BYTES)
    room, heap = Variable(stack.to_word()), Variable(0)
    with when(needed > _STACK_BYTES):
        heap.value = as_word(call_c("malloc", pointer(), needed + LINE_BYTES))
        with when(heap.value.ne(0)) as otherwise:
            room.value = round_up(heap.value, LINE_BYTES)
        with otherwise():  # slow, but it cannot fail
            depth.value, width.value, height.value = PADDING, tiles.width, MAX_ROWS

    keeps_strips = packs_left & (columns > width.value)
    packed_right = Pointer.from_word(room.value, tiles.element)
    yield Blocking(
        rows=select(keeps_strips, height.value, rows),
        columns=width.value,
        depth=depth.value,
        packs_left=packs_left,
        packs_right=packs_right,
        packed_left=packed_right.at(packed_size(width.value, tiles.width)),
        packed_right=packed_right,
        strip_step=select(keeps_strips, panel_size(tiles, depth.value, ROWS), 0),
    )
    with when(heap.value.ne(0)):
        call_c("free", None, as_pointer(heap.value))


def _pays_to_pack(tiles: Tiles, problem: Problem, factor: Role, uses: Expr, tile: int) -> Expr:
    """Whether a factor is used very often, or by several tiles and lies badly for the caches."""
    step, depth = abs(problem.depth.stride(0, factor)) * tiles.element_bytes, problem.depth.extent
    # A step that is a multiple of a large power of two reaches only a few of the cache's sets.
    collides = (step & -step) * depth >= tiles.target.l1_bytes
    is_spread = (step > LINE_BYTES // 2) & (collides | (step * depth > tiles.target.l2_bytes // 4))
    return uses > select(is_spread, as_word(tile), _MANY_USES)


def _even_blocks(total: Expr, most: Int, multiple: int) -> Expr:
    """The size of as few equal blocks as will do."""
    size = Variable(maximum(total, 1))
    with when(total > most):
        size.value = ceil_div(total, ceil_div(total, most))
    return round_up(size.value, multiple)
