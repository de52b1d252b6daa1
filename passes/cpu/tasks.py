"""Handing parallel loops to the thread pool."""

from functools import reduce
from operator import mul

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.builders.native.addresses import as_word, pointer, word
from pullback.passes.builders.native.memory import Pointer, on_stack
from pullback.passes.builders.native.memrefs import address_of, buffer_at, is_just_an_address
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

    def field(context: Value, position: int) -> Pointer:
        """Each is moved by itself: LLVM takes quadratic time over a large struct as a value."""
        address = emit(
            "llvm.getelementptr",
            pointer(),
            [context],
            rawConstantIndices=ir.DenseI32ArrayAttr.get([0, position]),
            elem_type=ir.TypeAttr.get(layout),
        )
        return Pointer(address, fields[position])

    def task(arguments: list[Expr]) -> list[Value]:
        mapping = Mapping()
        mapping.clone_all(constants)
        for position, value in enumerate(passed):
            mapping[value] = _restored(field(arguments[0], position).get(), value.type)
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
    context = on_stack(1, layout)
    for position, value in enumerate(passed):
        field(context.address, position).put(0, _stored(value))
    run_tasks(function, context, as_word(reduce(mul, counts)))


def _bounds(op: ir.Operation) -> list[list[Expr]]:
    """The starts, the stops and the steps of a parallel loop."""
    if op.name == "scf.forall":
        mixed = join_sizes(op, 0, "staticLowerBound", "staticUpperBound", "staticStep")
        return [[as_index(bound) for bound in bounds] for bounds in mixed]
    rank, operands = len(body(op).arguments), exprs(op.operands)
    return [operands[first : first + rank] for first in range(0, 3 * rank, rank)]


def _storable(type: ir.Type) -> ir.Type:
    """What the conversion to LLVM will make of a type."""
    if is_just_an_address(type):
        return pointer()
    if isinstance(type, ir.MemRefType):
        shape = f", array<{type.rank} x i64>" * 2 if type.rank else ""
        return ir.Type.parse(f"!llvm.struct<(ptr, ptr, i64{shape})>")
    return types.with_element(type, word()) if types.element(type) == types.index() else type


def _stored(value: Value) -> Value:
    type = value.type
    return address_of(value) if is_just_an_address(type) else _retyped(value, _storable(type))


def _restored(stored: Value, type: ir.Type) -> Value:
    return buffer_at(stored, type) if is_just_an_address(type) else _retyped(stored, type)


def _retyped(value: Value, type: ir.Type) -> Value:
    return (
        value if value.type == type else emit("builtin.unrealized_conversion_cast", type, [value])
    )
