"""What the thread pool asks of the processor and the operating system."""

import sys
from collections.abc import Callable

from mlir import ir

from pullback.passes.builders.native.addresses import as_word, word
from pullback.passes.builders.native.calls import call_c, libc
from pullback.passes.builders.native.memory import Pointer, Variable, on_stack
from pullback.passes.builders.native.statements import as_long_as, loop, when
from pullback.passes.cpu.library.cgroups import within_quota
from pullback.passes.cpu.target import target
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, apply, constant, create

_PAUSES_PER_YIELD = 512  # about 10 microseconds
_MASK_WORDS = 128  # a bit for each core
_DARWIN_PROCESSORS_ONLINE = 58


def spin_while(condition: Callable[[], Expr], yields: int) -> None:
    """Waits without sleeping, but lets any other thread that wants this core have it."""
    spins = Variable(0)
    with as_long_as(lambda: condition() & (spins.value / _PAUSES_PER_YIELD < yields)):
        spins.value += 1
        with when((spins.value % _PAUSES_PER_YIELD).eq(0)) as otherwise:
            libc("sched_yield")
        with otherwise():
            _pause()


def usable_cores() -> Expr:
    if sys.platform == "darwin":
        name = constant(_DARWIN_PROCESSORS_ONLINE, types.integer(32))
        return Expr(call_c("sysconf", word(), name))
    return within_quota(_read_mask(on_stack(_MASK_WORDS, word())))


def current_core() -> Expr:
    """Negative where the system does not say."""
    return as_word(-1) if sys.platform == "darwin" else libc("sched_getcpu").astype(word())


def leave_core(core: Expr, threads: Expr) -> None:
    """Moves this thread off `core`, if it is there and each of `threads` can have its own.

    Linux often wakes a thread on its waker's core, and may leave both there for many jobs.
    """
    if sys.platform == "darwin":
        return
    mask = on_stack(_MASK_WORDS, word())
    with when(current_core().eq(core) & (core >= 0)), when(_read_mask(mask) >= threads):
        place = mask.at(core / 64)
        allowed = place.get()
        for bits in (allowed & ~(1 << core % 64), allowed):
            place.put(0, bits)
            _affinity("set", mask)


def _read_mask(mask: Pointer) -> Expr:
    """Fills in the cores that this thread may use, and counts them."""
    count = Variable(0)
    with when(_affinity("get", mask).eq(0)):
        for i in loop(0, _MASK_WORDS):
            count.value += apply("math.ctpop", mask.get(i))
    return count.value


def _affinity(verb: str, mask: Pointer) -> Expr:
    this_thread = constant(0, types.integer(32))
    return libc(f"sched_{verb}affinity", this_thread, 8 * _MASK_WORDS, mask)


def _pause() -> None:
    instruction = "isb" if target().is_arm else "pause"
    create(
        "llvm.inline_asm",
        asm_string=ir.StringAttr.get(instruction),
        constraints=ir.StringAttr.get(""),
        has_side_effects=ir.UnitAttr.get(),
    )
