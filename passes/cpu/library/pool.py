"""The thread pool.

`pullback_parallel(task, context, count)` runs `task(context, i)` for each `i < count`, and
returns when all are done. The caller claims tasks too, so a job ends even with no workers. The
pool serves one job at a time: a second caller, or a task that starts a job, runs its own.

After `pullback_use_openmp(GOMP_parallel)`, and until a call with null, OpenMP's threads are the
workers. They spin between a host's own jobs, and would otherwise take the cores from ours.
"""

import os
import re

from mlir import ir

from pullback.dialect.errors import Unsupported
from pullback.passes.builders.native.addresses import (
    Int,
    as_pointer,
    as_word,
    is_null,
    null,
    pointer,
    word,
)
from pullback.passes.builders.native.calls import call_c, call_pointer, function_address, libc
from pullback.passes.builders.native.memory import (
    Atomic,
    Pointer,
    Variable,
    c_string,
    global_words,
    on_stack,
)
from pullback.passes.builders.native.statements import as_long_as, loop, when
from pullback.passes.cpu.library.cores import (
    current_core,
    leave_core,
    spin_while,
    usable_cores,
)
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, constant, maximum, minimum
from pullback.passes.ir.functions import Symbols

PARALLEL = "pullback_parallel"
THREADS = "pullback_threads"
USE_OPENMP = "pullback_use_openmp"
THREADS_VARIABLE = "PULLBACK_NUM_THREADS"
MAX_THREADS = 1024

_YIELDS_BEFORE_SLEEP = 100
_LINE = 16  # words: a pair of cache lines, and room for any system's mutex or condition
_HALF = 32  # bits


def check_thread_setting() -> None:
    """The pool reads the variable itself, as exported code must, but it cannot complain."""
    text = os.environ.get(THREADS_VARIABLE, "").strip()
    if text and not (re.fullmatch("[0-9]{1,9}", text) and 1 <= int(text) <= MAX_THREADS):
        raise Unsupported(
            f"{THREADS_VARIABLE} must be a whole number from 1 to {MAX_THREADS}, got '{text}'"
        )


def run_tasks(task: ir.Operation, context: Pointer, count: Int) -> None:
    call_c(PARALLEL, None, function_address(task), context, count)


def announce_tasks(symbols: Symbols) -> None:
    """Declares the pool ahead of its first call, so that it can be compiled in the meantime."""
    if PARALLEL not in symbols:
        symbols.declare(PARALLEL, ir.FunctionType.get([pointer(), pointer(), word()], []))


def threads_for(tasks: Expr) -> Expr:
    """How many threads would share that many tasks. Asking the pool takes a system call."""
    threads = Variable(tasks)
    with when(tasks > 1):
        threads.value = minimum(tasks, call_c(THREADS, word()))
    return threads.value


def define_pool(symbols: Symbols) -> None:
    symbols.define(THREADS, [], lambda _: [_PoolState().threads()], private=False)
    worker = symbols.define("pullback_worker", [pointer()], lambda _: [_PoolState().work()])

    member = symbols.define("pullback_member", [pointer()], lambda given: _PoolState().join(*given))

    def parallel(arguments: list[Expr]) -> list[Expr]:
        _PoolState().run(worker, member, *arguments)
        return []

    def use_openmp(arguments: list[Expr]) -> list[Expr]:
        _PoolState().openmp.put(as_word(arguments[0]))
        return []

    symbols.define(PARALLEL, [pointer(), pointer(), word()], parallel, private=False)
    symbols.define(USE_OPENMP, [pointer()], use_openmp, private=False)


