"""Choosing the tiles of a cluster, and the tasks that share them out."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pullback.passes.analysis.extents import Extent, as_size, estimate, is_static
from pullback.passes.analysis.shapes import product
from pullback.passes.cpu import tuning
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.loops.buffers import CACHE_LINE, memory_stride
from pullback.passes.cpu.loops.merging import Nest
from pullback.passes.cpu.loops.spans import Span, larger, quotient, smaller
from pullback.passes.cpu.loops.statements import separates
from pullback.passes.cpu.loops.strategy import register_width
from pullback.passes.cpu.target import target
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, Size

_WIDEST_VECTOR = 32  # lanes, in several registers


@dataclass(frozen=True)
class Tiling:
    """A tile is one trip of each loop of `sizes` but the last, and `rows` trips of that."""

    sizes: Sequence[Size]
    rows: Size
    typical_rows: int
    tasks: Size = 1

    @property
    def strips(self) -> Size:
        """The tiles along the last loop."""
        return quotient(self.sizes[-1] + (self.rows - 1), self.rows)

    @property
    def tiles(self) -> Size:
        return product([*self.sizes[:-1], self.strips])

    def strip(self, number: Expr) -> Span:
        """The trips of the last loop that one tile makes."""
        size, rows, start = self.sizes[-1], self.rows, number * self.rows
        if isinstance(rows, int):
            return Span(0, size, rows).part(start, rows)
        return Span(start, smaller(rows, size - start), self.typical_rows)

    @property
    def is_parallel(self) -> bool:
        return not isinstance(self.tasks, int) or self.tasks > 1


def _work(nest: Nest) -> Size:
    points = product([*map(as_size, nest.space)])
    return quotient(points * nest.cost, register_width(nest.everything))


def _row_shapes(nests: Sequence[Nest], depth: int) -> Counter[tuple[Extent, ...]]:
    """What one trip of the loop `depth - 1` touches: for each shape, the bytes at each point."""
    rows = {}
    for nest in nests:
        for access in nest.in_memory():
            if access.moves_with(depth - 1):
                inner = (d for d in range(depth, len(nest.space)) if access.moves_with(d))
                column = tuple(index for index in access.args if index.is_constant)
                rows[access.data.value, column] = access, tuple(nest.space[d] for d in inner)
    shapes: Counter[tuple[Extent, ...]] = Counter()
    for access, shape in rows.values():
        shapes[shape] += max(types.width(access.type) // 8, 1)
    return shapes


def _typical_row_bytes(nests: Sequence[Nest], depth: int) -> int:
    return max(sum(size * estimate(shape) for shape, size in _row_shapes(nests, depth).items()), 1)


def _row_bytes(nests: Sequence[Nest], depth: int) -> Size:
    shapes = _row_shapes(nests, depth).items()
    return larger(sum(product([size, *map(as_size, shape)]) for shape, size in shapes), 1)


def _is_transposed(nests: Sequence[Nest], loop: int) -> bool:
    """Whether some access runs along memory with `loop`, and across it with a loop inside."""
    return any(
        access.loops >> loop + 1 and memory_stride(access, loop) == 1
        for nest in nests
        for access in nest.in_memory()
    )


def choose_tiling(nests: Sequence[Nest], limit: int) -> Tiling | None:
    """Tiles at most `limit` outer loops, so that a tile fits the first cache. Builds its sizes.

    None means that one task can run each nest whole.
    """
    if not limit or _is_surely_short(nests):
        return None
    depth = next((d for d in range(1, limit) if _is_deep_enough(nests, d, limit)), limit)
    sizes = [*map(as_size, nests[0].space[:depth])]
    tiling = Tiling(sizes, *_choose_rows(nests, depth, sizes[-1]))
    tiles, worthwhile = tiling.tiles, quotient(sum(map(_work, nests)), tuning.TASK_WORK)
    tasks = smaller(smaller(worthwhile, _most_tasks(nests, depth)), tiles)
    tiling = replace(tiling, tasks=larger(tasks, 1))
    is_whole = len(nests) == 1 or (isinstance(tiles, int) and tiles == 1)
    return None if is_whole and not tiling.is_parallel else tiling


def _is_surely_short(nests: Sequence[Nest]) -> bool:
    """Whether dynamic loops, as along `a[i, :i]`, stay within static buffers and one task."""
    if all(is_static(nest.space) for nest in nests):
        return False
    points = [
        math.prod(_most_trips(nest, loop) for loop in range(len(nest.space))) for nest in nests
    ]
    work = (n * x.cost / register_width(x.everything) for n, x in zip(points, nests, strict=True))
    return sum(work) < 2 * tuning.TASK_WORK


def _most_trips(nest: Nest, loop: int) -> float:
    if isinstance(trips := nest.space[loop], int):
        return trips
    sizes = (
        size
        for access in nest.in_memory()
        for index, size in zip(access.args, types.static_shape(access.data.value.type), strict=True)
        if size is not None and nodes.stride(index, loop)
    )
    return min(sizes, default=math.inf)


def _tile_bytes() -> int:
    return target().l1_bytes * 3 // 4


def _is_deep_enough(nests: Sequence[Nest], depth: int, limit: int) -> bool:
    """A dynamic loop that can be tiled is not left inside a tile, since it may be long."""
    fits = _typical_row_bytes(nests, depth) <= _tile_bytes()
    return (fits and is_static(nests[0].space[depth:limit])) or _is_transposed(nests, depth - 1)


def _choose_rows(nests: Sequence[Nest], depth: int, size: Size) -> tuple[Size, int]:
    """How many of `size` trips of the last shared loop go in a tile, and about how many that is."""
    inner = [nest.space[depth:] for nest in nests]
    least = _fewest_rows(nests, depth)
    rows = max(min(_tile_bytes() // _typical_row_bytes(nests, depth), tuning.MAX_TILE_ROWS), least)
    rows -= rows % (_WIDEST_VECTOR if rows >= 2 * _WIDEST_VECTOR else 8 if rows >= 8 else 1)
    if not all(map(is_static, inner)):
        fitting = quotient(_tile_bytes(), _row_bytes(nests, depth))
        return larger(smaller(larger(smaller(fitting, tuning.MAX_TILE_ROWS), least), size), 1), rows
    if isinstance(size, int):  # a few rows less are better than a ragged last tile
        step = 8 if rows >= _WIDEST_VECTOR else 1
        even = (n for n in range(rows, rows // 2, -step) if size % n == 0)
        rows = size if size <= rows else next(even, rows)
    return rows, rows


def _fewest_rows(nests: Sequence[Nest], depth: int) -> int:
    """The rows that a tile needs even if they overflow the first cache."""
    if max(estimate(nest.space[depth:]) for nest in nests) <= tuning.NARROW_ROW:
        return _WIDEST_VECTOR
    if _is_transposed(nests, depth - 1):
        return CACHE_LINE // 4
    nest, *others = (nest for nest in nests if len(nest.space) > depth)
    along_a_row = (access for access in nest.in_memory() if access.loops >> depth)
    if others or all(access.moves_with(depth - 1) for access in along_a_row):
        return 1
    rows_per_task = estimate([nest.space[depth - 1]]) // tuning.MAX_TASKS
    return max(min(rows_per_task, tuning.MATVEC_ROWS), 1)


def _most_tasks(nests: Sequence[Nest], depth: int) -> int:
    """Each task has its own copy of a reduction that tiles share, and those must stay cheap."""
    terms = (
        estimate(size for loop, size in enumerate(nest.space) if not place.moves_with(loop))
        for nest in nests
        for statement in nest.statements
        for place in statement.writes
        if not separates(place, range(depth))
    )
    return min([tuning.MAX_TASKS, *(max(count // tuning.TERMS_PER_COPY, 2) for count in terms)])
