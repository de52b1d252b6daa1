"""Replacing contractions on buffers by calls to the kernel."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.signatures import DYNAMIC
from pullback.dialect.value import Value
from pullback.passes.analysis.aliases import accessors, base_of
from pullback.passes.analysis.shapes import product
from pullback.passes.analysis.structured import Structured
from pullback.passes.builders.buffers import buffer_sizes
from pullback.passes.builders.native.addresses import Int, as_word
from pullback.passes.builders.native.memory import Pointer
from pullback.passes.builders.native.memrefs import address_of
from pullback.passes.cpu.contraction.form import Contraction
from pullback.passes.cpu.library.offsets import LoopGroup
from pullback.passes.cpu.library.problem import Problem
from pullback.passes.cpu.library.repair import describe
from pullback.passes.cpu.target import target
from pullback.passes.declaration import Pass
from pullback.passes.ir import types
from pullback.passes.ir.access import Access
from pullback.passes.ir.expr import Expr, constant, create, exprs
from pullback.passes.ir.functions import Symbols, advise, as_callee, call
from pullback.passes.ir.walk import ancestors, before, constant_value, walk

_DEEP_ENOUGH_TO_SCATTER = 32


class CallContractions(Pass, flag="ad-call-contractions"):
    """Runs large contractions and convolutions on the register-tiled kernel.

    Each becomes a call to a small function that describes its loops to the kernel. If the output
    was just filled with zeros, the kernel overwrites it instead.
    """

    def run(self, module: ir.Operation) -> None:
        symbols, known = Symbols(module), {}
        for op, contraction in [(op, found) for op in walk(module) if (found := _suitable(op))]:
            if (fill := _zero_fill(op, contraction.out)) is not None:
                fill.erase()
            operands = (contraction.left, contraction.right, contraction.out)
            with before(op):
                arguments = [*(operand.value for operand in operands), *_dynamic_sizes(op)]
                key = (
                    *(str(argument.type) for argument in arguments),
                    *(tuple(map(str, operand.indices)) for operand in operands),
                    tuple(contraction.sizes),
                    contraction.mask,
                    fill is None,
                )
                if key not in known:
                    known[key] = as_callee(_define(symbols, contraction, arguments, fill is None))
                call(known[key], arguments)
            op.erase()


def _suitable(op: ir.Operation) -> Contraction | None:
    found = None if len(op.results) else Contraction.of(op)
    if found is None or not found.suits_kernel():
        return None
    same = found.left.value.element == found.right.value.element == found.out.value.element
    return found if same else None


def _dynamic_sizes(op: ir.Operation) -> list[Expr]:
    view = Structured(op)
    sizes = []
    for loop in (loop for loop, size in enumerate(view.static_sizes()) if size is None):
        operand = next(operand for operand in view.operands if loop in operand.bare)
        axis = next(a for a, i in enumerate(operand.indices) if isinstance(i, int) and i == loop)
        sizes.append(as_word(buffer_sizes(operand.value)[axis]))
    return sizes


def _zero_fill(op: ir.Operation, out: Access) -> ir.Operation | None:
    """The fill whose zeros `op` alone reads, if `op` writes every one of them."""
    shape = types.static_shape(out.value.type)
    moving = [size for i, size in zip(out.indices, shape, strict=True) if isinstance(i, int)]
    if len(out.bare) != len(moving) or shape.count(1) - moving.count(1) != len(shape) - len(moving):
        return None
    last = None
    for user in accessors(base_of(out.value)):
        peer = next((a for a in (user, *ancestors(user)) if a.parent and a.block == op.block), None)
        if peer and peer.is_before_in_block(op) and (not last or last.is_before_in_block(peer)):
            last = peer
    if last is None or last.name != "linalg.fill" or constant_value(last.operands[0]) != 0:
        return None
    filled, written = (base_of(x, traits.RESHAPE) for x in (last.operands[1], out.value))
    return last if filled == written else None


def _define(
    symbols: Symbols, contraction: Contraction, arguments: Sequence[Value], accumulates: bool
) -> ir.Operation:
    def build(parameters: list[Expr]) -> list[Value]:
        left, right, out, *dynamic = parameters
        sizes = [dynamic.pop(0) if size is None else size for size in contraction.sizes]
        inner = Contraction(
            contraction.sizes,
            contraction.left.on(left),
            contraction.right.on(right),
            contraction.out.on(out),
        )
        oriented = _oriented(inner)
        mask = describe(contraction.mask, out.element, derivative_is_left=oriented is inner)
        _describe(oriented, sizes, accumulates, mask).run()
        return []

    function = symbols.define(symbols.fresh("contraction"), [a.type for a in arguments], build)
    advise(function, "noinline")
    return function


def _oriented(contraction: Contraction) -> Contraction:
    """Orders the factors so that vectors, which lie along the columns, are adjacent in `out`."""
    groups = contraction.groups()
    innermost = _innermost_first([*groups.rows, *groups.columns], contraction, contraction.out)[0]
    swapped = replace(contraction, left=contraction.right, right=contraction.left)
    best, other = (swapped, contraction) if innermost in groups.rows else (contraction, swapped)
    rows, columns, depth = map(best.extent, best.groups()[1:])
    lanes = target().lanes(contraction.out.value.element)
    mostly_empty = 2 * columns <= lanes <= rows // 4 and depth >= _DEEP_ENOUGH_TO_SCATTER
    return other if mostly_empty else best


def _innermost_first(loops: list[int], contraction: Contraction, operand: Access) -> list[int]:
    """Sorts loops by how far they move in an operand. Of two in one window, the longer leads."""
    places = {
        loop: (-axis, -contraction.extent([loop]))
        for axis, index in enumerate(operand.indices)
        for loop in contraction.form(index).terms
    }
    return sorted(loops, key=lambda loop: places.get(loop, (1, 0)))


class _StridedLoop(NamedTuple):
    size: Int
    strides: list[Int]
    overlaps: bool  # whether two trips may add to one element of the output


def _describe(
    contraction: Contraction, sizes: list[Int], accumulates: bool, mask: Pointer
) -> Problem:
    operands = (contraction.left, contraction.right, contraction.out)
    (left, right, out), strides = zip(*(_flattened(contraction, x) for x in operands), strict=True)
    windows = contraction.out.loops - contraction.out.bare

    def group(loops: list[int], leader: Access) -> LoopGroup:
        merged: list[_StridedLoop] = []
        for loop in _innermost_first(loops, contraction, leader):
            entry = _StridedLoop(
                sizes[loop], [each.get(loop, 0) for each in strides], loop in windows
            )
            if merged and _continues(merged[-1], entry):
                merged[-1] = merged[-1]._replace(size=product([merged[-1].size, entry.size]))
            else:
                merged.append(entry)
        merged = merged or [_StridedLoop(1, [0, 0, 0], False)]
        trips = [entry.size for entry in merged]
        inseparable = max((i + 1 for i, entry in enumerate(merged) if entry.overlaps), default=0)
        entries = [[entry.size, *entry.strides] for entry in merged]
        return LoopGroup.describe(entries, product(trips), product(trips[:inseparable]))

    *shared, depth = contraction.groups()
    batch, rows, columns = (group(loops, contraction.out) for loops in shared)
    adds = constant(accumulates, types.boolean())
    groups = batch, rows, columns, group(depth, contraction.left)
    return Problem(left, right, out, *groups, mask, adds)


def _continues(inner: _StridedLoop, outer: _StridedLoop) -> bool:
    """Whether two loops are known to walk every operand as one would."""
    size = inner.size
    return (
        isinstance(size, int)
        and inner.overlaps == outer.overlaps
        and all(
            isinstance(near, int) and isinstance(far, int) and far == near * size
            for near, far in zip(inner.strides, outer.strides, strict=True)
        )
    )


def _flattened(contraction: Contraction, operand: Access) -> tuple[Pointer, dict[int, Int]]:
    """Where an operand's first element is, and how far each loop moves it."""
    start, *axes = _layout(operand.value)
    strides: dict[int, Int] = {}
    for index, stride in zip(operand.indices, axes, strict=True):
        linear = contraction.form(index)
        start += linear.constant * stride
        for loop, factor in linear.terms.items():
            strides[loop] = strides.get(loop, 0) + factor * stride
    return Pointer(address_of(operand.value), operand.value.element).at(start), strides


def _layout(buffer: Expr) -> list[Int]:
    """The offset and the strides of a buffer, as numbers where its type has them."""
    type = ir.MemRefType(buffer.type)
    strides, offset = type.get_strides_and_offset()
    static: list[Int] = [offset, *strides]
    if DYNAMIC not in static:
        return static
    results = [ir.MemRefType.get([], buffer.element), *[types.index()] * (1 + 2 * buffer.rank)]
    _, start, *rest = exprs(create("memref.extract_strided_metadata", results, [buffer]).results)
    found = (start, *rest[buffer.rank :])
    return [
        as_word(v) if known == DYNAMIC else known for known, v in zip(static, found, strict=True)
    ]
