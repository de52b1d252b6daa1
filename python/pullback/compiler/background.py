"""Compiling on other threads. LLVM and MLIR's own passes do not hold the GIL."""

import atexit
import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

from pullback.dialect.visitors import dies_by_signal

T = TypeVar("T")
_POLL_SECONDS = 0.1  # a signal that another thread takes does not wake the main one
_PATIENCE_SECONDS = 3.0
_running: set[threading.Event] = set()
os.register_at_fork(after_in_child=_running.clear)


def cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


class Job(Generic[T]):
    """Starts a task at once. Unlike a pool's threads, this one is gone when a fork comes."""

    def __init__(self, task: Callable[[], T]) -> None:
        self._outcome: tuple[T] | BaseException
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run, args=[task], daemon=True)
        try:
            self._thread.start()
        except RuntimeError:  # no thread starts while the interpreter exits
            self._run(task)

    def _run(self, task: Callable[[], T]) -> None:
        with suppress(_Abandoned):
            try:
                _running.add(self._done)
                self._outcome = (task(),)
            except BaseException as error:
                self._outcome = error
            finally:
                self._done.set()
                _running.discard(self._done)

    def result(self) -> T:
        while not self._done.wait(_POLL_SECONDS):
            pass
        if self._thread.is_alive():
            self._thread.join()
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome[0]

    def abandon(self) -> None:
        """Ends the task as soon as it is back from any native code."""
        if not self._done.is_set():
            thread = ctypes.c_ulong(self._thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(_Abandoned))


class _Abandoned(BaseException):
    """Nobody waits for this thread any more."""


def interruptibly(task: Callable[[], T]) -> T:
    """`task()`, which must share no IR with its caller, so that Ctrl-C need not wait for it.

    Python handles signals only on the main thread, and only between native calls.
    """
    is_watched = sys.getprofile() is not None  # a profiler sees only its own thread
    if is_watched or threading.current_thread() is not threading.main_thread():
        return task()
    job = Job(task)
    try:
        return job.result()
    finally:
        job.abandon()


@contextmanager
def showing_progress(activity: str) -> Iterator[None]:
    """On a terminal, counts the seconds of a long wait on one line, and clears that afterwards."""
    stream, start, done = sys.stderr, time.monotonic(), threading.Event()
    if not (stream and stream.isatty()):
        yield
        return

    def count() -> None:
        if not done.wait(_PATIENCE_SECONDS):
            while not done.is_set():
                seconds = time.monotonic() - start
                print(f"\rpullback: {activity}, {seconds:.0f} s", end="", file=stream, flush=True)
                done.wait(1)
            print("\r\x1b[K", end="", file=stream, flush=True)

    counter = threading.Thread(target=count, daemon=True)
    counter.start()
    try:
        yield
    finally:
        done.set()
        counter.join()


@atexit.register
def _wait_for_native_code() -> None:
    """LLVM's destructors would run under it."""
    if not dies_by_signal():
        for done in list(_running):
            done.wait()
