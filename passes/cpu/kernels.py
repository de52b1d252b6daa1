"""Kernels: loop nests that are functions of their own.

LLVM is faster on many small functions than on one large one, equal nests need compiling only
once, and a parameter can promise what a slice of the arena cannot: that nothing else overlaps it.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.traits import Trait
from pullback.dialect.value import Value
from pullback.passes.analysis.aliases import is_buffer
from pullback.passes.builders.native.memrefs import is_just_an_address
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Values
from pullback.passes.ir.expr import Expr, create, integer_attribute
from pullback.passes.ir.functions import Symbols, advise, as_callee, call
from pullback.passes.ir.walk import before, captured_uses, producer

KERNEL_PREFIX = "pullback.kernel."
WORK = "pullback.work"  # about how many instructions a nest takes, if its sizes are static
_REBUILT_INSIDE = Trait(traits.VIEW, "arith.constant ub.poison")


@contextmanager
def kernel_region(work: int | None) -> Iterator[None]:
    """Puts code in a region of its own, which is the unit that is outlined."""
    op = create("scf.execute_region", regions=1, no_inline=ir.UnitAttr.get())
    if work is not None:
        op.attributes[WORK] = integer_attribute(min(work, 2**62))
    with ir.InsertionPoint(op.regions[0].blocks.append()):
        yield
        create("scf.yield")


def outline_kernel(
    op: ir.Operation,
    symbols: Symbols,
    alone: Callable[[Sequence[Value]], Container[Value]],
    *,
    may_inline: bool,
    passed: Container[Value] = (),
) -> None:
    """Moves `op` into a function, and calls that. `alone` picks the buffers that overlap no other.

    The function builds views and constants for itself, except for those that must be `passed`.
    """
    uses, later_uses = captured_uses(op), [list(result.uses) for result in op.results]
    inputs, rebuilt = _inputs([value for _, _, value in uses], passed)
    with before(op):
        place = create("ub.poison", [ir.IndexType.get()])

    def build(parameters: list[Expr]) -> Values:
        mapping = Mapping().bind(inputs, parameters)
        mapping.clone_all(rebuilt)
        ir.InsertionPoint.current.block.append(op)
        for operands, position, value in uses:
            operands[position] = mapping[value]
        return list(op.results)

    with before(place):
        name = symbols.fresh(f"{KERNEL_PREFIX}nest")
        kernel = symbols.define(name, [value.type for value in inputs], build)
        for result, earlier in zip(call(as_callee(kernel), inputs), later_uses, strict=True):
            for use in earlier:
                use.owner.operands[use.operand_number] = result
    place.erase()
    buffers = [value for value in inputs if is_buffer(value)]
    noalias, unshared = ir.DictAttr.get({"llvm.noalias": ir.UnitAttr.get()}), alone(buffers)
    kernel.attributes["arg_attrs"] = ir.ArrayAttr.get(
        [noalias if x in unshared else ir.DictAttr.get() for x in inputs]
    )
    if all(is_just_an_address(buffer.type) for buffer in buffers):
        kernel.attributes["llvm.bareptr"] = ir.UnitAttr.get()
    if not may_inline:
        advise(kernel, "noinline")


def _inputs(used: Values, passed: Container[Value]) -> tuple[list[Value], list[ir.Operation]]:
    """What a kernel must be given, and the views and constants that it can build from that."""
    inputs: dict[Value, None] = {}
    rebuilt: dict[ir.Operation, None] = {}

    def need(value: Value) -> None:
        source = producer(value)
        if source is None or source.name not in _REBUILT_INSIDE or value in passed:
            inputs[value] = None
        elif source not in rebuilt:
            for operand in source.operands:
                need(operand)
            rebuilt[source] = None

    for value in dict.fromkeys(used):
        need(value)
    return list(inputs), list(rebuilt)
