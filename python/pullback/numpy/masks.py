"""What a boolean mask picks, when its elements are only known at run time."""

import numpy as np

from pullback.numpy.arguments import Traced, traced
from pullback.passes.analysis.shapes import dim
from pullback.passes.builders import tensors
from pullback.passes.ir import types
from pullback.passes.ir.control import repeat
from pullback.passes.ir.expr import Expr, as_index
from pullback.passes.ir.slices import Slice
from pullback.trace import layout
from pullback.trace.dtypes import INT64
from pullback.trace.graph import Picked, Spec
from pullback.trace.primitives import known, record
from pullback.trace.sizes import bounded, product
from pullback.trace.tracer import Size, Tracer


def _flat(a: Tracer) -> Tracer:
    return layout.reshape(a, [product(a.shape)])


def count(mask: Traced) -> Size:
    """How many elements are true. It is one size for all that this mask picks."""
    node = mask.node
    if node.count is None or not (node.count.scope and node.count.scope.is_running):
        node.count = bounded(np.count_nonzero(mask), product(mask.shape)).node
    return Tracer(node.count, weak=True)


def _compacted(flags: Expr, total: Expr) -> Expr:
    """Every position is written, and only a true flag moves on, so that the loop has no branch."""
    word, size = types.integer(64), as_index(total)

    def step(i: Expr, carries: list[Expr]) -> list[Expr]:
        found, cursor = carries
        flag = tensors.extract(flags, [i]).astype(types.index())
        return [tensors.insert(i.astype(word), found, [cursor]), cursor + flag]

    found = repeat(dim(flags, 0), [tensors.empty([size + 1], word), as_index(0)], step)[0]
    return Slice.box([0], [size]).extract(found)


def _flat_positions(mask: Traced) -> Traced:
    size = count(mask)
    return record(_compacted, _flat(mask), size, like=Spec([size], INT64))


def positions(mask: Traced) -> tuple[Traced, ...]:
    """`np.nonzero`. For a mask that is known, it gives ordinary arrays."""
    if (value := known(mask)) is not None:
        return np.nonzero(value)
    rest, found = _flat_positions(mask), []
    for size in reversed(mask.shape[1:]):
        rest, position = divmod(rest, size)
        found.append(position)
    return rest, *reversed(found)


def picked(a: Tracer, mask: Traced) -> Traced:
    """`a[mask]`, for a mask with the shape of `a`."""
    result = layout.gather(_flat(a), [_flat_positions(mask)], [0])
    result.node.picked = Picked(a.node, mask.node)
    return result


def placed(a: Tracer, mask: Traced, values: Traced) -> Traced:
    """What `a` holds after `a[mask] = values`, for a mask with its shape."""
    values = traced(values, a.dtype)
    if not values.ndim:
        return np.where(mask, values, a)
    if (origin := values.node.picked) and origin.mask is mask.node:
        return np.where(mask, traced(Tracer(origin.whole)), a)
    flat = layout.scatter(_flat(a), [_flat_positions(mask)], [0], values, add=False)
    return layout.reshape(flat, a.shape)
