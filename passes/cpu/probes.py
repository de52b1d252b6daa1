"""Making a function measure itself: the time of each kernel, and what its forward pass saves."""

import time
from collections.abc import Iterator
from enum import auto
from typing import NamedTuple

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.errors import Place
from pullback.dialect.value import Value
from pullback.passes.analysis.shapes import product
from pullback.passes.builders.buffers import buffer_sizes
from pullback.passes.builders.native.addresses import advance, as_pointer, as_word, word
from pullback.passes.builders.native.calls import call_c
from pullback.passes.builders.native.memory import Word, on_stack
from pullback.passes.cpu.abi.symbols import entries
from pullback.passes.cpu.kernels import KERNEL_PREFIX
from pullback.passes.cpu.memory.lifetimes import Order, element_bytes, needing
from pullback.passes.ir import types
from pullback.passes.ir.backward import is_backward
from pullback.passes.ir.expr import Expr, constant, maximum
from pullback.passes.ir.functions import Symbols
from pullback.passes.ir.walk import after, attribute, before, blocks, body, ops, within

_CLOCK = "pullback.clock"


class Counter(Word):
    """What one probe records."""

    AMOUNT = 0  # a kernel's nanoseconds, or a buffer's bytes
    RUNS = auto()
    END = auto()


class Probe(NamedTuple):
    """`what` is the kind of a kernel, or the type of a buffer."""

    op: ir.Operation
    what: str
    place: Place | None
    is_backward: bool = False


class Probes:
    """The kernels and the saved buffers of a module whose kernels have been outlined."""

    def __init__(self, module: ir.Operation) -> None:
        self._symbols = Symbols(module)
        (function,) = entries(module)
        self.kernels = [
            Probe(op, kind, Place.of(op.location), is_backward(top.location))
            for top in ops(body(function))
            for op, kind in _kernels(top)
        ]
        self.saved = list(_saved(function))

    def insert(self, address: int) -> None:
        """Has the code fill in the counters at `address`: those of kernels, then of buffers."""
        self._symbols.define(_CLOCK, [], lambda _: [self._read_clock()])
        for number, probe in enumerate([*self.kernels, *self.saved]):
            with before(probe.op):
                counter = advance(as_pointer(address), number * Counter.END)
                if number < len(self.kernels):
                    self._time(probe.op, counter)
                else:
                    _weigh(probe.op, counter)

    def _time(self, kernel: ir.Operation, counter: Expr) -> None:
        start = self._now()
        with after(kernel):
            Counter.AMOUNT.set(counter, Counter.AMOUNT.get(counter) + (self._now() - start))
            Counter.RUNS.set(counter, Counter.RUNS.get(counter) + 1)

    def _now(self) -> Expr:
        return Expr(call_c(_CLOCK, word(), symbols=self._symbols))

    def _read_clock(self) -> Value:
        clock, timespec = constant(time.CLOCK_MONOTONIC, types.integer(32)), on_stack(2, word())
        call_c("clock_gettime", clock.type, clock, timespec, symbols=self._symbols)
        return timespec.get(0) * 10**9 + timespec.get(1)


def _weigh(allocation: ir.Operation, counter: Expr) -> None:
    buffer = allocation.result
    with after(allocation):
        size = as_word(product([element_bytes(buffer.type), *buffer_sizes(buffer)]))
        Counter.AMOUNT.set(counter, maximum(Counter.AMOUNT.get(counter), size))


def _kernels(op: ir.Operation) -> Iterator[tuple[ir.Operation, str]]:
    if op.name in traits.PARALLEL_LOOP:
        yield op, "parallel loops"
    elif op.name == "func.call":
        callee = attribute(op, "callee").value
        if callee.startswith(KERNEL_PREFIX):
            yield op, "loops"
        elif len(op.operands) and all(isinstance(x.type, ir.MemRefType) for x in op.operands):
            yield op, callee.removeprefix("pullback.call_").rstrip("0123456789_")
    else:
        for inner in (inner for block in blocks(op) for inner in ops(block)):
            yield from _kernels(inner)


def _saved(function: ir.Operation) -> Iterator[Probe]:
    """The buffers that the forward pass is the first to need, and the backward pass needs too."""
    order, block = Order(function), body(function)
    for op in order.ops:
        if op.name != "memref.alloc":
            continue
        lifted = filter(None, (within(block, user) for user in needing(op.result)))
        steps = [step.location for step in sorted(lifted, key=order.start.__getitem__)]
        if any(map(is_backward, steps)) and not is_backward(steps[0]):
            type = str(op.result.type).replace("memref", "tensor")
            yield Probe(op, type, Place.of(steps[0]))
