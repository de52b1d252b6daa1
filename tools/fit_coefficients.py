"""Fits the polynomials of the elementary functions, and prints the module that holds them.

python tools/fit_coefficients.py > passes/cpu/elementary/coefficients.py
"""

from collections.abc import Callable
from itertools import groupby
from typing import NamedTuple

import numpy as np
from mpmath import mp, mpf

DIGITS = 80
GRID = 1200


class Fit(NamedTuple):
    """Minimizes the largest `weight * |polynomial - function|` on an interval."""

    doc: str
    function: Callable[[mpf], mpf]
    weight: Callable[[mpf], mpf]
    interval: dict[int, tuple[float, float]]
    degree: dict[int, int]


def both(low: float, high: float) -> dict[int, tuple[float, float]]:
    return {32: (low, high), 64: (low, high)}


def of_square(function: Callable[[mpf], mpf]) -> Callable[[mpf], mpf]:
    return lambda z: function(mp.sqrt(z))


FITS = {
    "EXP": Fit(
        "exp(r) = 1 + r + r^2 P(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: 0.02 + abs(r),
        both(-0.3467, 0.3467),
        {32: 4, 64: 10},
    ),
    "LOG": Fit(
        "2 atanh(s) = 2 s + s^3 P(s^2)",
        of_square(lambda s: 2 * (mp.atanh(s) - s) / s**3),
        lambda z: z / 2,
        both(0, 0.02944),
        {32: 2, 64: 6},
    ),
    "LOG_TAIL": Fit(
        "2 atanh(s) = 2 s + 2/3 s^3 + s^5 P(s^2)",
        of_square(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5),
        lambda z: z**2 / 2,
        both(0, 0.02944),
        {32: 2, 64: 6},
    ),
    "SIN": Fit(
        "sin(r) = r + r^3 P(r^2)",
        of_square(lambda r: (mp.sin(r) - r) / r**3),
        lambda z: z,
        both(0, 0.63),
        {32: 2, 64: 5},
    ),
    "COS": Fit(
        "cos(r) = 1 + r^2 P(r^2)",
        of_square(lambda r: (mp.cos(r) - 1) / r**2),
        lambda z: z,
        both(0, 0.63),
        {32: 3, 64: 6},
    ),
    "ERF": Fit(
        "erf(x) = x + x P(x^2), below 1",
        of_square(lambda x: mp.erf(x) / x - 1),
        lambda z: mpf(1),
        both(0, 1),
        {32: 6, 64: 11},
    ),
    "ERFC": Fit(
        "erfc(1 + t) = exp(P(t)), as far as erf can tell",
        lambda t: mp.log(mp.erfc(1 + t)),
        lambda t: mp.erfc(1 + t),
        {32: (0, 3), 64: (0, 5)},
        {32: 6, 64: 16},
    ),
}


def remez(fit: Fit, bits: int) -> tuple[list[mpf], mpf]:
    """The coefficients from the constant up, and their error, by Remez exchange on a grid."""
    (low, high), terms = fit.interval[bits], fit.degree[bits] + 1
    grid = [low + (high - low) * (1 - mp.cospi((i + 0.5) / GRID)) / 2 for i in range(GRID)]
    values, weights = [*map(fit.function, grid)], [*map(fit.weight, grid)]
    nodes = [(2 * i + 1) * GRID // (2 * terms + 2) for i in range(terms + 1)]
    while True:
        system = [
            [grid[i] ** power for power in range(terms)] + [(-1) ** row / weights[i]]
            for row, i in enumerate(nodes)
        ]
        *coefficients, level = mp.lu_solve(system, [values[i] for i in nodes])
        errors = [
            weight * (mp.fsum(c * x**k for k, c in enumerate(coefficients)) - value)
            for x, value, weight in zip(grid, values, weights, strict=True)
        ]
        worst = max(map(abs, errors))
        if worst < abs(level) * 1.001:
            return coefficients, worst
        lobes = groupby(range(GRID), key=lambda i, errors=errors: errors[i] > 0)
        nodes = [max(lobe, key=lambda i, errors=errors: abs(errors[i])) for _, lobe in lobes]
        while len(nodes) > terms + 1:
            nodes.pop(0 if abs(errors[nodes[0]]) < abs(errors[nodes[-1]]) else -1)


def main() -> None:
    mp.dps = DIGITS
    print('"""Polynomials by float width, constant first, from tools/fit_coefficients.py."""')
    for name, fit in FITS.items():
        print(f"\n# {fit.doc}\n{name} = {{")
        for bits, dtype in ((32, np.float32), (64, np.float64)):
            coefficients, error = remez(fit, bits)
            print(f"    {bits}: (  # error 2^{float(mp.log(error, 2)):.1f}")
            for coefficient in coefficients:
                print(f"        {dtype(float(coefficient))!s},")
            print("    ),")
        print("}")


if __name__ == "__main__":
    main()
