"""Whole-tensor operations, each one linalg op."""

from collections.abc import Callable, Sequence

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.analysis.shapes import shape
from pullback.passes.builders.generics import generic, loop_index
from pullback.passes.builders.tensors import empty, full
from pullback.passes.ir import types
from pullback.passes.ir.access import Access, Index, fixed
from pullback.passes.ir.control import fill_region
from pullback.passes.ir.expr import Expr, Like, Size, create, exprs


def compute(
    sizes: Sequence[Size], element: ir.Type, ins: Sequence[Access], build: Callable[..., Value]
) -> Expr:
    """A new tensor whose elements are `build(an element of each access)`."""
    out = Access.whole(empty(sizes, element))
    return generic(sizes, ins, [out], lambda args: [build(*args[:-1])])[0]


def tabulate(sizes: Sequence[Size], element: ir.Type, build: Callable[..., Value]) -> Expr:
    """A new tensor whose elements are `build(their indices)`."""
    return compute(sizes, element, [], lambda: build(*map(loop_index, range(len(sizes)))))


def elementwise(
    build: Callable[..., Value], *operands: Value, element: ir.Type | None = None
) -> Expr:
    """Applies scalar code to tensors of one shape, and to scalars beside them.

    The result has the `element` type, by default that of the first operand. Without a tensor
    among the operands, this is just `build(*operands)`.
    """
    values = exprs(operands)
    model = next((value for value in values if types.is_tensor(value.type)), None)
    if model is None:
        return Expr(build(*values))
    element = values[0].element if element is None else element
    return compute(shape(model), element, [Access.whole(value) for value in values], build)


def copy(value: Value) -> Expr:
    """A copy that canonicalization keeps, so that it has a buffer of its own."""
    source = Expr(value)
    dest = empty(shape(source), source.element)
    segments = ir.DenseI32ArrayAttr.get([1, 1])
    op = create("linalg.copy", [dest.type], [source, dest], regions=1, operandSegmentSizes=segments)
    fill_region(op.regions[0], [source.element] * 2, lambda args: args[:1], "linalg.yield")
    return Expr(op.result)


def accumulate(dest: Value, term: Value) -> Expr:
    """`dest + term`, in the buffer of `dest`."""
    ins, outs = [Access.whole(Expr(term))], [Access.whole(Expr(dest))]
    return generic(shape(dest), ins, outs, lambda args: [args[1] + args[0]])[0]


def convert(value: Value, element: ir.Type) -> Expr:
    if types.element(value.type) == element:
        return Expr(value)
    return elementwise(lambda x: x.astype(element), value, element=element)


def broadcast(value: Value, sizes: Sequence[Size], indices: Sequence[Index]) -> Expr:
    """Spreads `value` over `sizes`; `indices` says which of those axes each of its own follows."""
    source = Expr(value)
    return compute(sizes, source.element, [Access(source, indices)], lambda x: x)


def transpose(value: Value, permutation: Sequence[int]) -> Expr:
    """Axis `k` of the result is axis `permutation[k]` of `value`."""
    if list(permutation) == sorted(permutation):
        return Expr(value)
    sizes = shape(value)
    indices = [list(permutation).index(axis) for axis in range(len(sizes))]
    return broadcast(value, [sizes[axis] for axis in permutation], indices)


def reduce(
    value: Value,
    axes: Sequence[int],
    combine: Callable[[Expr, Expr], Value],
    init: Like,
    *,
    keepdim: bool = False,
) -> Expr:
    """Folds `combine(accumulator, element)` along `axes`, from the scalar `init`."""
    source, sizes = Expr(value), shape(value)
    kept = [axis for axis in range(len(sizes)) if keepdim or axis not in axes]
    element = init.type if isinstance(init, ir.Value) else source.element
    start = full([1 if axis in axes else sizes[axis] for axis in kept], init, element)
    out = Access(start, [fixed() if axis in axes else axis for axis in kept])
    return generic(sizes, [Access.whole(source)], [out], lambda a: [combine(a[1], a[0])])[0]


def total(value: Value, axes: Sequence[int], *, keepdim: bool = False) -> Expr:
    return reduce(value, axes, lambda so_far, x: so_far + x, 0, keepdim=keepdim)
