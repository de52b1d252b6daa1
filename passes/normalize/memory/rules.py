"""What each op on buffers does to tensors."""

from collections.abc import Callable
from functools import partial
from typing import NoReturn

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.analysis.aliases import is_buffer
from pullback.passes.analysis.calls import callee_name
from pullback.passes.analysis.shapes import same_size, shape
from pullback.passes.analysis.writes import written_by
from pullback.passes.builders import tensors
from pullback.passes.builders.buffers import buffer_type
from pullback.passes.ir import types
from pullback.passes.ir.control import Values, fill_region
from pullback.passes.ir.expr import (
    Expr,
    Size,
    apply,
    as_index,
    check,
    compare,
    create,
    exprs,
    select,
)
from pullback.passes.ir.slices import Slice, join_sizes
from pullback.passes.ir.walk import attribute, attributes, body, constant_value, terminator
from pullback.passes.normalize.memory import buffers
from pullback.passes.normalize.memory.buffers import Buffer, Choice, OwnBuffer, refusal, tag_of
from pullback.passes.normalize.memory.builder import (
    Builder,
    Enclosure,
    Rule,
    is_poison,
    tensor_type,
)
from pullback.passes.normalize.memory.control import raise_branch, raise_loop

_RULES: dict[str, Rule] = {}
# In the order of `arith::AtomicRMWKind`.
_ATOMIC_KINDS = (
    *("addf", "addi", "andi", "assign", "maximumf", "maxnumf", "maxsi", "maxui"),
    *("minimumf", "minnumf", "minsi", "minui", "mulf", "muli", "ori", "xori"),
)


def rule_for(op: ir.Operation) -> Rule:
    if op.name in _RULES:
        return _RULES[op.name]
    for trait, rule in (
        (traits.LOOP, raise_loop),
        (traits.BRANCH, raise_branch),
        (traits.SAME_BUFFER, _same),
        (traits.LINALG, _with_regions),
    ):
        if op.name in trait:
            return rule
    return _refuse if any(map(is_buffer, (*op.operands, *op.results))) else _with_regions


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _refuse(builder: Builder, op: ir.Operation) -> NoReturn:
    if op.name in traits.CALL:
        callee = f"@{name}" if (name := callee_name(op)) else "an unknown function"
        raise refusal(
            f"a buffer escapes to {callee}, which is external, recursive or has rules of its own; "
            "give it a body without recursion, or pass it tensors"
        )
    if op.name in traits.EXPOSES_ADDRESS:
        raise refusal(f"a buffer escapes as an address at '{op.name}'; use loads, stores and views")
    raise refusal(f"cannot raise '{op.name}' to tensors; rewrite it with loads, stores and views")


def _sizes(builder: Builder, sizes: list[Size]) -> list[Size]:
    return [size if isinstance(size, int) else builder[size] for size in sizes]


@_rule("memref.alloc", "memref.alloca", "ub.poison")
def _allocate(builder: Builder, op: ir.Operation) -> list[Buffer]:
    given, type = iter(builder.values.all(op.operands)), tensor_type(op.result.type)
    sizes = [next(given, as_index(0)) if s is None else s for s in types.static_shape(type)]
    is_scalar = all(isinstance(size, int) and size == 1 for size in sizes)
    element = types.element(type)
    tensor = tensors.full(sizes, 0, element) if is_scalar else tensors.empty(sizes, element)
    return [OwnBuffer(tensor, is_row_major=op.result.type == buffer_type(type))]


@_rule("memref.dealloc")
def _free(builder: Builder, op: ir.Operation) -> None:
    for storage in builder.buffers[op.operands[0]].storages:
        if storage in builder.borrowed:
            raise refusal("cannot raise a function that frees its caller's buffer; free it there")


@_rule("memref.prefetch")
def _nothing(builder: Builder, op: ir.Operation) -> None:
    return None


@_rule("memref.get_global")
def _global(builder: Builder, op: ir.Operation) -> list[Buffer]:
    return [builder.globals[attribute(op, "name").value]]


