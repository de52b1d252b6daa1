"""Moving each loop nest into a function of its own.

LLVM is faster on many small functions than on one large one, equal nests need compiling only
once, and a parameter can promise what a slice of the arena cannot: that nothing else overlaps it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.traits import Trait
from pullback.dialect.value import Value
from pullback.passes.analysis.aliases import (
    aliases,
    base_of,
    is_buffer,
)
from pullback.passes.cpu.abi.symbols import entries
from pullback.passes.cpu.memory.lifetimes import Order, lifetimes, static_bytes, within
from pullback.passes.cpu.memory.plan import FRAME_BYTES, fits_on_stack
from pullback.passes.declaration import Pass
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Values
from pullback.passes.ir.expr import Expr
from pullback.passes.ir.functions import Symbols, advise, as_callee, call
from pullback.passes.ir.upstream import run_upstream
from pullback.passes.ir.walk import (
    ancestors,
    before,
    blocks,
    body,
    captures,
    defining_block,
    ops,
    producer,
    replace,
    walk,
)

KERNEL_PREFIX = "pullback.kernel."
_REBUILT_INSIDE = Trait(traits.VIEW, "arith.constant ub.poison")


class Outline(Pass, flag="ad-outline"):
    """Turns each loop nest into a call of a kernel, whose disjoint buffers are `noalias`."""

    def run(self, module: ir.Operation) -> None:
        symbols = Symbols(module)
        outliner = _Outliner(symbols)
        for function in entries(module):
            outliner.outline_all(function)


class MergeKernels(Pass, flag="ad-merge-kernels"):
    """Keeps one of each set of equal functions."""

    def run(self, module: ir.Operation) -> None:
        run_upstream(module, "duplicate-function-elimination")


class _Outliner:
    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        self.count = 0

    def outline_all(self, function: ir.Operation) -> None:
        storage = _Storage(function)
        for op, is_repeated in list(_nests(function, _drivers(function))):
            self._outline(op, storage, may_inline=is_repeated)

    def _outline(self, op: ir.Operation, storage: "_Storage", *, may_inline: bool) -> None:
        inputs, rebuilt = _inputs(op)

        def build(parameters: list[Expr]) -> Values:
            mapping = Mapping().bind(inputs, parameters)
            mapping.clone_all(rebuilt)
            return list(mapping.clone(op).results)

        with before(op):
            self.count += 1
            name = f"{KERNEL_PREFIX}{self.count}"
            kernel = self.symbols.define(name, [value.type for value in inputs], build)
            results = call(as_callee(kernel), inputs)
        replace(op, results)
        buffers = [value for value in inputs if is_buffer(value)]
        alone = storage.alone(buffers)
        noalias = ir.DictAttr.get({"llvm.noalias": ir.UnitAttr.get()})
        kernel.attributes["arg_attrs"] = ir.ArrayAttr.get(
            [noalias if x in alone else ir.DictAttr.get() for x in inputs]
        )
        if all(_is_just_an_address(buffer.type) for buffer in buffers):
            kernel.attributes["llvm.bareptr"] = ir.UnitAttr.get()
        if not may_inline:
            advise(kernel, "noinline")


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


def _inputs(op: ir.Operation) -> tuple[list[Value], list[ir.Operation]]:
    """What a kernel must be given, and the views and constants that it can build from that."""
    inputs: dict[Value, None] = {}
    rebuilt: dict[ir.Operation, None] = {}

    def need(value: Value) -> None:
        source = producer(value)
        if source is None or source.name not in _REBUILT_INSIDE:
            inputs[value] = None
        elif source not in rebuilt:
            for operand in source.operands:
                need(operand)
            rebuilt[source] = None

    for value in captures([op]):
        need(value)
    return list(inputs), list(rebuilt)


def _is_just_an_address(type: ir.Type) -> bool:
    if not isinstance(type, ir.MemRefType) or not type.has_static_shape:
        return False
    return bool(type == ir.MemRefType.get(type.shape, type.element_type))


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
