"""The gradients of NPBench's NumPy kernels, unedited, beside those of its JAX ports.

A loss is the sum of the squares of what a kernel returns, or else of the arguments that it writes.
The gradient is for every float array. A port counts where its value and gradient agree with ours.
A ratio above 1 means that Pullback is faster.
"""

import argparse
import importlib
import inspect
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from timing import race, summary

import pullback

# These have no real input, return only a count, or are chaotic.
LEFT_OUT = """compute crc16 floyd_warshall mandelbrot1 mandelbrot2 nussinov contour_integral
scattering_self_energies stockham_fft channel_flow nbody"""
# These are flat at their own data, and get random inputs of this size.
FLAT = {"cavity_flow": 0.02, "correlation": 1, "mlp": 0.02}


class Kernel:
    def __init__(self, checkout: Path, name: str, preset: str) -> None:
        self.info = json.loads((checkout / f"bench_info/{name}.json").read_bytes())["benchmark"]
        data, start = dict(self.info["parameters"][preset]), self.info["init"]
        made = getattr(self._module(""), start["func_name"])(*map(data.get, start["input_args"]))
        data |= zip(start["output_args"], made if isinstance(made, tuple) else [made], strict=True)
        self.args = [data[key] for key in self.info["input_args"]]
        arrays = {k: x for k, x in enumerate(self.args) if isinstance(x, np.ndarray)}
        self.point = {k: x for k, x in arrays.items() if x.dtype.kind == "f"}
        self.others = {k: x for k, x in arrays.items() if k not in self.point}
        for k, x in self.point.items() if name in FLAT else ():
            x[...] = np.random.default_rng(k).normal(0, FLAT[name], x.shape)

    def _module(self, suffix: str) -> Any:
        folder = self.info["relative_path"].replace("/", ".")
        return importlib.import_module(
            f"npbench.benchmarks.{folder}.{self.info['module_name']}{suffix}"
        )

    def _arguments(self, point: dict[int, Any], others: dict[int, Any]) -> list[Any]:
        return [
            point[k].copy() if k in point else others.get(k, x) for k, x in enumerate(self.args)
        ]

    def loss(self, suffix: str) -> Callable[..., Any]:
        # Without a port's own jit, its counts of steps stay static.
        function, written = (
            inspect.unwrap(getattr(self._module(suffix), self.info["func_name"])),
            [],
        )
        if (
            suffix == "_numpy"
            and function(*(args := self._arguments(self.point, self.others))) is None
        ):
            written = [k for k, x in self.point.items() if not np.array_equal(args[k], x)]
            written = written or [*map(self.info["input_args"].index, self.info["output_args"])]

        def loss(point: dict[int, Any], others: dict[int, Any]) -> Any:
            args = self._arguments(point, others)
            outputs = _arrays_in(function(*args)) + [args[k] for k in written]
            return sum((output * output).sum() for output in outputs)

        return loss


def _arrays_in(tree: Any) -> list[Any]:
    if isinstance(tree, tuple | list):
        return [array for branch in tree for array in _arrays_in(branch)]
    return [] if tree is None or isinstance(tree, int) else [tree]


def seconds_per_call(kernel: Kernel) -> list[float] | None:
    """Pullback's, then JAX's. None if the port is no peer."""
    loss, inputs = kernel.loss("_numpy"), (kernel.point, kernel.others)
    ours, on_device = pullback.jit(pullback.value_and_grad(loss)), jax.device_put(inputs)
    found = jax.tree.leaves(ours(*inputs))
    np.testing.assert_allclose(found[0], loss(*inputs), rtol=1e-3)
    try:
        theirs = jax.jit(jax.value_and_grad(kernel.loss("_jax")))
        expected = jax.tree.leaves(theirs(*on_device))
    except Exception:  # many ports have loops that JAX cannot reverse
        return None
    size = max(np.linalg.norm(x) for x in found)
    if not all(np.linalg.norm(a - b) <= 1e-2 * size for a, b in zip(found, expected, strict=True)):
        return None
    return race(lambda: ours(*inputs), lambda: jax.block_until_ready(theirs(*on_device)), rounds=5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a work tree of github.com/spcl/npbench")
    parser.add_argument("names", nargs="*", help="the default is every kernel that has a gradient")
    parser.add_argument("--preset", default="S")
    options = parser.parse_args()
    if not (every := {path.stem for path in options.checkout.glob("bench_info/*.json")}):
        parser.error(f"{options.checkout} is no checkout of NPBench")
    sys.path.insert(0, str(options.checkout))
    jax.config.update("jax_enable_x64", True)
    print("| Kernel | Pullback, ms | JAX, ms | Ratio |\n| --- | --: | --: | --: |")
    ratios = []
    for name in options.names or sorted(every - {*LEFT_OUT.split()}):
        if (times := seconds_per_call(Kernel(options.checkout, name, options.preset))) is None:
            print(f"| {name} | | no peer | |", flush=True)
            continue
        ratios.append(times[1] / times[0])
        print(
            f"| {name} | {times[0] * 1e3:.2f} | {times[1] * 1e3:.2f} | {ratios[-1]:.2f} |",
            flush=True,
        )
    print(f"\n{len(ratios)} kernels: {summary(ratios)}." if ratios else "")


if __name__ == "__main__":
    main()
