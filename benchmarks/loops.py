"""What the value and gradient of a plain loop cost, over Numba's value alone, on one thread."""

import argparse
import inspect
import os
import statistics
import time

import loop_programs
import numba.extending
import numpy as np
from timing import race

import pullback


def cost_of(name: str) -> float:
    loss, make_arguments = loop_programs.PROGRAMS[name]
    x, *rest = make_arguments(rng := np.random.default_rng(0))
    ours, theirs = pullback.jit(pullback.value_and_grad(loss), strict=True), numba.njit(loss)
    start = time.perf_counter()
    value, gradient = ours(x, *rest)
    first = time.perf_counter() - start
    step = 1e-6 * np.abs(x).mean() * rng.standard_normal(x.shape)
    change, terms = (theirs(x + step, *rest) - theirs(x - step, *rest)) / 2, gradient * step
    np.testing.assert_allclose(value, theirs(x, *rest), rtol=1e-8)
    np.testing.assert_allclose(terms.sum(), change, atol=1e-4 * np.linalg.norm(terms))
    both, alone = race(lambda: ours(x, *rest), lambda: theirs(x, *rest), rounds=9)
    print(
        f"| {name} | {both * 1e3:.2f} | {alone * 1e3:.2f} | {both / alone:.2f} | {first:.1f} |",
        flush=True,
    )
    return both / alone


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*loop_programs.PROGRAMS])
    names = parser.parse_args().names
    os.environ.update(PULLBACK_NUM_THREADS="1", PULLBACK_CACHE_BYTES="0")
    for helper in filter(inspect.isfunction, vars(loop_programs).values()):
        numba.extending.register_jitable(helper)
    print("| Program | Value and gradient, ms | Numba's value, ms | Cost | First call, s |")
    print("| --- | --: | --: | --: | --: |")
    costs = [*map(cost_of, names)]
    print(f"\nGeometric mean {statistics.geometric_mean(costs):.2f}, worst {max(costs):.2f}.")


if __name__ == "__main__":
    main()
