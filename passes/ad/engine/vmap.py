"""Builds the batched version of a function."""

from collections.abc import Iterator, Sequence

from mlir import ir

from pullback.dialect import signatures, traits
from pullback.dialect.errors import Unsupported
from pullback.dialect.fields import Callee
from pullback.dialect.value import Value
from pullback.passes.ad.engine.batch import Batch, batched_values, for_each_lane, lane_of
from pullback.passes.ad.engine.derivatives import require_body
from pullback.passes.ad.engine.prepare import Expansion
from pullback.passes.ad.engine.program import Workspace
from pullback.passes.analysis import flow
from pullback.passes.analysis.effects import Effect
from pullback.passes.analysis.shapes import dim, shape, size_origin
from pullback.passes.builders.arrays import transpose
from pullback.passes.ir import types
from pullback.passes.ir.control import Values, branch, fill_region
from pullback.passes.ir.expr import Expr, Size, as_index, check, exprs
from pullback.passes.ir.functions import as_callee, inline
from pullback.passes.ir.slices import Slice, cast, join_sizes
from pullback.passes.ir.surgery import hold, release
from pullback.passes.ir.walk import blocks, body, captures, ops, yielded
from pullback.passes.normalize.dce import erase_unused


def vmap(
    program: Workspace,
    function: ir.Operation,
    name: str,
    in_axes: Sequence[int | None] | None = None,
    size: int | None = None,
) -> ir.Operation:
    """Adds a function that maps `function` over `in_axes`; its results have the batch first."""
    require_body(function)
    type = signatures.vmap_type(as_callee(function), in_axes, size)
    if any(types.overflows(types.static_shape(each)) for each in (*type.inputs, *type.results)):
        raise Unsupported.at(function, f"the size of a batch of {size} overflows 64 bits")
    axes = [0] * len(type.inputs) if in_axes is None else in_axes
    source = program.scratch_copy(function)
    with function.location:
        batched = program.symbols.declare(name, type)
        program.derived["vmap", as_callee(function).name, (*axes,), size] = Callee(name, type)

        def build(arguments: list[Expr]) -> Values:
            results = _map_lanes(program, source, arguments, axes, size)
            return list(map(cast, results, type.results))

        fill_region(batched.regions[0], type.inputs, build, "func.return")
    program.symbols.erase(source)
    program.finish(batched)
    return batched


def batched_callee(ctx: Batch, callee: Callee, in_axes: Sequence[int | None]) -> Callee:
    """The batched version of a function that an op names. Custom rules may name each other."""
    size = ctx.size if isinstance(ctx.size, int) else None
    key, symbols = ("vmap", callee.name, (*in_axes,), size), ctx.program.symbols
    if key not in ctx.program.derived:
        vmap(ctx.program, symbols[callee.name], symbols.fresh(f"{callee.name}_vmap"), in_axes, size)
    return ctx.program.derived[key]


def _map_lanes(
    program: Workspace,
    source: ir.Operation,
    arguments: list[Expr],
    axes: Sequence[int | None],
    static_size: int | None,
) -> Values:
    mapped = [k for k, axis in enumerate(axes) if axis is not None]
    for k in mapped:
        order = list(range(arguments[k].rank))
        arguments[k] = transpose(arguments[k], [order.pop(axes[k] or 0), *order])
    size = dim(arguments[mapped[0]], 0) if static_size is None else static_size
    if not isinstance(size, int):
        for k in mapped[1:]:
            check(size.eq(dim(arguments[k], 0)), "vmap: the arguments differ in batch size")

    batched = _expand(program, source, mapped)
    if _needs_a_loop(program, body(source), batched):
        return _loop_over_function(program, source, arguments, mapped, size)
    ctx = Batch(program, size, batched)
    return [ctx.lanes(result) for result in ctx.sweep(body(source), arguments)]


