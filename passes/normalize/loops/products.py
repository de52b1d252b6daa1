"""Computes ahead of a loop, as one matrix product, the thin products that its trips would make.

`w @ xs[t]` reads all of `w` in every trip, for little arithmetic. If the loop changes neither
factor, `xs @ w.T` does the same work at the speed of the matrix kernel, and a trip reads its row.
"""

import math
import operator
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.analysis.structured import Structured
from pullback.passes.builders import tensors
from pullback.passes.builders.generics import generic
from pullback.passes.ir import types
from pullback.passes.ir.access import Access
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Loop, Values
from pullback.passes.ir.expr import Expr, Size
from pullback.passes.ir.slices import Slice, cast
from pullback.passes.ir.surgery import hoist
from pullback.passes.ir.walk import ancestors, before, captures, ops, producer, walk
from pullback.passes.normalize.hoist import can_move
from pullback.passes.normalize.loops.space import IterationSpace, NotRaisable

THIN = 16  # a side of a product below this reuses too little
_MAX_WASTE = 2.5  # elements computed, for each that a trip reads; a triangle has 2
_SMALL_TABLE = 2**20  # elements; a larger one may be no larger than its factors


class AxisFootprint(NamedTuple):
    """What the trips read along one axis of a factor: each `size` from `offset`, within `hull`."""

    offset: Size
    size: Size
    hull: range
    mean_size: float

    @property
    def moves(self) -> bool:
        return self.mean_size != len(self.hull)


def is_product_in_loop(op: ir.Operation) -> bool:
    if len(op.operands) != 3 or len(op.results) != 1 or not Structured.matches(op):
        return False
    view, names = Structured(op), ["arith.mulf", "arith.addf", "linalg.yield"]
    return (
        next(ancestors(op)).name == "scf.for"
        and [inner.name for inner in ops(view.body)] == names
        and all(0 < len(x.bare) == len(x.indices) for x in view.operands)
        and set(captures([op])) == set(op.operands)
    )


def hoist_product(op: ir.Operation, may_mask: bool) -> Values | None:
    try:
        table = _ProductTable(Structured(op))
    except NotRaisable:
        return None
    return [table.read()] if table.pays(_MAX_WASTE if may_mask else 1) else None


def _loops(access: Access) -> list[int]:
    return [index for index in access.indices if isinstance(index, int)]


class _ProductTable:
    """The product of all that the trips read. An index that moves becomes one more of its loops."""

    def __init__(self, product: Structured) -> None:
        self.product, self.loop = product, next(ancestors(product.op))
        self.trips = Loop(self.loop).static_trip_count() or 0
        fill = producer(product.outs[0].value, "linalg.fill")
        if self.trips < THIN or fill is None or not self._hoist(fill.operands[0]):
            raise NotRaisable
        self.start, self.space = fill.operands[0], IterationSpace(self.loop)
        self.space.enter(Loop(self.loop))
        self.footprints: dict[int, AxisFootprint] = {}
        self.indexed: list[int] = []  # the new loops
        self.factors = [self._factor(access) for access in product.ins]
        self.out = [*self.indexed, *_loops(product.outs[0])]

    def pays(self, waste: float) -> bool:
        left, right = (access.bare for access, _ in self.factors)
        sides, size = (left - right, right - left), self._points(self.out)
        return (
            all(loop in self.out and loop in left ^ right for loop in self._moving())
            and {*self.out} <= left | right
            and min(map(self._points, sides)) >= THIN > min(map(self._read, sides))
            and size <= waste * self.trips * self._read(self.out)
            and size <= max(_SMALL_TABLE, self._points(left) + self._points(right))
        )

    def read(self) -> Value:
        """Builds the table before the loop, and the part of it that a trip needs here."""
        sizes = [len(self.footprints[loop].hull) for loop in range(len(self.footprints))]
        with before(self.loop), self.product.op.location:
            ins = [access.on(hull.extract(access.value)) for access, hull in self.factors]
            out = Access(tensors.full([sizes[loop] for loop in self.out], self.start), self.out)
            (table,) = generic(sizes, ins, [out], lambda x: Mapping().inline(self.product.body, x))
        footprints = [self.footprints[loop] for loop in self.out]
        part = Slice(
            [
                footprint.offset - footprint.hull.start if footprint.moves else 0
                for footprint in footprints
            ],
            [footprint.size for footprint in footprints],
            [1] * len(footprints),
            frozenset(range(len(self.indexed))),
        )
        return cast(part.extract(table), self.product.op.result.type)

    def _factor(self, access: Access) -> tuple[Access, Slice]:
        """The tensor that the loop does not change, and the part of it that any trip reads."""
        source = access.value
        if not self._hoist(source):
            op = producer(source, "tensor.extract_slice")
            if op is None or not self._hoist(op.operands[0]):
                raise NotRaisable
            source, part = op.operands[0], Slice.of(op)
        extents = [size for size in types.static_shape(source.type) if size is not None]
        if len(extents) < types.rank(source.type):
            raise NotRaisable
        if source == access.value:
            part = Slice.at({}, extents)
        kept, loops, hulls, fixed = iter(_loops(access)), [], [], set()
        for axis, extent in enumerate(extents):
            footprint = self._footprint(part.offsets[axis], part.sizes[axis])
            if (
                part.strides[axis] != 1
                or not 0 <= footprint.hull.start < footprint.hull.stop <= extent
            ):
                raise NotRaisable
            hulls.append(footprint.hull)
            if axis not in part.dropped:
                loops.append(next(kept))
            elif footprint.moves:
                self.indexed.append(self.product.loops + len(self.indexed))
                loops.append(self.indexed[-1])
            else:
                fixed.add(axis)
                continue
            shared = self.footprints.setdefault(loops[-1], footprint)
            if shared is not footprint and (
                footprint.moves or len(shared.hull) != len(footprint.hull)
            ):
                raise NotRaisable
        box = Slice.box([hull.start for hull in hulls], [*map(len, hulls)])
        return Access(Expr(source), loops), replace(box, dropped=frozenset(fixed))

    def _footprint(self, offset: Size, size: Size) -> AxisFootprint:
        starts, sizes = self._ends(offset), self._ends(size)
        if min(sizes) < 0:
            raise NotRaisable
        hull = range(min(starts), max(map(operator.add, starts, sizes)))
        return AxisFootprint(offset, size, hull, sum(sizes) / 2)

    def _ends(self, index: Size) -> tuple[int, int]:
        """In the first trip and in the last."""
        if isinstance(index, int):
            return index, index
        if (found := self.space.subscript(index)) is None or found.offset.terms:
            raise NotRaisable
        first = found.offset.constant
        return first, first + (self.trips - 1) * sum(found.steps.values())

    def _hoist(self, value: Value) -> bool:
        return hoist(
            [value], self.loop, lambda op: all(can_move(x, may_fail=False) for x in walk(op))
        )

    def _moving(self) -> list[int]:
        return [loop for loop, footprint in self.footprints.items() if footprint.moves]

    def _points(self, loops: Iterable[int]) -> int:
        return math.prod(len(self.footprints[loop].hull) for loop in loops)

    def _read(self, loops: Iterable[int]) -> float:
        """The points of these loops that one trip makes, on average."""
        return math.prod(self.footprints[loop].mean_size for loop in loops)
