"""`pullback-run --check-grad`: the adjoint against central differences, in random directions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pullback.runtime.arrays import Array

Function = Callable[..., Sequence[Any]]

DIRECTIONS = 3
# No one step suits every function: large ones cross kinks, and small ones drown in rounding.
STEPS = [4.0**-power for power in range(2, 17)]
_EPSILON = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
_TOLERANCE = {"float64": 1e-6, "float32": 5e-3, "float16": 5e-2, "bfloat16": 1e-1}


@dataclass
class GradientCheck:
    function: Function
    adjoint: Function
    arguments: Sequence[Array]
    wrt: Sequence[int]
    tolerance: float | None = None

    def run(self) -> list[tuple[float, float]]:
        """The relative error and the tolerance, for each of `wrt`."""
        random = np.random.default_rng(0)
        results = [np.asarray(result) for result in self.function(*self.arguments)]
        floats = _floats(results)
        cotangents = [np.asarray(random.standard_normal(y.shape)).astype(y.dtype) for y in floats]
        gradients = self.adjoint(*self.arguments, *cotangents)[len(results) :]
        verdicts = []
        for position, gradient in zip(self.wrt, gradients, strict=True):
            primal = self.arguments[position]
            dtype = max((array.dtype.name for array in (primal, *floats)), key=_EPSILON.__getitem__)
            probe = _Probe(
                lambda x, position=position: self._at(position, x),  # type: ignore[misc]
                primal,
                _flat([gradient]),
                _flat(cotangents),
                _EPSILON[dtype],
                self.tolerance or _TOLERANCE[dtype],
            )
            with np.errstate(all="ignore"):
                errors = [
                    probe.error(random.standard_normal(primal.shape)) for _ in range(DIRECTIONS)
                ]
            verdicts.append((max(errors), probe.tolerance))
        return verdicts

    def _at(self, position: int, value: Array) -> Array:
        moved = [*self.arguments[:position], value, *self.arguments[position + 1 :]]
        return _flat(_floats([np.asarray(result) for result in self.function(*moved)]))


@dataclass
class _Probe:
    """A function of one argument, with the gradient that it should have for a cotangent."""

    function: Callable[[Array], Array]
    primal: Array
    gradient: Array
    cotangent: Array
    epsilon: float
    tolerance: float

    def error(self, direction: Array) -> float:
        """The relative error at the first step that agrees, or else at the best one."""
        center = self.primal.astype(np.float64)
        direction = direction * np.where(np.isfinite(center), np.maximum(abs(center), 1), 0)
        best = math.inf
        for step in STEPS:
            high, low = (
                np.asarray(center + sign * step * direction).astype(self.primal.dtype)
                for sign in (1, -1)
            )
            above, below = self.function(high), self.function(low)
            terms = self.gradient * _difference(_flat([high]), _flat([low]))
            measured = float(self.cotangent @ _difference(above, below))
            miss = abs(measured - float(terms.sum()))
            if not math.isfinite(miss):
                continue
            finite = np.where(np.isfinite(above), above, 0)
            if best == math.inf and miss <= 8 * self.epsilon * np.linalg.norm(
                self.cotangent * finite
            ):
                return 0.0  # even the largest step shows no more than rounding
            # The terms may cancel by chance, so the scale is their norm rather than their sum.
            if scale := max(float(np.linalg.norm(terms)), abs(measured)):
                best = min(best, miss / scale)
            if best <= self.tolerance:
                break
        return best


def _floats(arrays: Sequence[Array]) -> list[Array]:
    return [array for array in arrays if array.dtype.name in _EPSILON]


def _flat(arrays: Sequence[Any]) -> Array:
    return np.concatenate(
        [np.zeros(0), *(np.asarray(a).astype(np.float64).ravel() for a in arrays)]
    )


def _difference(high: Array, low: Array) -> Array:
    """Zero where both hold one infinity, as masks do."""
    return np.where(high == low, 0, high - low)
