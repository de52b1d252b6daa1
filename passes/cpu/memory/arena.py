"""Packing buffers of known size and lifetime into one stretch of memory."""

import bisect
import heapq
from collections.abc import Sequence
from typing import NamedTuple

from pullback.passes.cpu.library.heap import ALIGNMENT

# Large buffers are often a multiple of a page long. End to end, their elements would meet in the
# same cache sets.
_STAGGER_FROM, _STAGGER = 4096, 5 * ALIGNMENT


class Reservation(NamedTuple):
    """`size` bytes, from step `first` to step `last` inclusive."""

    first: int
    last: int
    size: int


def pack(requests: Sequence[Reservation]) -> tuple[list[int], int]:
    """An offset for each request, and the bytes in all. Each takes the tightest gap there is."""
    offsets, gaps = [0] * len(requests), _Gaps()
    held: list[tuple[int, int, int]] = []
    for k in sorted(range(len(requests)), key=lambda k: (requests[k].first, -requests[k].size)):
        first, last, size = requests[k]
        while held and held[0][0] < first:
            gaps.give(*heapq.heappop(held)[1:])
        size = -(-size // ALIGNMENT) * ALIGNMENT + (_STAGGER if size >= _STAGGER_FROM else 0)
        if size:
            offsets[k] = gaps.take(size)
            heapq.heappush(held, (last, offsets[k], offsets[k] + size))
    return offsets, gaps.top


class _Gaps:
    """The free `(start, end)` ranges below `top`, in order, with none adjacent to another."""

    def __init__(self) -> None:
        self.ranges: list[tuple[int, int]] = []
        self.top = 0

    def take(self, size: int) -> int:
        fits = [
            (end - start, k) for k, (start, end) in enumerate(self.ranges) if end - start >= size
        ]
        if not fits:
            at_top = self.ranges and self.ranges[-1][1] == self.top
            start = self.ranges.pop()[0] if at_top else self.top
            self.top = start + size
            return start
        k = min(fits)[1]
        start, end = self.ranges[k]
        self.ranges[k : k + 1] = [(start + size, end)] if start + size < end else []
        return start

    def give(self, start: int, end: int) -> None:
        k = bisect.bisect(self.ranges, (start, end))
        if k < len(self.ranges) and self.ranges[k][0] == end:
            end = self.ranges.pop(k)[1]
        if k and self.ranges[k - 1][1] == start:
            k -= 1
            start = self.ranges.pop(k)[0]
        self.ranges.insert(k, (start, end))
