"""Recognizing `out += left * right`, and deciding whether the kernel should run it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mlir import ir

from pullback.dialect.masks import Mask, Scale
from pullback.dialect.value import Value
from pullback.passes.analysis.extents import TYPICAL_SIZE
from pullback.passes.analysis.linear import Linear, in_loops
from pullback.passes.analysis.structured import Structured
from pullback.passes.builders.masks import scale
from pullback.passes.cpu import tuning
from pullback.passes.ir import types
from pullback.passes.ir.access import Access, Index
from pullback.passes.ir.expr import Expr
from pullback.passes.ir.walk import ops, producer


class Groups(NamedTuple):
    """The loops of a contraction, by their part in a batch of matrix products."""

    batch: list[int]
    rows: list[int]
    columns: list[int]
    depth: list[int]


@dataclass(frozen=True)
class Contraction:
    """`out += left * right` over loops of these sizes, where every index is linear."""

    sizes: Sequence[int | None]
    left: Access
    right: Access
    out: Access
    mask: Mask | None = None
    """Set in a derivative's product, whose `left` factor is the derivative."""

    @classmethod
    def of(cls, op: ir.Operation) -> "Contraction | None":
        """Reads a named or generic op on tensors or buffers. Its factors may be narrower floats."""
        if len(op.operands) < 3 or not Structured.matches(op):
            return None
        view = Structured(op)
        if (found := _factors(view)) is None:
            return None
        operands = (found[0], found[1], view.outs[0])
        if any(in_loops(i, view.loops) is None for access in operands for i in access.indices):
            return None
        return cls(view.static_sizes(), *operands, found[2])

    def form(self, index: Index) -> Linear[int]:
        """An index of one of the operands, in the loops."""
        linear = in_loops(index, len(self.sizes))
        assert linear is not None
        return linear

    def groups(self) -> Groups:
        """Sorts the loops, without those of one trip."""
        groups = Groups([], [], [], [])
        left, right, out = self.left.loops, self.right.loops, self.out.loops
        for loop, size in enumerate(self.sizes):
            if size == 1:
                continue
            if loop not in out:
                groups.depth.append(loop)
            elif loop not in right:
                groups.rows.append(loop)
            else:
                (groups.batch if loop in left else groups.columns).append(loop)
        return groups

    def extent(self, loops: Sequence[int]) -> int:
        """The trips of these loops together, or a guess."""
        sizes = (self.sizes[loop] for loop in loops)
        return math.prod(TYPICAL_SIZE if size is None else size for size in sizes)

    def suits_kernel(self) -> bool:
        groups = self.groups()
        rows, columns, depth = map(self.extent, groups[1:])
        products = rows * columns * depth
        if any(access.loops != access.bare for access in (self.left, self.right, self.out)):
            is_large = products >= tuning.KERNEL_MIN_WINDOWED
        else:
            smallest = min(rows * columns, rows * depth, columns * depth)
            is_deep = depth >= tuning.KERNEL_DEEP and min(rows, columns) >= tuning.KERNEL_MIN_SIDE
            is_large = products >= tuning.KERNEL_MIN_PRODUCTS and (
                smallest >= tuning.KERNEL_MIN_MATRIX or is_deep
            )
        return (
            is_large
            and self.out.value.element in (types.f32(), types.f64())
            and set(groups.batch) <= self.out.bare
            and min(rows, columns) > 1
            and max(rows, columns) >= tuning.KERNEL_MIN_SIDE
            and depth >= tuning.KERNEL_MIN_DEPTH
        )


def is_kernel_contraction(op: ir.Operation) -> bool:
    """Whether `op` will become a call to the kernel, so that nothing should be fused into it.

    Small products, thin ones and those with a vector stay loop nests: they reuse too little for
    packing to pay, and gain from fusion.
    """
    contraction = Contraction.of(op)
    return contraction is not None and contraction.suits_kernel()


def multiply_add(mask: Mask | None, operands: list[Expr]) -> list[Expr]:
    """The body of a contraction."""
    a, b, total = (x.astype(operands[-1].type) for x in operands)
    return [total + (a * b if mask is None else scale(a, b, mask))]


def _factors(view: Structured) -> tuple[Access, Access, Mask | None] | None:
    """The inputs that the body multiplies, if it only adds their product to the output."""
    if len(view.outs) != 1 or (total := producer(view.yielded[0], "arith.addf")) is None:
        return None
    terms = [term for term in total.operands if term != view.accumulators[0]]
    if len(terms) != 1 or (product := producer(terms[0])) is None:
        return None
    mask = Mask.of(product) if product.name == Scale.name else None
    if product.name != "arith.mulf" and (mask is None or Mask.DIVIDE in mask):
        return None
    if any(op not in (total, product) and op.name != "arith.extf" for op in ops(view.body)[:-1]):
        return None
    inputs: dict[Value, Access] = dict(zip(view.arguments, view.ins, strict=False))
    left, right = (inputs.get(_before_widening(factor)) for factor in product.operands)
    return (left, right, mask) if left and right and left.indices and right.indices else None


def _before_widening(value: Value) -> Value:
    widening = producer(value, "arith.extf")
    return value if widening is None else widening.operands[0]
