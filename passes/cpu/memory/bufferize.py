"""From tensors to buffers."""

import math
from collections.abc import Sequence

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.analysis.aliases import base_of, destinations, possible_bases
from pullback.passes.analysis.structured import Structured
from pullback.passes.builders.arrays import copy
from pullback.passes.builders.buffers import allocate, buffer_sizes, buffer_type, copy_buffer
from pullback.passes.builders.tensors import full
from pullback.passes.cpu.abi.symbols import entries
from pullback.passes.cpu.front.isolate import inline_remaining
from pullback.passes.cpu.host.host_calls import lower_host_calls
from pullback.passes.cpu.memory.growing import disguise_while, reveal_while
from pullback.passes.cpu.memory.long_chains import cut_long_chains
from pullback.passes.cpu.memory.narrow_integers import store_as_bytes
from pullback.passes.cpu.memory.variables import lower_variables
from pullback.passes.declaration import Pass
from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping, set_operands
from pullback.passes.ir.control import Values, while_loop
from pullback.passes.ir.expr import Expr, as_index, create, emit, integer_attribute
from pullback.passes.ir.functions import Symbols, refresh_type, type_of
from pullback.passes.ir.rewrite import rewrite
from pullback.passes.ir.slices import cast
from pullback.passes.ir.upstream import run_upstream
from pullback.passes.ir.walk import (
    attribute,
    before,
    blocks,
    body,
    is_used,
    producer,
    replace,
    terminator,
    walk,
)

RESULTS_PASSED_IN = "pullback.results"  # how many of a function's last arguments they are
_SMALL_CONSTANT = 64
_ONE_SHOT = (
    "one-shot-bufferize{bufferize-function-boundaries allow-return-allocs-from-loops "
    "function-boundary-type-conversion=identity-layout-map}"
)
# CSE shows that a slice was computed in place, and then the copy onto itself folds.
_CLEAN_UP = ("canonicalize", "cse", "canonicalize")


class Bufferize(Pass, flag="ad-bufferize"):
    """Turns tensors into buffers, and never writes to an argument.

    Results of static shape become trailing arguments. Copies are `linalg.generic`, and
    integers of under 8 bits, booleans too, are stored as `i8`.
    """

    def run(self, module: ir.Operation) -> None:
        inline_remaining(module)
        lower_variables(module)
        lower_host_calls(Symbols(module))
        rewrite(module, ["scf.while"], lambda op: disguise_while(op) or _tensors_first(op))
        _fill_splats(module)
        _keep_unwritten_elements(module)
        _unshare_destinations(module)
        _separate_carries(module)
        static = [[*map(_is_static, type_of(function).results)] for function in entries(module)]
        for function in entries(module):
            _protect_arguments(function)
            cut_long_chains(function)
        run_upstream(module, _ONE_SHOT)
        rewrite(module, ["scf.for"], reveal_while)
        _compact_views(module)
        run_upstream(module, *_CLEAN_UP)
        for function, results in zip(entries(module), static, strict=True):
            _pass_results_in(function, results)
        expand_copies(module)
        store_as_bytes(module)


def expand_copies(module: ir.Operation) -> None:
    """Rewrites `memref.copy`, whose lowering needs a library that the wheels lack."""
    for op in walk(module):
        if op.name == "memref.copy":
            with before(op):
                copy_buffer(*op.operands)
            op.erase()


def _is_static(type: ir.Type) -> bool:
    return None not in types.static_shape(type)


def _tensors_first(loop: ir.Operation) -> Values | None:
    """Upstream copies a tensor on every trip unless it has one position in both regions."""
    test, step = blocks(loop)
    carried, forwarded = (
        sorted(range(len(values)), key=lambda k: not types.is_tensor(values[k].type))
        for values in (list(loop.operands), list(loop.results))
    )
    count = sum(types.is_tensor(value.type) for value in loop.operands)
    if carried[:count] == forwarded[:count] or (sorted(carried), sorted(forwarded)) == (
        carried,
        forwarded,
    ):
        return None

    def picked(values: Sequence[Value], order: list[int]) -> list[Value]:
        return [values[k] for k in order]

    def restored(values: Sequence[Value], order: list[int]) -> list[Value]:
        return [values[order.index(k)] for k in range(len(order))]

    def condition(carries: list[Expr]) -> tuple[Value, Values]:
        going_on, *values = Mapping().inline(test, restored(carries, carried))
        return going_on, picked(values, forwarded)

    results = while_loop(
        picked(list(loop.operands), carried),
        condition,
        lambda values: picked(Mapping().inline(step, restored(values, forwarded)), carried),
        [value.type for value in picked(list(loop.results), forwarded)],
    )
    return restored(results, forwarded)


