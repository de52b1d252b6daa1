"""Measures what each threshold of the cost model is worth, on the workloads of `gradients.py`.

A threshold is set to a quarter of its value, then to four times it. The figure is the time with
that over the time with the real value, on the workload where that ratio is furthest from 1.
"""

import argparse
import math
import time

import awkward  # noqa: F401 (registers its workloads)
import numpy as np
from workloads import WORKLOADS

import pullback
from pullback.compiler.driver import link
from pullback.passes.cpu import tuning

FACTOR = 4
THRESHOLDS = {name: value for name, value in vars(tuning).items() if name.isupper()}


def watched(value: float, compared: set[float]) -> float:
    """`value`, which notes what it is compared with. NaN stands for arithmetic with it."""

    def noting(method: str) -> object:
        def call(self: float, other: float) -> object:
            compared.add(other if method in comparisons else math.nan)
            return getattr(float(self) if type(other) is float else +self, method)(other)

        return call

    comparisons = ("__lt__", "__le__", "__gt__", "__ge__")
    methods = (*comparisons, "__mul__", "__rmul__", "__floordiv__", "__rfloordiv__")
    return type("Watched", (type(value),), {name: noting(name) for name in methods})(value)


class Workload:
    def __init__(self, name: str) -> None:
        loss, arguments = WORKLOADS[name][1](np, pullback)
        traced, values = pullback.jit(pullback.value_and_grad(loss)).snapshot(arguments, {})
        self.name, self.values, self.program = name, values, traced.staged.function().program
        self.compared: dict[str, set[float]] = {name: set() for name in THRESHOLDS}
        self.code = self.compile({k: watched(v, self.compared[k]) for k, v in THRESHOLDS.items()})

    def compile(self, settings: dict[str, float]) -> object:
        vars(tuning).update(THRESHOLDS | settings)
        return self.program.compile()

    def decisions(self, threshold: str, value: float) -> float:
        """How many of the comparisons with a threshold might go the other way at `value`."""
        low, high = sorted([THRESHOLDS[threshold], value])
        return sum(0.5 if math.isnan(x) else low <= x <= high for x in self.compared[threshold])

    def ratio(self, threshold: str, value: float) -> float:
        if (code := self.compile({threshold: value})).objects == self.code.objects:
            return 1
        sides = [link(each, self.program.name) for each in (code, self.code)]
        times = [[self.seconds(side) for side in sides] for _ in range(15)]
        return float(np.median([changed / usual for changed, usual in times]))

    def seconds(self, function: object) -> float:
        start = time.perf_counter()
        function(*self.values)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="thresholds; the default is all of them")
    parser.add_argument("--tries", type=int, default=5, help="workloads for each setting")
    options = parser.parse_args()
    workloads = [*map(Workload, WORKLOADS)]
    for name in options.names or THRESHOLDS:
        cells, usual = [], THRESHOLDS[name]
        for value in (type(usual)(usual / FACTOR) or 1, usual * FACTOR):
            ranked = sorted((-x.decisions(name, value), k) for k, x in enumerate(workloads))
            chosen = [workloads[k] for score, k in ranked[: options.tries] if score]
            found = [(ratio, x.name) for x in chosen if (ratio := x.ratio(name, value)) != 1]
            worst = max(found, key=lambda each: abs(math.log(each[0])), default=None)
            cells.append("{:.2f} {}".format(*worst) if worst else "same code")
        print(f"{name} = {usual}  # {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
