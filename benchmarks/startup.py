"""Times the first call of a gradient, and a call on three small arrays, beside JAX's.

A first call traces, differentiates, compiles and runs, in a process of its own that has imported
its library. Ours is timed with an empty disk cache, and again with the one that this leaves.
Each side's results are checked against the other's. Times are the best of the rounds.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import optree
from workloads import WORKLOADS


def first_call(side: str, name: str, cache: str) -> tuple[float, list[np.ndarray]]:
    build = WORKLOADS[name][1]
    if side == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)
        loss, arguments = build(jax.numpy, jax.lax)
        function, arguments = jax.jit(jax.value_and_grad(loss)), jax.device_put(arguments)
        wait = jax.block_until_ready
    else:
        import pullback

        os.environ["PULLBACK_CACHE_DIR"] = cache
        loss, arguments = build(np, pullback)
        function, wait = pullback.jit(pullback.value_and_grad(loss)), lambda result: result
    start = time.perf_counter()
    result = wait(function(*arguments))
    return time.perf_counter() - start, [*map(np.asarray, optree.tree_leaves(result))]


def small_call(side: str) -> tuple[float, list[np.ndarray]]:
    arguments = [np.arange(8, dtype="f4") + k for k in range(3)]
    if side == "jax":
        import jax

        function, arguments = jax.jit(lambda a, b, c: a * b + c), jax.device_put(arguments)
        call = lambda: function(*arguments).block_until_ready()  # noqa: E731
    else:
        import pullback

        function = pullback.jit(lambda a, b, c: a * b + c)
        call = lambda: function(*arguments)  # noqa: E731
    return min(timeit.repeat(call, number=2000, repeat=10)) / 2000, [np.asarray(call())]


def in_new_process(task: Callable[..., Any], *arguments: str) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(task, *arguments).result()


def checked_times(*runs: tuple[float, list[np.ndarray]]) -> list[float]:
    for _, results in runs[:-1]:
        for ours, theirs in zip(results, runs[-1][1], strict=True):
            tolerance = (2e-3 if theirs.dtype == np.float32 else 1e-8) * np.abs(theirs).max()
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, strict=True)
    return [seconds for seconds, _ in runs]


def first_calls(name: str) -> list[float]:
    with tempfile.TemporaryDirectory() as cache:
        sides = ("pullback", "pullback", "jax")
        return checked_times(*(in_new_process(first_call, side, name, cache) for side in sides))


def print_row(label: str, cold: float, warm: float, jax: float) -> None:
    times = " | ".join(f"{seconds * 1e3:.0f}" for seconds in (cold, warm, jax))
    print(f"| {label} | {times} | {cold / jax:.2f} | {warm / jax:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"among {', '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")
    print("| First call | Empty cache, ms | Warm cache, ms | JAX, ms | Empty / JAX | Warm / JAX |")
    print("| --- |" + " ---: |" * 5)
    rows = []
    for name in options.workloads or WORKLOADS:
        rows.append(np.min([first_calls(name) for _ in range(options.rounds)], axis=0))
        print_row(name, *rows[-1])
    print_row("geometric mean", *map(statistics.geometric_mean, zip(*rows, strict=True)))
    ours, jax = checked_times(*(in_new_process(small_call, side) for side in ("pullback", "jax")))
    print("\n| Later call | Pullback, us | JAX, us | Pullback / JAX |\n| --- |" + " ---: |" * 3)
    print(f"| `a * b + c` on 8 elements | {ours * 1e6:.1f} | {jax * 1e6:.1f} | {ours / jax:.2f} |")


if __name__ == "__main__":
    main()
