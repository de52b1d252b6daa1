"""How a linalg op indexes its operands."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from mlir import ir
from mlir._mlir_libs._mlirDialectsLinalg import get_indexing_maps

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.ir.expr import Expr, exprs

# A bare loop dimension is always its number; anything else is an affine expression.
Index: TypeAlias = int | ir.AffineExpr


def as_affine(index: Index) -> ir.AffineExpr:
    return ir.AffineDimExpr.get(index) if isinstance(index, int) else index


def from_affine(index: ir.AffineExpr) -> Index:
    # `d0 * 1` has the class of a product though it is not one, and asking for its sides aborts.
    index = index.maybe_downcast()
    return index.position if isinstance(index, ir.AffineDimExpr) else index


def fixed(position: int = 0) -> Index:
    """An index that no loop moves."""
    return ir.AffineConstantExpr.get(position)


def loops_in(index: Index) -> set[int]:
    if isinstance(index, int):
        return {index}
    if isinstance(index, ir.AffineBinaryExpr):
        return loops_in(from_affine(index.lhs)) | loops_in(from_affine(index.rhs))
    return set()


def affine_map(loops: int, indices: Sequence[Index]) -> ir.AffineMap:
    return ir.AffineMap.get(loops, 0, [as_affine(index) for index in indices])


class Access(NamedTuple):
    """An operand, and its index along each axis. A scalar has no indices."""

    value: Expr
    indices: Sequence[Index]

    @classmethod
    def whole(cls, value: Expr) -> "Access":
        return cls(value, range(value.rank))

    def on(self, value: Value) -> "Access":
        """The same indexing, of another value."""
        return Access(Expr(value), self.indices)

    def is_same(self, other: "Access") -> bool:
        mine, theirs = ([*map(as_affine, access.indices)] for access in (self, other))
        return self.value == other.value and mine == theirs

    @property
    def bare(self) -> set[int]:
        """The loops that are an index by themselves."""
        return {index for index in self.indices if isinstance(index, int)}

    @property
    def loops(self) -> set[int]:
        """The loops that move any index."""
        return {loop for index in self.indices for loop in loops_in(index)}

    def substitute(self, replacements: Sequence[Index], loops: int) -> "Access":
        """Replaces loop `d` by `replacements[d]`, in a space of `loops` loops."""
        composed = affine_map(loops, replacements)
        indices = [
            replacements[i] if isinstance(i, int) else from_affine(i.compose(composed))
            for i in self.indices
        ]
        return Access(self.value, indices)


def is_structured(op: ir.Operation) -> bool:
    name = op.name
    return name == "linalg.generic" or (name in traits.LINALG and get_indexing_maps(op) is not None)


def accesses(op: ir.Operation) -> tuple[int, list[Access]] | None:
    """The loop count and an access per operand, if `op` is a structured linalg op."""
    maps = get_indexing_maps(op) if op.name in traits.LINALG else None
    if maps is None:
        return None
    affine = [ir.AffineMapAttr(entry).value for entry in maps]
    return affine[0].n_dims, [
        Access(value, [from_affine(index) for index in map.results])
        for value, map in zip(exprs(op.operands), affine, strict=True)
    ]
