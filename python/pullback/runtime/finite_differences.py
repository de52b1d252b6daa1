"""Holding derivatives against central differences, for `check_grads` and `--check-grad`."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from pullback.runtime.arrays import Array

Arrays = Sequence[Any]


class Precision(NamedTuple):
    """The rounding of a float type, and the relative error that a difference in it may have."""

    epsilon: float
    tolerance: float


PRECISIONS = {
    "float64": Precision(2.0**-52, 1e-6),
    "float32": Precision(2.0**-23, 5e-3),
    "float16": Precision(2.0**-10, 5e-2),
    "bfloat16": Precision(2.0**-7, 1e-1),
}
# No one step suits every function: large ones cross kinks, and small ones drown in rounding.
_STEPS = [4.0**-power for power in range(2, 17)]


class Comparison(NamedTuple):
    """Two values of one slope. `error` is in units of the tolerance, so they agree up to 1."""

    error: float
    derived: float
    measured: float


class _Secant(NamedTuple):
    """Slopes across a step: of the arguments as they were rounded, and of the results.

    `noise` is how much of the latter may be the rounding of the results.
    """

    arguments: Array
    results: Array
    noise: Array


# From a secant: the derived slopes, the measured ones, their scale and their noise.
_Slopes = Callable[[_Secant], tuple[Any, Any, Any, Any]]


class FiniteDifferences:
    """A function from float arrays to float arrays, about a `point` where it has `results`."""

    def __init__(self, function: Callable[..., Arrays], point: Arrays, results: Arrays) -> None:
        self._function, self._point = function, point
        precision = max(PRECISIONS[np.asarray(x).real.dtype.name] for x in (*point, *results))
        self._epsilon, self.rtol = precision
        self.atol = 0.0
        usual = self._epsilon ** (1 / 3)
        self.steps = sorted(_STEPS, key=lambda step: abs(math.log(step / usual)))

    def compare_tangents(self, direction: Arrays, tangents: Arrays) -> Comparison:
        """The element of a forward derivative along `direction` that agrees least."""
        derived = _flat(tangents)
        return self._compare(direction, lambda s: (derived, s.results, abs(s.results), s.noise))

    def compare_gradients(
        self, direction: Arrays, cotangents: Arrays, gradients: Arrays
    ) -> Comparison:
        cotangent, gradient = _flat(cotangents), _flat(gradients)

        def slopes(secant: _Secant) -> tuple[Any, Any, Any, Any]:
            derived, measured = gradient * secant.arguments, cotangent * secant.results
            # The terms may cancel by chance, so their norm counts beside their sum.
            scale = max(*map(np.linalg.norm, (derived, measured)), abs(measured.sum()))
            return derived.sum(), measured.sum(), scale, np.linalg.norm(cotangent * secant.noise)

        return self._compare(direction, slopes)

    def _compare(self, direction: Arrays, slopes: _Slopes) -> Comparison:
        """The comparison at the first step that agrees, or else at the best one."""
        tried, is_noise = list[Comparison](), {}

        def at(step: float) -> Comparison:
            derived, measured, scale, noise = slopes(secant := self._secant(direction, step))
            miss = abs(derived - measured)
            errors = np.where(miss == 0, 0, miss / (self.atol + self.rtol * scale))
            if tried and _is_too_short(secant, noise, min(tried)):
                return min(tried)
            if np.isfinite(miss).all() and np.any(errors > 1):
                is_noise[step] = np.all((errors <= 1) | (miss <= noise))
            return _worst(errors, derived, measured)

        for step in self.steps:
            # A later step may be long enough to leave the function's domain.
            excused = (ArithmeticError, ValueError) if tried else ()
            with suppress(*excused), np.errstate(all="ignore"):
                found = at(step)
                if tried and found.error <= 1:  # among many steps, one may agree by chance
                    found = min(at(0.7 * step), at(1.4 * step))
                if found.error <= 1:
                    return found
                tried.append(found)
        best = min(tried)
        if len(self.steps) > 1 and is_noise and is_noise[max(is_noise)]:
            return best._replace(error=0.0)  # even the longest step shows no more than rounding
        # Of steps that all miss by about as much, the usual one gives the best figures to quote.
        return next(found for found in tried if found.error <= 1.1 * best.error)

    def _secant(self, direction: Arrays, step: float) -> _Secant:
        def moved(distance: float) -> list[Array]:
            pairs = zip(self._point, direction, strict=True)
            return [np.asarray(_wide(x) + distance * _wide(v), x.dtype) for x, v in pairs]

        def slope(high: Array, low: Array) -> Array:
            return np.where(high == low, 0, high - low) / (2 * step)  # masks hold infinities

        ahead, behind = moved(step), moved(-step)
        above, below = _flat(self._function(*ahead)), _flat(self._function(*behind))
        noise = 4 * self._epsilon * np.where(np.isfinite(above), abs(above), 0) / step
        return _Secant(slope(_flat(ahead), _flat(behind)), slope(above, below), noise)


def random_like(random: np.random.Generator, models: Iterable[Any]) -> list[Array]:
    def like(x: Array) -> Array:
        imaginary = 1j * random.standard_normal(x.shape) if x.dtype.kind == "c" else 0
        return np.asarray(random.standard_normal(x.shape) + imaginary, x.dtype)

    return [like(np.asarray(model)) for model in models]


def _is_too_short(secant: _Secant, noise: Any, best: Comparison) -> bool:
    """Whether rounding could pass for the disagreement that the other steps have left."""
    return not secant.arguments.any() or np.min(noise) > 4 * abs(best.derived - best.measured)


def _worst(errors: Array, derived: Any, measured: Any) -> Comparison:
    rows = np.column_stack([np.where(np.isnan(errors), math.inf, errors), derived, measured])
    return Comparison(*rows[rows[:, 0].argmax()].tolist()) if len(rows) else Comparison(0, 0, 0)


def _wide(array: Any) -> Array:
    return np.asarray(array).astype(np.complex128 if np.iscomplexobj(array) else np.float64)


def _flat(arrays: Arrays) -> Array:
    """A complex number counts as two real ones."""
    return np.concatenate([np.zeros(0), *(_wide(x).ravel().view(np.float64) for x in arrays)])
