"""Single routines beside NumPy's, and a small gradient without `jit` beside HIPS autograd's.

A ratio above 1 means that Pullback is faster.
"""

from collections.abc import Callable
from typing import Any

import autograd
import autograd.numpy
import numpy as np
from timing import race

import pullback


def scatter_add(table: Any, rows: Any, updates: Any) -> Any:
    sums = table.copy()
    np.add.at(sums, rows, updates)
    return sums


def network(np: Any) -> Callable[..., Any]:
    def loss(layers: list[tuple[Any, Any]], x: Any) -> Any:
        for w, b in layers:
            x = np.tanh(x @ w + b)
        return np.mean(x**2)

    return loss


def compare(name: str, ours: Callable[..., Any], theirs: Callable[..., Any], *args: Any) -> None:
    np.testing.assert_allclose(ours(*args), theirs(*args), rtol=1e-6, atol=1e-9)
    a, b = race(lambda: ours(*args), lambda: theirs(*args), rounds=9)
    print(f"| {name} | {a * 1e3:.3f} | {b * 1e3:.3f} | {b / a:.2f} |", flush=True)


def main() -> None:
    rng = np.random.default_rng(0)
    million, rows = rng.normal(size=10**6), rng.integers(0, 10_000, 10**6)
    routines: dict[str, tuple[Any, ...]] = {
        "inv of 20,000 3 x 3": (np.linalg.inv, rng.normal(size=(20_000, 3, 3))),
        "sort of a million": (np.sort, million),
        "argsort of a million": (np.argsort, million),
        "median of a million": (np.median, million),
        "add.at of a million": (scatter_add, np.zeros(10_000), rows, million),
        "add.at of 10,000 rows": (
            scatter_add,
            np.zeros((10_000, 100)),
            rows[:10_000],
            million.reshape(-1, 100),
        ),
    }
    print("| Routine | Pullback, ms | Peer, ms | Ratio |\n| --- | --: | --: | --: |")
    for name, (f, *args) in routines.items():
        compare(name, pullback.jit(f), f, *args)
    layers, x = [(rng.normal(size=(32, 32)), rng.normal(size=32))] * 3, rng.normal(size=(16, 32))
    ours, theirs = network(np), network(autograd.numpy)
    compare(
        "grad without jit",
        lambda: pullback.grad(ours)(layers, x)[0][0],
        lambda: autograd.grad(theirs)(layers, x)[0][0],
    )


if __name__ == "__main__":
    main()
