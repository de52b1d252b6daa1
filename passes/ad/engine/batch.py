"""The batch engine: copies ops, giving each value that differs between lanes a leading axis."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.ad.engine.program import Workspace
from pullback.passes.ad.engine.registry import batch_rule
from pullback.passes.analysis import flow
from pullback.passes.analysis.shapes import dim, shape, size_origin
from pullback.passes.builders import tensors
from pullback.passes.builders.arrays import broadcast
from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Values, repeat
from pullback.passes.ir.expr import Expr, Size, as_index, check, emit, exprs
from pullback.passes.ir.slices import Slice, cast
from pullback.passes.ir.walk import blocks, captures, ops, producer, yielded


def batched_values(roots: Iterable[ir.Operation], inputs: Iterable[Value]) -> set[Value]:
    """The values of these ops that may differ between lanes, if `inputs` do."""
    onward: defaultdict[Value, list[Value]] = defaultdict(list)
    for source, target in _links(roots):
        onward[source].append(target)
    return set(flow.reachable(inputs, onward))


def _links(roots: Iterable[ir.Operation]) -> Iterator[flow.Link]:
    for op in roots:
        sources = captures([op]) if len(op.regions) else list(op.operands)
        if op.name in traits.CONTROL_FLOW:
            yield from flow.links(op)
            yield from _links(nested for block in blocks(op) for nested in ops(block))
            sources = flow.controls(op)
        elif op.name in traits.SIZE_QUERY:
            sources = sources[1:]  # all lanes have one shape
        yield from ((source, result) for source in sources for result in op.results)


def lane_of(batch: Expr, lane: Expr, type: ir.Type) -> Expr:
    """One lane of a batch, as a value of the unbatched `type`."""
    if types.is_tensor(type):
        return cast(Slice.at({0: lane}, shape(batch)).extract(batch), type)
    return tensors.extract(batch, [lane])


def for_each_lane(
    size: Size, shapes: Sequence[tuple[Sequence[Size], ir.Type]], run: Callable[[Expr], Values]
) -> list[Expr]:
    """Stacks what `run(lane)` returns; `shapes` has the sizes and element type of each value."""

    def step(lane: Expr, stacks: list[Expr]) -> Values:
        return [
            _store(value, sizes, stack, lane)
            for value, (sizes, _), stack in zip(run(lane), shapes, stacks, strict=True)
        ]

    return repeat(size, [tensors.empty([size, *s], element) for s, element in shapes], step)


def _store(value: Value, sizes: Sequence[Size], stack: Expr, lane: Expr) -> Expr:
    if not types.is_tensor(value.type):
        return tensors.insert(value, stack, [lane])
    for axis, expected in enumerate(sizes):
        if not isinstance(expected, int):
            check(expected.eq(dim(value, axis)), "vmap: the lanes' results differ in shape")
    return Slice.at({0: lane}, [1, *sizes]).insert(value, stack)


class Batch:
    """The `ctx` of a batch rule: the copy of every value so far, batched or not."""

    def __init__(self, program: Workspace, size: Size, batched: set[Value]) -> None:
        self.program = program
        self.size = size
        self.mapping = Mapping()
        self._batched = batched

    def is_batched(self, value: Value) -> bool:
        return value in self._batched

    def __getitem__(self, value: Value) -> Expr:
        return Expr(self.mapping[value])

    def type(self, value: Value) -> ir.Type:
        """The type of the copy of `value`."""
        if not self.is_batched(value):
            return value.type
        return self._batched_type(value.type)

    def _batched_type(self, type: ir.Type) -> ir.Type:
        return types.tensor([self.size, *types.static_shape(type)], types.element(type))

    def lanes(self, value: Value) -> Expr:
        """The copy of `value` with a batch axis, spread over one if it has none."""
        copy = self[value]
        if self.is_batched(value):
            return copy
        sizes = [self.size, *shape(copy)]
        if producer(copy, "tensor.empty"):
            return tensors.empty(sizes, copy.element)
        if (fill := producer(copy, "linalg.fill")) and fill.operands[0].type == copy.element:
            return tensors.full(sizes, fill.operands[0])
        return broadcast(copy, sizes, range(1, len(sizes)))

    def like(self, value: Value, model: Value) -> Expr:
        """The copy of `value`, batched if `model` is."""
        return self.lanes(value) if self.is_batched(model) else self[value]

    def sizes(self, sizes: Iterable[Size]) -> list[Size]:
        return [size if isinstance(size, int) else self[size] for size in sizes]

    def sweep(self, block: ir.Block, arguments: Values) -> list[Value]:
        """Copies a block without its terminator; returns the originals of what it yields."""
        self.mapping.bind(block.arguments, arguments)
        for op in ops(block)[:-1]:
            if not any(map(self.is_batched, captures([op]))):
                self.mapping.clone(op)
                continue
            rule = batch_rule(op)
            with op.location:
                results = rule(self, op) if rule else None
                results = self._in_a_loop(op) if results is None else results
                for original, result in zip(op.results, results, strict=True):
                    self.mapping[original] = cast(result, self.type(original))
        return yielded(block)

    def in_lane(self, values: Iterable[Value], lane: Expr) -> Mapping:
        """Maps each of `values` to what it is in one lane."""
        return Mapping(
            (v, lane_of(self[v], lane, v.type) if self.is_batched(v) else self[v]) for v in values
        )

    def _in_a_loop(self, op: ir.Operation) -> list[Expr]:
        used = captures([op])
        shapes = [
            ([self._size(result, axis) for axis in range(result.rank)], result.element)
            for result in exprs(op.results)
        ]
        return for_each_lane(
            self.size, shapes, lambda lane: list(self.in_lane(used, lane).clone(op).results)
        )

    def _size(self, result: Value, axis: int) -> Size:
        if (static := types.static_shape(result.type)[axis]) is not None:
            return static
        origin = size_origin(result, axis)
        if not isinstance(origin, tuple):
            return as_index(self.sizes([origin])[0])
        source, source_axis = origin
        position = as_index(source_axis + self.is_batched(source))
        return emit("tensor.dim", types.index(), [self[source], position])
