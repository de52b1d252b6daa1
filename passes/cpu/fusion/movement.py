"""Formulas for the ops that only move data: slices, reshapes, padding and concatenation."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.extents import Extent, as_size
from pullback.passes.cpu.formulas.nodes import Node
from pullback.passes.cpu.formulas.reading import positions_in, scalar, size_node
from pullback.passes.cpu.formulas.rewriting import moved_to
from pullback.passes.cpu.formulas.writing import Writer
from pullback.passes.cpu.fusion.definitions import (
    CHEAP,
    MAX_CHOICES,
    Definitions,
    is_tiny,
    points,
    ranges_of,
)
from pullback.passes.cpu.fusion.updates import write_piece
from pullback.passes.support import tensors, types
from pullback.passes.support.expr import Size
from pullback.passes.support.slices import Slice, join_sizes
from pullback.passes.support.walk import (
    attribute,
    body,
    constant_value,
    defining_block,
    ops,
    producer,
    users,
    yielded,
)

# Each returns whether it has made the op unnecessary.
Handler = Callable[[Definitions, ir.Operation], bool]
HANDLERS: dict[str, Handler] = {}
_MAX_USERS = 8


def _handles(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def _number(value: Value) -> Node:
    """A scalar that fills a tensor. A zero there is where an accumulation starts."""
    node = scalar(value)
    is_zero = node.is_constant and repr(node.data) == "0.0"
    return nodes.nothing(node.type) if is_zero else node


def _define_splat(known: Definitions, op: ir.Operation, shaped: Value, node: Node) -> bool:
    known.define(op, op.result, known.extents.shape(shaped), lambda _: node)
    return True


@_handles("tensor.empty")
def _empty(known: Definitions, op: ir.Operation) -> bool:
    return _define_splat(known, op, op.result, nodes.nothing(types.element(op.result.type)))


@_handles("tensor.splat")
def _splat(known: Definitions, op: ir.Operation) -> bool:
    return _define_splat(known, op, op.result, _number(op.operands[0]))


@_handles("linalg.fill")
def _fill(known: Definitions, op: ir.Operation) -> bool:
    value, dest = op.operands
    return value.type == types.element(dest.type) and _define_splat(known, op, dest, _number(value))


@_handles("arith.constant")
def _constant(known: Definitions, op: ir.Operation) -> bool:
    if (value := constant_value(op.result)) is None:
        return False
    return _define_splat(known, op, op.result, nodes.number(value, types.element(op.result.type)))


@_handles("tensor.from_elements")
def _from_elements(known: Definitions, op: ir.Operation) -> bool:
    shape = known.extents.shape(op.result)
    if not is_tiny(shape):
        return False
    elements = dict(zip(points(shape), op.operands, strict=True))
    known.define(op, op.result, shape, lambda at: scalar(elements[tuple(i.data for i in at)]))
    return True


@_handles("tensor.dim")
def _dim(known: Definitions, op: ir.Operation) -> bool:
    extent = known.extents.canonical(op.result)
    if op.operands[0] not in known or extent == op.result:
        return False
    op.result.replace_all_uses_with(Writer()(size_node(as_size(extent))))
    return True


@_handles("tensor.extract")
def _extract(known: Definitions, op: ir.Operation) -> bool:
    source, *indices = op.operands
    if source not in known:
        return False
    in_loop = defining_block(source) != op.block
    node = known.read(source, [*map(scalar, indices)], repeated=in_loop)
    op.result.replace_all_uses_with(Writer()(node))
    return True


@_handles("tensor.insert")
def _insert(known: Definitions, op: ir.Operation) -> bool:
    value, dest, *indices = op.operands
    place, shape = [*map(scalar, indices)], known.extents.shape(dest)
    if dest not in known or not is_tiny(shape) or not all(i.is_constant for i in place):
        return False
    known.define(
        op, op.result, shape, lambda at: scalar(value) if at == place else known.read(dest, at)
    )
    return True


@_handles("tensor.cast")
def _cast(known: Definitions, op: ir.Operation) -> bool:
    source, extents = op.operands[0], known.extents
    if not types.is_tensor(source.type):
        return False
    shape = [*map(extents.unify, zip(extents.shape(source), extents.shape(op.result), strict=True))]
    known.define(op, op.result, shape, partial(known.read, source))
    return True


@_handles("tensor.extract_slice")
def _extract_slice(known: Definitions, op: ir.Operation) -> bool:
    source, box = op.operands[0], Slice.of(op)
    found, ranges = known.get(source), ranges_of(box.shape)
    # A loop that takes another slice each time reads each element about once.
    repeated = (
        found is not None
        and defining_block(source) != op.block
        and not (moves_in_loop(op) and found.costs_at_most(CHEAP))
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
    indices: Sequence[Node],
    starts: Sequence[Node],
    stops: Sequence[Node | None],
    inside: Callable[[list[Node]], Node],
    outside: Node,
) -> Node:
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


def _sum(*sizes: Size) -> Node:
    return nodes.linear((size_node(size), 1) for size in sizes)


@_handles("tensor.insert_slice")
def _insert_slice(known: Definitions, op: ir.Operation) -> bool:
    piece, dest, box = op.operands[0], op.operands[1], Slice.of(op)
    found, shape = known.get(dest), known.extents.shape(dest)
    if (
        found is None
        or not known.can_inline(found)
        or any(not isinstance(step, int) or step != 1 for step in box.strides)
        or (is_tiny(shape) and len(op.operands) > 2)
    ):
        known.replace(op.result, write_piece(known, piece, box, known.in_memory(dest, fresh=True)))
        return True
    starts = [*map(size_node, box.offsets)]
    stops = [
        None if known.extents.canonical(size) == extent or stop is _static(extent) else stop
        for size, extent, stop in zip(
            box.sizes, shape, map(_sum, box.offsets, box.sizes), strict=True
        )
    ]

    increment = _increment(known, op)

    def inside(place: list[Node]) -> Node:
        kept = [i for axis, i in enumerate(place) if axis not in box.dropped]
        return known.read(piece, kept) if increment is None else moved_to(increment, kept)

    def element(place: Sequence[Node]) -> Node:
        old = known.read(dest, place)
        if increment is None:
            return _within(place, starts, stops, inside, old)
        added = _within(place, starts, stops, inside, nodes.nothing(old.type))
        return nodes.operation("arith.addf", old.type, [old, added])

    known.define(op, op.result, shape, element)
    return True


def _increment(known: Definitions, insert_slice: ir.Operation) -> Node | None:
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


def _static(extent: Extent) -> Node | None:
    return nodes.index(extent) if isinstance(extent, int) else None


@_handles("tensor.pad")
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
    known.define(
        op, op.result, shape, lambda at: _within(at, starts, stops, inside, _number(value))
    )
    return True


def _extent(size: Node) -> Extent:
    return int(size.data) if size.is_constant else Writer()(size)


@_handles("tensor.concat")
def _concat(known: Definitions, op: ir.Operation) -> bool:
    pieces, axis = list(op.operands), attribute(op, "dim").value
    columns = list(zip(*map(known.extents.shape, pieces), strict=True))
    lengths = [as_size(length) for length in columns[axis]]
    if len(pieces) > MAX_CHOICES:
        return _concat_in_place(known, op, columns, lengths)
    ends = [_sum(*lengths[:count]) for count in range(len(pieces) + 1)]
    shape = [
        _extent(ends[-1]) if k == axis else known.extents.unify(column)
        for k, column in enumerate(columns)
    ]

    def element(at: Sequence[Node], k: int = 0) -> Node:
        def in_piece() -> Node:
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
    columns: Sequence[Sequence[Extent]],
    lengths: Sequence[Size],
) -> bool:
    """Computes each of many pieces straight into its place."""
    axis = attribute(op, "dim").value
    ends = list(
        itertools.accumulate(
            map(size_node, lengths),
            lambda a, b: nodes.linear([(a, 1), (b, 1)]),
            initial=nodes.index(0),
        )
    )
    sizes = [
        as_size(_extent(ends[-1]) if k == axis else column[0]) for k, column in enumerate(columns)
    ]
    whole = tensors.empty(sizes, types.element(op.result.type))
    for piece, start, length in zip(op.operands, ends, lengths, strict=False):
        offsets = [as_size(_extent(start)) if k == axis else 0 for k in range(len(sizes))]
        box = Slice.box(offsets, [*sizes[:axis], length, *sizes[axis + 1 :]])
        whole = write_piece(known, piece, box, whole)
    known.replace(op.result, whole)
    return True


def _refinement(coarse: Sequence[int | None], fine: Sequence[int | None]) -> list[list[int]] | None:
    """For each axis of a static shape, the axes of `fine` that it splits into, if it does."""
    if None in coarse or None in fine or 0 in coarse:
        return None
    remaining = [(axis, size) for axis, size in enumerate(fine) if size and size > 1]
    groups: list[list[int]] = []
    for size in coarse:
        groups.append([])
        covered = 1
        while size and covered < size:
            axis, part = remaining.pop(0)
            groups[-1].append(axis)
            covered *= part
        if covered != size:
            return None
    return groups


def _define_split(
    known: Definitions,
    op: ir.Operation,
    source: Value,
    groups: Sequence[Sequence[int]],
    sizes: Sequence[Size],
) -> bool:
    def position(at: Sequence[Node], group: Sequence[int]) -> Node:
        total = nodes.index(0)
        for axis in group:
            scaled = nodes.operation("arith.muli", total.type, [total, size_node(sizes[axis])])
            total = nodes.linear([(scaled, 1), (at[axis], 1)])
        return total

    ranges = ranges_of(sizes)
    known.define(
        op,
        op.result,
        sizes,
        lambda at: known.read(source, [position(at, g) for g in groups], ranges),
    )
    return True


def _regrouping(expand: ir.Operation) -> tuple[Value, list[list[int]]] | None:
    """What a reshape, a collapse and then this expansion, splits the axes of, if that is all."""
    if (collapse := producer(expand.operands[0], "tensor.collapse_shape")) is None:
        return None
    source = collapse.operands[0]
    groups = _refinement(types.static_shape(source.type), types.static_shape(expand.result.type))
    return None if groups is None else (source, groups)


@_handles("tensor.expand_shape")
def _expand(known: Definitions, op: ir.Operation) -> bool:
    source, groups = _regrouping(op) or (op.operands[0], tensors.groups_of(op))
    sizes = join_sizes(op, 1, "static_output_shape")[0]
    for group, extent in zip(groups, known.extents.shape(source), strict=True):
        if len(varying := [axis for axis in group if sizes[axis] != 1]) == 1:
            sizes[varying[0]] = as_size(extent)
    return _define_split(known, op, source, groups, sizes)


@_handles("tensor.collapse_shape")
def _collapse(known: Definitions, op: ir.Operation) -> bool:
    source, groups = op.operands[0], tensors.groups_of(op)
    if all(user.name == "tensor.expand_shape" and _regrouping(user) for user in users(op.result)):
        return True
    found, sizes = known.get(source), known.extents.shape(source)
    varying = [[axis for axis in group if sizes[axis] != 1] for group in groups]
    if all(len(axes) <= 1 for axes in varying):
        inverse = [
            [k for k, axes in enumerate(varying) if axis in axes] for axis in range(len(sizes))
        ]
        shape = [as_size(sizes[axes[0]]) if axes else 1 for axes in varying]
        return _define_split(known, op, source, inverse, shape)
    static = [size for size in sizes if isinstance(size, int)]
    if found is None or len(static) < len(sizes):
        return False
    merged = [math.prod(static[axis] for axis in group) for group in groups]
    if found.elements:
        elements = dict(zip(points(merged), found.elements.values(), strict=True))
        known.define(op, op.result, merged, lambda at: elements[tuple(i.data for i in at)])
        return True
    node = found.node
    return (
        node is not None
        and not (node.loops or node.has)
        and _define_splat(known, op, op.result, node)
    )
