"""When each allocation of a function is needed."""

from dataclasses import dataclass

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.traits import Trait
from pullback.dialect.value import Value
from pullback.passes.analysis.aliases import aliases, base_of
from pullback.passes.ir import types
from pullback.passes.ir.walk import (
    ancestors,
    defining_block,
    producer,
    terminator,
    users,
    walk,
    within,
)

SMALL_BYTES = 4096
_ONLY_DESCRIBE = Trait(traits.VIEW, traits.SIZE_QUERY)


class Order:
    """Numbers the ops of a function as they are printed."""

    def __init__(self, function: ir.Operation) -> None:
        self.ops = walk(function)
        self.start = {op: number for number, op in enumerate(self.ops)}

    def end(self, op: ir.Operation) -> int:
        """The number of the last op inside `op`, or its own."""
        while inner := [block for region in op.regions for block in region.blocks]:
            if op.name == "scf.forall.in_parallel":  # empty on buffers, with no terminator
                break
            last = ir.InsertionPoint.at_block_terminator(inner[-1]).ref_operation
            assert last is not None
            op = last.operation
        return self.start[op]

    def is_visible(self, value: Value, op: ir.Operation) -> bool:
        block, source = defining_block(value), producer(value)
        for holder in (op, *ancestors(op)):
            if holder.parent is not None and holder.block == block:
                return source is None or self.start[source] < self.start[holder]
        return False


@dataclass
class Lifetime:
    """The ops, all in one block, from the first to the last that need an allocation."""

    allocation: ir.Operation
    first: ir.Operation
    last: ir.Operation
    holders: list[Value]
    """The values besides its views that may refer to it: carries and results of regions."""

    @classmethod
    def of(cls, allocation: ir.Operation, order: Order) -> "Lifetime":
        values = aliases(allocation.result)
        holders = [value for value in values[1:] if base_of(value) == value]
        block = _outermost_block(allocation, holders)
        readers = _readers(values)
        if any(op.name == "memref.extract_aligned_pointer_as_index" for op in readers):
            readers.append(terminator(block))  # cannot be followed
        lifted = [found for op in readers if (found := within(block, op)) is not None]
        if not lifted or allocation.block != block:
            lifted.append(within(block, allocation) or allocation)
        position = order.start.__getitem__
        return cls(allocation, min(lifted, key=position), max(lifted, key=position), holders)

    @property
    def leaves_block(self) -> bool:
        return bool(self.first.block != self.allocation.block)

    @property
    def is_carried(self) -> bool:
        """Whether it may still be needed when its allocation next runs."""
        if not self.leaves_block:
            return False
        for op in ancestors(self.allocation):
            if op.name in traits.LOOP:
                return True
            if op.block == self.first.block:
                break
        return False

    @property
    def is_returned(self) -> bool:
        return self.last.name == "func.return"


def lifetimes(order: Order) -> list[Lifetime]:
    return [Lifetime.of(op, order) for op in order.ops if op.name in traits.BUFFER_ALLOCATION]


def needing(buffer: Value) -> list[ir.Operation]:
    """The ops that may read or write the storage of a buffer."""
    return _readers(aliases(buffer))


def _readers(values: list[Value]) -> list[ir.Operation]:
    return [op for value in values for op in users(value) if op.name not in _ONLY_DESCRIBE]


def first_use(argument: Value, order: Order) -> int:
    """The number of the first op of a function's body that needs one of its arguments."""
    block = defining_block(argument)
    lifted = (within(block, op) for op in needing(argument))
    return min((order.start[op] for op in lifted if op is not None), default=0)


def static_bytes(type: ir.Type) -> int | None:
    size = element_bytes(type)
    for extent in types.static_shape(type):
        if extent is None:
            return None
        size *= extent
    return size


def element_bytes(type: ir.Type) -> int:
    element = types.element(type)
    lanes = static_bytes(element) if isinstance(element, ir.VectorType) else None
    return 1 << ((lanes or -(-types.width(element) // 8)) - 1).bit_length()


def _outermost_block(allocation: ir.Operation, holders: list[Value]) -> ir.Block:
    """The outermost of the blocks around an allocation that its storage reaches."""
    reached = []
    for holder in holders:
        source = producer(holder)
        reached.append((defining_block(holder).owner.operation if source is None else source).block)
    around = [op.block for op in (allocation, *ancestors(allocation)) if op.parent is not None]
    return next((block for block in reversed(around) if block in reached), around[0])
