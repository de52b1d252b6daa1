"""Writing formulas for several consecutive trips of a loop at once."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce

from mlir import ir

from pullback.passes.cpu import tuning
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Formula
from pullback.passes.cpu.formulas.writing import Writer
from pullback.passes.cpu.loops.buffers import memory_stride, strides_of
from pullback.passes.cpu.loops.spans import add
from pullback.passes.ir import types
from pullback.passes.ir.control import branch
from pullback.passes.ir.expr import Expr, as_index, constant, create, emit

_REDUCTION_KINDS = {
    "addf": "add",
    "addi": "add",
    "mulf": "mul",
    "muli": "mul",
    "andi": "and",
    "ori": "or",
    "xori": "xor",
}


def lanes_of(value: Expr) -> int:
    return value.type.shape[0] if isinstance(value.type, ir.VectorType) else 1


def wide(element: ir.Type, lanes: int) -> ir.Type:
    """The type of `lanes` elements. One lane is a plain scalar."""
    return ir.VectorType.get([lanes], element) if lanes > 1 else element


def shuffle(a: Expr, b: Expr, picks: Sequence[int]) -> Expr:
    mask = ir.DenseI64ArrayAttr.get(list(picks))
    return emit("vector.shuffle", wide(a.element, len(picks)), [a, b], mask=mask)


def lane(vector: Expr, position: int) -> Expr:
    return emit("vector.extract", vector.element, [vector], static_position=_place(position))


def _place(position: int) -> ir.Attribute:
    return ir.DenseI64ArrayAttr.get([position])


def _lane_trips(count: int) -> list[int]:
    """Which of `count` trips each lane makes.

    LLVM takes apart a vector whose length is no power of two wherever it crosses a branch. So any
    other count is covered by two halves that overlap, and some trips are computed twice.
    """
    half = (1 << (count - 1).bit_length()) // 2
    return [*range(half), *range(count - half, count)] if half else [0]


def across_lanes(combiner: str, vector: Expr) -> Expr:
    if lanes_of(vector) == 1:
        return vector
    name = combiner.removeprefix("arith.")
    attributes = {"kind": ir.Attribute.parse(f"#vector.kind<{_REDUCTION_KINDS.get(name, name)}>")}
    if types.is_float(vector.type):
        attributes["fastmath"] = ir.Attribute.parse("#arith.fastmath<reassoc>")
    start = [constant(-0.0, vector.element)] if combiner == "arith.addf" else []  # or it is +0
    return emit("vector.reduction", vector.element, [vector, *start], **attributes)


def vector_stride(access: Formula, axis: int) -> int | None:
    """The stride of an access along a loop, if vector instructions can take it."""
    is_row_major = strides_of(access.data.value)[-1:] == [1]
    return memory_stride(access, axis) if is_row_major else None


class VectorWriter(Writer):
    """Builds a vector for each node that moves with the loop `axis`, and a scalar for the rest."""

    def __init__(self) -> None:
        super().__init__()
        self.axis, self.trips = 0, [0]  # for each lane, how far it is from `start`
        self.start: Expr

    def at(self, axis: int, start: Expr, count: int) -> "VectorWriter":
        """A writer for `count` trips of a loop from `start`, which sees what this one has built."""
        inner = VectorWriter()
        inner.known = dict(self.known)
        if count > 1:
            inner.axis, inner.trips, inner.start = axis, _lane_trips(count), start
        else:
            inner.known[nodes.loop(axis)] = start
            if self.lanes > 1:
                inner.axis, inner.trips, inner.start = self.axis, self.trips, self.start
        return inner

    @property
    def lanes(self) -> int:
        return len(self.trips)

    @property
    def count(self) -> int:
        """How many different trips the lanes make."""
        return self.trips[-1] + 1

    def once_each(self, value: Expr, lanes: int, filler: int | float) -> Expr:
        """`value` in `lanes` lanes, with `filler` in those that repeat a trip or make none."""
        if self.count == lanes:
            return value
        if self.lanes == 1:
            rest = constant(filler, wide(value.element, lanes))
            return emit("vector.insert", rest.type, [value, rest], static_position=_place(0))
        first = set(self._first_lanes)
        picks = [k if k in first else self.lanes + k % self.lanes for k in range(lanes)]
        return shuffle(value, constant(filler, value.type), picks)

    @property
    def _first_lanes(self) -> list[int]:
        return [self.trips.index(trip) for trip in range(self.count)]

    @property
    def _runs(self) -> list[range]:
        """The lanes, as stretches that make consecutive trips."""
        length = self.lanes if self.count == self.lanes else self.lanes // 2
        return [range(k, k + length) for k in range(0, self.lanes, length)]

    def varies(self, node: Formula) -> bool:
        return self.lanes > 1 and node.moves_with(self.axis)

    def vector(self, node: Formula) -> Expr:
        """A node in every lane, whether or not it varies."""
        if self.lanes == 1 or node.moves_with(self.axis):
            return self(node)
        type = wide(node.type, self.lanes)
        return (
            constant(node.data, type)
            if node.is_constant
            else emit("vector.broadcast", type, [self(node)])
        )

    def build(self, node: Formula) -> Expr:
        if not self.varies(node):
            return super().build(node)
        kind, args, type = node.kind, node.args, wide(node.type, self.lanes)
        if kind == nodes.LOOP:
            trips = ir.DenseElementsAttr.get(
                [ir.IntegerAttr.get(node.type, k) for k in self.trips], type
            )
            steps = emit("arith.constant", type, value=trips)
            return emit("vector.broadcast", type, [self.start]) + steps
        if kind == nodes.LOAD:
            return self.fetch(node)
        if kind == nodes.LINEAR:
            total = nodes.form(node)
            parts = (self.vector(atom) * scale for atom, scale in total.terms.items())
            return reduce(operator.add, parts, constant(total.constant, type))
        if kind == nodes.NEGATIVE:
            return self(args[0]) < 0
        if kind == nodes.GUARD:
            self.check(across_lanes("arith.andi", self(args[1])), node)
            return self.vector(args[0])
        if kind == nodes.CHOOSE:
            if self.varies(args[0]):
                return self._lane_by_lane(node, _Lane.__call__)
            return branch(
                self(args[0]), lambda: self._wide_side(args[1]), lambda: self._wide_side(args[2])
            )[0]
        return emit(kind, type, [*map(self.vector, args)], **dict(node.data))

    def _wide_side(self, node: Formula) -> list[Expr]:
        with self.scope():
            return [self.vector(node)]

    def fetch(self, load: Formula) -> Expr:
        """Reads memory, even if this load has been built before."""
        if not self.varies(load):
            return self.load(load)
        step, buffer = vector_stride(load, self.axis), load.data.value
        if step == 1:
            type = wide(load.type, len(self._runs[0]))
            parts = [
                emit("vector.load", type, [buffer, *_Lane(self, run[0]).all(load.args)])
                for run in self._runs
            ]
            return parts[0] if len(parts) == 1 else shuffle(parts[0], parts[1], range(self.lanes))
        if not step or abs(step) > tuning.MAX_SHUFFLED_STRIDE:
            return self._lane_by_lane(load, _Lane.load)
        lowest = 0 if step > 0 else self.lanes - 1
        type = wide(load.type, (self.count - 1) * abs(step) + 1)
        spread = emit("vector.load", type, [buffer, *_Lane(self, lowest).all(load.args)])
        return shuffle(spread, spread, [(trip - self.trips[lowest]) * step for trip in self.trips])

    def store(self, target: Formula, value: Expr) -> None:
        buffer = target.data.value
        if not self.varies(target):
            create("memref.store", [], [value, buffer, *self.all(target.args)])
        elif vector_stride(target, self.axis) == 1:
            for run in self._runs:
                part = value if len(run) == self.lanes else shuffle(value, value, run)
                create("vector.store", [], [part, buffer, *_Lane(self, run[0]).all(target.args)])
        else:
            for k in self._first_lanes:
                place = _Lane(self, k).all(target.args)
                create("memref.store", [], [lane(value, k), buffer, *place])

    def _lane_by_lane(self, node: Formula, build: Callable[["_Lane", Formula], Expr]) -> Expr:
        parts = [build(_Lane(self, k), node) for k in self._first_lanes]
        type = wide(node.type, self.lanes)
        return emit("vector.from_elements", type, [parts[trip] for trip in self.trips])


class _Lane(Writer):
    """Builds scalars for one lane of a vector writer."""

    def __init__(self, vectors: VectorWriter, position: int) -> None:
        super().__init__()
        self._vectors, self._position = vectors, position

    def build(self, node: Formula) -> Expr:
        vectors = self._vectors
        built = vectors.known.get(node)
        if not vectors.varies(node):
            return super().build(node) if built is None else built
        if node.kind == nodes.LOOP:
            return as_index(add(vectors.start, vectors.trips[self._position]))
        # A load may stand for a store that was never made, so it must come from the vector.
        return (
            lane(built, self._position)
            if built is not None and node.kind == nodes.LOAD
            else super().build(node)
        )
