"""What the run-time checks and the polling for Ctrl-C cost, on the gradient workloads.

Each workload is compiled as usual, and again with neither. The two must give the same results.
"""

import argparse
import statistics

import numpy as np
from mlir import ir
from timing import race
from workloads import WORKLOADS

import pullback
from pullback.passes.cpu.checks.insert import Checks
from pullback.passes.cpu.host.interrupts import Interrupts
from pullback.passes.cpu.pipeline import PIPELINES, TUNED
from pullback.passes.declaration import Pass
from pullback.passes.support.upstream import run_upstream
from pullback.passes.support.walk import by_name
from pullback.runtime.compiler import Program, link
from pullback.trace import trees


class DropAssertions(Pass):
    def run(self, module: ir.Operation) -> None:
        for op in by_name(module)["cf.assert"]:
            op.erase()
        run_upstream(module, "canonicalize", "cse")


def overhead(name: str) -> float:
    loss, arguments = WORKLOADS[name][1](np, pullback)
    function, arrays = pullback.jit(pullback.value_and_grad(loss)), trees.flatten(arguments)[0]
    checked = function.lower(*arguments).program
    unchecked = Program(checked.bytecode, checked.name, "unchecked")
    safe, bare = (link(program.compile(), program.name) for program in (checked, unchecked))
    for ours, theirs in zip(safe(*arrays), bare(*arrays), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs).max())
    slow, fast = race(lambda: safe(*arrays), lambda: bare(*arrays))
    print(f"| {name} | {slow * 1e3:.3f} | {fast * 1e3:.3f} | {slow / fast - 1:+.1%} |", flush=True)
    return slow / fast


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"among {', '.join(WORKLOADS)}")
    names = parser.parse_args().workloads or WORKLOADS
    PIPELINES["unchecked"] = tuple(
        DropAssertions() if isinstance(stage, Checks) else stage
        for stage in TUNED
        if not isinstance(stage, Interrupts)
    )
    print("| Workload | Checked, ms | Unchecked, ms | Cost |\n| --- |" + " ---: |" * 3)
    ratios = [overhead(name) for name in names]
    print(f"| geometric mean | | | {statistics.geometric_mean(ratios) - 1:+.1%} |")


if __name__ == "__main__":
    main()
