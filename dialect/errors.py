"""The errors that Pullback raises. They hold plain data, so they outlive the IR they describe."""

import re
import sys
import traceback
from types import FrameType
from typing import NamedTuple, Self

import numpy as np
from mlir import ir

_LIBRARIES = frozenset(
    {"pullback", "numpy", "scipy", "pandas", "optree", "torch", "contextlib", "copy", "threading"}
)


class Place(NamedTuple):
    """A position in a source file."""

    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" + (f":{self.column}" if self.column else "")

    @classmethod
    def of(cls, location: ir.Location) -> "Place | None":
        """The innermost file position that `location` holds."""
        if location.is_a_file():
            return cls(location.filename, location.start_line, location.start_col)
        if location.is_a_name():
            return cls.of(location.child_loc)
        if location.is_a_callsite():
            return cls.of(location.callee) or cls.of(location.caller)
        if location.is_a_fused():
            return next(filter(None, map(cls.of, location.locations)), None)
        return None


def is_users(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES


def users_frame() -> FrameType | None:
    """The innermost running frame that is not a library's. Our own tools have no such caller."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_users(frame):
        frame = None if frame.f_globals.get("__package__") == "pullback.cli" else frame.f_back
    return frame


def place_of(frame: FrameType | None) -> Place | None:
    return None if frame is None else Place(frame.f_code.co_filename, frame.f_lineno, 0)


def user_place() -> Place | None:
    return place_of(users_frame())


def raised_at(error: BaseException) -> Place | None:
    """The innermost line of the user's that an exception has passed through."""
    lines = [(frame, n) for frame, n in traceback.walk_tb(error.__traceback__) if is_users(frame)]
    return Place(lines[-1][0].f_code.co_filename, lines[-1][1], 0) if lines else None


class Error(Exception):
    """The base of every error that Pullback raises."""

    def __init__(self, message: str, place: Place | None = None) -> None:
        super().__init__(message, place)
        self.message = message
        self.place = place

    def __str__(self) -> str:
        return f"{self.place}: {self.message}" if self.place else self.message

    @classmethod
    def parse(cls, text: str) -> Self:
        # The inverse of `str`, for the messages that compiled code holds.
        if found := re.fullmatch(r"(.+?):(\d+)(?::(\d+))?: (.*)", text, re.DOTALL):
            return cls(found[4], Place(found[1], int(found[2]), int(found[3] or 0)))
        return cls(text)

    @classmethod
    def at(cls, op: ir.Operation, message: str) -> Self:
        return cls(message, Place.of(op.location))


class InvalidIR(Error, ValueError):
    """The IR, or what a pass was asked to do with it, is malformed."""


class Unsupported(Error, NotImplementedError):
    """The program is well formed, but Pullback cannot transform or run it."""


class UsageError(Error):
    """A call went wrong, while it was traced or while it ran. By default the caller is blamed."""

    def __init__(self, message: str, place: Place | None = None) -> None:
        super().__init__(message, place or user_place())


class BadType(UsageError, TypeError):
    """An argument or result is missing, or has the wrong type, dtype or structure."""


class BadValue(UsageError, ValueError):
    """An argument has the wrong value, or sizes disagree."""


class BadIndex(UsageError, IndexError):
    """An index is out of bounds or malformed."""


class BadAxis(BadValue, np.exceptions.AxisError):
    """An axis is out of range."""


class BadMatrix(BadValue, np.linalg.LinAlgError):
    """A matrix has the wrong shape, or no factorization of the kind asked for."""


class BadWrite(BadValue):
    """A write in place cannot have the effect that it has in NumPy."""


class CheckFailed(BadValue):
    """A `cf.assert` failed."""


class UnknownFunction(UsageError, KeyError):
    """A module has no function of that name."""


class DivisionByZero(UsageError, ZeroDivisionError):
    """An integer was divided by zero."""


class Overflow(UsageError, OverflowError):
    """A number does not fit the dtype that it meets."""


class OutOfMemory(UsageError, MemoryError):
    """A tensor could not be allocated."""


class NoAttribute(UsageError, AttributeError):
    """Traced arrays lack this attribute."""


class NotTraceable(UsageError, Unsupported):
    """NumPy can do this, but Pullback cannot compile it."""


class NeedsValue(BadType):
    """Python needs the value of a traced array, and cannot have it."""


class EscapedTracer(UsageError, RuntimeError):
    """A traced array was used after the function that made it had returned."""


class GuardFailed(UsageError):
    """The values of a call break an assumption of its compiled code. Python would carry on."""


class NotInt64(GuardFailed, Overflow):
    """Arithmetic on Python integers has a result that `int64` cannot hold."""


class UnexpectedSize(GuardFailed, BadValue):
    """An array has another size than the code was compiled for."""


class SliceOutOfBounds(GuardFailed, BadIndex):
    """A slice that was compiled with its full length reaches beyond its axis."""