@_rule("bufferization.to_buffer", "bufferization.clone")
def _copied(builder: Builder, op: ir.Operation) -> list[Buffer]:
    tensor_type(op.result.type)
    return [OwnBuffer(builder.tensor(op.operands[0]))]


@_rule("bufferization.to_tensor")
def _snapshot(builder: Builder, op: ir.Operation) -> Values:
    return [builder.tensor(op.operands[0])]


@_rule("memref.copy", "bufferization.materialize_in_destination")
def _copy(builder: Builder, op: ir.Operation) -> None:
    source, target = builder.tensor(op.operands[0]), builder.buffers[op.operands[1]]
    for a, b in zip(shape(source), target.sizes, strict=True):
        if not same_size(a, b):
            check(as_index(a).eq(b), f"the buffers of '{op.name}' differ in shape", "shape")
    target.write(source)


@_rule("memref.dim")
def _size(builder: Builder, op: ir.Operation) -> Values:
    sizes, axis = builder.buffers[op.operands[0]].sizes, builder[op.operands[1]]
    if (known := constant_value(axis)) in range(len(sizes)):
        return [as_index(sizes[int(known or 0)])]
    if not sizes:
        raise refusal("a buffer of rank 0 has no size to ask for")
    return [tensors.extract(tensors.from_elements([*map(as_index, sizes)], [len(sizes)]), [axis])]


@_rule("memref.rank")
def _rank(builder: Builder, op: ir.Operation) -> Values:
    return [as_index(len(builder.buffers[op.operands[0]].sizes))]


def _element(builder: Builder, op: ir.Operation, first: int) -> tuple[Buffer, list[Expr]]:
    """The buffer at operand `first`, and the indices behind it. Its tensor checks only its own."""
    value, *indices = list(op.operands)[first:]
    buffer, ranges = builder.buffers[value], builder.ranges
    if not all(isinstance(option, OwnBuffer) for option in buffer.options):
        for index, size in zip(indices, buffer.sizes, strict=True):
            if not (isinstance(size, int) and ranges.is_within(ranges.of(index), ranges.of(size))):
                check(compare("ult", builder[index], size), "an index is outside its view", "index")
    return buffer, builder.values.all(indices)


@_rule("memref.load")
def _load(builder: Builder, op: ir.Operation) -> Values:
    buffer, at = _element(builder, op, 0)
    return [buffer.load(at)]


@_rule("memref.store")
def _store(builder: Builder, op: ir.Operation) -> None:
    buffer, at = _element(builder, op, 1)
    buffer.store(builder[op.operands[0]], at)


@_rule("memref.atomic_rmw")
def _atomic(builder: Builder, op: ir.Operation) -> Values:
    buffer, at = _element(builder, op, 1)
    kind, old = _ATOMIC_KINDS[attribute(op, "kind").value], buffer.load(at)
    given = builder[op.operands[0]]
    buffer.store(given if kind == "assign" else apply(f"arith.{kind}", old, given), at)
    return [old]


@_rule("memref.generic_atomic_rmw")
def _generic_atomic(builder: Builder, op: ir.Operation) -> Values:
    buffer, at = _element(builder, op, 0)
    (new,) = builder.block(body(op), [old := buffer.load(at)])
    buffer.store(builder[new], at)
    return [old]


@_rule("arith.select")
def _choose(builder: Builder, op: ir.Operation) -> list[Buffer]:
    condition, *arms = op.operands
    known = [builder.buffers[x] for x in [x for x in arms if not is_poison(x)] or arms]
    options = list(dict.fromkeys(option for buffer in known for option in buffer.options))
    tags = [tag_of(buffer, options) for buffer in known]
    return [Choice.of(select(builder[condition], tags[0], tags[-1]), options)]


