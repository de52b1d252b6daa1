"""Moving out of loops what every iteration would compute again.

Upstream's pass also moves reads that a check inside the loop protects.
"""

from mlir import ir

from pullback.passes.analysis.structured import Structured
from pullback.passes.ir import types
from pullback.passes.ir.walk import body, captures, constant_value, defining_block, ops, walk

_HARMLESS = {"linalg.index", "linalg.yield"} | {
    f"tensor.{name}"
    for name in (
        *("empty", "splat", "from_elements", "concat", "pad", "yield", "extract", "extract_slice"),
        *("collapse_shape", "expand_shape"),
    )
}


def hoist_invariants(function: ir.Operation) -> None:
    for loop in reversed([op for op in walk(function) if op.name in ("scf.for", "scf.while")]):
        block = body(loop, len(loop.regions) - 1)
        for op in ops(block)[:-1]:
            uses = op.operands if not len(op.regions) else captures([op])
            if all(defining_block(value) != block for value in uses) and _cannot_fail(op):
                op.move_before(loop)


def _cannot_fail(root: ir.Operation) -> bool:
    """Whether an op may run even where the loop would not have reached it."""
    for op in walk(root) if len(root.regions) else [root]:
        name, values = op.name, [*op.operands, *op.results]
        if any(None in types.static_shape(value.type) for value in values):
            return False
        if name in ("tensor.extract", "tensor.extract_slice"):
            sizes, indices = types.static_shape(values[0].type), list(op.operands)[1:]
            known = [constant_value(index) for index in indices]
            if name == "tensor.extract_slice" and indices:
                return False
            if not all(
                k is not None and 0 <= k < (n or 0) for k, n in zip(known, sizes, strict=False)
            ):
                return False
        elif name.startswith(("arith.", "math.")):
            if ("div" in name or "rem" in name) and not types.is_float(values[0].type):
                return False
        elif name not in _HARMLESS and not (len(op.results) and Structured.matches(op)):
            return False
    return True
