"""Making the errors that pass through traced code ours, with the user's line."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pullback.dialect.errors import (
    BadAxis,
    BadIndex,
    BadMatrix,
    BadType,
    BadValue,
    Error,
    NeedsValue,
    Overflow,
    Place,
    raised_at,
    user_place,
)


class _Refusal(threading.local):
    """The latest `needs_value` of this thread."""

    message = ""
    place: Place | None = None


last_refusal = _Refusal()


def needs_value(message: str) -> NeedsValue:
    """The error of a conversion that NumPy may have asked for, noted for `unmasked`."""
    error = NeedsValue(message)
    last_refusal.message, last_refusal.place = message, error.place
    return error


@contextmanager
def blaming_the_caller() -> Iterator[None]:
    """Gives the user's line to an error that has none."""
    try:
        yield
    except Error as error:
        error.place = error.place or user_place()
        raise


_COUNTERPARTS: dict[type[Exception], type[Error]] = {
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
    message, place = last_refusal.message, last_refusal.place
    if isinstance(error, Error) or place is None or raised_at(error) != place:
        return error
    return NeedsValue(message, place)
