"""The contraction kernel's entry, which splits a product among the threads."""

from collections.abc import Sequence

from mlir import ir

from pullback.passes.builders.native.addresses import as_word, pointer, word
from pullback.passes.builders.native.calls import call_outlined
from pullback.passes.builders.native.memory import Pointer, Variable, record
from pullback.passes.builders.native.statements import ceil_div, loop, round_up, when
from pullback.passes.cpu.library.blocks import Range, multiply_part
from pullback.passes.cpu.library.offsets import LoopGroup
from pullback.passes.cpu.library.pool import run_tasks, threads_for
from pullback.passes.cpu.library.problem import Problem, kernel_name
from pullback.passes.cpu.library.tiles import ROWS, Tiles
from pullback.passes.cpu.target import target
from pullback.passes.ir.expr import Expr, minimum, select
from pullback.passes.ir.functions import Symbols

MIN_TASK_BYTES = 1 << 20  # multiplications times their width: several microseconds
# Packing an element of the right factor, and reading one of the left, in multiplications.
_PACKING_COST, _READING_COST = 12, 8
_TASK_COLUMNS = 2048  # more tasks even out the load, but each packs the left factor again


def define_kernel(symbols: Symbols, element: ir.Type) -> None:
    tiles = Tiles(element, target())

    def part(words: Pointer, *bounds: Expr) -> None:
        ranges = [Range(*bounds[i : i + 2]) for i in (0, 2, 4)]
        multiply_part(tiles, Problem.read(words, element), *ranges)

    def run_part(words: Pointer, ranges: Sequence[Range]) -> None:
        bounds = [bound for pair in ranges for bound in pair]
        call_outlined(f"pullback_part_{element}", part, words, *bounds)

    def task(arguments: list[Expr]) -> list[Expr]:
        job, number = Pointer(arguments[0], word()), arguments[1]
        words, ranges = Pointer.from_word(job.get(3), word()), {}
        for axis in (2, 1, 0):
            extent, chunk = Problem.read(words, element).shared[axis].extent, job.get(axis)
            count = ceil_div(extent, chunk)
            start, number = number % count * chunk, number / count
            ranges[axis] = Range(start, minimum(start + chunk, extent))
        run_part(words, [ranges[axis] for axis in range(3)])
        return []

    worker = symbols.define(f"pullback_task_{element}", [pointer(), word()], task)

    def contract(arguments: list[Expr]) -> list[Expr]:
        words = Pointer(arguments[0], word())
        problem = Problem.read(words, element)
        extents = [group.extent for group in problem.shared]
        outputs = extents[0] * extents[1] * extents[2]
        worthwhile = outputs * problem.depth.extent / (MIN_TASK_BYTES // tiles.element_bytes)
        threads = threads_for(worthwhile)
        with when(threads > 1) as otherwise:
            chunks = _share(tiles, problem, threads)
            batches, rows, columns = map(ceil_div, extents, chunks)
            run_tasks(worker, record([*chunks, words.to_word()]), batches * rows * columns)
        with otherwise(), when(outputs > 0):
            run_part(words, [Range(as_word(0), extent) for extent in extents])
        return []

    symbols.define(kernel_name(element), [pointer()], contract, private=False)


def _share(tiles: Tiles, problem: Problem, threads: Expr) -> tuple[Expr, Expr, Expr]:
    """How much of the batch, the rows and the columns one task gets."""

    def chunk(group: LoopGroup, total: Expr, parts: Expr, tile: int) -> Expr:
        return round_up(ceil_div(total, parts), select(group.grain > 1, group.grain, tile))

    batch, rows, columns = (group.extent for group in problem.shared)
    by_batch = (batch % threads).eq(0) | (batch >= 4 * threads)
    parts = select(by_batch, 1, threads)
    least, height, width = Variable(1 << 62), Variable(0), Variable(0)
    for down in loop(1, parts + 1):
        m = chunk(problem.rows, rows, down, ROWS)
        n = chunk(problem.columns, columns, parts / down, tiles.width)
        cost = m * n + _PACKING_COST * n + _READING_COST * m
        with when(cost < least.value):
            least.value, height.value, width.value = cost, m, n
    narrower = chunk(
        problem.columns, width.value, ceil_div(width.value, _TASK_COLUMNS), tiles.width
    )
    return ceil_div(batch, 4 * threads), height.value, narrower