def _fill_splats(module: ir.Operation) -> None:
    """A constant would be spelled out in the object file, however large."""
    for op in walk(module):
        if op.name != "arith.constant" or not types.is_tensor(op.result.type):
            continue
        stored, type = attribute(op, "value"), ir.RankedTensorType(op.result.type)
        is_splat = isinstance(stored, ir.DenseElementsAttr) and stored.is_splat
        if is_splat and math.prod(type.shape) > _SMALL_CONSTANT:
            with before(op):
                scalar = emit("arith.constant", type.element_type, value=stored.get_splat_value())
                replace(op, [full(type.shape, scalar)])


def _keep_unwritten_elements(module: ir.Operation) -> None:
    """Copies an output that an op only partly writes. Upstream would, only if the op read it."""
    for op in [Structured(op) for op in walk(module) if Structured.matches(op) and op.results]:
        for k, out in enumerate(op.outs, len(op.ins)):
            if not (op.reads(k) or op.covers(out) or producer(out.value, "tensor.empty")):
                with before(op.op):
                    op.op.operands[k] = copy(out.value)


def _unshare_destinations(module: ir.Operation) -> None:
    """Gives each use its own `tensor.empty` or fill, right in front of it.

    One that CSE has shared would be copied for each writer, after a quadratic analysis.
    """
    for op in reversed(walk(module)):
        is_fill = op.name == "linalg.fill" and producer(op.operands[1], "tensor.empty")
        if op.name != "tensor.empty" and not is_fill:
            continue
        for use in list(op.result.uses):
            user = use.owner.operation
            if not is_fill or use.operand_number in destinations(user):
                with ir.InsertionPoint(user):
                    user.operands[use.operand_number] = op.clone().result
        if not is_used(op.result):
            op.erase()


def _separate_carries(module: ir.Operation) -> None:
    """Copies a tensor that a loop passes on twice. Upstream would give both carries one buffer."""
    for loop in [op for op in walk(module) if op.name in traits.LOOP]:
        for end in map(terminator, blocks(loop)):
            taken: set[Value] = set()
            for slot, value in enumerate(end.operands):
                if not types.is_tensor(value.type):
                    continue
                if taken.isdisjoint(candidates := possible_bases(value)):
                    taken |= candidates
                else:
                    with before(end):
                        end.operands[slot] = cast(copy(value), value.type)


def _compact_views(module: ir.Operation) -> None:
    """Copies a view that upstream has cast to row-major just because both strides are dynamic."""
    for op in [op for op in walk(module) if op.name == "memref.cast"]:
        view, type = op.operands[0], op.result.type
        was_strided = view.type != buffer_type(view.type)
        if was_strided and type == buffer_type(type) and None in types.static_shape(type)[1:]:
            with before(op):
                sizes = zip(buffer_sizes(view), types.static_shape(type), strict=True)
                compact = allocate(type, [as_index(s) for s, known in sizes if known is None])
                copy_buffer(view, compact)
            replace(op, [compact])


def _protect_arguments(function: ir.Operation) -> None:
    read_only = ir.DictAttr.get({"bufferization.writable": ir.BoolAttr.get(False)})
    each = [
        read_only if types.is_tensor(t) else ir.DictAttr.get() for t in type_of(function).inputs
    ]
    function.attributes["arg_attrs"] = ir.ArrayAttr.get(each)


def _pass_results_in(function: ir.Operation, static: list[bool]) -> None:
    """Has the caller provide the buffer of each result whose shape it can know."""
    block = body(function)
    last = terminator(block)
    for position in (position for position, known in enumerate(static) if known):
        result = last.operands[position]
        out = block.add_argument(buffer_type(result.type), function.location)
        if (allocation := _whole_allocation(result, block)) is not None:
            with before(allocation):
                replace(allocation, [_reshaped(out, allocation.result.type)])
            continue
        with before(last):
            if isinstance(result.type, ir.MemRefType):
                copy_buffer(result, out)
            else:
                create("memref.store", [], [result, out])
    set_operands(last, [v for v, known in zip(last.operands, static, strict=True) if not known])
    function.attributes[RESULTS_PASSED_IN] = integer_attribute(sum(static))
    for stale in ("arg_attrs", "res_attrs"):
        if stale in function.attributes:
            del function.attributes[stale]
    refresh_type(function)


def _whole_allocation(buffer: Value, block: ir.Block) -> ir.Operation | None:
    """The static allocation in `block` that holds exactly the elements of `buffer`."""
    op = producer(base_of(buffer, traits.RESHAPE))
    fits = op and op.name == "memref.alloc" and op.block == block and not len(op.operands)
    return op if fits else None


def _reshaped(buffer: Value, type: ir.Type) -> Value:
    if buffer.type == type:
        return buffer
    memref = ir.MemRefType(type)
    return emit(
        "memref.reinterpret_cast",
        type,
        [buffer],
        static_offsets=ir.DenseI64ArrayAttr.get([0]),
        static_sizes=ir.DenseI64ArrayAttr.get(memref.shape),
        static_strides=ir.DenseI64ArrayAttr.get(memref.get_strides_and_offset()[0]),
        operandSegmentSizes=ir.DenseI32ArrayAttr.get([1, 0, 0, 0]),
    )
