"""One thread's part of a contraction, cut into blocks that suit the caches.

A block of the right factor is packed to sit in L2. Each strip of the left factor then stays in
L1 while it meets every panel of that block.
"""

from typing import NamedTuple

from pullback.passes.cpu.library.memory import Int, Pointer, Variable, on_stack
from pullback.passes.cpu.library.offsets import PADDING, Group, Operand, are_adjacent, new_table
from pullback.passes.cpu.library.packing import Piece, pack, panel_size
from pullback.passes.cpu.library.problem import Problem
from pullback.passes.cpu.library.statements import (
    blocks_of,
    call_c,
    ceil_div,
    loop,
    round_up,
    when,
)
from pullback.passes.cpu.library.tiles import LINE_BYTES, ROWS, Block, Panel, Tiles
from pullback.passes.cpu.target import KIB
from pullback.passes.support.expr import Expr, maximum, minimum, select
from pullback.passes.support.pointers import as_word, pointer, word

MAX_ROWS = 48  # in a table: whole tiles, and whole vectors of any width
MAX_KEPT_ROWS = 1056  # packed once for several blocks of columns
MAX_COLUMNS = 512
MAX_DEPTH = 256
_WIDE = 256  # columns, over which even a compact left factor is worth packing
L2_SHARE = 0.5
STACK_BYTES = 32 * KIB


class Range(NamedTuple):
    start: Expr
    stop: Expr

    @property
    def size(self) -> Expr:
        return self.stop - self.start


