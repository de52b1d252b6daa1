"""The inner loops of the contraction kernel: a tile of sums that stays in registers."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

from mlir import ir

from pullback.passes.builders.masks import DEAD
from pullback.passes.builders.native.addresses import word
from pullback.passes.builders.native.calls import call_outlined
from pullback.passes.builders.native.memory import Pointer, Variable, on_stack
from pullback.passes.builders.native.statements import blocks_of, loop, when
from pullback.passes.cpu.library.offsets import are_adjacent, splat
from pullback.passes.cpu.library.repair import is_dead_panel, is_dead_strip, is_in_doubt, repair_row
from pullback.passes.cpu.target import Target
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, constant, fma, minimum, select

LINE_BYTES = 64
ROWS = 6
_SHORT_ROWS = 4  # with fewer, a tile waits on its additions and takes as long
_LINES_AHEAD = 2  # prefetched of each row of the next strip, per tile
_PANEL_BYTES_AHEAD = 1024
_UNROLLED = 4  # steps of the depth

_Sums = list[list[Variable]]  # by row, then by vector


class Block(NamedTuple):
    """A product small enough for the caches. A pointer with two nouns is a table of offsets."""

    rows: Expr
    columns: Expr
    depth: Expr
    left: Pointer
    left_rows: Pointer
    left_depth: Pointer
    left_is_packed: Expr
    prefetches_left: Expr
    panels: Pointer
    out: Pointer
    out_rows: Pointer
    out_columns: Pointer
    mask: Pointer
    accumulates: Expr

    def left_element(self, first_row: Expr, row: Expr, k: Expr) -> Expr:
        return self.left.get(self.left_rows.get(first_row + row) + self.left_depth.get(k))

    def piece(self, i: Expr, rows: Expr, j: Expr, columns: Expr) -> "Block":
        return self._replace(
            rows=rows,
            columns=columns,
            left_rows=self.left_rows.at(i),
            out_rows=self.out_rows.at(i),
            out_columns=self.out_columns.at(j),
        )


@dataclass(frozen=True)
class Panel:
    """The columns of the right factor that one tile takes, packed or in place."""

    start: Pointer
    stride: Expr
    is_dense: Expr  # the output's columns are adjacent, and fill whole vectors
    is_dead: Expr

    WORDS: ClassVar[int] = 4

    @classmethod
    def of(
        cls, start: Pointer, stride: Expr, is_dense: Expr, columns: Expr, depth: Expr, mask: Pointer
    ) -> "Panel":
        is_dead = is_dead_panel(mask, columns, depth, lambda k, j: start.get(k * stride + j))
        return cls(start, stride, is_dense, is_dead)

    def write(self, panels: Pointer, number: Expr) -> None:
        flags = (flag.astype(word()) for flag in (self.is_dense, self.is_dead))
        fields = (self.start.to_word(), self.stride, *flags)
        for position, field in enumerate(fields):
            panels.put(number * self.WORDS + position, field)

    @classmethod
    def read(cls, panels: Pointer, number: Expr, element: ir.Type) -> "Panel":
        start, stride, *flags = (panels.get(number * cls.WORDS + i) for i in range(cls.WORDS))
        return cls(Pointer.from_word(start, element), stride, *(flag.ne(0) for flag in flags))


@dataclass(frozen=True)
class Tiles:
    """A tile is `ROWS` by `vectors` registers; the right factor comes in panels of that width."""

    element: ir.Type
    target: Target

    @property
    def lanes(self) -> int:
        return self.target.lanes(self.element)

    @property
    def vectors(self) -> int:
        return self.target.registers // 8

    @property
    def width(self) -> int:
        return self.lanes * self.vectors

    @property
    def element_bytes(self) -> int:
        return types.width(self.element) // 8

    def multiply(self, block: Block) -> None:
        call_outlined(f"pullback_tiles_{self.element}", lambda *b: self._cover(Block(*b)), *block)

    def _cover(self, block: Block) -> None:
        narrow = [(ROWS, vectors) for vectors in range(1, self.vectors)]
        shapes = [*narrow, (_SHORT_ROWS, self.vectors), (ROWS, self.vectors)]
        for i, rows in blocks_of(0, block.rows, ROWS):
            is_dead = is_dead_strip(block.mask, rows, block.depth, partial(block.left_element, i))
            for j, columns in blocks_of(0, block.columns, self.width):
                with when(block.prefetches_left):
                    self._prefetch_strip(block, i + ROWS, j / self.width)
                panel = Panel.read(block.panels, j / self.width, self.element)
                tile = block.piece(i, rows, j, columns)
                with when(~is_dead & ~panel.is_dead) as otherwise:
                    self._choose(tile, panel, shapes)
                with otherwise(), when(~block.accumulates):
                    spill = on_stack(ROWS * self.width, self.element, alignment=64)
                    for place in loop(0, ROWS * self.width):
                        spill.put(place, constant(DEAD, self.element))
                    self._store_spilled(spill, tile)

    def _prefetch_strip(self, block: Block, i: Expr, step: Expr) -> None:
        """Asks for a little of the next strip before each tile, so that all of it comes in time."""
        per_line = LINE_BYTES // self.element_bytes
        first = step * (_LINES_AHEAD * per_line)
        for k in loop(first, minimum(first + _LINES_AHEAD * per_line, block.depth), per_line):
            for row in range(ROWS):  # staggered, since the rows of a packed strip share lines
                column = block.left.at(block.left_depth.get(k + row * per_line // ROWS))
                column.prefetch(block.left_rows.get(i + row))

    def _prefetch_panel(self, line: Pointer) -> None:
        for start in range(0, self.vectors * self.target.vector_bytes, LINE_BYTES):
            line.prefetch((start + _PANEL_BYTES_AHEAD) // self.element_bytes)

    def _prefetch_output(self, tile: Block, rows: int, columns: int) -> None:
        """From the end of each row, as the tile before has brought in a line that they share."""
        corner = tile.out.at(tile.out_columns.get())
        for i in range(rows):
            row = corner.at(tile.out_rows.get(i))
            for j in range(columns - 1, -1, -LINE_BYTES // self.element_bytes):
                row.prefetch(j)

    def _choose(self, tile: Block, panel: Panel, shapes: list[tuple[int, int]]) -> None:
        """Uses the first of the shapes that covers the tile."""
        (rows, vectors), *larger = shapes
        if not larger:
            self._multiply(tile, panel, rows, vectors)
            return
        with when((tile.rows <= rows) & (tile.columns <= vectors * self.lanes)) as otherwise:
            self._multiply(tile, panel, rows, vectors)
        with otherwise():
            self._choose(tile, panel, larger)

    def _multiply(self, tile: Block, panel: Panel, rows: int, vectors: int) -> None:
        zero = constant(0, ir.VectorType.get([self.lanes], self.element))
        sums = [[Variable(zero) for _ in range(vectors)] for _ in range(rows)]
        self._prefetch_output(tile, rows, vectors * self.lanes)

        left, done = [tile.left.at(tile.left_rows.get(i)) for i in range(rows)], Variable(0)
        if (rows, vectors) == (ROWS, self.vectors):
            # Where both factors are packed every offset is known, which saves instructions.
            with when(tile.left_is_packed & panel.stride.eq(self.width)):
                done.value = tile.depth & -_UNROLLED
                for k in loop(0, done.value, _UNROLLED):
                    strip, lines = left[0].at(k * ROWS), panel.start.at(k * self.width)
                    for step in range(_UNROLLED):
                        column = [strip.at(step * ROWS + i) for i in range(ROWS)]
                        self._prefetch_panel(line := lines.at(step * self.width))
                        self._add_outer_product(column, line, sums)
        for k in loop(done.value, tile.depth):
            offset, line = tile.left_depth.get(k), panel.start.at(k * panel.stride)
            self._add_outer_product([row.at(offset) for row in left], line, sums)
        self._store(tile, panel, sums)

    def _add_outer_product(self, column: list[Pointer], line: Pointer, sums: _Sums) -> None:
        right = [line.get(j * self.lanes, self.lanes) for j in range(len(sums[0]))]
        for element, totals in zip(column, sums, strict=True):
            a = splat(element.get(), self.lanes)
            for b, total in zip(right, totals, strict=True):
                total.value = fma(a, b, total.value) if self.target.has_fma else a * b + total.value

    def _store(self, tile: Block, panel: Panel, sums: _Sums) -> None:
        lanes, rows = self.lanes, len(sums)
        starts = range(0, len(sums[0]) * lanes, lanes)
        in_doubt = is_in_doubt(tile.mask, [total for totals in sums for total in totals])
        with when(panel.is_dense & tile.rows.eq(rows) & ~in_doubt) as otherwise:
            corner = tile.out.at(tile.out_columns.get())
            outs = [corner.at(tile.out_rows.get(i)) for i in range(rows)]
            places = [
                (out.at(start), total)
                for out, totals in zip(outs, sums, strict=True)
                for start, total in zip(starts, totals, strict=True)
            ]
            with when(tile.accumulates) as overwrites:
                for place, total in places:  # one by one, since windows may overlap
                    place.put(0, place.get(0, lanes) + total.value)
            with overwrites():
                for place, total in places:
                    place.put(0, total.value)
        with otherwise():
            spill = on_stack(rows * self.width, self.element, alignment=64)
            for i, totals in enumerate(sums):
                for start, total in zip(starts, totals, strict=True):
                    spill.put(i * self.width + start, total.value)
            with when(in_doubt):
                self._repair(spill, tile, panel)
            self._store_spilled(spill, tile)

    def _store_spilled(self, spill: Pointer, tile: Block) -> None:
        where = (tile.out, tile.out_rows, tile.rows, tile.out_columns, tile.columns)
        name = f"pullback_scatter_{self.element}"
        call_outlined(name, self._scatter, spill, *where, tile.accumulates)

    def _repair(self, spill: Pointer, tile: Block, panel: Panel) -> None:
        name, repair = f"pullback_repair_{self.element}", partial(repair_row, self.lanes)
        for i in loop(0, tile.rows):
            row, left = spill.at(i * self.width), tile.left.at(tile.left_rows.get(i))
            factors = left, tile.left_depth, panel.start, panel.stride, tile.depth
            call_outlined(name, repair, row, tile.columns, *factors, tile.mask)

    def _scatter(
        self,
        spill: Pointer,
        out: Pointer,
        out_rows: Pointer,
        rows: Expr,
        out_columns: Pointer,
        columns: Expr,
        accumulates: Expr,
    ) -> None:
        """Stores a tile at an edge, or one whose columns are apart."""

        def store_column(j: Expr, lanes: int | None) -> None:
            column = out.at(out_columns.get(j))
            for i in loop(0, rows):
                place, total = column.at(out_rows.get(i)), spill.get(i * self.width + j, lanes)
                place.put(0, select(accumulates, place.get(0, lanes) + total, total))

        for start in loop(0, columns, self.lanes):
            with when(are_adjacent(out_columns.at(start), self.lanes)) as otherwise:
                store_column(start, self.lanes)
            with otherwise():
                for j in loop(start, minimum(start + self.lanes, columns)):
                    store_column(j, None)
