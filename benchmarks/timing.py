"""Timing rivals fairly in one process, on a machine whose speed drifts."""

import statistics
import time
from collections.abc import Callable, Iterable

_GLANCE_SECONDS, _MOST_GLANCES = 0.01, 50


def race(*contenders: Callable[[], object], seconds: float = 0.02, rounds: int = 25) -> list[float]:
    """Seconds per call of each. They take short turns, so that a round finds the machine the same.

    The times are those of one round: that with the median ratio of the first to the last.
    """
    times = [[_turn(contender, seconds) for contender in contenders] for _ in range(rounds)]
    return sorted(times, key=lambda round: round[0] / round[-1])[rounds // 2]


def _turn(call: Callable[[], object], seconds: float) -> float:
    """The median time of a call. A first call that is shorter than the turn only warms up."""
    _wait_for_quiet()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or not times:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:] or times)


def _wait_for_quiet() -> None:
    """The threads of the previous contender spin for a while, each on a core that we need."""
    for _ in range(_MOST_GLANCES):
        before = time.process_time()
        time.sleep(_GLANCE_SECONDS)
        if time.process_time() - before < _GLANCE_SECONDS / 4:
            return


def summary(ratios: Iterable[float]) -> str:
    values = list(ratios)
    return f"geometric mean {statistics.geometric_mean(values):.2f}, worst {min(values):.2f}"
