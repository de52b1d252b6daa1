"""Sorts of long axes. They run on the host, since NumPy sorts with vector instructions."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from pullback.compiler.externals import thread_count
from pullback.trace.graph import Array

_PER_THREAD = 1 << 16  # elements
_WORD = 64  # bits
T = TypeVar("T")


def sort_rows(keys: Array) -> Array:
    """Sorts along the last axis, in place."""
    threads = min(thread_count(), keys.size // _PER_THREAD)
    if threads < 2:
        keys.sort()
        return keys
    rows = keys.reshape(-1, keys.shape[-1])
    pieces = np.array_split(rows, min(threads, len(rows)))
    while 2 * len(pieces) <= threads:
        pieces = [half for halves in _at_once(_halves, pieces) for half in halves]
    _at_once(np.ndarray.sort, pieces)
    return rows.reshape(keys.shape)


def _at_once(function: Callable[[Array], T], pieces: Sequence[Array]) -> list[T]:
    with ThreadPoolExecutor(len(pieces)) as pool:
        others = pool.map(function, pieces[1:])
        return [function(pieces[0]), *others]


def _halves(rows: Array) -> tuple[Array, Array]:
    middle = rows.shape[-1] // 2
    rows.partition(middle)
    return rows[:, :middle], rows[:, middle:]


def sorted_values(keys: Array) -> Array:
    """`sort_rows`, with the two zeros in an order that does not depend on the threads."""
    if keys.dtype.kind != "f" or keys.all():
        return sort_rows(keys)
    negative = np.count_nonzero((keys == 0) & np.signbit(keys), -1, keepdims=True)
    is_zero = (keys := sort_rows(keys)) == 0
    np.copyto(keys, np.where(is_zero.cumsum(-1) <= negative, -0.0, 0.0), where=is_zero)
    return keys


def ordered_at(keys: Array, position: int) -> Array:
    """Puts in their places only the element at `position`, the next one, and the last."""
    keys.partition(position)
    if (rest := keys[..., position + 1 :]).size:
        rest[..., 0], rest[..., -1] = np.fmin.reduce(rest, -1), rest.max(-1)
    return keys


def stable_order(keys: Array) -> Array:
    """Sorts words that hold a key's leading bits and then its position, which beats `argsort`."""
    if not keys.size:
        return np.empty(keys.shape, np.int64)
    ranks = _ranks(keys).reshape(-1, length := keys.shape[-1])
    spare = length.bit_length()
    dropped = max(int(ranks.max()).bit_length() + spare - _WORD, 0)
    words = ranks >> dropped
    words <<= spare
    words |= np.arange(length, dtype=np.uint64)
    words = sort_rows(words)
    order: Array = (words & (1 << spare) - 1).view(np.int64)
    if dropped:
        words >>= spare
        _break_ties(order, ranks, words[:, 1:] == words[:, :-1])
    return order.reshape(keys.shape)


def _ranks(keys: Array) -> Any:
    """Unsigned integers from 0 that sort as the keys do, with NaN last and the two zeros equal."""
    if keys.dtype.kind == "f":
        keys += 0.0
        keys[np.isnan(keys)] = np.nan
        keys = keys.view(f"i{keys.itemsize}")
        keys ^= (keys >> 8 * keys.itemsize - 1) & np.iinfo(keys.dtype).max
    keys = keys.astype(np.int64, copy=False)
    keys -= keys.min()
    return keys.view(np.uint64)


def _break_ties(order: Array, ranks: Array, same_as_next: Array) -> None:
    """Sorts again, by their whole keys, the elements whose leading bits are a neighbour's."""
    is_tied = np.zeros(order.shape, bool)
    is_tied[:, 1:] = same_as_next
    is_tied[:, :-1] |= same_as_next
    rows = np.flatnonzero(is_tied) // order.shape[-1]
    tied = order[is_tied]
    order[is_tied] = tied[np.lexsort((ranks[rows, tied], rows))]
