"""A minimum vertex cut. SciPy has maximum flow, but importing it costs more than a compile."""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Sequence


def minimum_cut(
    weights: Sequence[int],
    edges: Iterable[tuple[int, int]],
    sources: Iterable[int],
    sinks: Iterable[int],
) -> list[int]:
    """The lightest set of vertices on every path from a source to a sink; nearest the sinks."""
    start, end = 2 * len(weights), 2 * len(weights) + 1
    spare: list[dict[int, float]] = [{} for _ in range(end + 1)]

    def connect(tail: int, head: int, capacity: float) -> None:
        spare[tail][head] = capacity
        spare[head].setdefault(tail, 0)

    # Flow runs from the sinks back to the sources; vertex v is entered at 2v and left at 2v + 1.
    for vertex, weight in enumerate(weights):
        connect(2 * vertex, 2 * vertex + 1, weight)
    for earlier, later in edges:
        connect(2 * later + 1, 2 * earlier, math.inf)
    for sink in sinks:
        connect(start, 2 * sink, math.inf)
    for source in sources:
        connect(2 * source + 1, end, math.inf)

    while end in (levels := _levels(spare, start)):
        _saturate(spare, levels, start, end)
    return [v for v in range(len(weights)) if 2 * v in levels and 2 * v + 1 not in levels]


def _levels(spare: list[dict[int, float]], start: int) -> dict[int, int]:
    levels, queue = {start: 0}, deque([start])
    while queue:
        tail = queue.popleft()
        for head, capacity in spare[tail].items():
            if capacity and head not in levels:
                levels[head] = levels[tail] + 1
                queue.append(head)
    return levels


def _saturate(spare: list[dict[int, float]], levels: dict[int, int], start: int, end: int) -> None:
    """Pushes flow until no path that gains a level at each step has room: Dinic's inner phase."""
    untried = {
        t: [h for h in spare[t] if levels.get(h) == level + 1] for t, level in levels.items()
    }
    path = [start]
    while path:
        tail = path[-1]
        if tail == end:
            steps = list(itertools.pairwise(path))
            flow = min(spare[a][b] for a, b in steps)
            for a, b in steps:
                spare[a][b] -= flow
                spare[b][a] += flow
            path = [start]
        elif not untried[tail]:
            path.pop()
            if path:
                untried[path[-1]].pop()
        elif spare[tail][head := untried[tail][-1]]:
            path.append(head)
        else:
            untried[tail].pop()