def _in_lockstep(block: ir.Block, batched: set[Value]) -> Iterator[ir.Operation]:
    """The ops that see a batch: not those inside control flow that differs between lanes."""
    for op in ops(block)[:-1]:
        if any(value in batched for value in captures([op])):
            if op.name in traits.CONTROL_FLOW and batched.isdisjoint(flow.controls(op)):
                for nested in blocks(op):
                    yield from _in_lockstep(nested, batched)
            else:
                yield op


def _expand(program: Workspace, source: ir.Operation, mapped: Sequence[int]) -> set[Value]:
    """Expands the ops that are only batched that way, and returns the batched values."""
    block = body(source)
    in_lockstep: set[Value] = set()

    def analyse() -> dict[Value, Value]:
        batched = batched_values(ops(block), [block.arguments[k] for k in mapped])
        in_lockstep.clear()
        for op in _in_lockstep(block, batched):
            for value in (*op.operands, *op.results):
                if unfit := types.unfit_tensor(value.type):
                    raise Unsupported.at(op, "cannot batch {}; {}".format(*unfit))
            in_lockstep.update(op.results)
        return {value: value for value in batched}

    ctx = Expansion(program, None, analyse)
    ctx.expand_all(source, lambda op: not in_lockstep.isdisjoint(op.results))
    return set(ctx.active)


def _needs_a_loop(program: Workspace, block: ir.Block, batched: set[Value]) -> bool:
    """Whether lanes have state or shapes of their own, so that they cannot run in lockstep."""
    if any(program.effects.within(op) is Effect.STATE for op in ops(block)):
        return True
    for op in _in_lockstep(block, batched):
        if (sizes := _size_operands(op)) is not None:
            if not batched.isdisjoint(size for size in sizes if not isinstance(size, int)):
                return True
        elif not all(_has_shared_shape(op, result, batched) for result in op.results):
            return True
    return False


def _size_operands(op: ir.Operation) -> Sequence[Size] | None:
    """For an op whose result's shape follows from its operands' shapes and these sizes."""
    if op.name == "tensor.pad":
        return exprs(op.operands)[1:]
    if op.name == "tensor.extract_slice":
        return Slice.of(op).sizes
    if op.name == "tensor.expand_shape":
        return join_sizes(op, 1, "static_output_shape")[0]
    follows = op.name in traits.RESHAPE or op.name in ("tensor.concat", "ad.gather")
    return [] if follows else None


def _has_shared_shape(op: ir.Operation, result: Value, batched: set[Value]) -> bool:
    for axis, size in enumerate(types.static_shape(result.type)):
        if size is None:
            origin = size_origin(result, axis)
            if isinstance(origin, tuple) and origin[0] in set(op.results):
                return False
            if isinstance(origin, Expr) and origin in batched:
                return False
    return True


def _loop_over_function(
    program: Workspace,
    source: ir.Operation,
    arguments: list[Expr],
    mapped: Sequence[int],
    size: Size,
) -> Values:
    parameters, results = list(body(source).arguments), yielded(body(source))

    def run(lane: Expr) -> list[Expr]:
        return inline(
            source,
            [
                lane_of(argument, lane, parameters[k].type) if k in mapped else argument
                for k, argument in enumerate(arguments)
            ],
        )

    def measure() -> Values:
        """The dynamic sizes of the first lane, from no more of it than they need."""
        sizes = [s for value in run(as_index(0)) for s in shape(value) if not isinstance(s, int)]
        holder = hold(sizes)
        erase_unused(ops(holder.block)[:-1], program.effects, up_to=Effect.STATE)
        return release(holder)

    static = [types.static_shape(result.type) for result in results]
    unknown = sum(sizes.count(None) for sizes in static)
    none = [as_index(0)] * unknown
    measured = iter(branch(as_index(size) > 0, measure, lambda: none) if unknown else ())
    shapes = [
        ([next(measured) if s is None else s for s in sizes], types.element(result.type))
        for sizes, result in zip(static, results, strict=True)
    ]
    return for_each_lane(size, shapes, run)
