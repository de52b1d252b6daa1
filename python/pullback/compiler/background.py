"""Work on other threads while a compile goes on. LLVM does not hold the GIL."""

import os
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


def cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


class Job(Generic[T]):
    """Starts a task at once. Unlike a pool's threads, this one is gone when a fork comes."""

    def __init__(self, task: Callable[[], T]) -> None:
        self._outcome: tuple[T] | BaseException
        self._thread = threading.Thread(target=self._run, args=[task], daemon=False)
        try:
            self._thread.start()
        except RuntimeError:  # no thread starts while the interpreter exits
            self._run(task)

    def _run(self, task: Callable[[], T]) -> None:
        try:
            self._outcome = (task(),)
        except BaseException as error:
            self._outcome = error

    def result(self) -> T:
        if self._thread.is_alive():
            self._thread.join()
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome[0]
