"""Finding one's way around existing IR. Every op comes back as a plain `ir.Operation`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from mlir import ir

from pullback.dialect.value import Value


def ops(block: ir.Block) -> list[ir.Operation]:
    """The ops of a block, terminator included, in a list that is safe to erase from."""
    contents = block.operations
    # The bindings end an iteration with a C++ exception, which costs more than a few ops.
    return [op.operation for op in islice(contents, len(contents))]


def blocks(op: ir.Operation) -> list[ir.Block]:
    regions = op.regions
    if not len(regions):
        return []
    lists = [regions[k].blocks for k in range(len(regions))]
    return [block for each in lists for block in islice(each, len(each))]


def body(op: ir.Operation, region: int = 0) -> ir.Block:
    return op.regions[region].blocks[0]


def terminator(block: ir.Block) -> ir.Operation:
    last = ir.InsertionPoint.at_block_terminator(block).ref_operation
    assert last is not None
    return last.operation


def is_complete(block: ir.Block) -> bool:
    """Whether a block has its terminator, which one that is being built does not."""
    try:
        terminator(block)
    except ValueError:
        return False
    return True


def yielded(block: ir.Block) -> list[Value]:
    return list(terminator(block).operands)


def walk(root: ir.Operation) -> list[ir.Operation]:
    """`root` and every op inside it, each before its contents."""
    found: list[ir.Operation] = []
    advance = ir.WalkResult.ADVANCE

    def visit(op: ir.Operation) -> ir.WalkResult:
        found.append(op)
        return advance

    root.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found


def by_name(root: ir.Operation) -> defaultdict[str, list[ir.Operation]]:
    """The ops of `walk(root)`, for a pass that looks for several kinds."""
    found = defaultdict(list)
    for op in walk(root):
        found[op.name].append(op)
    return found


def walk_all(roots: Iterable[ir.Operation]) -> list[ir.Operation]:
    return [op for root in roots for op in (walk(root) if len(root.regions) else [root])]


def ancestors(op: ir.Operation) -> Iterator[ir.Operation]:
    """The ops around `op`, innermost first."""
    parent = op.parent
    while parent is not None:
        yield parent
        parent = parent.parent


def within(block: ir.Block, op: ir.Operation) -> ir.Operation | None:
    """The op of `block` that is, or holds, `op`."""
    holders = (holder for holder in (op, *ancestors(op)) if holder.parent is not None)
    return next((holder for holder in holders if holder.block == block), None)


def producer(value: Value, name: str | None = None) -> ir.Operation | None:
    """The op that defines `value`, if it is a result, and of an op of that name."""
    owner = value.owner
    if isinstance(owner, ir.Block):
        return None
    op = owner.operation
    return op if name is None or op.name == name else None


def defining_block(value: Value) -> ir.Block:
    owner = value.owner
    return owner if isinstance(owner, ir.Block) else owner.operation.block


def is_inside(value: Value, op: ir.Operation) -> bool:
    """Whether `value` is defined in a region of `op`, at any depth."""
    owner: ir.Operation | None = defining_block(value).owner.operation
    while owner is not None and owner != op:
        owner = owner.parent
    return owner is not None


def position(value: Value) -> int:
    """Which result of its op, or which argument of its block, `value` is."""
    if isinstance(value.owner, ir.Block):
        return ir.BlockArgument(value).arg_number
    return ir.OpResult(value).result_number


def users(value: Value) -> list[ir.Operation]:
    return [use.owner.operation for use in value.uses]


def is_used(value: Value) -> bool:
    return next(iter(value.uses), None) is not None


def captured_uses(*roots: ir.Operation) -> list[tuple[ir.OpOperandList, int, Value]]:
    """Each use by these ops, at any depth, of a value that they do not define; and where it is."""
    uses, defined = [], set[Value]()
    for op in walk_all(roots):
        operands = op.operands
        uses += [(operands, k, value) for k, value in enumerate(operands)]
        defined.update(op.results)
        for block in blocks(op):
            defined.update(block.arguments)
    return [use for use in uses if use[2] not in defined]


def captures(roots: Iterable[ir.Operation]) -> list[Value]:
    """The values that these ops use, at any depth, and do not define; in order of first use."""
    return list(dict.fromkeys(value for _, _, value in captured_uses(*roots)))


def defined_inside(op: ir.Operation) -> list[Value]:
    """The results of `op`, and all that its regions define."""
    inside = walk(op)
    arguments = [
        value for nested in inside for block in blocks(nested) for value in block.arguments
    ]
    return [*(result for nested in inside for result in nested.results), *arguments]


def region_captures(op: ir.Operation) -> list[Value]:
    """The values from outside `op` that its regions use."""
    inner = blocks(op)
    arguments = {argument for block in inner for argument in block.arguments}
    used = captures(nested for block in inner for nested in ops(block))
    return [value for value in used if value not in arguments]


def attribute(op: ir.Operation, name: str) -> Any:
    """An attribute as its concrete class, or None."""
    return op.attributes[name] if name in op.attributes else None  # noqa: SIM401


def attributes(op: ir.Operation) -> dict[str, Any]:
    return {name: op.attributes[name] for name in op.attributes}


def constant_value(value: Value) -> int | float | None:
    """The number that every element of `value` is known to be."""
    if (fill := producer(value, "linalg.fill")) is not None:
        return constant_value(fill.operands[0])
    if (op := producer(value, "arith.constant")) is None:
        return None
    stored = attribute(op, "value")
    if isinstance(stored, ir.DenseElementsAttr) and stored.is_splat:
        stored = stored.get_splat_value()
    known = isinstance(stored, ir.IntegerAttr | ir.FloatAttr | ir.BoolAttr)
    return stored.value if known else None


@contextmanager
def before(op: ir.Operation) -> Iterator[None]:
    """Builds in front of `op`, at its source location."""
    with ir.InsertionPoint(op), op.location:
        yield


@contextmanager
def after(op: ir.Operation) -> Iterator[None]:
    """Builds behind `op`, at its source location."""
    with ir.InsertionPoint.after(op), op.location:
        yield


@contextmanager
def at_start(block: ir.Block) -> Iterator[None]:
    """Builds at the start of `block`, at the source location of the op that holds it."""
    with ir.InsertionPoint.at_block_begin(block), block.owner.location:
        yield


def replace(op: ir.Operation, values: Iterable[Value]) -> None:
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    op.erase()
