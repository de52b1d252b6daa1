"""Raising one function."""

from collections.abc import Sequence
from functools import partial

from mlir import ir

from pullback.dialect import traits
from pullback.passes.analysis.aliases import is_buffer
from pullback.passes.analysis.effects import Effects
from pullback.passes.builders.buffers import buffer_type
from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping as Copies
from pullback.passes.ir.control import Values
from pullback.passes.ir.expr import Expr, emit
from pullback.passes.ir.functions import Symbols, refresh_type, type_of
from pullback.passes.ir.rewrite import Pattern, rewrite
from pullback.passes.ir.upstream import run_upstream
from pullback.passes.ir.walk import attribute, blocks, body, terminator, walk
from pullback.passes.normalize.dce import remove_dead_code
from pullback.passes.normalize.llvm_scalars import from_llvm
from pullback.passes.normalize.memory.buffers import OwnBuffer
from pullback.passes.normalize.memory.builder import Builder, has_buffers, tensor_type
from pullback.passes.normalize.memory.globals import GlobalBuffers
from pullback.passes.normalize.memory.rules import rule_for
from pullback.passes.normalize.parallel_loops import in_order


def takes_buffers(function: ir.Operation) -> bool:
    """Whether a memref is among its arguments or results."""
    type = type_of(function)
    return any(map(types.is_memref, (*type.inputs, *type.results)))


def needs_raising(root: ir.Operation) -> bool:
    return any(
        op.name in traits.LOW_LEVEL or (op.name == "func.func" and takes_buffers(op))
        for op in walk(root)
    )


def _unwrapped(op: ir.Operation) -> Values | None:
    return Copies().inline(body(op), []) if len(blocks(op)) == 1 else None


def _allocated(op: ir.Operation) -> Values:
    dynamic, copied, _ = attribute(op, "operandSegmentSizes")
    if copied:
        return [op.operands[dynamic]]
    return [emit("tensor.empty", op.result.type, list(op.operands)[:dynamic])]


def _on_buffers(pattern: Pattern, op: ir.Operation) -> Values | None:
    return pattern(op) if has_buffers(op) else None


_SIMPLER: dict[str, Pattern] = {
    "scf.parallel": partial(_on_buffers, in_order),
    "scf.forall": partial(_on_buffers, in_order),
    "scf.execute_region": _unwrapped,
    "memref.alloca_scope": _unwrapped,
    "bufferization.alloc_tensor": _allocated,
    "bufferization.materialize_in_destination": lambda op: (
        [op.operands[0]] if len(op.results) else None
    ),
}


def raise_function(
    function: ir.Operation,
    symbols: Symbols,
    written: Sequence[int] = (),
    *,
    aux: int = 0,
    variables: bool = False,
) -> None:
    """Rewrites a function of one block, whose calls are inlined, to work on tensors.

    What its `written` arguments hold in the end become results, in front of the last `aux`. With
    `variables`, globals are those of `ml_program`. If this fails, the function still works.
    """
    run_upstream(function, "lower-affine")
    rewrite(
        function,
        lambda op: op.name in _SIMPLER or op.name.startswith("llvm."),
        lambda op: _SIMPLER.get(op.name, from_llvm)(op),
    )
    run_upstream(function, "canonicalize", "cse")
    block, builder = body(function), Builder(function, rule_for)

    def build(arguments: list[Expr]) -> Values:
        given = [
            OwnBuffer(new, is_row_major=old.type == buffer_type(old.type))
            if is_buffer(old)
            else new
            for old, new in zip(block.arguments, arguments, strict=True)
        ]
        shared = GlobalBuffers(function, symbols, variables)
        builder.globals = shared.storages
        builder.borrowed = [x for x in given if isinstance(x, OwnBuffer)]
        returned = builder.block(block, given)
        split = len(returned) - aux
        returned[split:split] = [block.arguments[k] for k in written]
        with terminator(block).location:
            shared.write_back()
            return [*map(builder.tensor, returned)]

    name = symbols.fresh("raised")
    try:
        with function.location:
            inputs = [tensor_type(argument.type) for argument in block.arguments]
            raised = symbols.define(name, inputs, build)
        block.append_to(raised.regions[0])
        body(raised).append_to(function.regions[0])
    finally:
        if name in symbols:
            symbols.erase(symbols[name])
    for stale in {"arg_attrs", "res_attrs"} & set(function.attributes):
        del function.attributes[stale]
    refresh_type(function)
    run_upstream(function, "canonicalize", "cse")
    remove_dead_code(function, Effects(symbols))
