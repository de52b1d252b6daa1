"""Runs a task in a forked child, whose death becomes an exception.

Fork only a process that we own, which runs no other thread: a command-line tool or the worker.
"""

import faulthandler
import os
import pickle
import re
import resource
import signal
import socket
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NoReturn, TypeVar

from pullback.compiler.limits import variable
from pullback.dialect.errors import Error

T = TypeVar("T")

# What LLVM and the C++ library print before they abort.
_LAST_WORDS = re.compile(
    rb"^.*(?:Assertion `(?P<assertion>.*)' failed|Assertion failed: |LLVM ERROR: (?P<fatal>.*)"
    rb"|UNREACHABLE executed|terminate called|stack smashing|free\(\): |malloc\(\): )(?s:.*)",
    re.MULTILINE,
)
_OUT_OF_MEMORY = f"ran out of memory; {variable('memory_bytes')} sets how much it may take"


class Crashed(Error, RuntimeError):
    """MLIR aborted, or ran past the limit on time or memory, in a process set aside for that."""

    activity = ""
    cause = ""


class InternalError(Error, RuntimeError):
    """A child raised an exception that is not an `Error`: a bug of ours or of a plugin."""

    trace = ""


class Child:
    """What a task can tell the process that waits for it."""

    def __init__(self, channel: IO[bytes]) -> None:
        self._channel = channel

    def report(self, event: object) -> None:
        """Delivers `event` at once, so that it survives a crash."""
        self._send("event", event)

    @contextmanager
    def doing(self, activity: str, seconds: float = 0) -> Iterator[None]:
        """Names what a crash from now on is blamed on, and bounds the block's CPU time."""
        self._send("activity", activity)
        signal.setitimer(signal.ITIMER_PROF, min(seconds, 1e9))
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)

    def _send(self, kind: str, payload: object) -> None:
        pickle.dump((kind, payload), self._channel, pickle.HIGHEST_PROTOCOL)
        self._channel.flush()


def run(
    task: Callable[[Child], T],
    *,
    memory: int | None = None,
    on_event: Callable[[Any], object] = lambda event: None,
    log: IO[bytes] | None = None,
) -> T:
    """Returns or raises what `task` does, in a child that may take `memory` more bytes.

    What the child writes to its standard error goes to `log`, but for an abort's message.
    """
    sys.stdout.flush()
    sys.stderr.flush()
    ours, theirs = socket.socketpair()
    with ours, theirs, tempfile.TemporaryFile() as stderr:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pid = os.fork()  # the only other threads are OpenBLAS's, which expects this
        if pid == 0:
            ours.close()
            _live(task, Child(theirs.makefile("wb")), stderr, memory)
        theirs.close()
        try:
            with ours.makefile("rb") as channel:
                last = _listen(channel, on_event)
        except BaseException:
            os.kill(pid, signal.SIGKILL)
            raise
        finally:
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        stderr.seek(0)
        written = stderr.read()
    last_words = None if "result" in last or "error" in last else _LAST_WORDS.search(written)
    if log is not None:
        log.write(written[: last_words.start()] if last_words else written)
        log.flush()
    if "result" in last:
        return last["result"]  # type: ignore[no-any-return]
    if isinstance(error := last.get("error"), Error):
        raise error
    cause = _OUT_OF_MEMORY if error else _cause(status, last_words)
    crash = Crashed(f"{last['activity']} {cause}")
    crash.activity, crash.cause = last["activity"], cause
    raise crash


def _listen(channel: IO[bytes], on_event: Callable[[Any], object]) -> dict[str, Any]:
    """The last message of each kind, once the child has answered or died."""
    last: dict[str, Any] = {"activity": "MLIR"}
    while "result" not in last and "error" not in last:
        try:
            kind, payload = pickle.load(channel)
        except (EOFError, pickle.UnpicklingError):
            break
        last[kind] = payload
        if kind == "event":
            on_event(payload)
    return last


def _live(
    task: Callable[[Child], object], child: Child, stderr: IO[bytes], memory: int | None
) -> NoReturn:
    try:
        os.dup2(stderr.fileno(), 2)
        faulthandler.disable()
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if memory is not None:
            _cap_memory(memory)
        answer: tuple[str, object]
        try:
            answer = "result", task(child)
        except Error as error:
            answer = "error", error
        except MemoryError:
            answer = "error", MemoryError()
        except Exception as bug:
            answer = "error", internal_error(bug)
        sys.stdout.flush()
        sys.stderr.flush()
        child._send(*answer)
    finally:
        os._exit(1)  # the status matters only if no answer was sent


def internal_error(bug: Exception) -> InternalError:
    frame = traceback.extract_tb(bug.__traceback__)[-1]
    error = InternalError(
        f"internal error at {frame.filename}:{frame.lineno}: {type(bug).__name__}: {bug}"
    )
    error.trace = "".join(traceback.format_exception(bug))
    return error


def _cap_memory(extra: int) -> None:
    with suppress(OSError):  # only Linux has this file, and only Linux enforces the limit
        pages = int(Path("/proc/self/statm").read_text().split()[5])
        cap = min(pages * resource.getpagesize() + extra, sys.maxsize)
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if soft == resource.RLIM_INFINITY or cap < soft:
            resource.setrlimit(resource.RLIMIT_DATA, (cap, hard))


def _cause(status: int, last_words: re.Match[bytes] | None) -> str:
    if status == -signal.SIGPROF:
        return f"ran past the time limit; set {variable('seconds')} to raise it"
    if status >= 0 and not last_words:
        return f"exited early, with status {status}"
    if not last_words:
        return f"crashed ({signal.strsignal(-status)})"
    if re.search(rb"out of memory|bad_alloc", last_words[0]):
        return _OUT_OF_MEMORY
    said = last_words["assertion"] or last_words["fatal"] or last_words[0]
    text = " ".join(said.decode(errors="replace").split())
    explanation = re.search(r'&& "(.*)"', text)
    return f"aborted ({explanation[1] if explanation else text[:200]})"
