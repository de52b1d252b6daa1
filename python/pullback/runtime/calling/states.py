"""The states that calls of compiled code run in. A call borrows one, with its memory."""

import contextlib
import ctypes
import os
import threading
from collections.abc import Callable, Generator
from ctypes import c_int64, c_void_p

from pullback.dialect import errors
from pullback.passes.cpu.abi.state import STATE_WORDS, Field, Status
from pullback.runtime import callbacks

_FAILURES: dict[int, type[errors.Error]] = {
    Status.ASSERTION: errors.CheckFailed,
    Status.INDEX: errors.BadIndex,
    Status.SHAPE: errors.BadValue,
    Status.DIVISION: errors.DivisionByZero,
    Status.OVERFLOW: errors.Overflow,
    Status.INT64: errors.NotInt64,
    Status.SLICE: errors.SliceOutOfBounds,
    Status.SIZE: errors.UnexpectedSize,
    Status.GUARD: errors.GuardFailed,
    Status.MEMORY: errors.OutOfMemory,
    Status.LINALG: errors.BadMatrix,
}

# How long a loop runs between two chances for signal handlers.
_ATTENTION_SECONDS = 0.2


class CallState(c_int64 * STATE_WORDS):  # type: ignore[misc]
    """The words that `Field` names, and the host's side of them."""

    def __init__(self) -> None:
        self.raised: BaseException | None = None
        server = self._serve()
        next(server)
        self._host = ctypes.CFUNCTYPE(None, c_void_p)(server.send)
        self[Field.HOST] = ctypes.cast(self._host, c_void_p).value
        self[Field.ATTENTION] = 1
        _all.append(self)

    def raise_if_failed(self) -> None:
        status, self[Field.STATUS] = self[Field.STATUS], Status.OK
        if status == Status.OK:
            return
        raised, self.raised, message = self.raised, None, self[Field.MESSAGE]
        try:
            if status == Status.HOST and raised is not None:
                raise raised
            raise _FAILURES[status].parse(ctypes.string_at(message).decode(errors="replace"))
        finally:
            del raised  # or its traceback, which holds this frame, would be a cycle

    def _serve(self) -> Generator[None, int | None, None]:
        """Answers compiled code. No exception may escape, since ctypes would only print it.

        A signal handler runs as soon as Python does, which in a function is before any `try`.
        A generator resumes inside one.
        """
        while True:
            try:
                while True:
                    if request := (yield):
                        callbacks.answer(request)
                    else:
                        self._attend_again_later()
            except GeneratorExit:
                raise
            except BaseException as error:
                self.raised = error
                self[Field.STATUS], self[Field.ATTENTION] = Status.HOST, 1

    def _attend_again_later(self) -> None:
        self[Field.ATTENTION] = 0
        timer = threading.Timer(_ATTENTION_SECONDS, self.__setitem__, (Field.ATTENTION, 1))
        timer.daemon = True
        with contextlib.suppress(RuntimeError):  # no thread starts while the interpreter exits
            timer.start()


_all: list[CallState] = []
# The last to finish is the next to run, as its memory is the warmest.
idle: list[CallState] = []


def borrow() -> CallState:
    try:
        return idle.pop()
    except IndexError:
        return CallState()


def release_idle(free_all: Callable[[], int]) -> None:
    """Frees the memory of idle states, with the function whose address `free_all` gives."""
    borrowed = [borrow() for _ in range(len(idle))]
    for state in borrowed:
        if state[Field.ARENA] or state[Field.BLOCKS]:
            ctypes.CFUNCTYPE(None, c_void_p)(free_all())(state)
    idle.extend(borrowed)


def _replace_lost_timers() -> None:
    for state in _all:
        state[Field.ATTENTION] = 1


os.register_at_fork(after_in_child=_replace_lost_timers)
# A daemon thread may still be running in a state when the interpreter frees its modules.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_all))
