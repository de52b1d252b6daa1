"""The errors of traced code. Each names the line of the user's that is running."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

import numpy as np

from pullback.dialect.errors import Error, Place, Unsupported
from pullback.trace.state import state

_LIBRARIES = frozenset({"pullback", "numpy", "scipy", "pandas", "optree", "contextlib", "copy"})


def _is_users(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES


def users_frame() -> FrameType | None:
    """The innermost running frame that is not Pullback's, NumPy's or SciPy's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not _is_users(frame):
        frame = frame.f_back
    return frame


def place_of(frame: FrameType | None) -> Place | None:
    return None if frame is None else Place(frame.f_code.co_filename, frame.f_lineno, 0)


def user_place() -> Place | None:
    return place_of(users_frame())


@contextmanager
def blaming_the_caller() -> Iterator[None]:
    """Gives the user's line to an error that has none."""
    try:
        yield
    except Error as error:
        error.place = error.place or user_place()
        raise


class TraceError(Error):
    """Traced code did something that cannot be compiled."""

    def __init__(self, message: str, place: Place | None = None) -> None:
        super().__init__(message, place or user_place())


class BadType(TraceError, TypeError):
    """An argument or result has the wrong type, dtype or structure."""


class BadValue(TraceError, ValueError):
    """An argument has the wrong value or shape."""


class BadIndex(TraceError, IndexError):
    """An index is out of range or malformed."""


class BadAxis(BadValue, np.exceptions.AxisError):
    """An axis is out of range."""


class BadMatrix(BadValue, np.linalg.LinAlgError):
    """A matrix does not suit a function of `numpy.linalg`."""


class Overflow(TraceError, OverflowError):
    """A Python integer does not fit the dtype that it meets."""


class NoAttribute(TraceError, AttributeError):
    """Traced arrays lack this attribute."""


class NotTraceable(TraceError, Unsupported):
    """NumPy can do this, but Pullback cannot compile it."""


class NeedsValue(BadType):
    """Python needs the value of a traced array, and cannot have it."""

    def __init__(self, message: str, place: Place | None = None) -> None:
        super().__init__(message, place)
        state.last_refusal = message, self.place


class EscapedTracer(TraceError, RuntimeError):
    """A traced array was used after the function that made it had returned."""


class BadWrite(BadValue):
    """A write in place cannot have the effect that it has in NumPy."""


_COUNTERPARTS: dict[type[Exception], type[TraceError]] = {
    np.exceptions.AxisError: BadAxis,
    np.linalg.LinAlgError: BadMatrix,
    IndexError: BadIndex,
    OverflowError: Overflow,
    ValueError: BadValue,
    TypeError: BadType,
}


def located(error: Exception) -> Exception:
    """One of NumPy's errors as one of ours, which the same `except` clause catches."""
    if not isinstance(error, Error):
        for theirs, ours in _COUNTERPARTS.items():
            if isinstance(error, theirs):
                return ours(str(error))
    return error


def unmasked(error: Exception) -> Exception:
    """Our error, where NumPy swallowed it and raised its own on the same line.

    It does that for `np.zeros(n)`, and behind "setting an array element with a sequence".
    """
    message, place = state.last_refusal
    frames = traceback.walk_tb(error.__traceback__)
    places = [Place(frame.f_code.co_filename, n, 0) for frame, n in frames if _is_users(frame)]
    if isinstance(error, Error) or places[-1:] != [place]:
        return error
    return NeedsValue(message, place)