def _same(builder: Builder, op: ir.Operation) -> list[Buffer]:
    buffer, type = builder.buffers[op.operands[0]], op.result.type
    if isinstance(type, ir.MemRefType):
        if type.rank != len(buffer.sizes):
            raise refusal(f"cannot cast a buffer of rank {len(buffer.sizes)} to {type}")
        for size, wanted in zip(buffer.sizes, types.static_shape(type), strict=True):
            if wanted is not None and isinstance(size, int) and size != wanted:
                raise refusal(f"cannot cast a buffer with an axis of size {size} to {type}")
            if wanted is not None and not isinstance(size, int):
                check(size.eq(wanted), f"a buffer does not have the shape of {type}", "shape")
    return [buffer]


def _view(name: str) -> Callable[[Callable[[Builder, ir.Operation, Buffer], Buffer]], Rule]:
    return lambda make: _rule(name)(
        lambda builder, op: [builder.buffers[op.operands[0]].viewed(partial(make, builder, op))]
    )


@_view("memref.subview")
def _subview(builder: Builder, op: ir.Operation, parent: Buffer) -> Buffer:
    return buffers.Subview(parent, Slice.of(op).map(builder.__getitem__))


@_view("memref.collapse_shape")
def _collapse(builder: Builder, op: ir.Operation, parent: Buffer) -> Buffer:
    return buffers.Collapsed(parent, tensors.groups_of(op))


@_view("memref.expand_shape")
def _expand(builder: Builder, op: ir.Operation, parent: Buffer) -> Buffer:
    sizes = _sizes(builder, join_sizes(op, 1, "static_output_shape")[0])
    return buffers.Expanded(parent, tensors.groups_of(op), sizes)


@_view("memref.reshape")
def _reshape(builder: Builder, op: ir.Operation, parent: Buffer) -> Buffer:
    given = builder.buffers[op.operands[1]]
    sizes = [
        as_index(given.load([as_index(axis)])) if size is None else size
        for axis, size in enumerate(types.static_shape(tensor_type(op.result.type)))
    ]
    flat = buffers.flattened(parent)
    return buffers.Expanded(flat, [range(len(sizes))], sizes) if sizes else _first(flat)


def _first(flat: Buffer) -> Buffer:
    return buffers.Subview(flat, Slice.at({0: 0}, [1]))


@_view("memref.transpose")
def _transpose(builder: Builder, op: ir.Operation, parent: Buffer) -> Buffer:
    order = [ir.AffineDimExpr(d).position for d in attribute(op, "permutation").value.results]
    return buffers.Transposed(parent, order)


@_view("memref.reinterpret_cast")
def _reinterpret(builder: Builder, op: ir.Operation, parent: Buffer) -> Buffer:
    """Its offset counts from the start of the allocation, whatever view it is given."""
    if not parent.storages[0].is_row_major:
        raise refusal(f"cannot raise '{op.name}' of a buffer of unknown layout; use a subview")
    lists = join_sizes(op, 1, "static_offsets", "static_sizes", "static_strides")
    (offset,), sizes, strides = (_sizes(builder, each) for each in lists)
    return buffers.Strided(buffers.flattened(parent.storages[0]), offset, sizes, strides)


def _with_regions(builder: Builder, op: ir.Operation) -> Values:
    """A linalg op returns what it wrote. The regions of such an op may only read."""
    if Enclosure(builder, op).written or any(len(region.blocks) > 1 for region in op.regions):
        raise refusal(f"cannot raise '{op.name}', whose body writes a buffer; write it as a loop")
    outs = written_by(op)
    results = [tensor_type(x.type) for x in (*op.results, *outs)]
    operands = [*map(builder.tensor, op.operands)]
    raised = create(op.name, results, operands, regions=len(op.regions), **attributes(op))
    builder.depth += 1
    for old, new in zip(op.regions, raised.regions, strict=True):
        for block in old.blocks:

            def build(given: list[Expr], block: ir.Block = block) -> Values:
                return [*map(builder.tensor, builder.block(block, given))]

            fill_region(new, list(block.arguments.types), build, terminator(block).name)
    builder.depth -= 1
    found: list[Value] = list(raised.results)
    for out, result in zip(outs, exprs(found[len(op.results) :]), strict=True):
        builder.buffers[out].write(result)
    return found[: len(op.results)]