def _is_spread(tiles: Tiles, problem: Problem, operand: Operand) -> Expr:
    """Whether a walk along the depth of a factor would waste the cache."""
    step = abs(problem.depth.stride(0, operand)) * tiles.element_bytes
    return (step > LINE_BYTES // 2) & (step * problem.depth.extent > tiles.target.l1_bytes // 2)


def _even_blocks(total: Expr, most: Int, multiple: int) -> Expr:
    """The size of as few equal blocks as will do."""
    size = Variable(maximum(total, 1))
    with when(total > most):
        size.value = ceil_div(total, ceil_div(total, most))
    return round_up(size.value, multiple)


class Part:
    """A range of the batch, of the rows and of the columns, over the whole depth."""

    def __init__(
        self, tiles: Tiles, problem: Problem, batch: Range, rows: Range, columns: Range
    ) -> None:
        self.tiles, self.problem = tiles, problem
        self.batch, self.rows, self.columns = batch, rows, columns
        self.left_rows, self.out_rows = new_table(MAX_ROWS + PADDING), new_table(MAX_ROWS)
        self.right_columns, self.out_columns = new_table(MAX_COLUMNS), new_table(MAX_COLUMNS)
        self.left_depth, self.right_depth = new_table(MAX_DEPTH), new_table(MAX_DEPTH)
        self.packed_depth = new_table(MAX_DEPTH)
        self.panels = on_stack(Panel.WORDS * MAX_COLUMNS // tiles.width, word())
        # A factor is read in place if it is reused little, or is compact as it lies.
        narrowest = select(_is_spread(tiles, problem, Operand.LEFT), as_word(tiles.width), _WIDE)
        self.packs_left = columns.size > narrowest
        reused = _is_spread(tiles, problem, Operand.RIGHT) & (rows.size > ROWS)
        self.packs_right = reused | (problem.depth.rank > 1)

    def run(self) -> None:
        problem = self.problem
        heap = self._reserve()
        for position in loop(*self.batch):
            left, right, out = (
                matrix.at(problem.batch.offset(operand, position))
                for matrix, operand in zip(problem[:3], Operand, strict=True)
            )
            for m, rows in blocks_of(*self.rows, self.most_rows.value):
                # An empty sum still has its zeros to write.
                for k in loop(0, maximum(problem.depth.extent, 1), self.most_depth.value):
                    self._add_layer(left, right, out, Range(m, m + rows), k)
        with when(heap.to_word().ne(0)):
            call_c("free", None, heap)

    def _reserve(self) -> Pointer:
        """Sets the size of a block, and finds room to pack it in. Returns what to free."""
        tiles = self.tiles
        depth = self.most_depth = Variable(
            _even_blocks(self.problem.depth.extent, MAX_DEPTH, tiles.lanes)
        )
        in_l2 = as_word(int(tiles.target.l2_bytes * L2_SHARE) // tiles.element_bytes) / depth.value
        fitting = minimum(maximum(in_l2 & -tiles.width, tiles.width), MAX_COLUMNS)
        columns = self.most_columns = Variable(
            _even_blocks(self.columns.size, fitting, tiles.width)
        )
        is_reused = self.columns.size > columns.value
        kept_rows = Variable(
            select(is_reused, _even_blocks(self.rows.size, MAX_KEPT_ROWS, MAX_ROWS), MAX_ROWS)
        )
        stack = on_stack(STACK_BYTES // tiles.element_bytes, tiles.element, LINE_BYTES)
        room, heap = Variable(stack.to_word()), Variable(0)
        strips = select(self.packs_left, kept_rows.value, 0)

        def size(count: Expr, width: int) -> Expr:
            return count / width * panel_size(tiles, depth.value, width)

        needed = (size(columns.value, tiles.width) + size(strips, ROWS)) * tiles.element_bytes
        with when(needed > STACK_BYTES):
            heap.value = as_word(call_c("malloc", pointer(), needed + LINE_BYTES))
            with when(heap.value.ne(0)) as otherwise:
                room.value = round_up(heap.value, LINE_BYTES)
            with otherwise():  # slow, but it cannot fail
                depth.value, columns.value, kept_rows.value = PADDING, tiles.width, MAX_ROWS
        keeps = self.packs_left & (self.columns.size > columns.value)
        self.most_rows = Variable(select(keeps, kept_rows.value, self.rows.size))
        self.packed_right = Pointer.from_word(room.value, tiles.element)
        self.packed_left = self.packed_right.at(size(columns.value, tiles.width))
        self.strip_step = select(keeps, panel_size(tiles, depth.value, ROWS), 0)
        with when(self.packs_left):
            for k in loop(0, depth.value):
                self.packed_depth.put(k, k * ROWS)
        return Pointer.from_word(heap.value, word())

    def _add_layer(self, left: Pointer, right: Pointer, out: Pointer, rows: Range, k: Expr) -> None:
        """Adds one block of the depth to these rows of the output."""
        problem = self.problem
        depth = minimum(problem.depth.extent - k, self.most_depth.value)
        problem.depth.tabulate(Operand.LEFT, k, depth, self.left_depth)
        problem.depth.tabulate(Operand.RIGHT, k, depth, self.right_depth)
        for n, columns in blocks_of(*self.columns, self.most_columns.value):
            problem.columns.tabulate(Operand.RIGHT, n, columns, self.right_columns)
            problem.columns.tabulate(Operand.OUT, n, columns, self.out_columns)
            self._prepare_panels(right, columns, depth)
            for m, count in blocks_of(*rows, MAX_ROWS):
                ahead = minimum(rows.stop - m, MAX_ROWS + PADDING)  # to prefetch, and fill vectors
                problem.rows.tabulate(Operand.LEFT, m, ahead, self.left_rows)
                problem.rows.tabulate(Operand.OUT, m, count, self.out_rows)
                packed = self.packed_left.at((m - rows.start) / ROWS * self.strip_step)
                with when(self.packs_left):
                    self._prepare_strips(left, count, depth, packed, n.eq(self.columns.start))
                block = Block(
                    rows=count,
                    columns=columns,
                    depth=depth,
                    left=left.unless(self.packs_left, packed),
                    left_rows=self.left_rows,
                    left_depth=self.left_depth.unless(self.packs_left, self.packed_depth),
                    panels=self.panels,
                    out=out,
                    out_rows=self.out_rows,
                    out_columns=self.out_columns,
                    accumulates=problem.accumulates | (k > 0),
                )
                self.tiles.multiply(block)

    def _prepare_strips(
        self, left: Pointer, rows: Expr, depth: Expr, packed: Pointer, is_new: Expr
    ) -> None:
        """Points the table of rows at their packed copy, which the first columns make."""
        tiles, table = self.tiles, self.left_rows
        with when(is_new):
            is_cold = self._is_cold(self.problem.rows)
            pack(tiles, Piece(left, table, rows, self.left_depth, depth, is_cold), packed, ROWS)
        for i in loop(0, rows + ROWS):
            table.put(i, i / ROWS * panel_size(tiles, depth, ROWS) + i % ROWS)

    def _prepare_panels(self, right: Pointer, columns: Expr, depth: Expr) -> None:
        """Packs a block from the first panel that cannot be read in place."""
        tiles = self.tiles
        in_place = Variable(select(self.packs_right, as_word(0), columns))
        for j, count in blocks_of(0, in_place.value, tiles.width):
            with when(~self._is_dense(self.right_columns.at(j), count)):
                in_place.value = minimum(in_place.value, j)
        first = in_place.value

        def packed(j: Expr) -> Pointer:
            return self.packed_right.at(j / tiles.width * panel_size(tiles, depth, tiles.width))

        with when(first < columns):
            across, is_cold = self.right_columns.at(first), self._is_cold(self.problem.columns)
            piece = Piece(right, across, columns - first, self.right_depth, depth, is_cold)
            pack(tiles, piece, packed(first), tiles.width)
        for j, count in blocks_of(0, columns, tiles.width):
            original = right.at(self.right_columns.get(j) + self.right_depth.get())
            Panel(
                packed(j).unless(j < first, original),
                select(j < first, self.problem.depth.stride(0, Operand.RIGHT), tiles.width),
                self._is_dense(self.out_columns.at(j), count),
            ).write(self.panels, j / tiles.width)

    def _is_cold(self, across: Group) -> Expr:
        elements = across.extent * self.problem.depth.extent
        return elements * self.tiles.element_bytes >= self.tiles.target.l2_bytes

    def _is_dense(self, table: Pointer, count: Expr) -> Expr:
        """Whether `count` columns are adjacent, and fill whole vectors."""
        lanes = self.tiles.lanes
        dense = Variable(count > 0)
        for j in loop(0, count, lanes):
            dense.value &= are_adjacent(table.at(j), lanes) & table.get(j).eq(table.get() + j)
        return dense.value
