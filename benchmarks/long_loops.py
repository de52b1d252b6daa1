"""The time of an in-place loop's gradient as it grows, and what checkpointing saves in memory."""

import multiprocessing
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from timing import race

import pullback

STEPS, WIDTH = 10_000, 50_000


def recurrence(a):
    def update(i, a):
        a[i] = np.sin(a[i - 1]) * a[i]
        return a

    return np.sum(pullback.fori_loop(1, len(a), update, a) ** 2)


def growth() -> None:
    gradient, sizes = pullback.jit(pullback.grad(recurrence)), (20_000, 63_000, 200_000)
    arrays = [np.random.default_rng(0).uniform(1.5, 2.5, size) for size in sizes]
    pullback.check_grads(recurrence, (arrays[0][:20],), order=1)
    print("| n | Gradient, ms | ns per step |\n| --- | --- | --- |")
    for size, seconds in zip(sizes, race(*(partial(gradient, a) for a in arrays)), strict=True):
        print(f"| {size:,} | {seconds * 1e3:.2f} | {seconds / size * 1e9:.1f} |")


def run_loop(checkpoint: bool) -> tuple[np.ndarray, float, float]:
    """The gradient, its seconds, and the peak megabytes of the whole process."""

    def evolve(x):
        step = lambda _, x: x + 1e-4 * np.sin(x)  # noqa: E731
        return np.sum(pullback.fori_loop(0, STEPS, step, x, checkpoint=checkpoint))

    gradient, x = pullback.jit(pullback.grad(evolve)), np.linspace(0, 3, WIDTH)
    gradient(x)
    start = time.perf_counter()
    result, seconds = gradient(x), time.perf_counter() - start
    return result, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def memory() -> None:
    os.environ["PULLBACK_MAX_TAPE_BYTES"] = str(2**33)  # or both loops would be checkpointed
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as fresh:
        taped, checkpointed = fresh.map(run_loop, [False, True])
    np.testing.assert_allclose(checkpointed[0], taped[0], rtol=1e-12)
    print(f"\n| {STEPS:,} steps on {WIDTH:,} floats | Peak of the process, MB | Seconds |")
    print("| --- | --- | --- |")
    for name, (_, seconds, peak) in (("taped", taped), ("checkpointed", checkpointed)):
        print(f"| {name} | {peak:,.0f} | {seconds:.2f} |")
    print(f"\nCheckpointing cuts the peak {taped[2] / checkpointed[2]:.1f}-fold.")


if __name__ == "__main__":
    growth()
    memory()
