"""`--ad-raise-loops`."""

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.traits import Trait
from pullback.dialect.value import Value
from pullback.passes.declaration import Pass
from pullback.passes.ir import types
from pullback.passes.ir.control import Values
from pullback.passes.ir.rewrite import rewrite
from pullback.passes.ir.walk import ancestors, producer, walk
from pullback.passes.normalize.loops.accumulation import Site
from pullback.passes.normalize.loops.dependence import is_parallel
from pullback.passes.normalize.loops.emission import NestBuilder
from pullback.passes.normalize.loops.fission import split_recurrence
from pullback.passes.normalize.loops.products import hoist_product, is_product_in_loop
from pullback.passes.normalize.loops.rotation import unroll_rotation
from pullback.passes.normalize.loops.space import NotRaisable, points
from pullback.passes.normalize.loops.statements import Assignment, Fold, ScalarNest

_MIN_POINTS = 16  # fewer fill no vectors
_ON_SCALARS = Trait(
    traits.ELEMENTWISE, traits.SIZE_ARITHMETIC, "cf.assert tensor.extract ub.poison"
)
_PASSES_TENSORS = Trait("scf.for scf.if scf.yield tensor.insert")


class RaiseLoops(Pass, flag="ad-raise-loops"):
    """Rewrites nests of scalar `scf.for` loops as linalg, if they are parallel or only accumulate.

    Branches become selections, and a triangular loop a masked one. Every transform does this
    first, so that such loops need no tape. A recurrence is split from the costly functions around
    it, and a loop that swaps its tensors is unrolled. Thin products of tensors that a loop does not
    change become one matrix product in front of it.
    """

    def run(self, module: ir.Operation) -> None:
        raise_loops(module)


def raise_loops(root: ir.Operation, *, may_mask: bool = True) -> bool:
    """Says whether anything changed. Unless it `may_mask`, no point runs that did not before."""
    raised = rewrite(root, ["scf.for"], lambda loop: _raised(loop, may_mask) or _split(loop))
    hoisted = rewrite(root, is_product_in_loop, lambda op: hoist_product(op, may_mask))
    return rewrite(root, ["scf.for"], unroll_rotation) or raised or hoisted


def _split(loop: ir.Operation) -> Values | None:
    inside = walk(loop)[1:]
    is_flat = all(op.name != "scf.for" and _is_scalar_code(op) for op in inside)
    return split_recurrence(loop) if is_flat and not _is_loaded(loop.operands[1]) else None


def _raised(loop: ir.Operation, may_mask: bool) -> Values | None:
    inside = walk(loop)
    if not all(map(_is_scalar_code, inside)):
        return None
    try:
        nest = ScalarNest(loop)
    except NotRaisable:
        return None
    is_ragged = any(counter.is_ragged for counter in nest.space.counters.values())
    if not may_mask and (is_ragged or any(op.name == "scf.if" for op in inside)):
        return None
    return NestBuilder(nest).results() if _pays(nest) and is_parallel(nest) else None


def _is_scalar_code(op: ir.Operation) -> bool:
    if op.name in _PASSES_TENSORS:
        return all(
            _is_scalar(types.element(x.type) if types.is_tensor(x.type) else x.type)
            for x in op.results
        )
    return op.name in _ON_SCALARS and all(_is_scalar(x.type) for x in op.results)


def _is_scalar(type: ir.Type) -> bool:
    return isinstance(type, ir.FloatType | ir.IntegerType | ir.IndexType)


def _pays(nest: ScalarNest) -> bool:
    steps = [step for step in nest.steps if isinstance(step, Assignment | Fold)]
    updates = [update for step in steps for update in step.updates]
    # How a maximum shares its derivative at a tie must not depend on its size.
    if any(update.combiner in traits.EXTREMUM for update in updates):
        return True
    if _is_loaded(nest.root.stop):  # the rows of a sparse matrix are short
        return False
    sites: list[Site] = [update.site for update in updates]
    sites += [step.target.site for step in steps if isinstance(step, Assignment)]
    return any(points(site.loops) >= _MIN_POINTS for site in sites)


def _is_loaded(bound: Value) -> bool:
    """Whether a bound is read from a tensor, in a loop."""
    pending, seen = [bound], set[Value]()
    while pending:
        if (value := pending.pop()) in seen or (op := producer(value)) is None:
            continue
        seen.add(value)
        if op.name == "tensor.extract":
            return any(parent.name in traits.LOOP for parent in ancestors(op))
        pending += op.operands if op.name in traits.SIZE_ARITHMETIC else []
    return False
