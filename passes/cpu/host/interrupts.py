"""Letting Ctrl-C stop a long loop.

Such a loop reads one word of the state now and then. The host sets that word a few times a
second, and is then called back to run its signal handlers.
"""

import math

from mlir import ir

from pullback.dialect import traits
from pullback.passes.builders.native.addresses import as_pointer, load, pointer, word
from pullback.passes.builders.native.calls import call_c, call_pointer
from pullback.passes.builders.native.statements import unlikely
from pullback.passes.cpu.abi.state import Field, current_state
from pullback.passes.cpu.abi.symbols import entries
from pullback.passes.cpu.host.unwind import unwind_if_failed
from pullback.passes.cpu.kernels import WORK
from pullback.passes.declaration import Pass
from pullback.passes.ir import types
from pullback.passes.ir.control import Loop, Values, branch, while_loop
from pullback.passes.ir.expr import Expr, compare, select
from pullback.passes.ir.functions import Symbols, advise, is_declaration
from pullback.passes.ir.walk import (
    after,
    at_start,
    attribute,
    blocks,
    body,
    constant_value,
    ops,
    users,
)

# Work is counted in ops. A loop that may do more than LONG looks up about every STRETCH.
LONG, STRETCH = 2**27, 2**20
_SLOW_OP, _LIGHT_BODY = 16, 96
_ATTEND = "pullback.attend"


class Interrupts(Pass, flag="ad-interrupts"):
    """Makes each loop that may run for long check whether the host wants it to stop."""

    def run(self, module: ir.Operation) -> None:
        symbols = Symbols(module)
        meter = _Meter(symbols)
        for function in entries(module):
            meter.work(function)
        for function in entries(module) if _ATTEND in symbols else []:
            with at_start(body(function)):
                Field.THREAD.set(current_state(symbols), _this_thread(symbols))


class _Meter:
    """Bounds the work of ops, and adds the checks as it goes."""

    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        self.functions: dict[str, float] = {}

    def work(self, op: ir.Operation) -> float:
        name = op.name
        if name == "func.call":
            return self._call(attribute(op, "callee").value)
        if not len(op.regions):
            return _SLOW_OP if name in traits.ELEMENTARY else 1
        if (stated := attribute(op, WORK)) is not None and stated.value <= LONG:
            return int(stated.value)
        each = sum(self.work(inner) for block in blocks(op) for inner in ops(block))
        if name not in traits.LOOP and name not in traits.PARALLEL_LOOP:
            return each
        total = each * trips if (trips := _trips(op)) else 0
        if total > LONG and not (each <= _LIGHT_BODY and _walks_memory(op)):
            if each < STRETCH and _has_regular_steps(op):
                self._split(Loop(op), int(STRETCH // each) + 1)
            else:
                with at_start(body(op)):
                    self._poll()
        return total

    def _call(self, name: str) -> float:
        if name not in self.functions:
            callee = self.symbols[name]
            self.functions[name] = math.inf if is_declaration(callee) else self.work(callee)
        return self.functions[name]

    def _split(self, loop: Loop, trips: int) -> None:
        """Runs a loop in stretches, to keep the check out of a body that may be vectorized."""
        stop, uses = loop.stop, [list(result.uses) for result in loop.results]

        def stretch(carried: list[Expr]) -> Values:
            start, *carries = carried
            self._poll()
            span = loop.stride * trips
            end = select(compare("ugt", stop - start, span), start + span, stop)
            for position, operand in enumerate([start, end, loop.stride, *carries]):
                loop.op.operands[position] = operand
            ir.InsertionPoint.current.block.append(loop.op)
            return [end, *loop.results]

        with after(loop.op):
            _, *results = while_loop([loop.start, *loop.inits], lambda c: (c[0] < stop, c), stretch)
        for result, earlier in zip(results, uses, strict=True):
            for use in earlier:
                use.owner.operands[use.operand_number] = result

    def _poll(self) -> None:
        def attend() -> Values:
            call_c(_ATTEND, None, state, symbols=self.symbols)
            unwind_if_failed(self.symbols)
            return []

        if _ATTEND not in self.symbols:
            function = self.symbols.define(_ATTEND, [pointer()], self._call_host)
            advise(function, "noinline")
        state = current_state(self.symbols)
        is_wanted = load(Field.ATTENTION.address(state), volatile_=ir.UnitAttr.get()).ne(0)
        branch(unlikely(is_wanted), attend)

    def _call_host(self, arguments: list[Expr]) -> Values:
        """Only the thread that made the call may run signal handlers, not the pool's."""
        (state,) = arguments

        def call() -> Values:
            call_pointer(Field.HOST.get(state, pointer()), None, as_pointer(0))
            return []

        is_caller = Field.THREAD.get(state).eq(_this_thread(self.symbols))
        return branch(is_caller & Field.STATUS.get(state).eq(0), call)


def _this_thread(symbols: Symbols) -> Expr:
    return Expr(call_c("pthread_self", word(), symbols=symbols))


def _trips(op: ir.Operation) -> float:
    """At most how many times a loop's body runs."""
    if op.name == "scf.forall":
        limits = list(attribute(op, "staticUpperBound"))
        return math.inf if len(op.operands) else math.prod(limits)
    if op.name != "scf.for" or attribute(op, "unsignedCmp") is not None:
        return math.inf
    count = Loop(op).static_trip_count()
    return math.inf if count is None else count


def _has_regular_steps(op: ir.Operation) -> bool:
    """Whether a stretch of a loop's steps is sure to fit the type of its counter."""
    if op.name != "scf.for" or attribute(op, "unsignedCmp") is not None:
        return False
    stride = op.operands[2]
    return 0 < (constant_value(stride) or 0) < 2**10 and types.width(stride.type) >= 32


def _walks_memory(op: ir.Operation) -> bool:
    """Whether each iteration touches another element, so that memory bounds their number."""
    if op.name != "scf.for":
        return False
    block = body(op)
    near = (user.name for user in users(block.arguments[0]) if user.block == block)
    return any(name in traits.LOAD or name in traits.STORE for name in near)
