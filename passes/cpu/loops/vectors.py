"""Writing formulas for several consecutive trips of a loop at once."""

from collections.abc import Sequence
from functools import reduce
from operator import add

from mlir import ir

from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Node
from pullback.passes.cpu.formulas.writing import Writer
from pullback.passes.cpu.loops.buffers import memory_stride, strides_of
from pullback.passes.support import types
from pullback.passes.support.control import branch
from pullback.passes.support.expr import Expr, constant, create, emit

# Up to this stride, one wide load and a shuffle beat a load per lane.
MAX_SHUFFLED_STRIDE = 4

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
    return emit(
        "vector.shuffle", wide(a.element, len(picks)), [a, b], mask=ir.DenseI64ArrayAttr.get(picks)
    )


def lane(vector: Expr, position: int) -> Expr:
    return emit(
        "vector.extract",
        vector.element,
        [vector],
        static_position=ir.DenseI64ArrayAttr.get([position]),
    )


def padded(value: Expr, lanes: int, filler: int | float) -> Expr:
    """`value` in the first lanes of a wider vector."""
    if (count := lanes_of(value)) == lanes:
        return value
    if count == 1:
        rest = constant(filler, wide(value.element, lanes))
        return emit(
            "vector.insert", rest.type, [value, rest], static_position=ir.DenseI64ArrayAttr.get([0])
        )
    return shuffle(value, constant(filler, value.type), [min(k, count) for k in range(lanes)])


def across_lanes(combiner: str, vector: Expr) -> Expr:
    if lanes_of(vector) == 1:
        return vector
    name = combiner.removeprefix("arith.")
    attributes = {"kind": ir.Attribute.parse(f"#vector.kind<{_REDUCTION_KINDS.get(name, name)}>")}
    if types.is_float(vector.type):
        attributes["fastmath"] = ir.Attribute.parse("#arith.fastmath<reassoc>")
    return emit("vector.reduction", vector.element, [vector], **attributes)


def vector_stride(access: Node, axis: int) -> int | None:
    """The stride of an access along a loop, if vector instructions can take it."""
    is_row_major = strides_of(access.data.value)[-1:] == [1]
    return memory_stride(access, axis) if is_row_major else None


class VectorWriter(Writer):
    """Builds a vector for each node that moves with the loop `axis`, and a scalar for the rest."""

    def __init__(self) -> None:
        super().__init__()
        self.axis, self.lanes = 0, 1
        self.start: Expr

    def at(self, axis: int, start: Expr, lanes: int) -> "VectorWriter":
        """A writer for `lanes` trips of a loop from `start`, which sees what this one has built."""
        inner = VectorWriter()
        inner.known = dict(self.known)
        if lanes > 1:
            inner.axis, inner.lanes, inner.start = axis, lanes, start
        else:
            inner.known[nodes.loop(axis)] = start
            if self.lanes > 1:
                inner.axis, inner.lanes, inner.start = self.axis, self.lanes, self.start
        return inner

    def varies(self, node: Node) -> bool:
        return self.lanes > 1 and node.moves_with(self.axis)

    def vector(self, node: Node) -> Expr:
        """A node in every lane, whether or not it varies."""
        if self.lanes == 1 or node.moves_with(self.axis):
            return self(node)
        type = wide(node.type, self.lanes)
        return (
            constant(node.data, type)
            if node.is_constant
            else emit("vector.broadcast", type, [self(node)])
        )

    def build(self, node: Node) -> Expr:
        if not self.varies(node):
            return super().build(node)
        kind, args, type = node.kind, node.args, wide(node.type, self.lanes)
        if kind == nodes.LOOP:
            return emit("vector.broadcast", type, [self.start]) + emit("vector.step", type)
        if kind == nodes.LOAD:
            return self.fetch(node)
        if kind == nodes.LINEAR:
            offset, scales = nodes.terms(node)
            parts = (self.vector(atom) * scale for atom, scale in scales.items())
            return reduce(add, parts, constant(offset, type))
        if kind == nodes.NEGATIVE:
            return self(args[0]) < 0
        if kind == nodes.GUARD:
            self.check(across_lanes("arith.andi", self(args[1])), node)
            return self.vector(args[0])
        if kind == nodes.CHOOSE:
            if self.varies(args[0]):
                return self._lane_by_lane(node)
            return branch(
                self(args[0]), lambda: self._wide_side(args[1]), lambda: self._wide_side(args[2])
            )[0]
        return emit(kind, type, [*map(self.vector, args)], **dict(node.data))

    def _wide_side(self, node: Node) -> list[Expr]:
        with self.scope():
            return [self.vector(node)]

    def fetch(self, load: Node) -> Expr:
        """Reads memory, even if this load has been built before."""
        if not self.varies(load):
            return self.load(load)
        step, lanes = vector_stride(load, self.axis), self.lanes
        if not step or abs(step) > MAX_SHUFFLED_STRIDE:
            parts = [_Lane(self, k).load(load) for k in range(lanes)]
            return emit("vector.from_elements", wide(load.type, lanes), parts)
        lowest, span = 0 if step > 0 else lanes - 1, (lanes - 1) * abs(step) + 1
        operands = [load.data.value, *_Lane(self, lowest).all(load.args)]
        loaded = emit("vector.load", wide(load.type, span), operands)
        return (
            loaded
            if step == 1
            else shuffle(loaded, loaded, [(k - lowest) * step for k in range(lanes)])
        )

    def store(self, target: Node, value: Expr) -> None:
        buffer = target.data.value
        if not self.varies(target):
            create("memref.store", [], [value, buffer, *self.all(target.args)])
        elif vector_stride(target, self.axis) == 1:
            create("vector.store", [], [value, buffer, *_Lane(self, 0).all(target.args)])
        else:
            for k in range(self.lanes):
                create(
                    "memref.store", [], [lane(value, k), buffer, *_Lane(self, k).all(target.args)]
                )

    def _lane_by_lane(self, node: Node) -> Expr:
        parts = [_Lane(self, k)(node) for k in range(self.lanes)]
        return emit("vector.from_elements", wide(node.type, self.lanes), parts)


class _Lane(Writer):
    """Builds scalars for one lane of a vector writer."""

    def __init__(self, vectors: VectorWriter, position: int) -> None:
        super().__init__()
        self._vectors, self._position = vectors, position

    def build(self, node: Node) -> Expr:
        vectors = self._vectors
        built = vectors.known.get(node)
        if not vectors.varies(node):
            return super().build(node) if built is None else built
        if node.kind == nodes.LOOP:
            return vectors.start + self._position if self._position else vectors.start
        # A load may stand for a store that was never made, so it must come from the vector.
        return (
            lane(built, self._position)
            if built is not None and node.kind == nodes.LOAD
            else super().build(node)
        )
