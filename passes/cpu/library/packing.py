"""Copying part of a factor into panels, which the register tile reads in sequence."""

from mlir import ir

from pullback.passes.cpu.library.memory import Int, Pointer
from pullback.passes.cpu.library.offsets import are_adjacent
from pullback.passes.cpu.library.statements import call_outlined, loop, round_up, when
from pullback.passes.cpu.library.tiles import Tiles
from pullback.passes.support import types
from pullback.passes.support.expr import Expr, emit, select


def packed_offset(tiles: Tiles, i: Expr, k: Int, depth: Expr, width: Int) -> Expr:
    """Where an element lands. A panel is `width` wide, a power of two, and all of `depth` long."""
    lane = i & width - 1
    return (i - lane) * round_up(depth, tiles.lanes) + lane + k * width


def pack(
    tiles: Tiles,
    source: Pointer,
    across: Pointer,
    count: Expr,
    along: Pointer,
    depth: Expr,
    packed: Pointer,
    width: int,
) -> None:
    """Copies `source[across[i] + along[k]]` for `i < count` and `k < depth`."""

    def build(
        source: Pointer,
        across: Pointer,
        count: Expr,
        along: Pointer,
        depth: Expr,
        packed: Pointer,
        width: Expr,
    ) -> None:
        # Squares of one vector a side, in the order that reads the source most nearly in sequence.
        lanes = tiles.lanes
        depth_first = abs(along.get(1) - along.get(0)) < abs(across.get(1) - across.get(0))
        for outer in loop(0, select(depth_first, count, depth), lanes):
            for inner in loop(0, select(depth_first, depth, count), lanes):
                i, k = select(depth_first, outer, inner), select(depth_first, inner, outer)
                square = packed.at(packed_offset(tiles, i, k, depth, width))
                _pack_square(lanes, source, across.at(i), along.at(k), square, width)

    arguments = (source, across, count, along, depth, packed, width)
    call_outlined(f"pullback_pack_{tiles.element}", build, *arguments)


def _pack_square(
    lanes: int, source: Pointer, across: Pointer, along: Pointer, square: Pointer, width: Expr
) -> None:
    with when(are_adjacent(across, lanes)) as otherwise:
        first = source.at(across.get())
        for k in range(lanes):
            square.put(k * width, first.get(along.get(k), lanes))
    with otherwise():
        with when(are_adjacent(along, lanes)) as scattered:
            first = source.at(along.get())
            rows = [first.get(across.get(i), lanes) for i in range(lanes)]
            for k, column in enumerate(_transposed(rows)):
                square.put(k * width, column)
        with scattered():
            starts = [source.at(across.get(i)) for i in range(lanes)]
            for step in loop(0, lanes):
                offset, row = along.get(step), square.at(step * width)
                for i, start in enumerate(starts):
                    row.put(i, start.get(offset))


def _transposed(rows: list[Expr]) -> list[Expr]:
    """Transposes a square, first within each 128 bits, where shuffles are cheap, then across."""
    size = len(rows)
    near = min(size, 128 // types.width(rows[0].type))

    def interleave(rows: list[Expr], apart: int, unit: int, span: int) -> list[Expr]:
        """Zips rows that are `apart`, `unit` lanes at a time, within each `span` of lanes."""
        result = list(rows)
        for first in (i for i in range(size) if not i & apart):
            for half, position in enumerate((first, first + apart)):
                mask = [
                    source + base + half * span // 2 + start + lane
                    for base in range(0, size, span)
                    for start in range(0, span // 2, unit)
                    for source in (0, size)
                    for lane in range(unit)
                ]
                pair, lanes = [rows[first], rows[first + apart]], ir.DenseI64ArrayAttr.get(mask)
                result[position] = emit("vector.shuffle", rows[0].type, pair, mask=lanes)
        return result

    for unit, span in ((1, near), (near, size)):
        apart = span // 2
        while apart >= unit:
            rows = interleave(rows, apart, unit, span)
            apart //= 2
    return rows
