"""Formulas for slices, and for tensors that are put together: updates, pads, concatenations."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.analysis.extents import Extent, as_size
from pullback.passes.analysis.linear import Linear
from pullback.passes.analysis.ranges import Ranges
from pullback.passes.builders import tensors
from pullback.passes.cpu import tuning
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Formula
from pullback.passes.cpu.formulas.reading import positions_in, size_node
from pullback.passes.cpu.formulas.rewriting import moved_to
from pullback.passes.cpu.formulas.writing import Writer
from pullback.passes.cpu.fusion.definitions import (
    Definitions,
    is_tiny,
    ranges_of,
)
from pullback.passes.cpu.fusion.elements import filler
from pullback.passes.cpu.fusion.updates import write_piece
from pullback.passes.ir import types
from pullback.passes.ir.expr import Size
from pullback.passes.ir.slices import Slice, join_sizes
from pullback.passes.ir.walk import attribute, body, defining_block, ops, users, yielded

_MAX_USERS = 8


def _extract_slice(known: Definitions, op: ir.Operation) -> bool:
    source, box = op.operands[0], Slice.of(op)
    found, ranges = known.get(source), ranges_of(box.shape)
    # A loop that takes another slice each time reads each element about once.
    repeated = (
        found is not None
        and defining_block(source) != op.block
        and not (moves_in_loop(op) and found.costs_at_most(tuning.RECOMPUTE_COST))
    )
    known.define(
        op,
        op.result,
        box.shape,
        lambda at: known.read(source, positions_in(box, at), ranges, repeated=repeated),
    )
    return True


def moves_in_loop(extract_slice: ir.Operation) -> bool:
    return any(
        defining_block(size) == extract_slice.block for size in list(extract_slice.operands)[1:]
    )


def _within(
    indices: Sequence[Formula],
    starts: Sequence[Formula],
    stops: Sequence[Formula | None],
    inside: Callable[[list[Formula]], Formula],
    outside: Formula,
) -> Formula:
    """`inside(position in the box)` in a box, which has no stop where it runs to the end."""
    relative = [
        nodes.linear([(i, 1), (start, -1)]) for i, start in zip(indices, starts, strict=True)
    ]
    tests = []  # each with the outcome that means inside
    for index, shifted, stop in zip(indices, relative, stops, strict=True):
        if shifted is not index:
            tests.append((nodes.negative(shifted), False))
        if stop is not None:
            tests.append((nodes.negative(nodes.linear([(index, 1), (stop, -1)])), True))
    if any(test.is_constant and bool(test.data) != wanted for test, wanted in tests):
        return outside
    node = inside(relative)
    for test, wanted in reversed(tests):
        node = nodes.choose(test, node, outside) if wanted else nodes.choose(test, outside, node)
    return node


def _sum(*sizes: Size) -> Formula:
    return nodes.linear((size_node(size), 1) for size in sizes)


def _insert_slice(known: Definitions, op: ir.Operation) -> bool:
    piece, dest, box = op.operands[0], op.operands[1], Slice.of(op)
    found, shape = known.get(dest), known.extents.shape(dest)
    if (
        not (known.can_inline(found) if found else _starts_sweeps(op))
        or any(not isinstance(step, int) or step != 1 for step in box.strides)
        or (is_tiny(shape) and len(op.operands) > 2)
    ):
        known.replace(op.result, write_piece(known, piece, box, known.in_memory(dest, fresh=True)))
        return True
    starts = [*map(size_node, box.offsets)]
    stops = [
        None if _runs_to_end(known, offset, size, extent) else _sum(offset, size)
        for offset, size, extent in zip(box.offsets, box.sizes, shape, strict=True)
    ]
    increment = _increment(known, op)

    def inside(place: list[Formula]) -> Formula:
        kept = [i for axis, i in enumerate(place) if axis not in box.dropped]
        return known.read(piece, kept) if increment is None else moved_to(increment, kept)

    def element(place: Sequence[Formula]) -> Formula:
        old = known.read(dest, place)
        if increment is None:
            return _within(place, starts, stops, inside, old)
        added = _within(place, starts, stops, inside, nodes.nothing(old.type, -0.0))
        return nodes.operation("arith.addf", old.type, [old, added])

    known.define(op, op.result, shape, element)
    return True


def _starts_sweeps(insert_slice: ir.Operation) -> bool:
    """Whether this update and the next each cover most of a tensor, as in a stencil's adjoint.

    One pass that gathers all their terms then beats a pass in place for each.
    """

    def covers_most(op: ir.Operation) -> bool:
        part, whole = (types.static_shape(x.type) for x in list(op.operands)[:2])
        return None not in (*part, *whole) and 2 * math.prod(part) > math.prod(whole)  # type: ignore[arg-type]

    result = insert_slice.result
    following = [
        op for op in users(result) if op.name == insert_slice.name and op.operands[1] == result
    ]
    return covers_most(insert_slice) and any(map(covers_most, following))


def _increment(known: Definitions, insert_slice: ir.Operation) -> Formula | None:
    """What an `insert_slice` adds, if its piece is the slice that it replaces plus something."""
    piece, taken = known.get(insert_slice.operands[0]), replaced_slice(insert_slice)
    old = None if taken is None else known.get(taken.result)
    if piece is None or piece.node is None or old is None or not known.can_inline(piece):
        return None
    if piece.node.kind != "arith.addf" or old.node not in piece.node.args:
        return None
    return piece.node.args[piece.node.args[0] is old.node]


def replaced_slice(insert_slice: ir.Operation) -> ir.Operation | None:
    """An op that takes out the very slice that this one puts back."""
    put = Slice.of(insert_slice)
    for user in users(insert_slice.operands[1])[:_MAX_USERS]:
        if user.name == "tensor.extract_slice" and vars(Slice.of(user)) == vars(put):
            return user
    return None


def _runs_to_end(known: Definitions, offset: Size, size: Size, extent: Extent) -> bool:
    if known.extents.canonical(size) == extent:
        return True
    stop = Linear.sum((part, 1) for part in map(Ranges().of, (offset, size)))
    if not stop.terms:
        return isinstance(extent, int) and stop.constant == extent
    atom = next(iter(stop.terms))
    return stop == Linear.of(atom) and known.extents.canonical(atom) == extent


def _pad(known: Definitions, op: ir.Operation) -> bool:
    source, (value,) = op.operands[0], yielded(body(op))
    if len(ops(body(op))) > 1 or defining_block(value) == body(op):
        return False
    low, high = join_sizes(op, 1, "static_low", "static_high")
    sizes = [*map(as_size, known.extents.shape(source))]
    stops = [
        None if size_node(after) is nodes.index(0) else _sum(start, size)
        for start, size, after in zip(low, sizes, high, strict=True)
    ]
    shape = [_extent(_sum(*parts)) for parts in zip(low, sizes, high, strict=True)]
    starts, inside = [*map(size_node, low)], partial(known.read, source)
    known.define(op, op.result, shape, lambda at: _within(at, starts, stops, inside, filler(value)))
    return True


def _extent(size: Formula) -> Extent:
    return int(size.data) if size.is_constant else Writer()(size)


def _concat(known: Definitions, op: ir.Operation) -> bool:
    pieces, axis = list(op.operands), attribute(op, "dim").value
    columns = list(zip(*map(known.extents.shape, pieces), strict=True))
    lengths = [as_size(length) for length in columns[axis]]
    ends = [nodes.index(0)]
    for length in lengths:
        ends.append(nodes.linear([(ends[-1], 1), (size_node(length), 1)]))
    shape = [
        _extent(ends[-1]) if k == axis else known.extents.unify(column)
        for k, column in enumerate(columns)
    ]
    if len(pieces) > tuning.MAX_CHOICES:
        known.replace(op.result, _concat_in_place(known, op, shape, ends, lengths))
        return True

    def element(at: Sequence[Formula], k: int = 0) -> Formula:
        def in_piece() -> Formula:
            shifted = nodes.linear([(at[axis], 1), (ends[k], -1)])
            return known.read(pieces[k], [*at[:axis], shifted, *at[axis + 1 :]])

        if k == len(pieces) - 1:
            return in_piece()
        here = nodes.negative(nodes.linear([(at[axis], 1), (ends[k + 1], -1)]))
        if here.is_constant:
            return in_piece() if here.data else element(at, k + 1)
        return nodes.choose(here, in_piece(), element(at, k + 1))

    known.define(op, op.result, shape, element)
    return True


def _concat_in_place(
    known: Definitions,
    op: ir.Operation,
    shape: Sequence[Extent],
    starts: Sequence[Formula],
    lengths: Sequence[Size],
) -> Value:
    """Computes each of many pieces straight into its place."""
    axis, sizes = attribute(op, "dim").value, [*map(as_size, shape)]
    whole = tensors.empty(sizes, types.element(op.result.type))
    for piece, start, length in zip(op.operands, starts, lengths, strict=False):
        offsets = [as_size(_extent(start)) if k == axis else 0 for k in range(len(sizes))]
        box = Slice.box(offsets, [*sizes[:axis], length, *sizes[axis + 1 :]])
        whole = write_piece(known, piece, box, whole)
    return whole


HANDLERS = {
    "tensor.extract_slice": _extract_slice,
    "tensor.insert_slice": _insert_slice,
    "tensor.pad": _pad,
    "tensor.concat": _concat,
}
