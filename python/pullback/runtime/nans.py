"""Where NaNs came from. Code from `--ad-tag-nans` reports each new one, and gets its number."""

import ctypes
import struct
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from pullback.dialect.errors import UsageError

# The number stands in the bits of a payload that float32 has too.
_QUIET_NAN, _SHIFT, _NUMBERS = 0x7FF8 << 48, 29, 2**22
_KEPT_PER_SITE = 10_000  # later ones share the operands of the last


class FoundNaN(UsageError, FloatingPointError):
    """A result has a NaN, inside `debug_nans`."""


class _Watch(threading.local):
    depth = 0  # of `debug_nans` blocks

    def __init__(self) -> None:
        self.origins: list[tuple[bytes, Sequence[float]]] = []
        self.numbers: dict[bytes, list[int]] = {}  # by site


watch = _Watch()


@contextmanager
def watching() -> Iterator[None]:
    watch.depth += 1
    try:
        yield
    finally:
        watch.depth -= 1
        if not watch.depth:
            watch.origins, watch.numbers = [], {}


def _number_for(site: bytes, *operands: float) -> Any:
    numbers = watch.numbers.setdefault(site, [])
    if not numbers or (len(numbers) < _KEPT_PER_SITE and len(watch.origins) < _NUMBERS // 2):
        watch.origins.append((site, operands))
        numbers.append(len(watch.origins))
    return struct.unpack("d", struct.pack("Q", _QUIET_NAN | numbers[-1] << _SHIFT))[0]


new_nan = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_char_p, *[ctypes.c_double] * 3)(_number_for)


def _nans(value: Any) -> Any:
    array = np.asarray(value)
    parts = (array.real, array.imag) if array.dtype.kind == "c" else (array,)
    with np.errstate(invalid="ignore"):
        return np.concatenate([x[x != x].astype(np.float64) for x in parts])


def any_nan(values: Iterable[Any]) -> bool:
    return any(_nans(value).size for value in values)


def raise_for_nans(results: Iterable[Any], arguments: Iterable[Any]) -> None:
    """Blames the earliest NaN among the results of tagged code."""
    bits = np.concatenate([np.empty(0), *map(_nans, results)]).view(np.uint64)
    if not bits.size:
        return
    number = int(np.min(bits >> np.uint64(_SHIFT) & np.uint64(_NUMBERS - 1)))
    if not 0 < number <= len(watch.origins):
        if any_nan(arguments):
            raise FoundNaN("a NaN in an argument, or in a captured array, reaches the result")
        raise FoundNaN("the result has a NaN from a constant, a library or 16-bit arithmetic")
    site, operands = watch.origins[number - 1]
    half, name, count, place = site.decode(errors="replace").split("\n", 3)
    if name:
        cause = f"{name.partition('.')[2]}({', '.join(map(repr, operands[: int(count)]))}) is NaN"
    elif half == "backward":
        cause = "there is no slope at this point, or only a limit gives it"
    else:
        cause = "this picks a NaN, or computes with one"
    message = f"the first NaN to reach the result is made in the {half} pass: {cause}"
    raise FoundNaN.parse(f"{place}: {message}" if place else message)
