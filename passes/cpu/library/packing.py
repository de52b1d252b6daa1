"""Copying part of a factor into panels, which the register tile reads in sequence."""

from typing import Any, NamedTuple

from mlir import ir

from pullback.passes.builders.native.addresses import Int
from pullback.passes.builders.native.calls import call_outlined
from pullback.passes.builders.native.memory import Pointer
from pullback.passes.builders.native.statements import ceil_div, loop, round_up, when
from pullback.passes.cpu.library.offsets import are_adjacent, first_lanes
from pullback.passes.cpu.library.tiles import LINE_BYTES, Tiles
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, emit, minimum, select


class Piece(NamedTuple):
    """The elements `source[across[i] + along[k]]`, for `i < count` and `k < depth`."""

    source: Pointer
    across: Pointer
    count: Expr
    along: Pointer
    depth: Expr
    is_cold: Expr  # the factor is too large to be in the caches


def panel_size(tiles: Tiles, depth: Expr, width: Int) -> Expr:
    """The elements from one panel to the next. Its last store may spill over by a vector."""
    return round_up(depth, tiles.lanes) * width + LINE_BYTES // tiles.element_bytes


def pack(tiles: Tiles, piece: Piece, packed: Pointer, width: int) -> None:
    """Copies element `i, k` to panel `i // width`, at `k * width + i % width`."""

    def build(packed: Pointer, width: Expr, *fields: Any) -> None:
        _pack(tiles, Piece(*fields), packed, width)

    call_outlined(f"pullback_pack_{tiles.element}", build, packed, width, *piece)


def _pack(tiles: Tiles, piece: Piece, packed: Pointer, width: Expr) -> None:
    """Goes by squares of one vector a side, in the order nearest to the source's own."""
    source, across, count, along, depth, is_cold = piece
    lanes, size = tiles.lanes, panel_size(tiles, depth, width)
    panels, layers = ceil_div(count, width), ceil_div(depth, lanes)
    depth_first = abs(along.get(1) - along.get(0)) < abs(across.get(1) - across.get(0))

    def prefetch(i: Expr, k: Expr) -> None:
        """Asks for the square of the next outer trip, a jump that no processor foresees."""
        start = source.at(select(depth_first, along.get(k), across.get(i)))
        next_layer = along.at(minimum(k + lanes, depth))
        ahead = next_layer.unless(depth_first, across.at(minimum(i + width, count)))
        for line in range(lanes):
            start.prefetch(ahead.get(line))

    for outer in loop(0, select(depth_first, panels, layers)):
        for inner in loop(0, select(depth_first, layers, panels)):
            panel, k = select(depth_first, outer, inner), select(depth_first, inner, outer) * lanes
            first, layer = panel * width, packed.at(panel * size + k * width)
            # Backwards, so that what a square writes past the width is overwritten by the first.
            last = (minimum(count - first, width) - 1) & -lanes
            for back in loop(0, last + 1, lanes):
                i = first + last - back
                with when(is_cold):
                    prefetch(i, k)
                rest = piece._replace(across=across.at(i), count=count - i, along=along.at(k))
                _pack_square(lanes, rest, layer.at(i - first), width)


def _pack_square(lanes: int, piece: Piece, square: Pointer, width: Expr) -> None:
    """Copies the corner of a piece, by the best of four ways that its layout allows."""
    source, across, along = piece.source, piece.across, piece.along

    def straight(mask: Expr | None) -> None:
        first = source.at(across.get())
        for k in range(lanes):
            line = first.at(along.get(k))
            square.put(k * width, line.get(0, lanes) if mask is None else line.get_masked(mask))

    def turned() -> None:
        first = source.at(along.get())
        rows = [first.get(across.get(i), lanes) for i in range(lanes)]
        for k, column in enumerate(_transposed(rows)):
            square.put(k * width, column)

    def one_by_one() -> None:
        starts = [source.at(across.get(i)) for i in range(lanes)]
        for k in loop(0, lanes):
            offset, line = along.get(k), square.at(k * width)
            for i, start in enumerate(starts):
                line.put(i, start.get(offset))

    with when(are_adjacent(across, lanes)) as otherwise:
        straight(None)
    with otherwise():
        with when(are_adjacent(along, lanes)) as otherwise:
            turned()
        with otherwise():
            mask = first_lanes(piece.count, lanes)
            with when(are_adjacent(across, lanes, mask)) as otherwise:
                straight(mask)
            with otherwise():
                one_by_one()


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
