"""Timing rivals fairly in one process."""

import math
import statistics
import time
from collections.abc import Callable, Iterable

SETTLE_SECONDS = 0.12  # for the threads of the previous contender to stop spinning


def race(*contenders: Callable[[], object], seconds: float = 0.1, rounds: int = 3) -> list[float]:
    """Seconds per call of each: the median of its best round. They take turns."""
    best = [math.inf] * len(contenders)
    for _ in range(rounds):
        for position, contender in enumerate(contenders):
            time.sleep(SETTLE_SECONDS)
            best[position] = min(best[position], _median_time(contender, seconds))
    return best


def _median_time(call: Callable[[], object], seconds: float) -> float:
    call()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def summary(ratios: Iterable[float]) -> str:
    values = list(ratios)
    return f"geometric mean {statistics.geometric_mean(values):.2f}, worst {min(values):.2f}"
