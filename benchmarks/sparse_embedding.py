"""The sparse gradient of 4,096 lookups in a small and a huge table, beside PyTorch's."""

import resource

import numpy as np
import torch
from timing import race

import pullback

LOOKUPS, WIDTH = 4096, 32


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def compare(rows: int) -> float:
    random = np.random.default_rng(0)
    table = np.full((rows, WIDTH), 0.5, "f4")
    at, target = random.integers(0, rows, LOOKUPS), random.random((LOOKUPS, WIDTH), "f4")
    table[at] = random.random((LOOKUPS, WIDTH), "f4")

    @pullback.jit
    @pullback.grad
    def ours(table, at, target):
        return np.sum((pullback.embedding(at, table, sparse=True) - target) ** 2)

    weight = torch.from_numpy(table).requires_grad_()
    indices, goal = torch.from_numpy(at), torch.from_numpy(target)

    def theirs():
        found = torch.nn.functional.embedding(indices, weight, sparse=True)
        return torch.autograd.grad(((found - goal) ** 2).sum(), weight)[0]

    before = peak_megabytes()
    gradient = ours(table, at, target).coalesce()
    grown = peak_megabytes() - before
    expected = theirs().coalesce()
    np.testing.assert_array_equal(gradient.indices, expected.indices()[0])
    np.testing.assert_allclose(gradient.values, expected.values(), atol=1e-5)
    mine, peer = race(lambda: ours(table, at, target), theirs)
    print(
        f"{rows:>10,} rows ({table.nbytes / 2**20:6.0f} MB)  pullback {mine * 1e6:6.0f} us  "
        f"torch {peer * 1e6:6.0f} us  {peer / mine:.2f}x  peak memory +{grown:.0f} MB"
    )
    return mine


if __name__ == "__main__":
    small, large = compare(10_000), compare(10_000_000)
    print(f"the large table costs {large / small:.2f} times the small one")
