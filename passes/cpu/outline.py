"""Turning the loop nests of a function into kernels."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.analysis.aliases import (
    aliases,
    base_of,
    is_buffer,
)
from pullback.passes.cpu.abi.symbols import entries
from pullback.passes.cpu.kernels import outline_kernel
from pullback.passes.cpu.memory.lifetimes import Order, lifetimes, static_bytes
from pullback.passes.cpu.memory.plan import FRAME_BYTES, fits_on_stack
from pullback.passes.declaration import Pass
from pullback.passes.ir.functions import Symbols
from pullback.passes.ir.upstream import run_upstream
from pullback.passes.ir.walk import (
    ancestors,
    blocks,
    body,
    defining_block,
    ops,
    producer,
    walk,
    within,
)


class Outline(Pass, flag="ad-outline"):
    """Turns each loop nest into a call of a kernel, whose disjoint buffers are `noalias`."""

    def run(self, module: ir.Operation) -> None:
        symbols = Symbols(module)
        for function in entries(module):
            storage = _Storage(function)
            for op, is_repeated in list(_nests(function, _drivers(function))):
                outline_kernel(op, symbols, storage.alone, may_inline=is_repeated)


class MergeKernels(Pass, flag="ad-merge-kernels"):
    """Keeps one of each set of equal functions."""

    def run(self, module: ir.Operation) -> None:
        run_upstream(module, "duplicate-function-elimination")


def _nests(
    parent: ir.Operation, drivers: set[ir.Operation], is_repeated: bool = False
) -> Iterator[tuple[ir.Operation, bool]]:
    """The outermost loops that are not drivers, and whether a driver repeats each."""
    for op in (op for block in blocks(parent) for op in ops(block) if len(op.regions)):
        if (op.name in traits.LOOP or op.name == "scf.execute_region") and op not in drivers:
            yield op, is_repeated
        else:
            yield from _nests(op, drivers, is_repeated or op.name in traits.LOOP)


def _drivers(function: ir.Operation) -> set[ir.Operation]:
    """The ops that stay, as they hold a parallel loop or a buffer that the stack cannot."""
    order = Order(function)
    pinned = [op for op in order.ops if op.name in traits.PARALLEL_LOOP]
    found = {op for op in order.ops if op.name in traits.LOOP and any(map(is_buffer, op.results))}
    frames: dict[ir.Operation, int] = {}
    for lifetime in lifetimes(order):
        op = lifetime.allocation
        size = static_bytes(op.result.type)
        if op.name == "memref.alloca" and size is not None:
            continue
        if size is None or not fits_on_stack(lifetime):
            pinned.append(op)
            continue
        for holder in ancestors(op):
            frames[holder] = frames.get(holder, 0) + size
    found.update(op for op, size in frames.items() if size > FRAME_BYTES)
    return found.union(*map(ancestors, [*pinned, *found]))


class _Storage:
    """Says which buffers of a function cannot overlap, unless both are only read."""

    def __init__(self, function: ir.Operation) -> None:
        self.function = function

    def alone(self, buffers: Sequence[Value]) -> set[Value]:
        """Those of the buffers that overlap none of the others."""
        holders: defaultdict[Value | str, list[Value]] = defaultdict(list)
        for buffer in buffers:
            for origin in self._origins_of(buffer):
                holders[_global_name(origin) or origin].append(buffer)
        pairs = (pair for sharing in holders.values() for pair in combinations(sharing, 2))
        overlapping = (pair for pair in pairs if not (_is_newer(*pair) or _is_newer(*pair[::-1])))
        return set(buffers).difference(*overlapping)

    def _origins_of(self, buffer: Value) -> set[Value]:
        return {buffer} if self._is_source(buffer) else self._origins.get(buffer, {buffer})

    def _is_source(self, buffer: Value) -> bool:
        if (op := producer(buffer)) is None:
            return bool(defining_block(buffer) == body(self.function))
        return op.name in traits.BUFFER_ALLOCATION or op.name == "memref.get_global"

    @cached_property
    def _origins(self) -> dict[Value, set[Value]]:
        """For each carry, and each result of a region, the buffers that it may be."""
        values = [*body(self.function).arguments]
        values += [result for op in walk(self.function) for result in op.results]
        origins: dict[Value, set[Value]] = {}
        for source in (value for value in values if is_buffer(value) and self._is_source(value)):
            for alias in aliases(source)[1:]:
                if base_of(alias) == alias:
                    origins.setdefault(alias, set()).add(source)
        return origins


def _global_name(buffer: Value) -> str | None:
    op = producer(buffer, "memref.get_global")
    return None if op is None else str(op.attributes["name"])


def _is_newer(buffer: Value, carry: Value) -> bool:
    """Whether `buffer` was allocated in the iteration that began with `carry`."""
    op = producer(buffer, "memref.alloc")
    if op is None or producer(carry) is not None:
        return False
    return within(defining_block(carry), op) is not None