class _PoolState:
    def __init__(self) -> None:
        words = global_words("pullback_pool", 5 * _LINE)
        settings, job, progress, self.mutex, self.wakeup = (words.at(i * _LINE) for i in range(5))
        self.size = Atomic(settings)
        # These hold a process id, so a forked child sees a free pool, with no workers or size yet.
        self.holder, self.parent = Atomic(settings.at(1)), settings.at(2)
        self.sized_in = Atomic(settings.at(3))
        self.openmp, self.members = Atomic(settings.at(4)), Atomic(progress.at(2))
        # The unclaimed tasks, as the two ends of a range.
        self.unclaimed = Atomic(job)
        self.task, self.context = job.at(1).of(pointer()), job.at(2).of(pointer())
        self.callers_core = Atomic(job.at(3))
        self.unfinished, self.sleepers = Atomic(progress), Atomic(progress.at(1))

    def threads(self) -> Expr:
        process = libc("getpid").astype(word())
        with when(self.sized_in.get().ne(process)):
            self.size.put(minimum(maximum(_requested_threads(), 1), MAX_THREADS))
            self.sized_in.put(process)
        return self.size.get()

    def run(
        self, worker: ir.Operation, member: ir.Operation, task: Expr, context: Expr, count: Expr
    ) -> None:
        left = Variable(count)
        with when((count < 1 << _HALF - 1) & (threads_for(count) > 1)):
            process, holder = self.sized_in.get(), self.holder.get()
            with when(holder.ne(process)), when(self.holder.exchange(holder, process)):
                self._post(task, context, count)
                with when((openmp := self.openmp.get()).eq(0)) as otherwise:
                    with when(self.parent.get().ne(process)):
                        self.parent.put(0, process)
                        self._start(worker)
                    self._wake(count - 1)
                    self._claim_tasks(from_front=True)
                with otherwise():
                    self.members.put(1)
                    # Zero asks for the host's number of threads, and for no flags.
                    as_set = constant(0, types.integer(32))
                    team = function_address(member), as_pointer(_this_thread()), as_set, as_set
                    call_pointer(as_pointer(openmp), None, *team)
                spin_while(lambda: self.unfinished.get() > 0, 1 << 62)
                self.holder.put(0)
                left.value = 0
        for i in loop(0, left.value):
            call_pointer(task, None, context, i)

    def join(self, caller: Expr) -> list[Expr]:
        """What each thread of an OpenMP team does."""
        with when(as_word(caller).eq(_this_thread())) as otherwise:
            self._claim_tasks(from_front=True)
        with otherwise(), when(self.members.add(1) < self.size.get()):
            self._claim_tasks(from_front=False)
        return []

    def work(self) -> Expr:
        with as_long_as(lambda: constant(1, types.boolean())):
            spin_while(lambda: ~_has_tasks(self.unclaimed.get()), _YIELDS_BEFORE_SLEEP)
            with when(_has_tasks(self.unclaimed.get())) as otherwise:
                leave_core(self.callers_core.get(), self.size.get())
                self._claim_tasks(from_front=False)
            with otherwise():
                libc("pthread_mutex_lock", self.mutex)
                self.sleepers.add(1)
                with when(~_has_tasks(self.unclaimed.get())):
                    libc("pthread_cond_wait", self.wakeup, self.mutex)
                self.sleepers.add(-1)
                libc("pthread_mutex_unlock", self.mutex)
        return null()

    def _start(self, worker: ir.Operation) -> None:
        self.sleepers.put(0)
        libc("pthread_mutex_init", self.mutex, null())
        libc("pthread_cond_init", self.wakeup, null())
        thread = on_stack(1, word())
        for _ in loop(1, self.size.get()):
            with when(
                libc("pthread_create", thread, null(), function_address(worker), null()).eq(0)
            ):
                libc("pthread_detach", thread.get())

    def _post(self, task: Expr, context: Expr, count: Expr) -> None:
        self.task.put(0, task)
        self.context.put(0, context)
        self.callers_core.put(current_core())
        self.unfinished.put(count)
        self.unclaimed.put(count << _HALF)

    def _wake(self, most: Expr) -> None:
        sleepers = self.sleepers.get()
        with when(sleepers > 0):
            # Once the lock has been free, whoever counted itself is waiting or has seen the job.
            libc("pthread_mutex_lock", self.mutex)
            libc("pthread_mutex_unlock", self.mutex)
            for _ in loop(0, minimum(sleepers, most)):
                libc("pthread_cond_signal", self.wakeup)

    def _claim_tasks(self, *, from_front: bool) -> None:
        """The caller keeps to the first tasks, job after job, so its data stays in its cache."""
        seen = Variable(self.unclaimed.get())
        with as_long_as(lambda: _has_tasks(seen.value)):
            before = seen.value
            after = before + 1 if from_front else before - (1 << _HALF)
            with when(self.unclaimed.exchange(before, after)):
                # The job cannot end before this task does, so these still describe it.
                number = _front(before) if from_front else after >> _HALF
                call_pointer(self.task.get(), None, self.context.get(), number)
                self.unfinished.add(-1)
            seen.value = self.unclaimed.get()


def _this_thread() -> Expr:
    return Expr(call_c("pthread_self", word()))


def _front(unclaimed: Expr) -> Expr:
    return unclaimed & (1 << _HALF) - 1


def _has_tasks(unclaimed: Expr) -> Expr:
    return _front(unclaimed) < unclaimed >> _HALF


def _requested_threads() -> Expr:
    setting, count = call_c("getenv", pointer(), c_string(THREADS_VARIABLE)), Variable(0)
    with when(~is_null(setting)):
        count.value = call_c("atol", word(), setting)
    with when(count.value <= 0):
        count.value = usable_cores()
    return count.value
