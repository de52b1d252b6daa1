"""What the run-time checks and the polling for Ctrl-C cost, on the gradient workloads.

Each workload is compiled as usual, and again with neither. The two must give the same results.
Last comes how long an endless loop takes to answer Ctrl-C.
"""

import argparse
import os
import signal
import statistics
import threading
import time

import numpy as np
from mlir import ir
from timing import race
from workloads import WORKLOADS

import pullback
from pullback.compiler.driver import Compilation, link
from pullback.passes.cpu.checks.insert import Checks
from pullback.passes.cpu.host.interrupts import Interrupts
from pullback.passes.declaration import Pass
from pullback.passes.ir.upstream import run_upstream
from pullback.passes.ir.walk import by_name
from pullback.passes.to_llvm import PIPELINES
from pullback.trace import trees

# The step of a loop, and the shape that it carries.
ENDLESS = {
    "scalar steps": (np.cos, ()),
    "threaded maps": (np.cos, (10**7,)),
    "matrix products": (lambda x: np.cos(x @ x), (1000, 1000)),
}


class DropAssertions(Pass):
    def run(self, module: ir.Operation) -> None:
        for op in by_name(module)["cf.assert"]:
            op.erase()
        run_upstream(module, "canonicalize", "cse")


def overhead(name: str) -> float:
    loss, arguments = WORKLOADS[name][1](np, pullback)
    function, arrays = pullback.jit(pullback.value_and_grad(loss)), trees.flatten(arguments)[0]
    checked = function.lower(*arguments).program
    unchecked = Compilation(checked.bytecode, checked.name, "unchecked")
    safe, bare = (link(program.compile(), program.name) for program in (checked, unchecked))
    for ours, theirs in zip(safe(*arrays), bare(*arrays), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs).max())
    slow, fast = race(lambda: safe(*arrays), lambda: bare(*arrays), rounds=61)
    print(f"| {name} | {slow * 1e3:.3f} | {fast * 1e3:.3f} | {slow / fast - 1:+.1%} |", flush=True)
    return slow / fast


def seconds_to_interrupt(step, x: np.ndarray) -> float:
    """The longest of several waits from the signal to the KeyboardInterrupt."""
    loop = pullback.jit(lambda x, count: pullback.fori_loop(0, count, lambda _, x: step(x), x))
    loop(x, 1)
    waits = []
    for delay in np.linspace(0.21, 0.41, 6):
        sent = time.perf_counter() + delay
        threading.Timer(delay, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            loop(x, 2**60)
        except KeyboardInterrupt:
            waits.append(time.perf_counter() - sent)
    return max(waits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"among {', '.join(WORKLOADS)}")
    names = parser.parse_args().workloads or WORKLOADS
    PIPELINES["unchecked"] = tuple(
        DropAssertions() if isinstance(stage, Checks) else stage
        for stage in PIPELINES["tuned"]
        if not isinstance(stage, Interrupts)
    )
    print("| Workload | Checked, ms | Unchecked, ms | Cost |\n| --- |" + " ---: |" * 3)
    ratios = [overhead(name) for name in names]
    print(f"| geometric mean | | | {statistics.geometric_mean(ratios) - 1:+.1%} |")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    print("\n| Loop of | Longest wait after Ctrl-C, s |\n| --- | ---: |")
    for name, (step, shape) in ENDLESS.items():
        print(f"| {name} | {seconds_to_interrupt(step, np.ones(shape)):.2f} |", flush=True)


if __name__ == "__main__":
    main()
