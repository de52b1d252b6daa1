"""The sizes of tensors, traced to where they are defined.

Asking a tensor for its size would keep it alive, and on a tape, for that alone.
"""

import math
from collections.abc import Iterator, Sequence

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.traits import Trait
from pullback.dialect.value import Value
from pullback.passes.analysis.extents import Axis, as_size, defined_as
from pullback.passes.ir import types
from pullback.passes.ir.access import accesses
from pullback.passes.ir.expr import Expr, Size, apply, as_index, maximum, minimum
from pullback.passes.ir.slices import join_sizes
from pullback.passes.ir.walk import (
    attribute,
    blocks,
    body,
    constant_value,
    defining_block,
    is_complete,
    is_inside,
    position,
    producer,
    yielded,
)

# A bound on each search keeps a pass linear in the size of the program.
_SEARCH_LIMIT = 128
_SHAPED_LIKE_SECOND = Trait(traits.INSERTION, "arith.select ad.solve")


def dim(value: Value, axis: int) -> Size:
    """The size of an axis: an `int` exactly where the type is static."""
    static = types.static_shape(value.type)[axis]
    if static is not None:
        return static
    origin = size_origin(value, axis)
    if isinstance(origin, tuple):
        return as_size(origin)
    return as_index(origin)


def size_origin(value: Value, axis: int, within: ir.Operation | None = None) -> Axis | Size:
    """The earliest size or axis known to equal this one; the search stops outside `within`."""
    origin: Axis | Size = Axis(value, axis)
    for _ in range(_SEARCH_LIMIT):
        if not isinstance(origin, tuple) or (within and not is_inside(origin[0], within)):
            break
        if (earlier := earlier_size(*origin)) is None:
            break
        origin = earlier
    return origin


def earlier_size(value: Value, axis: int) -> Axis | Size | None:
    """One step towards `size_origin`."""
    return next(_equal(value, axis), None)


def shape(value: Value) -> list[Size]:
    return [dim(value, axis) for axis in range(types.rank(value.type))]


def product(sizes: Sequence[Size]) -> Size:
    total: Size = math.prod(size for size in sizes if isinstance(size, int))
    for size in sizes:
        if not isinstance(size, int):
            total = size if isinstance(total, int) and total == 1 else size * total
    return total


def least(a: Size, b: Size) -> Size:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else minimum(as_index(a), b)


def bit_length(size: Size) -> Size:
    """How often a size can be halved before it is zero. A negative one counts as zero."""
    if isinstance(size, int):
        return max(size, 0).bit_length()
    return as_index(64 - apply("math.ctlz", maximum(size, 0).astype(types.integer(64))))


def _equal(value: Value, axis: int) -> Iterator[Axis | Size]:
    """Sizes and axes that are defined before `value` and equal its size along `axis`."""
    if (static := types.static_shape(value.type)[axis]) is not None:
        yield static
    elif (op := producer(value)) is None:
        loop, carry = defining_block(value).owner.operation, position(value) - 1
        if loop.name == "scf.for" and keeps_size(loop, carry, axis):
            yield Axis(loop.operands[carry + 3], axis)
    elif op.name == "scf.for":
        if keeps_size(op, position(value), axis):
            yield Axis(op.operands[position(value) + 3], axis)
    elif op.name in traits.BRANCH:
        first, *others = (size_origin(arm, axis, op) for arm in _arms(op, value))
        if all(type(other) is type(first) and other == first for other in others):
            yield first
    else:
        yield from _equal_to_result(op, value, axis)


def _equal_to_result(op: ir.Operation, value: Value, axis: int) -> Iterator[Axis | Size]:
    name = op.name
    if (stated := defined_as(Axis(value, axis))) is not None:
        yield stated if isinstance(stated, Axis | int) else _as_axis(Expr(stated))
    elif name in traits.SHAPE_PRESERVING:
        source = op.operands[name in _SHAPED_LIKE_SECOND]
        chosen_whole = name == "arith.select" and not types.is_tensor(op.operands[0].type)
        if types.is_tensor(source.type) and not chosen_whole:
            yield Axis(source, axis)
    elif name == "tensor.expand_shape":
        yield _as_axis(join_sizes(op, 1, "static_output_shape")[0][axis])
    elif name == "tensor.collapse_shape":
        group = [entry.value for entry in attribute(op, "reassociation")[axis]]
        sizes = types.static_shape(op.operands[0].type)
        if len(varying := [source for source in group if sizes[source] != 1]) == 1:
            yield Axis(op.operands[0], varying[0])
    elif (found := accesses(op)) is not None:
        operands = found[1]
        out = operands[position(value) - len(op.results)]
        yield Axis(out.value, axis)
        if isinstance(loop := out.indices[axis], int):
            for operand in operands:
                for other, index in enumerate(operand.indices):
                    if isinstance(index, int) and index == loop:
                        yield Axis(operand.value, other)


def _as_axis(size: Size) -> Axis | Size:
    asked = None if isinstance(size, int) else defined_as(size)
    return asked if isinstance(asked, Axis) else size


def keeps_size(loop: ir.Operation, carry: int, axis: int) -> bool:
    """Whether an `scf.for` yields a carry with the size that it came in with."""
    if not is_complete(body(loop)) or carry >= len(loop.results):  # it is still being built
        return False
    same = {Axis(body(loop).arguments[carry + 1], axis), Axis(loop.operands[carry + 3], axis)}
    return _reaches(Axis(yielded(body(loop))[carry], axis), same)


def _reaches(start: Axis, targets: set[Axis]) -> bool:
    """Whether the size of `start` is that of a target, whichever branches are taken."""
    known: dict[tuple[Value, int], bool] = dict.fromkeys(targets, True)

    def search(value: Value, axis: int) -> bool:
        if (value, axis) not in known:
            known[value, axis] = False
            if len(known) < _SEARCH_LIMIT and (op := producer(value)) is not None:
                known[value, axis] = (
                    all(search(arm, axis) for arm in _arms(op, value))
                    if op.name in traits.BRANCH
                    else any(search(*e) for e in _equal(value, axis) if isinstance(e, tuple))
                )
        return known[value, axis]

    return search(*start)


def _arms(branch: ir.Operation, result: Value) -> list[Value]:
    return [yielded(block)[position(result)] for block in blocks(branch)]


def same_size(a: Size, b: Size) -> bool:
    """Whether two sizes are known to be equal."""
    x, y = _as_axis(a), _as_axis(b)
    if isinstance(x, tuple) and isinstance(y, tuple):
        return _reaches(x, {y}) or _reaches(y, {x})
    if isinstance(x, tuple) or isinstance(y, tuple):
        return False
    if isinstance(x, Expr) and isinstance(y, Expr):
        return bool(x == y)
    known = [size if isinstance(size, int) else constant_value(size) for size in (x, y)]
    return known[0] == known[1]
