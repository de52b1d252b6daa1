"""Building `linalg.generic`."""

from collections.abc import Callable, Sequence

from mlir import ir

from pullback.passes.builders.tensors import empty
from pullback.passes.ir import types
from pullback.passes.ir.access import Access, Index, affine_map
from pullback.passes.ir.control import Values, fill_region
from pullback.passes.ir.expr import Expr, Size, create, emit, exprs, integer_attribute

Body = Callable[[list[Expr]], Values]


def loop_index(loop: int) -> Expr:
    """The position along a loop, inside a linalg body."""
    return emit("linalg.index", types.index(), dim=integer_attribute(loop))


def evaluate(index: Index, position: Sequence[Expr]) -> Expr:
    """The value of an index where the loops stand at `position`."""
    if isinstance(index, int):
        return position[index]
    map = ir.AffineMapAttr.get(affine_map(len(position), [index]))
    return emit("affine.apply", types.index(), position, map=map)


def generic_op(
    sizes: Sequence[Size], ins: Sequence[Access], outs: Sequence[Access], build: Body
) -> ir.Operation:
    """Builds `linalg.generic` over loops of these `sizes`. `build` gets an element per access.

    A loop is parallel only if it is a bare index of every output. A loop that is a bare index
    of no operand gets a shape-only input, which `build` does not see.
    """
    loops = range(len(sizes))
    pinned = {loop for access in (*ins, *outs) for loop in access.bare}
    pins = []
    if loose := [loop for loop in loops if loop not in pinned]:
        element = outs[0].value.element if outs else types.index()
        pins = [Access(empty([sizes[loop] for loop in loose], element), loose)]
    operands = [*ins, *pins, *outs]
    kinds = ["parallel" if all(d in out.bare for out in outs) else "reduction" for d in loops]
    op = create(
        "linalg.generic",
        [out.value.type for out in outs if types.is_tensor(out.value.type)],
        [access.value for access in operands],
        regions=1,
        indexing_maps=ir.ArrayAttr.get(
            [ir.AffineMapAttr.get(affine_map(len(sizes), access.indices)) for access in operands]
        ),
        iterator_types=ir.Attribute.parse(
            f"[{', '.join(f'#linalg.iterator_type<{kind}>' for kind in kinds)}]"
        ),
        operandSegmentSizes=ir.DenseI32ArrayAttr.get([len(ins) + len(pins), len(outs)]),
    )
    fill_region(
        op.regions[0],
        [access.value.element for access in operands],
        lambda args: build(args[: len(ins)] + args[len(ins) + len(pins) :]),
        "linalg.yield",
    )
    return op


def generic(
    sizes: Sequence[Size], ins: Sequence[Access], outs: Sequence[Access], build: Body
) -> list[Expr]:
    """The results of `generic_op`."""
    return exprs(generic_op(sizes, ins, outs, build).results)
