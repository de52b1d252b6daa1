"""Comparing derivatives with finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback.dialect.errors import BadValue, UsageError
from pullback.frontends.python.calls import call
from pullback.runtime.arrays import as_array
from pullback.runtime.finite_differences import Arrays, FiniteDifferences, random_like
from pullback.trace import trees
from pullback.trace.dispatch import direct
from pullback.trace.dtypes import is_float
from pullback.trace.nesting import is_array
from pullback.trace.tracer import Tracer
from pullback.transforms.derivatives import jvp
from pullback.transforms.pullbacks import vjp
from pullback.transforms.sparse import SparseRows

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
    floats in `args`. The tolerances default to what the dtypes allow, and without `eps` it tries
    steps until one agrees.
    """
    modes = [modes] if isinstance(modes, str) else modes
    if order < 1 or not modes or not set(modes) <= {"fwd", "rev"}:
        raise BadValue("check_grads needs an order of at least 1, and modes of 'fwd' and 'rev'")
    leaves, structure = trees.flatten(tuple(args))
    point = {k: as_array(direct(leaf)) for k, leaf in enumerate(leaves) if _is_float(leaf)}

    def flat(*floats: Any) -> Arrays:
        replaced = dict(zip(point, floats, strict=True))
        arguments = structure.unflatten(replaced.get(*entry) for entry in enumerate(leaves))
        return _floats(call(f, *arguments))

    if not point or not flat(*point.values()):
        raise BadValue("check_grads needs a function with a float argument and a float result")
    random, primals = np.random.default_rng(0), [*point.values()]

    def check(g: Flat, taken: list[str]) -> None:
        differences = FiniteDifferences(g, primals, values := g(*primals))
        differences.atol = differences.rtol if atol is None else atol
        differences.rtol = differences.rtol if rtol is None else rtol
        differences.steps = differences.steps if eps is None else [eps]
        tangents, cotangents = random_like(random, primals), random_like(random, values)
        derivatives: dict[str, Flat] = {
            "fwd": lambda *x: _floats(jvp(g, x, tangents)[1]),
            "rev": lambda *x: _floats(vjp(g, *x)[1](cotangents)),
        }
        for mode in modes:
            found = derivatives[mode](*primals)
            error, derived, measured = (
                differences.compare_tangents(tangents, found)
                if mode == "fwd"
                else differences.compare_gradients(tangents, cotangents, found)
            )
            if error > 1:
                raise WrongDerivative(
                    f"the derivative by {' of '.join([mode, *taken])} is {derived:.8g} along a "
                    f"random direction, but finite differences give {measured:.8g}; "
                    "check custom rules and stop_gradient, and that the point is not at a kink"
                )
            if len(taken) + 1 < order:
                check(derivatives[mode], [mode, *taken])

    check(flat, [])


def _is_float(leaf: Any) -> bool:
    if isinstance(leaf := direct(leaf), Tracer):
        return is_float(leaf.dtype)
    return is_array(leaf) and is_float(as_array(leaf).dtype)


def _floats(tree: Any) -> list[Any]:
    leaves = trees.flatten(tree, lambda branch: isinstance(branch, SparseRows))[0]
    dense = [leaf.to_dense() if isinstance(leaf, SparseRows) else leaf for leaf in leaves]
    return [leaf for leaf in dense if _is_float(leaf)]
