"""Times `jit(value_and_grad(f))` beside JAX's, on NumPy programs, after checking that they agree.

Each side uses its default threads, and JAX gets its inputs already on its device. A ratio above 1
means that Pullback is faster. First calls include tracing and compiling, with no disk cache.
"""

import argparse
import os
import tempfile
import time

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


def compare(name: str) -> tuple[float, float]:
    """Prints a row, and returns how much faster later calls and the first call are."""
    build = WORKLOADS[name][1]
    loss, arguments = build(np, pullback)
    ours = pullback.jit(pullback.value_and_grad(loss))
    loss, on_device = build(jax.numpy, jax.lax)
    theirs, on_device = jax.jit(jax.value_and_grad(loss)), jax.device_put(on_device)
    calls = (lambda: ours(*arguments), lambda: jax.block_until_ready(theirs(*on_device)))
    results, firsts = [], []
    for call in calls:
        start = time.perf_counter()
        results.append(call())
        firsts.append(time.perf_counter() - start)
    check_agreement(name, *results)
    mine, other = race(*calls)
    print(
        f"{name:22}{mine * 1e3:10.3f}{other * 1e3:10.3f}{other / mine:8.2f}"
        f"{firsts[0]:12.2f}{firsts[1]:8.2f}",
        flush=True,
    )
    return other / mine, firsts[1] / firsts[0]


def main() -> None:
    groups = sorted({group for group, _ in WORKLOADS.values()})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("select", nargs="*", help=f"workloads, or the groups {', '.join(groups)}")
    chosen = set(parser.parse_args().select)
    names = [name for name, (group, _) in WORKLOADS.items() if not chosen or chosen & {name, group}]
    if not names:
        parser.error(f"no such workload; there are {', '.join(WORKLOADS)}")
    jax.config.update("jax_enable_x64", True)
    print(f"{'':22}{'ours, ms':>10}{'JAX, ms':>10}{'ratio':>8}{'first, s':>12}{'JAX':>8}")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["PULLBACK_CACHE_DIR"] = cache
        later, first = zip(*map(compare, names), strict=True)
    print(f"later calls: {summary(later)}\nfirst calls: {summary(first)}")


if __name__ == "__main__":
    main()
