"""A small process of our own, started on first use, that forks on the user's behalf.

The user's process may be huge and hold locks on other threads, so we fork it only for
the rules of a plugin, which no other process has.
"""

import atexit
import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import IO, Any, TypeVar

from pullback.compiler.isolation import fork
from pullback.compiler.isolation.fork import Crashed, internal_error
from pullback.dialect.errors import Error

T = TypeVar("T")

_START = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from pullback.compiler.isolation.worker import serve; serve(int(sys.argv[1]))"
)


class _Worker:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        descriptor = max(ours.fileno(), theirs.fileno(), 2) + 1
        # Its own process group keeps Ctrl-C away, and it must not hold the user's pipes open.
        actions: list[tuple[Any, ...]] = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), descriptor)]
        actions += [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_RDWR, 0) for stream in range(3)]
        with ours, theirs:
            ours.settimeout(None)  # whatever the user made the default
            theirs.settimeout(None)
            self.pid = os.posix_spawn(
                sys.executable,
                [sys.executable, "-c", _START, str(descriptor), *map(str, sys.path)],
                os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                file_actions=actions,
                setpgroup=0,  # `setsid` is missing from some builds of Python
                setsigdef=[signal.SIGCHLD],
                setsigmask=[],
            )
            self.socket = ours.dup()

    def ask(self, request: object) -> Any:
        self.socket.sendall(pickle.dumps(request, pickle.HIGHEST_PROTOCOL))
        with self.socket.makefile("rb") as channel:
            return pickle.load(channel)

    def stop(self) -> None:
        self.socket.close()
        with suppress(OSError):
            os.killpg(self.pid, signal.SIGKILL)
        with suppress(OSError):
            os.waitpid(self.pid, 0)


class _WorkerState:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.worker: _Worker | None = None
        self.may_fork = False


_state = _WorkerState()


def fork_this_process() -> None:
    """Declares that this process is ours and has one thread, which makes the worker needless."""
    _state.may_fork = True


def call(function: Callable[..., T], *arguments: object) -> T:
    """Calls a module's `function` in a process that it may fork."""
    if _state.may_fork:
        return function(*arguments)
    with _state.lock:
        for _ in range(2):  # something may have killed the worker since the last call
            try:
                _state.worker = _state.worker or _Worker()
                answer = _state.worker.ask((function, arguments))
                break
            except (OSError, EOFError, pickle.UnpicklingError) as failure:
                _stop()
                reason = repr(failure)
            except BaseException:
                _stop()
                raise
        else:
            raise Crashed(f"cannot keep a worker process of '{sys.executable}' running: {reason}")
    if isinstance(answer, Error):
        raise answer
    return answer  # type: ignore[no-any-return]


def call_in_child(activity: str, work: Callable[[], T], *, needs_this_process: bool = False) -> T:
    """Does `work`, which must pickle, in a child of the worker. A crash is blamed on `activity`."""
    task = partial(_in_child, activity, dict(os.environ), work)
    return task() if needs_this_process else call(task)


def _in_child(activity: str, environment: dict[str, str], work: Callable[[], T]) -> T:
    def task(child: fork.Child) -> T:
        os.environ.clear()  # the worker has it as it was when it started
        os.environ.update(environment)
        with child.doing(activity):
            return work()

    return fork.run(task)


def serve(descriptor: int) -> None:
    """The worker's life: it answers until the other end closes."""
    with socket.socket(fileno=descriptor).makefile("rwb") as channel, suppress(EOFError):
        while True:
            _answer(channel)  # type: ignore[arg-type]


def _answer(channel: IO[bytes]) -> None:
    function, arguments = pickle.load(channel)
    try:
        answer = function(*arguments)
    except Error as error:
        answer = error
    except Exception as bug:
        answer = internal_error(bug)
    pickle.dump(answer, channel, pickle.HIGHEST_PROTOCOL)
    channel.flush()


@atexit.register
def _stop() -> None:
    worker, _state.worker = _state.worker, None
    if worker is not None:
        worker.stop()


def _forget_after_fork() -> None:
    if _state.worker is not None:
        os.close(_state.worker.socket.detach())
    _state.lock, _state.worker = threading.Lock(), None


os.register_at_fork(after_in_child=_forget_after_fork)
