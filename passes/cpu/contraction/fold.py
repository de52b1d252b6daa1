"""Folding the data movement around a contraction into its indices."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate, pairwise

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.masks import Mask
from pullback.dialect.value import Value
from pullback.passes.analysis.effects import Effects
from pullback.passes.analysis.shapes import shape
from pullback.passes.analysis.structured import Structured
from pullback.passes.builders.generics import generic
from pullback.passes.builders.tensors import (
    Groups,
    collapse,
    empty,
    expand,
    full,
    groups_of,
)
from pullback.passes.cpu.contraction.form import Contraction, multiply_add
from pullback.passes.cpu.contraction.sink import sink_products
from pullback.passes.cpu.contraction.windows import gather_windows
from pullback.passes.declaration import Pass
from pullback.passes.ir import types
from pullback.passes.ir.access import Access, Index, as_affine, fixed, from_affine
from pullback.passes.ir.expr import Expr, Size
from pullback.passes.ir.functions import Symbols
from pullback.passes.ir.rewrite import rewrite
from pullback.passes.ir.slices import cast
from pullback.passes.ir.upstream import run_upstream
from pullback.passes.ir.walk import before, constant_value, ops, producer, users, walk
from pullback.passes.normalize.dce import remove_dead_code


class FoldContractions(Pass, flag="ad-fold-contractions"):
    """Folds transposes, broadcasts and sums into the contractions that the kernel will run.

    The kernel takes any strides, so a transposed factor costs no copy. A factor that is
    broadcast over a batch makes one large product, and so does the sum in its adjoint. The adjoint
    of a convolution with unit strides becomes a convolution. Thin products that a loop only adds
    up become one product behind it.
    """

    def run(self, module: ir.Operation) -> None:
        rewrite(module, ["scf.for"], sink_products)
        found = [op for op in walk(module) if len(op.results) == 1 and Contraction.of(op)]
        for op in found:
            _fold(gather_windows(op))
        if found:
            symbols = Symbols(module)
            for function in symbols.functions():
                remove_dead_code(function, Effects(symbols))
            run_upstream(module, "canonicalize")


@dataclass(frozen=True)
class _Product:
    """A contraction that is being rewritten. Once built, it will stand for `result`."""

    sizes: list[Size]
    factors: list[Access]
    out: Access
    result: Expr
    mask: Mask | None
    merges: tuple[Groups, ...] = ()  # the collapses, in order, from `out`'s shape to `result`'s

    @property
    def contraction(self) -> Contraction:
        static = [size if isinstance(size, int) else None for size in self.sizes]
        return Contraction(static, self.factors[0], self.factors[1], self.out, self.mask)

    def split(self, access: Access, reshape: ir.Operation) -> "_Product | None":
        """Splits the loops that index the narrow side of `reshape`, as it splits the axes."""
        wide = _wide_shape(reshape)
        if not _is_permutation(access):
            return None
        parts: dict[int, list[int]] = {}
        for index, group in zip(access.indices, groups_of(reshape), strict=True):
            if len(group) > 1:
                sizes = [size for axis in group if (size := wide[axis]) is not None]
                if not isinstance(index, int) or len(sizes) < len(group):
                    return None
                parts[index] = sizes
        operands = [*self.factors, self.out]
        if any(not isinstance(i, int) for operand in operands for i in operand.indices):
            return None
        sizes_after, loops = list(self.sizes), {}
        for loop, (first, *rest) in parts.items():
            loops[loop] = [loop, *range(len(sizes_after), len(sizes_after) + len(rest))]
            sizes_after[loop] = first
            sizes_after += rest
        *factors, out = (_expanded(operand, loops, sizes_after) for operand in operands)
        unchanged = len(out.indices) == len(self.out.indices)
        merges = self.merges if unchanged else (_axis_groups(self.out, loops), *self.merges)
        return _Product(sizes_after, factors, out, self.result, self.mask, merges)

    def build(self) -> Expr:
        element = self.out.value.element
        factors = [factor.on(_converted(factor.value, element)) for factor in self.factors]
        (total,) = generic(self.sizes, factors, [self.out], partial(multiply_add, self.mask))
        return cast(reduce(collapse, self.merges, total), self.result.type)


def _fold(op: ir.Operation) -> None:
    found = Contraction.of(op)
    assert found is not None
    with before(op):
        sizes = Structured(op).sizes()
        product = _Product(sizes, [found.left, found.right], found.out, Expr(op.result), found.mask)
        for side in (0, 1):
            while (folded := _fold_factor(product, side, op.block)) is not None:
                product = folded
    if not product.contraction.suits_kernel():
        return
    while (folded := _fold_user(product)) is not None:
        product = folded
    last = producer(product.result)
    assert last is not None
    with ir.InsertionPoint(last), op.location:
        product.result.replace_all_uses_with(product.build())


def _fold_factor(product: _Product, side: int, block: ir.Block) -> _Product | None:
    """Reads a factor from before it was copied. A copy made outside a loop is cheap, and stays."""
    factor = product.factors[side]
    if (op := producer(factor.value)) is None or op.block != block:
        return None
    source: Access | None = None
    if (copy := _as_copy(op)) is not None:
        source = _seen_through(factor, copy.outs[0], copy.ins[0], len(product.sizes))
    elif op.name in traits.REGROUPING and _is_copied(op.operands[0]):
        if op.name == "tensor.expand_shape":
            source = _linearized(factor, op)
        elif (finer := product.split(factor, op)) is not None:
            product, source = finer, finer.factors[side]
    if source is None:
        return None
    return replace(product, factors=[*product.factors[:side], source, *product.factors[side + 1 :]])


def _fold_user(product: _Product) -> _Product | None:
    """Writes the product where a transpose or a sum would have put it."""
    user, maker = _sole_user(product.result), producer(product.result)
    if user is None or maker is None or user.block != maker.block:
        return None
    if (zero := constant_value(product.out.value)) != 0 or not _is_permutation(product.out):
        return None
    if user.name == "tensor.expand_shape":
        following = _sole_user(user.result)
        if following is None or not (_as_copy(following) or _as_sum(following)):
            return None
        with before(user):  # the loops may be split already, for a factor
            finer = product if product.merges else product.split(product.out, user)
        if finer is None or finer.merges != (groups_of(user),):
            return None
        alike = finer.out.value.type == user.result.type
        return replace(finer, result=Expr(user.result), merges=()) if alike else None
    view = _as_copy(user) or _as_sum(user)
    if view is None or view.ins[0].value != product.result:
        return None
    read, written = view.ins[0], view.outs[0]
    whole = _is_permutation(read) and len(read.indices) == view.loops
    if not whole or product.merges:
        return None
    out = _seen_through(product.out, read, written, len(product.sizes))
    if not view.reads(1):
        with before(user):
            out = out.on(full(shape(out.value), zero, out.value.element))
    folded = replace(product, out=out, result=view.results[0])
    return folded if folded.contraction.suits_kernel() else None


def _as_copy(op: ir.Operation) -> Structured | None:
    """A transpose or a broadcast, named or not."""
    view = _as_unary(op)
    if view is None or len(ops(view.body)) > 1 or view.yielded[0] != view.arguments[0]:
        return None
    written = view.outs[0]
    return view if _is_permutation(written) and len(written.indices) == view.loops else None


def _as_sum(op: ir.Operation) -> Structured | None:
    view = _as_unary(op)
    if view is None or len(ops(view.body)) != 2:
        return None
    total = producer(view.yielded[0], "arith.addf")
    return view if total is not None and set(total.operands) == set(view.arguments) else None


def _as_unary(op: ir.Operation) -> Structured | None:
    if len(op.operands) != 2 or len(op.results) != 1 or not Structured.matches(op):
        return None
    view = Structured(op)
    simple = all(
        isinstance(index, int | ir.AffineConstantExpr)
        for operand in view.operands
        for index in operand.indices
    )
    return view if simple and view.ins and view.ins[0].indices else None


def _is_copied(value: Value) -> bool:
    op = producer(value)
    return op is not None and _as_copy(op) is not None


def _is_permutation(access: Access) -> bool:
    return len(access.bare) == len(access.indices)


def _sole_user(value: Value) -> ir.Operation | None:
    found = users(value)
    return found[0] if len(found) == 1 else None


def _seen_through(ours: Access, near: Access, far: Access, loops: int) -> Access:
    """`far` in our loops. `near` indexes the tensor that `ours` does, by all of its own."""
    replacements: list[Index] = [fixed()] * len(near.indices)
    for theirs, index in zip(near.indices, ours.indices, strict=True):
        assert isinstance(theirs, int)
        replacements[theirs] = index
    return far.substitute(replacements, loops)


def _wide_shape(reshape: ir.Operation) -> list[int | None]:
    sides = (reshape.operands[0].type, reshape.result.type)
    return types.static_shape(max(sides, key=types.rank))


def _linearized(access: Access, expansion: ir.Operation) -> Access | None:
    """The same elements, in the operand of a `tensor.expand_shape`."""
    wide, indices = _wide_shape(expansion), []
    for first, *rest in groups_of(expansion):
        total = as_affine(fixed() if wide[first] == 1 else access.indices[first])
        for axis in rest:
            if (size := wide[axis]) is None:
                return None
            total = total if size == 1 else total * size + as_affine(access.indices[axis])
        indices.append(from_affine(total))
    return Access(Expr(expansion.operands[0]), indices)


def _axis_groups(access: Access, parts: dict[int, list[int]]) -> list[list[int]]:
    counts = [len(parts[i]) if isinstance(i, int) and i in parts else 1 for i in access.indices]
    return [list(range(*ends)) for ends in pairwise(accumulate(counts, initial=0))]


def _expanded(access: Access, parts: dict[int, list[int]], sizes: list[Size]) -> Access:
    groups = _axis_groups(access, parts)
    indices: list[Index] = []
    extents: list[Size] = []
    for index, extent in zip(access.indices, shape(access.value), strict=True):
        assert isinstance(index, int)
        loops = parts.get(index, [index])
        indices += loops
        extents += [sizes[loop] for loop in loops] if index in parts else [extent]
    if len(groups) == len(indices):
        return access
    value = access.value
    if (op := producer(value, "tensor.collapse_shape")) is not None:
        original = types.tensor(extents, value.element)
        if groups_of(op) == groups and op.operands[0].type == original:
            return Access(Expr(op.operands[0]), indices)
    if (number := constant_value(value)) is not None:
        return Access(full(extents, number, value.element), indices)
    return Access(expand(value, groups, extents), indices)


def _converted(value: Expr, element: ir.Type) -> Expr:
    if value.element == element:
        return value
    sizes = shape(value)
    ins, outs = [Access.whole(value)], [Access.whole(empty(sizes, element))]
    return generic(sizes, ins, outs, lambda x: [x[0].astype(element)])[0]
