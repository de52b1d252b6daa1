"""Keeping temporaries in the buffers of results that have not been written yet.

A gradient needs most memory between the forward and the backward pass, when all its results
are still to come.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.builders.native.addresses import as_pointer, as_word
from pullback.passes.builders.native.memrefs import address_of
from pullback.passes.cpu.library.heap import ALIGNMENT
from pullback.passes.cpu.memory.arena import Reservation
from pullback.passes.cpu.memory.bufferize import RESULTS_PASSED_IN
from pullback.passes.cpu.memory.lifetimes import Order, first_use, static_bytes
from pullback.passes.ir.expr import Expr
from pullback.passes.ir.walk import attribute, body

MIN_BYTES = 1 << 20  # a smaller temporary is better off in the arena, which stays in cache


class Reuse(NamedTuple):
    result: Value
    offset: int

    def address(self) -> Expr:
        return as_pointer(as_word(address_of(self.result)) + self.offset & -ALIGNMENT)


@dataclass
class _IdleResult:
    result: Value
    needed_at: int
    size: int
    used: int = ALIGNMENT  # an address is rounded down


def reuse_results(
    function: ir.Operation, order: Order, requests: Sequence[Reservation]
) -> dict[int, Reuse]:
    """Places for some of the requests, by position, among those that are live at the peak."""
    count = attribute(function, RESULTS_PASSED_IN)
    results = list(body(function).arguments)[::-1][: count.value if count else 0]
    idle = [
        _IdleResult(result, first_use(result, order), size)
        for result in results
        if (size := static_bytes(result.type) or 0) > MIN_BYTES
    ]
    idle.sort(key=lambda host: host.needed_at)
    peak, reused = _busiest_step(requests), {}
    for k, (first, last, size) in sorted(enumerate(requests), key=lambda pair: -pair[1].size):
        if first <= peak <= last and size >= MIN_BYTES:
            able = (x for x in idle if x.needed_at > last and x.used + size <= x.size)
            if host := next(able, None):
                reused[k] = Reuse(host.result, host.used)
                host.used += -(-size // ALIGNMENT) * ALIGNMENT
    return reused


def _busiest_step(requests: Sequence[Reservation]) -> int:
    changes = sorted(
        change for first, last, size in requests for change in ((first, size), (last + 1, -size))
    )
    totals = accumulate(size for _, size in changes)
    return max(zip(totals, changes, strict=True))[1][0]
