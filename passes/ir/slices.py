"""The offsets, sizes and strides of tensor slices, and the ops that take them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mlir import ir

from pullback.dialect.signatures import DYNAMIC
from pullback.dialect.value import Value
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, Size, emit, exprs
from pullback.passes.ir.walk import attribute


def split_sizes(sizes: Sequence[Size]) -> tuple[ir.Attribute, list[Expr]]:
    """A mixed list as MLIR stores it: an attribute with holes, and operands to fill them."""
    static = [size if isinstance(size, int) else DYNAMIC for size in sizes]
    return ir.DenseI64ArrayAttr.get(static), [size for size in sizes if not isinstance(size, int)]


def join_sizes(op: ir.Operation, first_operand: int, *names: str) -> list[list[Size]]:
    """The mixed lists that the attributes `names` and the operands from `first_operand` hold."""
    dynamic = iter(exprs(op.operands)[first_operand:])
    return [[next(dynamic) if s == DYNAMIC else s for s in attribute(op, name)] for name in names]


@dataclass(frozen=True, eq=False)
class Slice:
    """A strided box in a tensor. The `dropped` axes have size 1 and are left out of the slice."""

    offsets: Sequence[Size]
    sizes: Sequence[Size]
    strides: Sequence[Size]
    dropped: frozenset[int] = frozenset()

    @classmethod
    def box(cls, offsets: Sequence[Size], sizes: Sequence[Size]) -> "Slice":
        return cls(offsets, sizes, [1] * len(sizes))

    @classmethod
    def at(cls, positions: dict[int, Size], shape: Sequence[Size]) -> "Slice":
        """All of `shape`, except one position on each of some axes, which are dropped."""
        offsets = [positions.get(axis, 0) for axis in range(len(shape))]
        sizes = [1 if axis in positions else size for axis, size in enumerate(shape)]
        return cls(offsets, sizes, [1] * len(shape), frozenset(positions))

    @classmethod
    def of(cls, op: ir.Operation) -> "Slice":
        """The slice that a `tensor.extract_slice`, `insert_slice` or `memref.subview` names."""
        reads = not op.name.endswith("insert_slice")
        names = ("static_offsets", "static_sizes", "static_strides")
        offsets, sizes, strides = join_sizes(op, 1 if reads else 2, *names)
        kept = types.static_shape((op.results[0] if reads else op.operands[0]).type)
        dropped = set()
        for axis, size in enumerate(sizes):
            if kept and kept[0] == (size if isinstance(size, int) else None):
                kept.pop(0)
            else:
                dropped.add(axis)
        return cls(offsets, sizes, strides, frozenset(dropped))

    @property
    def shape(self) -> list[Size]:
        return [size for axis, size in enumerate(self.sizes) if axis not in self.dropped]

    def map(self, translate: Callable[[Expr], Expr]) -> "Slice":
        """This slice with each of its dynamic values translated."""
        offsets, sizes, strides = (
            [size if isinstance(size, int) else translate(size) for size in group]
            for group in (self.offsets, self.sizes, self.strides)
        )
        return Slice(offsets, sizes, strides, self.dropped)

    def extract(self, source: Value) -> Expr:
        type = types.tensor(self.shape, types.element(source.type))
        return self._emit("tensor.extract_slice", type, [source])

    def insert(self, piece: Value, dest: Value) -> Expr:
        piece = cast(piece, types.tensor(self.shape, types.element(piece.type)))
        return self._emit("tensor.insert_slice", dest.type, [piece, dest])

    def _emit(self, name: str, type: ir.Type, tensors: list[Value]) -> Expr:
        attributes: dict[str, Any] = {}
        operands, segments = list(tensors), [1] * len(tensors)
        for group in ("offsets", "sizes", "strides"):
            attributes[f"static_{group}"], dynamic = split_sizes(getattr(self, group))
            operands += dynamic
            segments.append(len(dynamic))
        sizes = ir.DenseI32ArrayAttr.get(segments)
        return emit(name, type, operands, operandSegmentSizes=sizes, **attributes)


def cast(value: Value, type: ir.Type) -> Expr:
    """Makes sizes static or dynamic as `type` has them."""
    return Expr(value) if value.type == type else emit("tensor.cast", type, [value])
