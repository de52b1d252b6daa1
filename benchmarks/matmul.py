"""Square matrix products in all four transpositions, beside NumPy's BLAS.

A ratio above 1 means that Pullback is faster. Unset OPENBLAS_CORETYPE, which may hold BLAS back.
"""

import argparse
import itertools
from functools import partial

import numpy as np
from timing import race, summary

import pullback

DTYPES = {"f32": np.float32, "f64": np.float64}
LEFT, RIGHT = {"N": "m, k", "T": "k, m"}, {"N": "k, n", "T": "n, k"}


def product(size: int, type: str, layout: str) -> str:
    matrix = f"tensor<{size}x{size}x{type}>"
    indices = (LEFT[layout[0]], RIGHT[layout[1]], "m, n")
    maps = ", ".join(f"affine_map<(m, n, k) -> ({pair})>" for pair in indices)
    return f"""
      func.func @product(%a: {matrix}, %b: {matrix}) -> {matrix} {{
        %zero = arith.constant 0.0 : {type}
        %empty = tensor.empty() : {matrix}
        %zeros = linalg.fill ins(%zero : {type}) outs(%empty : {matrix}) -> {matrix}
        %c = linalg.matmul indexing_maps = [{maps}]
            ins(%a, %b : {matrix}, {matrix}) outs(%zeros : {matrix}) -> {matrix}
        return %c : {matrix}
      }}"""


def compare(size: int, type: str, layout: str, rounds: int) -> list[float]:
    """GFLOP/s of Pullback and of NumPy."""
    a, b = np.random.default_rng(0).standard_normal((2, size, size), DTYPES[type])
    ours = partial(pullback.parse(product(size, type, layout))["product"], a, b)
    theirs = partial(np.matmul, a.T if layout[0] == "T" else a, b.T if layout[1] == "T" else b)
    np.testing.assert_allclose(ours(), theirs(), atol=10 * size * np.finfo(a.dtype).eps)
    return [2e-9 * size**3 / seconds for seconds in race(ours, theirs, seconds=0.05, rounds=rounds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[64, 128, 256, 512, 1024, 2048])
    parser.add_argument("--types", nargs="+", choices=DTYPES, default=list(DTYPES))
    parser.add_argument("--layouts", nargs="+", default=["NN", "NT", "TN", "TT"])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("GFLOP/s, Pullback / NumPy")
    ratios = []
    for type, size in itertools.product(options.types, options.sizes):
        row = f"{type} {size:5}"
        for layout in options.layouts:
            ours, theirs = compare(size, type, layout, options.rounds)
            ratios.append(ours / theirs)
            row += f"   {layout} {ours:5.1f} / {theirs:5.1f} = {ratios[-1]:.2f}"
        print(row, flush=True)
    print(summary(ratios))


if __name__ == "__main__":
    main()
