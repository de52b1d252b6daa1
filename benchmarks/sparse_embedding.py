"""The sparse gradient of 4,096 lookups in a small and a huge table, beside PyTorch's."""

import re
from pathlib import Path

import numpy as np
import torch
from timing import race

import pullback

LOOKUPS, WIDTH = 4096, 32


def peak_megabytes() -> float:
    """Of address space, which unlike resident memory counts pages that are never touched."""
    return int(re.findall(r"VmPeak:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def compare(rows: int) -> list[float]:
    random = np.random.default_rng(0)
    table = np.full((rows, WIDTH), 0.5, "f4")
    at, target = random.integers(0, rows, LOOKUPS), random.random((LOOKUPS, WIDTH), "f4")
    table[at] = random.random((LOOKUPS, WIDTH), "f4")

    @pullback.jit
    @pullback.grad
    def ours(table: np.ndarray, at: np.ndarray, target: np.ndarray) -> np.ndarray:
        return np.sum((pullback.embedding(at, table, sparse=True) - target) ** 2)

    weight = torch.from_numpy(table).requires_grad_()
    indices, goal = torch.from_numpy(at), torch.from_numpy(target)

    def theirs() -> torch.Tensor:
        found = torch.nn.functional.embedding(indices, weight, sparse=True)
        return torch.autograd.grad(((found - goal) ** 2).sum(), weight)[0]

    before = peak_megabytes()
    gradient = ours(table, at, target).coalesce()
    grown = peak_megabytes() - before
    expected = theirs().coalesce()
    np.testing.assert_array_equal(gradient.indices, expected.indices()[0])
    np.testing.assert_allclose(gradient.values, expected.values(), rtol=1e-5, atol=1e-4)
    return [*race(lambda: ours(table, at, target), theirs), table.nbytes / 2**20, grown]


def main() -> None:
    compare(100)  # loads the compiler and starts the threads, which is no cost of a table
    print("| Rows | Table | Pullback | PyTorch | Speed-up | Growth of peak memory |")
    print("| ---: | ---: | ---: | ---: | ---: | ---: |")
    times = []
    for rows in (10_000, 10_000_000):
        ours, theirs, size, grown = compare(rows)
        times.append(ours)
        print(
            f"| {rows:,} | {size:,.0f} MB | {ours * 1e6:.0f} µs | {theirs * 1e6:.0f} µs "
            f"| {theirs / ours:.2f} | {grown:.0f} MB |"
        )
    print(f"\nThe large table costs {times[1] / times[0]:.2f} times the small one.")


if __name__ == "__main__":
    main()
