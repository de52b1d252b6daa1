"""Computes behind a loop, as one matrix product, the thin products that its trips would add up.

The gradient of a recurrent layer's weights gains an outer product in every trip, which reads and
writes all of it. Stacking the two vectors is cheaper, and the matrix kernel then sums over them.
"""

import math

from mlir import ir

from pullback.dialect.masks import Scale
from pullback.passes.analysis.structured import Structured
from pullback.passes.builders import tensors
from pullback.passes.builders.generics import generic
from pullback.passes.ir import types
from pullback.passes.ir.access import Access
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Loop, Values, repeat
from pullback.passes.ir.expr import Expr, Size
from pullback.passes.ir.slices import Slice
from pullback.passes.ir.walk import captures, is_inside, ops, producer, users
from pullback.passes.normalize.loops.products import THIN

_MIN_SUMS = 1024  # elements: fewer stay in the first cache
_MAX_STACKED = 2**22  # elements


def sink_products(op: ir.Operation) -> Values | None:
    loop = Loop(op)
    products = {k: x for k in range(len(loop.inits)) if (x := _summed_product(loop, k))}
    if not products:
        return None
    trips = loop.trip_count()
    factors = list({access.value: None for x in products.values() for access in x.ins})
    kept = [slot for slot in range(len(loop.inits)) if slot not in products]
    sunk = {product.op for product in products.values()}

    def step(trip: Expr, carries: list[Expr]) -> Values:
        copies = Mapping({loop.induction: loop.induction_at(trip)})
        copies.bind([loop.carries[slot] for slot in kept], carries[: len(kept)])
        stacks = dict(zip(factors, carries[len(kept) :], strict=True))
        for inner in ops(loop.body)[:-1]:
            if inner not in sunk:
                copies.clone(inner)
                continue
            for factor in dict.fromkeys(inner.operands[:2]):
                row = Slice.at({0: trip}, [trips, *_shape(Expr(factor))])
                stacks[factor] = row.insert(copies[factor], stacks[factor])
        return [*copies.all([loop.yielded[slot] for slot in kept]), *stacks.values()]

    empty = [tensors.empty([trips, *_shape(factor)], factor.element) for factor in factors]
    finals = repeat(trips, [*(loop.inits[slot] for slot in kept), *empty], step)
    results, stacks = dict(zip(kept, finals, strict=False)), finals[len(kept) :]
    for slot, product in products.items():
        stacked = [stacks[factors.index(access.value)] for access in product.ins]
        results[slot] = _over_all_trips(product, stacked, loop.inits[slot], trips)
    return [results[slot] for slot in range(len(loop.inits))]


def _over_all_trips(product: Structured, stacks: list[Expr], start: Expr, trips: Size) -> Expr:
    ins = [Access(x, [product.loops, *a.indices]) for x, a in zip(stacks, product.ins, strict=True)]
    with product.op.location:
        sizes, out = [*product.sizes(), trips], product.outs[0].on(start)
        return generic(sizes, ins, [out], lambda x: Mapping().inline(product.body, x))[0]


def _summed_product(loop: Loop, slot: int) -> Structured | None:
    """The product that is all that touches a carry, if it pays to sink it."""
    carry, op = loop.carries[slot], producer(loop.yielded[slot])
    if op is None or op.block != loop.body or not _is_product(op):
        return None
    product = Structured(op)
    if op.operands[2] != carry or len(users(carry)) != 1 or len(users(op.result)) != 1:
        return None
    if not all(
        is_inside(access.value, loop.op) and access.value != carry for access in product.ins
    ):
        return None
    sums, *read = (math.prod(_shape(access.value)) for access in (*product.outs, *product.ins))
    depth = math.prod(product.static_sizes()[d] or 1 for d in product.reduced(product.outs[0]))
    is_thin = depth < THIN and sums >= max(_MIN_SUMS, 2 * sum(read))
    return product if is_thin and _may_stack(loop, sum(read)) else None


def _may_stack(loop: Loop, elements: int) -> bool:
    """Whether that many for each trip take little memory, or about what the loop reads anyway."""
    if (trips := loop.static_trip_count()) is not None and trips * elements <= _MAX_STACKED:
        return trips >= THIN
    slices = (op for op in ops(loop.body) if op.name == "tensor.extract_slice")
    rows = (op.result for op in slices if any(map(loop.is_fresh, op.operands[1:])))
    return elements <= 2 * sum(math.prod(n or 0 for n in types.static_shape(x.type)) for x in rows)


def _is_product(op: ir.Operation) -> bool:
    """Whether it adds the products of two tensors of static shape to a third."""
    if len(op.operands) != 3 or len(op.results) != 1 or not Structured.matches(op):
        return False
    view, names = Structured(op), [inner.name for inner in ops(Structured(op).body)]
    if names[1:] != ["arith.addf", "linalg.yield"] or names[0] not in ("arith.mulf", Scale.name):
        return False
    term, total, _ = ops(view.body)
    return (
        set(term.operands) == set(view.arguments[:2])
        and set(total.operands) == {term.result, view.arguments[2]}
        and view.yielded[0] == total.result
        and all(0 < len(x.bare) == len(x.indices) for x in view.operands)
        and all(None not in types.static_shape(x.type) for x in op.operands)
        and set(captures([op])) == set(op.operands)
    )


def _shape(tensor: Expr) -> list[int]:
    return list(ir.RankedTensorType(tensor.type).shape)
