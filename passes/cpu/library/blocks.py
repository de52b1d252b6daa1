"""One thread's part of a contraction, cut into blocks that suit the caches.

A block of the right factor is packed to sit in L2. Each strip of the left factor then stays in
L1 while it meets every panel of that block.
"""

from typing import NamedTuple

from pullback.passes.builders.native.addresses import as_word, word
from pullback.passes.builders.native.memory import Pointer, Variable, on_stack
from pullback.passes.builders.native.statements import blocks_of, loop, when
from pullback.passes.cpu.library.offsets import PADDING, LoopGroup, Role, are_adjacent, new_table
from pullback.passes.cpu.library.packing import Piece, pack, panel_size
from pullback.passes.cpu.library.plan import MAX_COLUMNS, MAX_DEPTH, MAX_ROWS, Blocking, planned
from pullback.passes.cpu.library.problem import Problem
from pullback.passes.cpu.library.tiles import ROWS, Block, Panel, Tiles
from pullback.passes.ir.expr import Expr, maximum, minimum, select


class Range(NamedTuple):
    start: Expr
    stop: Expr

    @property
    def size(self) -> Expr:
        return self.stop - self.start


def multiply_part(
    tiles: Tiles, problem: Problem, batch: Range, rows: Range, columns: Range
) -> None:
    """Computes a range of the batch, of the rows and of the columns, over the whole depth."""
    with planned(tiles, problem, rows.size, columns.size) as plan:
        blocks = _Blocks(tiles, problem, plan, columns)
        for position in loop(*batch):
            left, right, out = (
                matrix.at(problem.batch.offset(operand, position))
                for matrix, operand in zip(problem[:3], Role, strict=True)
            )
            for m, count in blocks_of(*rows, plan.rows):
                # An empty sum still has its zeros to write.
                for k in loop(0, maximum(problem.depth.extent, 1), plan.depth):
                    blocks.add_layer(left, right, out, Range(m, m + count), k)


class _Blocks:
    """The tables of offsets that describe the current block."""

    def __init__(self, tiles: Tiles, problem: Problem, plan: Blocking, columns: Range) -> None:
        self.tiles, self.problem, self.plan, self.columns = tiles, problem, plan, columns
        self.left_rows, self.out_rows = new_table(MAX_ROWS + PADDING), new_table(MAX_ROWS)
        self.right_columns, self.out_columns = new_table(MAX_COLUMNS), new_table(MAX_COLUMNS)
        self.left_depth, self.right_depth = new_table(MAX_DEPTH), new_table(MAX_DEPTH)
        self.panels = on_stack(Panel.WORDS * MAX_COLUMNS // tiles.width, word())
        self.packed_depth = new_table(MAX_DEPTH)
        with when(plan.packs_left):
            for k in loop(0, plan.depth + PADDING):
                self.packed_depth.put(k, k * ROWS)

    def add_layer(self, left: Pointer, right: Pointer, out: Pointer, rows: Range, k: Expr) -> None:
        """Adds one block of the depth to these rows of the output."""
        problem, plan = self.problem, self.plan
        depth = minimum(problem.depth.extent - k, plan.depth)
        problem.depth.tabulate(Role.LEFT, k, depth, self.left_depth)
        problem.depth.tabulate(Role.RIGHT, k, depth, self.right_depth)
        for n, columns in blocks_of(*self.columns, plan.columns):
            problem.columns.tabulate(Role.RIGHT, n, columns, self.right_columns)
            problem.columns.tabulate(Role.OUT, n, columns, self.out_columns)
            self._prepare_panels(right, columns, depth)
            for m, count in blocks_of(*rows, MAX_ROWS):
                ahead = minimum(rows.stop - m, MAX_ROWS + PADDING)  # to prefetch, and fill vectors
                problem.rows.tabulate(Role.LEFT, m, ahead, self.left_rows)
                problem.rows.tabulate(Role.OUT, m, count, self.out_rows)
                packed = plan.packed_left.at((m - rows.start) / ROWS * plan.strip_step)
                with when(plan.packs_left):
                    self._prepare_strips(left, count, depth, packed, n.eq(self.columns.start))
                block = Block(
                    rows=count,
                    columns=columns,
                    depth=depth,
                    left=left.unless(plan.packs_left, packed),
                    left_rows=self.left_rows,
                    left_depth=self.left_depth.unless(plan.packs_left, self.packed_depth),
                    left_is_packed=plan.packs_left,
                    prefetches_left=self._fills(problem.rows, self.tiles.target.l1_bytes),
                    panels=self.panels,
                    out=out,
                    out_rows=self.out_rows,
                    out_columns=self.out_columns,
                    mask=problem.mask,
                    accumulates=problem.accumulates | (k > 0),
                )
                self.tiles.multiply(block)

    def _prepare_strips(
        self, left: Pointer, rows: Expr, depth: Expr, packed: Pointer, is_new: Expr
    ) -> None:
        """Points the table of rows at their packed copy, which the first columns make."""
        tiles, table = self.tiles, self.left_rows
        with when(is_new):
            is_cold = self._fills(self.problem.rows, tiles.target.l2_bytes)
            pack(tiles, Piece(left, table, rows, self.left_depth, depth, is_cold), packed, ROWS)
        for i in loop(0, rows + ROWS):
            table.put(i, i / ROWS * panel_size(tiles, depth, ROWS) + i % ROWS)

    def _prepare_panels(self, right: Pointer, columns: Expr, depth: Expr) -> None:
        """Packs a block from the first panel that cannot be read in place."""
        tiles = self.tiles
        in_place = Variable(select(self.plan.packs_right, as_word(0), columns))
        for j, count in blocks_of(0, in_place.value, tiles.width):
            with when(~self._is_dense(self.right_columns.at(j), count)):
                in_place.value = minimum(in_place.value, j)
        first = in_place.value

        def packed(j: Expr) -> Pointer:
            return self.plan.packed_right.at(
                j / tiles.width * panel_size(tiles, depth, tiles.width)
            )

        with when(first < columns):
            across = self.right_columns.at(first)
            is_cold = self._fills(self.problem.columns, tiles.target.l2_bytes)
            piece = Piece(right, across, columns - first, self.right_depth, depth, is_cold)
            pack(tiles, piece, packed(first), tiles.width)
        for j, count in blocks_of(0, columns, tiles.width):
            original = right.at(self.right_columns.get(j) + self.right_depth.get())
            Panel.of(
                packed(j).unless(j < first, original),
                select(j < first, self.problem.depth.stride(0, Role.RIGHT), tiles.width),
                self._is_dense(self.out_columns.at(j), count),
                count,
                depth,
                self.problem.mask,
            ).write(self.panels, j / tiles.width)

    def _fills(self, across: LoopGroup, cache_bytes: int) -> Expr:
        """Whether the factor that has this group is as large as a cache."""
        return across.extent * self.problem.depth.extent * self.tiles.element_bytes >= cache_bytes

    def _is_dense(self, table: Pointer, count: Expr) -> Expr:
        """Whether `count` columns are adjacent, and fill whole vectors."""
        lanes = self.tiles.lanes
        dense = Variable(count > 0)
        for j in loop(0, count, lanes):
            dense.value &= are_adjacent(table.at(j), lanes) & table.get(j).eq(table.get() + j)
        return dense.value
