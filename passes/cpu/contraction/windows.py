"""Turning a contraction that adds into overlapping windows into one that reads from them.

The adjoint of a convolution for its input is `out[y + u] += cotangent[y] * filter[u]`. As
`out[y] += padded[y - u] * filter[u]`, it sums in registers and stores each element once.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from mlir import ir

from pullback.passes.analysis.linear import Linear
from pullback.passes.builders.generics import generic_op
from pullback.passes.builders.tensors import full, pad
from pullback.passes.cpu.contraction.form import Contraction, multiply_add
from pullback.passes.ir import types
from pullback.passes.ir.access import Access, as_affine, from_affine, loops_in
from pullback.passes.ir.expr import constant
from pullback.passes.ir.slices import Slice
from pullback.passes.ir.walk import before, constant_value, replace, users

_MOST_GROWTH = 1.25  # of the work, for the products with padding


class _Tap(NamedTuple):
    """An index `position + dilation * tap` of the output, of which the range `kept` is used."""

    position: int
    tap: int
    dilation: int
    kept: range


def gather_windows(op: ir.Operation) -> ir.Operation:
    """Rewrites `op` if that pays, and returns the op that now stands for it."""
    contraction = Contraction.of(op)
    assert contraction is not None
    out, sizes = contraction.out, [size for size in contraction.sizes if size]
    shape = [size for size in types.static_shape(out.value.type) if size]
    axes = [axis for axis, index in enumerate(out.indices) if len(loops_in(index)) > 1]
    is_static = len(sizes) == len(contraction.sizes) and len(shape) == len(out.indices)
    if not axes or not is_static or (zero := constant_value(out.value)) != 0:
        return op
    last, kept = _used_part(op, shape, axes)
    forms = {axis: contraction.form(out.indices[axis]) for axis in axes}
    windows = {a: found for a in axes if (found := _window(forms[a], sizes, kept[a]))}
    source, other = contraction.left, contraction.right
    if any(window.position in other.loops for window in windows.values()):
        source, other = other, source
    growth = math.prod(len(w.kept) / sizes[w.position] for w in windows.values())
    if (
        len(windows) < len(axes)
        or growth > _MOST_GROWTH
        or not all(_slides_over(window, source, other, out) for window in windows.values())
    ):
        return op

    with before(op):
        padded = _padded(source, list(windows.values()), sizes, zero)
        factors = [padded, other] if source is contraction.left else [other, padded]
        indices = [windows[a].position if a in windows else i for a, i in enumerate(out.indices)]
        zeros = Access(full([*map(len, kept)], zero, out.value.element), indices)
        for window in windows.values():
            sizes[window.position] = len(window.kept)
        gathering = generic_op(sizes, factors, [zeros], partial(multiply_add, contraction.mask))
    replace(last, gathering.results)
    if last is not op:
        op.erase()
    return gathering


def _used_part(
    op: ir.Operation, shape: Sequence[int], axes: Sequence[int]
) -> tuple[ir.Operation, list[range]]:
    """The slice that takes the padding off these axes, and what it keeps; or `op`, and all."""
    whole, readers = [*map(range, shape)], users(op.result)
    if [reader.name for reader in readers] != ["tensor.extract_slice"]:
        return op, whole
    box = Slice.of(readers[0])
    kept = [
        range(start, start + size)
        for start, size, stride in zip(box.offsets, box.sizes, box.strides, strict=True)
        if isinstance(start, int) and isinstance(size, int) and size and stride == 1
    ]
    if box.dropped or len(kept) < len(shape):
        return op, whole
    trims_only_windows = all(a in axes or kept[a] == whole[a] for a in range(len(shape)))
    return (readers[0], kept) if trims_only_windows else (op, whole)


def _window(index: Linear[int], sizes: Sequence[int], kept: range) -> _Tap | None:
    factors, offset = index.terms, index.constant
    if len(factors) != 2 or offset or min(factors.values()) < 1:
        return None
    tap, position = sorted(factors, key=sizes.__getitem__)
    return _Tap(position, tap, factors[tap], kept) if factors[position] == 1 else None


def _slides_over(window: _Tap, source: Access, other: Access, out: Access) -> bool:
    """Whether the position is an axis of `source`, and moves nothing else but its window."""
    position = window.position
    moved = [i for operand in (source, out) for i in operand.indices if position in loops_in(i)]
    return len(moved) == 2 and position in source.bare and position not in other.loops


def _padded(source: Access, windows: Sequence[_Tap], sizes: Sequence[int], zero: float) -> Access:
    """`source`, with zeros wherever a kept position less a tap falls outside it."""
    indices = list(source.indices)
    low, high = [0] * len(indices), [0] * len(indices)
    for position, tap, dilation, kept in windows:
        axis = next(a for a, i in enumerate(indices) if isinstance(i, int) and i == position)
        low[axis] = max(dilation * (sizes[tap] - 1) - kept.start, 0)
        high[axis] = max(kept.stop - sizes[position], 0)
        moved = as_affine(position) + (kept.start + low[axis])
        indices[axis] = from_affine(moved + as_affine(tap) * -dilation if sizes[tap] > 1 else moved)
    if not any(low + high):
        return Access(source.value, indices)
    return Access(pad(source.value, low, high, constant(zero, source.value.element)), indices)
