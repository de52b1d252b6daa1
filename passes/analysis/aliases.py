"""Which values may refer to the same storage, and which ops touch it."""

from collections.abc import Container, Iterator
from typing import NamedTuple

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.traits import Trait
from pullback.dialect.value import Value
from pullback.passes.analysis import flow
from pullback.passes.analysis.structured import Structured
from pullback.passes.ir import types
from pullback.passes.ir.walk import blocks, position, producer, terminator, walk, yielded

_NO_ACCESS = Trait(
    traits.PURE, traits.VIEW, traits.SIZE_QUERY, traits.BUFFER_ALLOCATION, "memref.get_global"
)


def is_buffer(value: Value) -> bool:
    return types.is_memref(value.type)


def base_of(value: Value, views: Container[str] = traits.VIEW) -> Value:
    """The tensor or buffer that `value` is a view of, through any number of these views."""
    while (op := producer(value)) is not None and op.name in views:
        value = op.operands[0]
    return value


def possible_bases(value: Value) -> set[Value]:
    """What `value` may be a view of, on whichever way a branch or a selection goes."""
    found, pending = set[Value](), [value]
    while pending:
        if (base := base_of(pending.pop())) in found:
            continue
        found.add(base)
        if (op := producer(base)) is not None and op.name in traits.BRANCH:
            pending += [yielded(block)[position(base)] for block in blocks(op)]
        elif op is not None and op.name == "arith.select":
            pending += list(op.operands)[1:]
    return found


def accessors(buffer: Value, views: Container[str] = traits.VIEW) -> Iterator[ir.Operation]:
    """The ops that use the elements of a buffer, directly or through these views."""
    for user in (use.owner.operation for use in buffer.uses):
        if user.name in views:
            yield from accessors(user.results[0], views)
        elif user.name not in traits.SIZE_QUERY:
            yield user


def destinations(op: ir.Operation) -> range:
    """The operands that an op on tensors updates in place, if bufferization can let it."""
    name, count = op.name, len(op.operands)
    if name in traits.INSERTION:
        return range(1, 2)
    if name == "scf.while":
        return range(count)
    if name in traits.LOOP or name in traits.PARALLEL_LOOP or name in traits.LINALG:
        return range(count - len(op.results), count) if len(op.regions) else range(0)
    return range(0)


def aliases(buffer: Value) -> list[Value]:
    """`buffer`, and every value that may come to refer to its storage."""
    found, pending = {buffer: None}, [buffer]
    while pending:
        for use in pending.pop().uses:
            user = use.owner.operation
            passed = flow.passed_to(user, use.operand_number)
            for alias in user.results if passed is None else passed:
                if alias not in found and is_buffer(alias):
                    found[alias] = None
                    pending.append(alias)
    return list(found)


class Aliases:
    """Sorts the buffers of a function into groups, so that those of two groups never overlap."""

    def __init__(self, function: ir.Operation) -> None:
        self._parent: dict[Value, Value] = {}
        for op in walk(function)[1:]:
            if op.name in traits.LINALG or (
                op.name in traits.ELEMENTWISE and op.name not in traits.CHOICE
            ):
                continue
            made = [*op.results, *(value for block in blocks(op) for value in block.arguments)]
            if made := [value for value in made if is_buffer(value)]:
                passed = [
                    value
                    for block in blocks(op)
                    for value in terminator(block).operands
                    if not is_allocated_in(block, value)  # and so is apart while the block runs
                ]
                first, *rest = {
                    self.group(v) for v in (*made, *op.operands, *passed) if is_buffer(v)
                }
                self._parent.update(dict.fromkeys(rest, first))

    def group(self, buffer: Value) -> Value:
        path = []
        while (parent := self._parent.get(buffer)) is not None:
            path.append(buffer)
            buffer = parent
        self._parent.update(dict.fromkeys(path, buffer))
        return buffer


def is_allocated_in(block: ir.Block, value: Value) -> bool:
    return (op := producer(value, "memref.alloc")) is not None and op.block == block


class Accesses(NamedTuple):
    """The buffers that an op reads and writes. Nothing may overtake one that is a `fence`."""

    reads: list[Value]
    writes: list[Value]
    fence: bool


def accesses_of(root: ir.Operation, *, ignoring: Container[str] = ()) -> Accesses:
    reads: list[Value] = []
    writes: list[Value] = []
    fence = False
    for op in walk(root) if len(root.regions) else [root]:
        name = op.name
        if name in _NO_ACCESS or name in ignoring:
            continue
        if name == "memref.load":
            reads.append(op.operands[0])
        elif name == "memref.store":
            writes.append(op.operands[1])
        elif Structured.matches(op):
            view = Structured(op)
            reads += [access.value for access in view.ins if is_buffer(access.value)]
            writes += [access.value for access in view.outs]
        else:
            writes += filter(is_buffer, op.operands)
            fence = True
    return Accesses(reads, writes, fence)
