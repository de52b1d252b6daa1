"""Dividing a module in the LLVM dialect into parts that compile apart, and link together."""

from mlir import ir

from pullback.passes.ir.functions import is_declaration, name_of
from pullback.passes.ir.upstream import run_upstream
from pullback.passes.ir.walk import attribute, attributes, blocks, body, ops

_OPS_PER_PART = 300  # fewer are not worth a thread and an object file


def partition(module: ir.Operation, most: int) -> list[ir.Operation]:
    """At most that many modules of similar size.

    A function that is never inlined goes to one part, and the rest to each part that uses it.
    `module` is left in pieces.
    """
    contents = ops(body(module))
    sizes = {name_of(op): _size(op) for op in contents if op.name == "llvm.func"}
    units = {name_of(op): op for op in contents if _stands_alone(op)}
    count = min(most, len(units), sum(sizes.values()) // _OPS_PER_PART)
    if count < 2 or any(map(_must_be_unique, contents)):
        return [module]
    # What may be inlined will mostly end up in the function that the host calls.
    entry = next(name for name, op in units.items() if _linkage(op) == "external")
    sizes[entry] += sum(size for name, size in sizes.items() if name not in units)
    groups: list[list[str]] = [[] for _ in range(count)]
    totals = [0] * count
    for name in sorted(units, key=lambda name: -sizes[name]):
        lightest = totals.index(min(totals))
        groups[lightest].append(name)
        totals[lightest] += sizes[name]
    shared = [op for op in contents if name_of(op) not in units]
    return [_part(set(group), units, shared) for group in groups]


def _part(
    own: set[str], units: dict[str, ir.Operation], shared: list[ir.Operation]
) -> ir.Operation:
    part = ir.Operation.create("builtin.module", regions=1, ip=False).operation
    with ir.InsertionPoint(part.regions[0].blocks.append()):
        for op in shared:
            op.clone().attributes["sym_visibility"] = ir.StringAttr.get("private")
        for name, op in units.items():
            is_own = name in own
            kept = attributes(op)
            kept["linkage"] = ir.Attribute.parse("#llvm.linkage<external>")
            kept["sym_visibility"] = ir.StringAttr.get("public" if is_own else "private")
            function = ir.Operation.create("llvm.func", attributes=kept, regions=1)
            for block in blocks(op) if is_own else ():
                block.append_to(function.regions[0])
    run_upstream(part, "symbol-dce")
    return part


def _size(function: ir.Operation) -> int:
    return sum(len(block.operations) for block in blocks(function))


def _linkage(op: ir.Operation) -> str:
    return str(attribute(op, "linkage")).removeprefix("#llvm.linkage<").removesuffix(">")


def _stands_alone(op: ir.Operation) -> bool:
    if op.name != "llvm.func" or is_declaration(op):
        return False
    advice = [str(word) for word in attribute(op, "passthrough") or ()]
    return _linkage(op) == "external" or '"noinline"' in advice


def _must_be_unique(op: ir.Operation) -> bool:
    """Whether two copies would differ from one: a variable, or a function that LLVM calls."""
    is_variable = op.name == "llvm.mlir.global" and attribute(op, "constant") is None
    return is_variable or _linkage(op) == "weak"
