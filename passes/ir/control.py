"""Building `scf` control flow from Python callbacks, and reading `scf.for`."""

from collections.abc import Callable, Sequence

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.expr import Expr, Size, apply, as_index, create, exprs, maximum
from pullback.passes.ir.walk import attribute, body, constant_value, is_inside, producer, yielded

Values = Sequence[Value]


def fill_region(
    region: ir.Region,
    arguments: Sequence[ir.Type],
    build: Callable[[list[Expr]], Values],
    terminator: str = "scf.yield",
) -> None:
    """Gives an empty region one block, which ends by yielding what `build` returns."""
    block = region.blocks.append(*arguments, arg_locs=[ir.Location.current] * len(arguments))
    with ir.InsertionPoint(block):
        create(terminator, [], build(exprs(block.arguments)))


def with_regions(
    name: str, operands: Values, builders: Sequence[Callable[[], Values]], **attributes: object
) -> ir.Operation:
    """Builds an op whose regions take no arguments, and which returns what they yield."""
    scratch = create(name, [], operands, regions=len(builders), **attributes)
    for region, build in zip(scratch.regions, builders, strict=True):
        fill_region(region, [], lambda _, build=build: build())  # type: ignore[misc]
    results = [value.type for value in yielded(body(scratch))]
    op = create(name, results, operands, regions=len(builders), **attributes)
    for source, target in zip(scratch.regions, op.regions, strict=True):
        source.blocks[0].append_to(target)
    scratch.erase()
    return op


def branch(
    condition: Value, then: Callable[[], Values], otherwise: Callable[[], Values] = tuple
) -> list[Expr]:
    return exprs(with_regions("scf.if", [condition], [then, otherwise]).results)


def for_op(
    bounds: Sequence[Value | int],
    inits: Values,
    step: Callable[[Expr, list[Expr]], Values],
    like: ir.Operation | None = None,
) -> ir.Operation:
    """Builds `scf.for` over `(start, stop, stride)`; `step(i, carries)` returns the next ones.

    The bounds are compared as in the loop `like`: signed, unless that says otherwise.
    """
    limits = [bound if isinstance(bound, ir.Value) else as_index(bound) for bound in bounds]
    carried = [init.type for init in inits]
    op = create("scf.for", carried, [*limits, *inits], regions=1)
    if like is not None and attribute(like, "unsignedCmp") is not None:
        op.attributes["unsignedCmp"] = ir.UnitAttr.get()
    fill_region(op.regions[0], [limits[0].type, *carried], lambda args: step(args[0], args[1:]))
    return op


def repeat(count: Size, inits: Values, step: Callable[[Expr, list[Expr]], Values]) -> list[Expr]:
    """Builds a loop from 0 to `count`, and returns the final carries."""
    return exprs(for_op((0, count, 1), inits, step).results)


def loop_nest(
    sizes: Sequence[Size], inits: Values, step: Callable[[list[Expr], list[Expr]], Values]
) -> list[Expr]:
    """Builds a loop per size, outermost first; `step(indices, carries)` is the innermost body."""

    def nest(indices: list[Expr], carries: list[Expr]) -> Values:
        if len(indices) == len(sizes):
            return step(indices, carries)
        return repeat(sizes[len(indices)], carries, lambda i, inner: nest([*indices, i], inner))

    return exprs(nest([], exprs(inits)))


def while_loop(
    inits: Values,
    test: Callable[[list[Expr]], tuple[Value, Values]],
    step: Callable[[list[Expr]], Values],
    forwarded: Sequence[ir.Type] | None = None,
) -> list[Expr]:
    """Builds `scf.while`. `test` returns the condition and the values that go on to `step`."""
    carried = [init.type for init in inits]
    forwarded = carried if forwarded is None else forwarded
    op = create("scf.while", forwarded, inits, regions=2)

    def before(carries: list[Expr]) -> Values:
        condition, values = test(carries)
        return [condition, *values]

    fill_region(op.regions[0], carried, before, "scf.condition")
    fill_region(op.regions[1], forwarded, step)
    return exprs(op.results)


def rotated(op: ir.Operation) -> tuple[list[Expr], Callable[[Values], list[Expr]]]:
    """Builds the first test of an `scf.while`, and gives what builds a step with the next test.

    Both give the condition, and then the values that the test passes on.
    """
    test, step = body(op, 0), body(op, 1)
    first = Mapping().inline(test, op.operands)
    return first, lambda values: Mapping().inline(test, Mapping().inline(step, values))


class Loop:
    """A view of `scf.for`."""

    def __init__(self, op: ir.Operation) -> None:
        self.op = op
        self.body = body(op)
        self.start, self.stop, self.stride, *self.inits = exprs(op.operands)
        self.bounds = (self.start, self.stop, self.stride)
        self.is_unsigned = attribute(op, "unsignedCmp") is not None
        self.induction, *self.carries = exprs(self.body.arguments)
        self.results = exprs(op.results)

    @property
    def yielded(self) -> list[Expr]:
        return exprs(yielded(self.body))

    def static_trip_count(self) -> int | None:
        start, stop, stride = map(constant_value, self.bounds)
        if not (isinstance(start, int) and isinstance(stop, int) and isinstance(stride, int)):
            return None
        wraps = self.is_unsigned and min(start, stop) < 0
        return None if stride <= 0 or wraps else max(-((start - stop) // stride), 0)

    def trip_count(self) -> Size:
        """The number of iterations, built at the insertion point unless it is constant."""
        if (count := self.static_trip_count()) is not None:
            return count
        first, last, step = (self._widen(bound, self.is_unsigned) for bound in self.bounds)
        span = maximum(last, first) - first
        return span if constant_value(self.stride) == 1 else apply("arith.ceildivui", span, step)

    def induction_at(self, iteration: Expr) -> Expr:
        """The induction variable in the iteration of that number."""
        return self.start + iteration.astype(self.start.type) * self.stride

    def iteration(self) -> Expr:
        """The number of the current iteration, for use inside the body."""
        distance = self.induction - self.start
        if constant_value(self.stride) != 1:
            distance = apply("arith.divui", distance, self.stride)
        return self._widen(distance, unsigned=True)

    def is_fresh(self, index: Value) -> bool:
        """Whether an index is known to differ in every iteration."""
        if (op := producer(index)) is None or op.name not in traits.OFFSET:
            return bool(index == self.induction)
        moving = [x for x in op.operands if is_inside(x, self.op) and constant_value(x) is None]
        return len(moving) == 1 and self.is_fresh(moving[0])

    @staticmethod
    def _widen(bound: Expr, unsigned: bool) -> Expr:
        if unsigned and bound.type != types.index():
            return Expr(create("arith.index_castui", [types.index()], [bound]).result)
        return as_index(bound)
