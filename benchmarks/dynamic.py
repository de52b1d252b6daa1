"""What a dynamic axis costs: each workload's gradient with one, over the same with static shapes.

The dynamic axis is the longest first axis among the arguments, in every array that has it.
"""

import argparse
import statistics

import awkward  # noqa: F401 (registers its workloads)
import numpy as np
import optree
from timing import race
from workloads import WORKLOADS

import pullback


def seconds_per_call(name: str) -> list[float] | None:
    """With the axis dynamic, then static. None if the workload needs that size to be a number."""
    loss, arguments = WORKLOADS[name][1](np, pullback)
    lengths = {k: len(x) for k, x in enumerate(arguments) if isinstance(x, np.ndarray) and x.ndim}
    axes = {k: 0 for k, length in lengths.items() if length == max(lengths.values())}
    gradient = pullback.value_and_grad(loss)
    dynamic, static = (pullback.jit(gradient, dynamic_axes=x, strict=True) for x in (axes, None))
    try:
        results = [optree.tree_leaves(f(*arguments)) for f in (dynamic, static)]
    except pullback.Error:
        return None
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=2e-3 * np.abs(expected).max())
    return race(lambda: dynamic(*arguments), lambda: static(*arguments), rounds=9) if axes else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*WORKLOADS], help="the default is all")
    print("| Workload | Dynamic, ms | Static, ms | Cost |\n| --- | --: | --: | --: |")
    costs = []
    for name in parser.parse_args().names:
        if times := seconds_per_call(name):
            costs.append(times[0] / times[1])
            print(
                f"| {name} | {times[0] * 1e3:.3f} | {times[1] * 1e3:.3f} | {costs[-1]:.2f} |",
                flush=True,
            )
    mean = statistics.geometric_mean(costs)
    print(f"\n{len(costs)} workloads: geometric mean {mean:.2f}, worst {max(costs):.2f}.")


if __name__ == "__main__":
    main()
