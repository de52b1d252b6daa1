"""Handing parallel loops to the thread pool."""

from functools import reduce
from operator import mul

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.builders.native.addresses import as_word, pointer, word
from pullback.passes.builders.native.memory import Pointer, on_stack
from pullback.passes.cpu.library.pool import run_tasks
from pullback.passes.declaration import Pass
from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.expr import Expr, apply, as_index, emit, exprs, maximum
from pullback.passes.ir.functions import Symbols, advise
from pullback.passes.ir.slices import join_sizes
from pullback.passes.ir.walk import before, body, ops, producer, region_captures, walk


class OutlineTasks(Pass, flag="ad-outline-tasks"):
    """Runs each iteration of an `scf.forall` or `scf.parallel` on buffers as a task of the pool.

    The body becomes a function, and what it captures reaches it through the caller's stack.
    """

    def run(self, module: ir.Operation) -> None:
        symbols = Symbols(module)
        loops = [op for op in walk(module) if op.name in traits.PARALLEL_LOOP]
        for op in reversed(loops):  # inner ones first
            if not len(op.results):
                with before(op):
                    _outline(op, symbols)
                op.erase()


def _outline(op: ir.Operation, symbols: Symbols) -> None:
    starts, stops, steps = _bounds(op)
    counts = [
        apply("arith.ceildivsi", maximum(stop - start, 0), step)
        for start, stop, step in zip(starts, stops, steps, strict=True)
    ]
    needed = list(dict.fromkeys([*region_captures(op), *starts, *steps, *counts[1:]]))
    constants = [maker for value in needed if (maker := producer(value, "arith.constant"))]
    passed = [value for value in needed if not producer(value, "arith.constant")]
    fields = [_storable(value.type) for value in passed]
    layout = ir.Type.parse(f"!llvm.struct<({', '.join(map(str, fields))})>")

    def task(arguments: list[Expr]) -> list[Value]:
        mapping = Mapping()
        mapping.clone_all(constants)
        contents = Pointer(arguments[0], layout).get()
        for position, (value, type) in enumerate(zip(passed, fields, strict=True)):
            field = emit("llvm.extractvalue", type, [contents], position=_at(position))
            mapping[value] = _retyped(field, value.type)
        number = as_index(arguments[1])
        for axis in reversed(range(len(counts))):
            trip, number = (
                (number % mapping[counts[axis]], number / mapping[counts[axis]])
                if axis
                else (number, number)
            )
            mapping[body(op).arguments[axis]] = trip * mapping[steps[axis]] + mapping[starts[axis]]
        mapping.clone_all(ops(body(op))[:-1])
        return []

    function = symbols.define(symbols.fresh("task"), [pointer(), word()], task)
    advise(function, "noinline")  # only its address is taken
    contents = emit("llvm.mlir.poison", layout)
    for position, (value, type) in enumerate(zip(passed, fields, strict=True)):
        field = _retyped(value, type)
        contents = emit("llvm.insertvalue", layout, [contents, field], position=_at(position))
    context = on_stack(1, layout)
    context.put(0, contents)
    run_tasks(function, context, as_word(reduce(mul, counts)))


def _bounds(op: ir.Operation) -> list[list[Expr]]:
    """The starts, the stops and the steps of a parallel loop."""
    if op.name == "scf.forall":
        mixed = join_sizes(op, 0, "staticLowerBound", "staticUpperBound", "staticStep")
        return [[as_index(bound) for bound in bounds] for bounds in mixed]
    rank, operands = len(body(op).arguments), exprs(op.operands)
    return [operands[first : first + rank] for first in range(0, 3 * rank, rank)]


def _at(position: int) -> ir.Attribute:
    return ir.DenseI64ArrayAttr.get([position])


def _storable(type: ir.Type) -> ir.Type:
    """What the conversion to LLVM will make of a type."""
    if isinstance(type, ir.MemRefType):
        shape = f", array<{type.rank} x i64>" * 2 if type.rank else ""
        return ir.Type.parse(f"!llvm.struct<(ptr, ptr, i64{shape})>")
    return types.with_element(type, word()) if types.element(type) == types.index() else type


def _retyped(value: Value, type: ir.Type) -> Value:
    return (
        value if value.type == type else emit("builtin.unrealized_conversion_cast", type, [value])
    )
