"""Matrix products beside NumPy's BLAS: squares in all four transpositions, then other shapes.

A ratio above 1 means that Pullback is faster. Unset OPENBLAS_CORETYPE, which may hold BLAS back.
"""

import argparse
import itertools
import math
import os
from functools import partial

# OpenBLAS's idle threads spin for 2^this cycles. At its default, 28, each turn would wait them out.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "22")

import numpy as np
from timing import race, summary

import pullback

DTYPES = {"f32": np.float32, "f64": np.float64}
LAYOUTS = ("NN", "NT", "TN", "TT")
# The factors as they are multiplied. One that is marked T is stored transposed.
SHAPES = {
    "matrix-vector": ((2000, 2000), (2000,), "NN"),
    "vector-matrix": ((2000,), (2000, 2000), "NN"),
    "small matrix-vector": ((250, 250), (250,), "NN"),
    "small vector-matrix": ((250,), (250, 250), "NN"),
    "three rows": ((3, 1000), (1000, 1000), "NN"),
    "three rows, transposed": ((3, 1000), (1000, 1000), "NT"),
    "three columns": ((1000, 1000), (1000, 3), "NN"),
    "shallow": ((1000, 3), (3, 1000), "NN"),
    "deep": ((20, 50_000), (50_000, 20), "TN"),
    "deep and narrow": ((3, 100_000), (100_000, 3), "TN"),
    "small": ((16, 16), (16, 16), "NN"),
    "small and odd": ((31, 33), (33, 35), "NT"),
    "odd": ((257, 511), (511, 129), "NN"),
    "tall": ((20_000, 50), (50, 50), "NN"),
    "tall and narrow": ((50_000, 16), (16, 16), "NN"),
    "deep and small": ((16, 50_000), (50_000, 16), "NT"),
    "batch of tiny": ((5000, 4, 4), (5000, 4, 4), "NN"),
    "batch of small": ((500, 13, 13), (500, 13, 13), "NN"),
    "attention": ((48, 128, 64), (48, 64, 128), "NT"),
    "batch of matrix-vector": ((200, 64, 64), (200, 64, 1), "NN"),
}


def compare(left, right, layout: str, type: str, rounds: int) -> list[float]:
    """GFLOP/s of Pullback and of NumPy."""

    def turned(*factors):
        return [x.swapaxes(-1, -2) if t == "T" else x for x, t in zip(factors, layout, strict=True)]

    def product(a, b):
        return np.matmul(*turned(a, b))

    rng = np.random.default_rng(0)
    factors = turned(*(rng.standard_normal(shape, DTYPES[type]) for shape in (left, right)))
    stored = [np.ascontiguousarray(factor) for factor in factors]
    ours, theirs = partial(pullback.jit(product), *stored), partial(np.matmul, *turned(*stored))
    expected, depth = theirs(), left[-1]
    np.testing.assert_allclose(ours(), expected, atol=10 * depth * np.finfo(expected.dtype).eps)
    work = 2e-9 * math.prod(expected.shape) * depth
    return [work / seconds for seconds in race(ours, theirs, rounds=rounds)]


def table(title: str, columns, rows, rounds: int) -> None:
    """Prints a row for each name and its cases, with a case for each column."""
    print(f"| {title} | {' | '.join(columns)} |\n|{' --- |' * (len(columns) + 1)}")
    ratios = []
    for name, cases in rows:
        speeds = [compare(*case, rounds) for case in cases]
        ratios += [ours / theirs for ours, theirs in speeds]
        cells = (f"{ours:.1f} / {theirs:.1f} = {ours / theirs:.2f}" for ours, theirs in speeds)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print(f"\nGFLOP/s, Pullback / NumPy: {summary(ratios)}.\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="*", default=[64, 128, 256, 512, 1024, 2048])
    parser.add_argument("--shapes", nargs="*", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--types", nargs="+", choices=DTYPES, default=list(DTYPES))
    parser.add_argument("--rounds", type=int, default=25)
    options = parser.parse_args()
    squares = [
        (f"{n}^3 {type}", [((n, n), (n, n), layout, type) for layout in LAYOUTS])
        for type, n in itertools.product(options.types, options.sizes)
    ]
    others = [
        ("{}: {} by {}".format(name, *SHAPES[name]), [(*SHAPES[name], t) for t in options.types])
        for name in options.shapes
    ]
    if squares:
        table("Square", LAYOUTS, squares, options.rounds)
    if others:
        table("Shape", options.types, others, options.rounds)


if __name__ == "__main__":
    main()
