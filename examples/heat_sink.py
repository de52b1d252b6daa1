"""Lays out a conductor on a heated plate, so that the plate stays as cool as it can.

python examples/heat_sink.py [--size 120] [--steps 60] [--plot heat_sink.png]

Each step solves a sparse system with an unknown for each cell, and takes the gradient of the mean
temperature for the density of every cell.
"""

import argparse

import numpy as np
from scipy import ndimage, optimize, sparse
from scipy.sparse.linalg import spsolve

import pullback

SHARE = 0.35  # of the plate that may be conductor


def temperatures(density: np.ndarray) -> np.ndarray:
    """Every cell is heated alike, and the heat leaves through the middle of the top edge."""
    n = len(density)
    conductivity = 1e-3 + ndimage.gaussian_filter(density, 1.0).ravel() ** 3
    cells = np.arange(n * n).reshape(n, n)
    a = np.r_[cells[:-1].ravel(), cells[:, :-1].ravel()]
    b = np.r_[cells[1:].ravel(), cells[:, 1:].ravel()]
    sink = cells[0, 2 * n // 5 : 3 * n // 5]
    link = (conductivity[a] + conductivity[b]) / 2
    values = np.r_[link, link, -link, -link, conductivity[sink]]
    matrix = sparse.coo_array((values, (np.r_[a, b, a, b, sink], np.r_[a, b, b, a, sink])))
    return spsolve(matrix.tocsc(), np.full(n * n, 1 / n**2)).reshape(n, n)


def improved(density: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Moves material to where it cools most, and keeps its total."""
    worth = np.sqrt(np.maximum(gradient / gradient.min(), 1e-12))

    def moved(scale: float) -> np.ndarray:
        return np.clip(density * worth * scale, density - 0.1, density + 0.1).clip(1e-3, 1)

    return moved(optimize.brentq(lambda scale: moved(scale).mean() - SHARE, 0, 1e6))


def plot(path: str, density: np.ndarray) -> None:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        print("no plot: pip install matplotlib")
        return
    figure = Figure(figsize=(8, 4), layout="constrained")
    left, right = figure.subplots(ncols=2, subplot_kw={"xticks": [], "yticks": []})
    left.set_title("conductor")
    left.imshow(density, cmap="gray_r")
    right.set_title("temperature")
    figure.colorbar(right.imshow(temperatures(density), cmap="inferno"))
    figure.savefig(path, dpi=150)
    print(f"wrote {path}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Designs a heat sink.")
    parser.add_argument("--size", type=int, default=120, help="cells along a side")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--plot", default="heat_sink.png", help="where to save the plot")
    options = parser.parse_args()

    objective = pullback.jit(pullback.value_and_grad(lambda density: temperatures(density).mean()))
    density = np.full((options.size, options.size), SHARE)
    for step in range(options.steps):
        mean, gradient = objective(density)
        if step % 10 == 0 or step == options.steps - 1:
            print(f"step {step:3}  temperature {mean:.3f}")
        density = improved(density, gradient)
    plot(options.plot, density)


if __name__ == "__main__":
    main()
