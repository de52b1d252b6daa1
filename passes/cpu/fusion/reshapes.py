"""Formulas for the ops that give the same elements another shape."""

import math
from collections.abc import Sequence
from functools import partial

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.analysis.extents import as_size
from pullback.passes.builders import tensors
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Formula
from pullback.passes.cpu.formulas.reading import size_node
from pullback.passes.cpu.fusion.definitions import Definitions, points, ranges_of
from pullback.passes.cpu.fusion.elements import define_splat
from pullback.passes.ir import types
from pullback.passes.ir.expr import Size
from pullback.passes.ir.slices import join_sizes
from pullback.passes.ir.walk import producer, users


def _cast(known: Definitions, op: ir.Operation) -> bool:
    source, extents = op.operands[0], known.extents
    if not types.is_tensor(source.type):
        return False
    shape = [*map(extents.unify, zip(extents.shape(source), extents.shape(op.result), strict=True))]
    known.define(op, op.result, shape, partial(known.read, source))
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
    def position(at: Sequence[Formula], group: Sequence[int]) -> Formula:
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


def _expand(known: Definitions, op: ir.Operation) -> bool:
    source, groups = _regrouping(op) or (op.operands[0], tensors.groups_of(op))
    sizes = join_sizes(op, 1, "static_output_shape")[0]
    for group, extent in zip(groups, known.extents.shape(source), strict=True):
        if len(varying := [axis for axis in group if sizes[axis] != 1]) == 1:
            sizes[varying[0]] = as_size(extent)
    return _define_split(known, op, source, groups, sizes)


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
        and define_splat(known, op, op.result, node)
    )


HANDLERS = {
    "tensor.cast": _cast,
    "tensor.expand_shape": _expand,
    "tensor.collapse_shape": _collapse,
}
