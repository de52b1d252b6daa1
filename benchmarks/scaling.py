"""How the time and the memory of each compile stage grow with the number of ops.

    python benchmarks/scaling.py                                  # 1,000 against 10,000 ops
    python benchmarks/scaling.py --sizes 50000 --programs scalars

Each program is a chain. Its gradient is compiled and checked against the chain rule in NumPy.
Linear growth gives a ratio of at most that of the sizes.
"""

import argparse
import resource
import sys
import time
from collections import Counter
from contextlib import contextmanager
from functools import partial

import numpy as np

import pullback
from pullback.compiler.driver import Compilation, assemble, link
from pullback.compiler.isolation import fork, worker
from pullback.compiler.source.bytecode import to_bytecode
from pullback.compiler.source.file import SourceFile
from pullback.compiler.source.parser import opened
from pullback.passes import catalog
from pullback.passes.pipeline import parse_flag

TENSOR = "tensor<16xf64>"


def chain(type, steps, step):
    """A function of `steps` links, where `step(i)` takes %x{i} to %x{i + 1}."""
    body = "".join(map(step, range(steps)))
    return f"func.func @f(%x0: {type}) -> {type} {{\n{body}return %x{steps} : {type}\n}}\n"


def two_ops(type, i):
    """Two ops: x = sin(x) + x0."""
    return f"%s{i} = math.sin %x{i} : {type}\n%x{i + 1} = arith.addf %s{i}, %x0 : {type}\n"


def calls(ops):
    callee = "func.func private @g{}(%x0: f64, %x1: f64) -> f64 {{\n{}return %x2 : f64\n}}\n"
    callees = "".join(callee.format(i, two_ops("f64", 1)) for i in range(ops // 5))
    call = "%x{1} = func.call @g{0}(%x0, %x{0}) : (f64, f64) -> f64\n"
    return callees + chain("f64", ops // 5, lambda i: call.format(i, i + 1))


# A program's text, its number of links and its argument, for a number of ops.
PROGRAMS = {
    "scalars": lambda n: (
        chain("f64", n // 2, lambda i: two_ops("f64", i)),
        n // 2,
        np.float64(0.3),
    ),
    "tensors": lambda n: (
        chain(TENSOR, n // 2, lambda i: two_ops(TENSOR, i)),
        n // 2,
        np.linspace(0.1, 0.9, 16),
    ),
    "calls": lambda n: (calls(n), n // 5, np.float64(0.3)),
}


def slope(x0, links):
    x, derivative = x0, np.ones_like(x0)
    for _ in range(links):
        x, derivative = np.sin(x) + x0, np.cos(x) * derivative + 1
    return derivative


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20


def cpu_seconds():
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(program, ops, options, child):
    """Reports the CPU seconds of each stage, and how much the process grew."""
    text, links, x = PROGRAMS[program](ops)
    source, before = SourceFile.of_text(text, program), peak_megabytes()

    @contextmanager
    def timed(stage):
        start = cpu_seconds()
        with child.doing(stage, options.patience):
            yield
        child.report({stage: cpu_seconds() - start})

    with timed("parse"):
        pullback.parse(text)
    for flag in ("ad-jvp", "ad-vmap", "ad-vjp"):
        with opened(source) as module, timed(flag):
            parse_flag(flag, "func=f name=g").run(module)
            adjoint = Compilation(to_bytecode(module), "g", "tuned")
    child.report({"MB, after AD": peak_megabytes() - before})
    if options.no_jit:
        return
    signature = adjoint.signature()
    with adjoint.opened() as module:
        effort = adjoint.effort(module)
        for stage in adjoint.stages:
            with timed(stage.flag if options.stages else "to LLVM"):
                stage.run(module)
        with timed("LLVM"):
            artifact = assemble(module, signature, effort)
    child.report({"MB, after the JIT": peak_megabytes() - before})
    compiled = link(artifact, "g")
    np.testing.assert_allclose(compiled(x, np.ones_like(x))[1], slope(x, links), rtol=1e-9)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--no-jit", action="store_true", help="stop after the AD passes")
    parser.add_argument("--stages", action="store_true", help="show each CPU stage by itself")
    parser.add_argument("--patience", type=int, default=120, help="CPU seconds for one stage")
    options = parser.parse_args()
    worker.fork_this_process()
    catalog.everything()
    sizes = [f"{ops:,} ops" for ops in options.sizes]
    print(f"| Program | CPU seconds, or MB | {' | '.join(sizes)} | Ratio |")
    print("| --- | --- |" + " ---: |" * (len(sizes) + 1))
    for program in options.programs:
        runs = [Counter() for _ in options.sizes]
        for ops, run in zip(options.sizes, runs, strict=True):
            fork.run(partial(measure, program, ops, options), on_event=run.update)
        for stage, first in runs[0].items():
            columns = " | ".join(f"{run[stage]:.2f}" for run in runs)
            ratio = runs[-1][stage] / max(first, 1e-3)
            print(f"| {program} | {stage} | {columns} | {ratio:.1f} |", flush=True)


if __name__ == "__main__":
    main()
