"""Comparing derivatives with finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback.dialect.errors import BadValue, UsageError
from pullback.runtime.arrays import as_array
from pullback.trace import trees
from pullback.trace.dispatch import direct
from pullback.trace.dtypes import is_float
from pullback.trace.nesting import is_array
from pullback.trace.tracer import Tracer
from pullback.transforms.derivatives import jvp
from pullback.transforms.pullbacks import vjp
from pullback.transforms.sparse import SparseRows

Arrays = Sequence[Any]
Flat = Callable[..., Arrays]


class WrongDerivative(UsageError, AssertionError):
    """A derivative disagrees with finite differences."""


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int = 1,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Raises an AssertionError unless the derivatives of `f` at `args` match central differences.

    It checks every composition of `modes` up to `order`, along seeded random directions, for all
    floats in `args`. The step `eps` and the tolerances default to what the dtypes allow.
    """
    modes = [modes] if isinstance(modes, str) else modes
    if order < 1 or not modes or not set(modes) <= {"fwd", "rev"}:
        raise BadValue("check_grads needs an order of at least 1, and modes of 'fwd' and 'rev'")
    leaves, structure = trees.flatten(tuple(args))
    point = {k: as_array(direct(leaf)) for k, leaf in enumerate(leaves) if _is_float(leaf)}

    def flat(*floats: Any) -> Arrays:
        replaced = dict(zip(point, floats, strict=True))
        arguments = structure.unflatten(replaced.get(*entry) for entry in enumerate(leaves))
        return _floats(f(*arguments))

    results = flat(*point.values())
    if not point or not results:
        raise BadValue("check_grads needs a function with a float argument and a float result")
    rounding = max(_rounding(x) for x in (*point.values(), *results))
    step, tolerance = rounding ** (1 / 3), 100 * rounding ** (2 / 3) + 1e-6
    checker = _Checker(
        list(point.values()),
        modes,
        step if eps is None else eps,
        tolerance if atol is None else atol,
        tolerance if rtol is None else rtol,
    )
    checker.check(flat, order, [])


def _is_float(leaf: Any) -> bool:
    if isinstance(leaf := direct(leaf), Tracer):
        return is_float(leaf.dtype)
    return is_array(leaf) and is_float(as_array(leaf).dtype)


def _floats(tree: Any) -> list[Any]:
    leaves = trees.flatten(tree, lambda branch: isinstance(branch, SparseRows))[0]
    dense = [leaf.to_dense() if isinstance(leaf, SparseRows) else leaf for leaf in leaves]
    return [leaf for leaf in dense if _is_float(leaf)]


def _rounding(array: Any) -> float:
    dtype = np.asarray(array).dtype
    return float(np.finfo(dtype).eps) if dtype.kind == "f" else 2.0**-7


def _dot(xs: Arrays, ys: Arrays) -> float:
    return sum(float(np.vdot(np.float64(x), np.float64(y))) for x, y in zip(xs, ys, strict=True))


class _Checker:
    def __init__(
        self, point: Arrays, modes: Sequence[str], step: float, atol: float, rtol: float
    ) -> None:
        self.point, self.modes, self.step, self.atol, self.rtol = point, modes, step, atol, rtol
        self.random = np.random.default_rng(0)

    def direction(self, models: Arrays) -> list[Any]:
        arrays = map(np.asarray, models)
        return [np.asarray(self.random.standard_normal(x.shape), x.dtype) for x in arrays]

    def difference(self, f: Flat, direction: Arrays) -> list[Any]:
        def at(step: float) -> Arrays:
            moved = zip(self.point, direction, strict=True)
            return f(*(np.asarray(x + step * v, x.dtype) for x, v in moved))

        pairs = zip(at(self.step), at(-self.step), strict=True)
        return [
            (np.float64(ahead) - np.float64(behind)) / (2 * self.step) for ahead, behind in pairs
        ]

    def check(self, f: Flat, order: int, taken: list[str]) -> None:
        tangents, cotangents = self.direction(self.point), self.direction(f(*self.point))
        expected = self.difference(f, tangents)
        derivatives: dict[str, Flat] = {
            "fwd": lambda *x: _floats(jvp(f, x, tangents)[1]),
            "rev": lambda *x: _floats(vjp(f, *x)[1](cotangents)),
        }
        for mode in self.modes:
            found = derivatives[mode](*self.point)
            name = " of ".join([mode, *taken])
            if mode == "fwd":
                for ours, theirs in zip(found, expected, strict=True):
                    self.compare(np.float64(ours), theirs, np.abs(theirs), name)
            else:
                scale = np.sqrt(_dot(expected, expected))
                self.compare(_dot(found, tangents), _dot(expected, cotangents), scale, name)
            if order > 1:
                self.check(derivatives[mode], order - 1, [mode, *taken])

    def compare(self, ours: Any, theirs: Any, scale: Any, name: str) -> None:
        wrong = ~(np.abs(ours - theirs) <= self.atol + self.rtol * scale)
        if np.any(wrong):
            first = np.argmax(wrong)
            raise WrongDerivative(
                f"the derivative by {name} is {np.ravel(ours)[first]:.8g} along a random "
                f"direction, but finite differences give {np.ravel(theirs)[first]:.8g}; "
                "check custom rules and stop_gradient, and that the point is not at a kink"
            )
