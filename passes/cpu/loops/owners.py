"""Running a scatter on several threads, each of which updates only the rows that it owns."""

from collections.abc import Callable
from functools import cache, partial

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.analysis.aliases import Aliases, accesses_of, base_of, is_buffer
from pullback.passes.analysis.extents import Extents, estimate
from pullback.passes.analysis.structured import Structured
from pullback.passes.builders.buffers import buffer_sizes
from pullback.passes.builders.native.addresses import as_word
from pullback.passes.builders.native.statements import when
from pullback.passes.cpu import tuning
from pullback.passes.cpu.library.pool import threads_for
from pullback.passes.cpu.loops.tasks import forall
from pullback.passes.cpu.memory.lifetimes import element_bytes
from pullback.passes.cpu.target import target
from pullback.passes.declaration import Pass
from pullback.passes.ir.control import Loop
from pullback.passes.ir.expr import Expr, as_index, compare, exprs, minimum, select
from pullback.passes.ir.functions import Symbols
from pullback.passes.ir.slices import Slice
from pullback.passes.ir.walk import (
    before,
    blocks,
    defining_block,
    is_inside,
    ops,
    producer,
    region_captures,
    terminator,
    users,
    within,
)

_MAX_OWNERS = 16  # each of them reads all the indices
_GUESSED_TRIPS = 8


class ShareRows(Pass, flag="ad-share-rows"):
    """Gives a loop to several tasks, if each of its trips writes only at one row of its buffers.

    Every task runs through all the indices and skips the rows of the others. So each row gets its
    terms in their order, at any number of threads.
    """

    def run(self, module: ir.Operation) -> None:
        for function in Symbols(module).functions():
            if len(blocks(function)) == 1:
                _share_within(function, cache(partial(Aliases, function)))


def _share_within(parent: ir.Operation, aliases: Callable[[], Aliases]) -> None:
    for op in (op for block in blocks(parent) for op in ops(block)):
        if op.name in traits.CONTROL_FLOW and not _share(op, aliases):
            _share_within(op, aliases)


def _share(op: ir.Operation, aliases: Callable[[], Aliases]) -> bool:
    if op.name != "scf.for" or len(op.results):
        return False
    trips, work = Loop(op).static_trip_count(), _work_of(ops(blocks(op)[0]))
    if trips is not None and trips * work < 2 * tuning.TASK_WORK:
        return False
    if (found := _owned_row(op, aliases())) is None:
        return False
    row, table, axis = found
    if _work_of(guarded := _ops_after(row)) < tuning.MIN_OWNED_WORK:
        return False
    with before(op):
        rows = as_index(buffer_sizes(table)[axis])
        is_long = (as_index(Loop(op).trip_count()) >= 2 * tuning.TASK_WORK // work) & (rows > 0)
        tasks = as_index(threads_for(as_word(select(is_long, minimum(rows, _MAX_OWNERS), 1))))

        def task(number: Expr) -> None:
            first, stop = (rows * (number + k) / tasks for k in (0, 1))
            is_last = number.eq(tasks - 1)  # which meets any index that is out of bounds
            reach = select(is_last, -1, stop - 1) - first
            ir.InsertionPoint.current.block.append(op)
            with before(guarded[0]), when(compare("ule", row - first, reach)):
                for inner in guarded:
                    ir.InsertionPoint.current.block.append(inner)

        forall(tasks, task)
    return True


def _owned_row(loop: ir.Operation, aliases: Aliases) -> tuple[Expr, Value, int] | None:
    """The index at which a loop accesses each buffer that it writes; one of them; and its axis."""
    accesses = accesses_of(loop, ignoring=traits.CHECK)  # a task can fail
    written = {base_of(buffer) for buffer in accesses.writes}
    groups = {aliases.group(buffer) for buffer in written}
    shared = [x for x in region_captures(loop) if is_buffer(x) and aliases.group(x) in groups]
    if accesses.fence or not shared or len(shared) > len({*map(aliases.group, shared)}):
        return None
    first, *others = (_rows(buffer, loop) for buffer in shared)
    for row in (row for row in first if all(row in each for each in others)):
        if not is_inside(row, loop) or len(terminator(defining_block(row)).operands):
            continue
        later = set(_ops_after(row))
        makers = (producer(x, "memref.alloc") for x in written if is_inside(x, loop))
        if all(op is not None and within(defining_block(row), op) in later for op in makers):
            return row, shared[0], first[row]
    return None


def _rows(buffer: Value, loop: ir.Operation) -> dict[Expr, int]:
    """The indices that every access of a loop to a buffer has, with the axis of each."""
    first, *others = (_fixed_indices(op) for op in users(buffer) if within(blocks(loop)[0], op))
    return {index: axis for axis, index in first if all((axis, index) in x for x in others)}


def _fixed_indices(access: ir.Operation) -> list[tuple[int, Expr]]:
    if access.name in ("memref.load", "memref.store"):
        return list(enumerate(exprs(access.operands)[1 + (access.name == "memref.store") :]))
    if access.name != "memref.subview":
        return []
    box = Slice.of(access)
    return [
        (axis, offset)
        for axis, (offset, size) in enumerate(zip(box.offsets, box.sizes, strict=True))
        if isinstance(offset, Expr) and isinstance(size, int) and size == 1
    ]


def _ops_after(value: Value) -> list[ir.Operation]:
    *contents, _ = ops(defining_block(value))
    maker = producer(value)
    return contents if maker is None else contents[contents.index(maker) + 1 :]


def _work_of(contents: list[ir.Operation]) -> int:
    """About how many instructions these take."""
    total = 0
    for op in contents:
        inner = [_work_of(ops(block)) for block in blocks(op)]
        if Structured.matches(op):
            view = Structured(op)
            points = estimate(Extents().loops(view.loops, view.operands))
            size = points * element_bytes(view.operands[-1].value.type)
            total += inner[0] * -(-size // target().vector_bytes)
        elif op.name == "scf.for":
            total += inner[0] * (Loop(op).static_trip_count() or _GUESSED_TRIPS)
        else:
            total += 1 + (min(inner) if len(inner) > 1 else 0)
    return total
