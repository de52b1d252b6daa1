"""The threads that are inside one of our contexts. Two things in the bindings depend on them."""

import atexit
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mlir._mlir_libs import _mlir

_SECONDS_AT_EXIT = 30

_globals: Any = _mlir.globals
_depths: Counter[int] = Counter()
_hidden_packages: list[str] = []
_daemons_may_enter = threading.Event()
_daemons_may_enter.set()


@contextmanager
def visit() -> Iterator[None]:
    """Meanwhile the bindings import no dialect's Python classes when they meet one of its ops.

    We use none, and they take longer to import than a small function to compile. The setting is
    the whole process's, so it is restored when the last thread leaves.
    """
    me = threading.get_ident()
    if me not in _depths and threading.current_thread().daemon:
        _daemons_may_enter.wait()
    _depths[me] += 1
    try:
        _hidden_packages.extend(_globals.dialect_search_modules)
        _globals.dialect_search_modules = []
        yield
    finally:
        _depths[me] -= 1
        if not _depths[me]:
            del _depths[me]
        if not _depths and _hidden_packages:
            _globals.dialect_search_modules = list(dict.fromkeys(_hidden_packages))
            _hidden_packages.clear()


def dies_by_signal() -> bool:
    """Whether the exit is for Ctrl-C. Python then ends by the signal, and runs no destructor."""
    return isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)


@atexit.register
def _let_daemons_leave() -> None:
    """The bindings abort the process if the exiting interpreter ends a thread inside them."""
    _daemons_may_enter.clear()
    if dies_by_signal():
        return
    deadline = time.monotonic() + _SECONDS_AT_EXIT
    while _depths.keys() - {threading.get_ident()} and time.monotonic() < deadline:
        time.sleep(0.01)


def _forget_other_threads() -> None:
    for thread in _depths.keys() - {threading.get_ident()}:
        del _depths[thread]


os.register_at_fork(after_in_child=_forget_other_threads)
