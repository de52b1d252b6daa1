"""Times `jit(value_and_grad(f))` beside JAX's, on NumPy programs, after checking that they agree.

Each side uses its default threads, and JAX gets its inputs already on its device. A ratio above 1
means that Pullback is faster. `startup.py` times tracing and compiling.
"""

import argparse
from collections import defaultdict

import awkward  # noqa: F401 (registers its workloads)
import jax
import numpy as np
from timing import race, summary
from workloads import WORKLOADS

import pullback


def check_agreement(name: str, ours: object, theirs: object) -> None:
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        expected = np.asarray(b)
        tolerance = (2e-3 if expected.dtype == np.float32 else 1e-8) * np.abs(expected).max()
        np.testing.assert_allclose(a, expected, rtol=0, atol=tolerance, err_msg=name, strict=True)


def seconds_per_call(name: str) -> list[float]:
    """Pullback's, then JAX's."""
    build = WORKLOADS[name][1]
    loss, arguments = build(np, pullback)
    ours = pullback.jit(pullback.value_and_grad(loss))
    loss, on_device = build(jax.numpy, jax.lax)
    theirs, on_device = jax.jit(jax.value_and_grad(loss)), jax.device_put(on_device)
    calls = (lambda: ours(*arguments), lambda: jax.block_until_ready(theirs(*on_device)))
    check_agreement(name, *(call() for call in calls))
    return race(*calls)


def main() -> None:
    groups = sorted({group for group, _ in WORKLOADS.values()})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("select", nargs="*", help=f"workloads, or the groups {', '.join(groups)}")
    chosen = set(parser.parse_args().select)
    if unknown := chosen - {*WORKLOADS, *groups}:
        parser.error(f"no workload {min(unknown)}; there are {', '.join(WORKLOADS)}")
    jax.config.update("jax_enable_x64", True)
    print("| Workload | Group | Pullback, ms | JAX, ms | Ratio |\n| --- | --- | --: | --: | --: |")
    ratios = defaultdict(list)
    for name, (group, _) in WORKLOADS.items():
        if not chosen or chosen & {name, group}:
            ours, theirs = seconds_per_call(name)
            ratios["Awkward sizes" if group == "awkward" else "Main suite"].append(theirs / ours)
            times = f"{ours * 1e3:.3f} | {theirs * 1e3:.3f}"
            print(f"| {name} | {group} | {times} | {theirs / ours:.2f} |", flush=True)
    for suite, found in ratios.items():
        print(f"\n{suite}, {len(found)} workloads: {summary(found)}.")


if __name__ == "__main__":
    main()
