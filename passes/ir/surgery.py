"""Changing what an existing op takes and returns, without copying its regions."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.ir.clone import rebuild, set_operands
from pullback.passes.ir.control import Values
from pullback.passes.ir.expr import Expr, create, exprs
from pullback.passes.ir.walk import (
    blocks,
    body,
    captures,
    is_inside,
    ops,
    producer,
    terminator,
    yielded,
)


def add_argument(block: ir.Block, type: ir.Type) -> Expr:
    return Expr(block.add_argument(type, block.owner.location))


def extend(op: ir.Operation, inits: Values, yields: Sequence[Values]) -> ir.Operation:
    """Rebuilds a control-flow op with more operands, and more values yielded by each region.

    The first region's yields give the new results. `op` is left hollow and unused, for the
    caller to erase once nothing holds its results.
    """
    for block, extra in zip(blocks(op), yields, strict=True):
        set_operands(terminator(block), [*yielded(block), *extra])
    results = [value.type for value in (*op.results, *yields[0])]
    new = rebuild(op, results, [*op.operands, *inits])
    for old, result in zip(op.results, new.results, strict=False):
        old.replace_all_uses_with(result)
    return new


class Extension:
    """A region of a loop or a branch that gains results, a few at a time.

    A handle on a block or on its arguments keeps the op that it came from, so earlier forms of the
    op stay, hollow, until `close`.
    """

    def __init__(self, op: ir.Operation, region: int) -> None:
        self.op, self._region = op, region
        self._hollow: list[ir.Operation] = []

    @property
    def block(self) -> ir.Block:
        return blocks(self.op)[self._region]

    @contextmanager
    def carrying(self, inits: Values) -> Iterator[list[Expr]]:
        """Passes values through the op. This region changes them, to what is left in the list.

        Afterwards the list holds the new results.
        """
        is_loop = self.op.name in traits.LOOP
        incoming = [
            [add_argument(block, x.type) for x in inits] if is_loop else exprs(inits)
            for block in blocks(self.op)
        ]
        yield (state := incoming[self._region])
        self._hollow.append(self.op)
        self.op = extend(self.op, inits if is_loop else [], incoming)
        state[:] = exprs(self.op.results)[-len(inits) :]

    def close(self) -> ir.Operation:
        for op in self._hollow:
            op.erase()
        return self.op


def with_else(op: ir.Operation) -> None:
    """Gives an `scf.if` the second arm that it may lack."""
    if op.name == "scf.if" and not len(op.regions[1].blocks):
        with ir.InsertionPoint(op.regions[1].blocks.append()), op.location:
            create("scf.yield")


def thread(
    op: ir.Operation,
    state: list[Expr],
    applies: Callable[[ir.Operation], bool],
    visit: Callable[[ir.Operation, list[Expr]], list[Expr]],
    through: Container[str] = traits.CONTROL_FLOW,
) -> list[Expr]:
    """Passes `state` through control flow, to `visit` at each other op that `applies`, in order.

    Both return the state afterwards. `applies` must hold for the control flow around such an op.
    """
    if op.name not in through:
        return visit(op, state)
    with_else(op)
    is_loop, yields = op.name in traits.LOOP, []
    for block in blocks(op):
        inner = [add_argument(block, value.type) for value in state] if is_loop else state
        for nested in filter(applies, ops(block)):
            inner = thread(nested, inner, applies, visit, through)
        yields.append(inner)
    extended = extend(op, state if is_loop else [], yields)
    op.erase()
    return exprs(extended.results)[-len(state) :]


def leading_operands(op: ir.Operation) -> int:
    """How many operands of a control-flow op stand before its inits."""
    return {"scf.for": 3, "scf.while": 0}.get(op.name, 1)


def kept_positions(op: ir.Operation, live: Container[Value]) -> tuple[list[int], list[int]]:
    """Which inits and which results of a control-flow op carry a live value."""

    def positions(*groups: Values) -> list[int]:
        rows = enumerate(zip(*groups, strict=True))
        return [k for k, row in rows if any(value in live for value in row)]

    results = list(op.results)
    if op.name == "scf.for":
        kept = positions(results, list(body(op).arguments)[1:])
        return kept, kept
    if op.name == "scf.while":
        test, step = (list(block.arguments) for block in blocks(op))
        return positions(test), positions(results, step)
    return [], positions(results)


def trim_yields(op: ir.Operation, inits: Sequence[int], results: Sequence[int]) -> None:
    """The first half of dropping carries and results: stops the regions from yielding them."""
    for number, block in enumerate(blocks(op)):
        values = yielded(block)
        if op.name == "scf.while":
            kept = [0, *(k + 1 for k in results)] if number == 0 else list(inits)
        else:
            kept = list(results)
        set_operands(terminator(block), [values[k] for k in kept])


def trim(op: ir.Operation, inits: Sequence[int], results: Sequence[int]) -> None:
    """The second half, once nothing uses the dropped values: replaces `op`."""
    fixed = leading_operands(op)
    operands, old = list(op.operands), list(op.results)
    if op.name == "scf.for":
        _keep_arguments(body(op), {0, *(k + 1 for k in inits)})
    elif op.name == "scf.while":
        _keep_arguments(body(op, 0), set(inits))
        _keep_arguments(body(op, 1), set(results))
    kept = operands[:fixed] + [operands[fixed + k] for k in inits]
    new = rebuild(op, [old[k].type for k in results], kept)
    for k, result in zip(results, new.results, strict=True):
        old[k].replace_all_uses_with(result)
    op.erase()


def _keep_arguments(block: ir.Block, kept: Container[int]) -> None:
    for position in reversed(range(len(block.arguments))):
        if position not in kept:
            block.erase_argument(position)


def hoist(values: Values, op: ir.Operation, movable: Callable[[ir.Operation], bool]) -> bool:
    """Moves the ops that compute `values` out of `op`, if all of them are `movable`."""
    order: list[ir.Operation] = []
    found: set[Value] = set()
    pending: list[Value | ir.Operation] = list(values)
    while pending:
        item = pending.pop()
        if isinstance(item, ir.Operation):
            order.append(item)
            found.update(item.results)
        elif item not in found and is_inside(item, op):
            if (source := producer(item)) is None or not movable(source):
                return False
            pending += [source, *captures([source])]
    for moved in order:
        moved.move_before(op)
    return True


def hold(values: Values) -> ir.Operation:
    """Builds a temporary user of `values`, which follows them when their ops are replaced."""
    return create("builtin.unrealized_conversion_cast", [], values)


def release(holder: ir.Operation) -> list[Expr]:
    values = exprs(holder.operands)
    holder.erase()
    return values


def placeholder(value: Value) -> Expr:
    """A copy that folds away, and whose operand can be set once the real value exists."""
    return Expr(create("builtin.unrealized_conversion_cast", [value.type], [value]).result)
