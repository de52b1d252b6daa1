"""Comparing derivatives with finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback.dialect.errors import BadValue, UsageError
from pullback.frontends.python.calls import call
from pullback.runtime.arrays import as_array
from pullback.runtime.finite_differences import Arrays, Comparison, FiniteDifferences, random_like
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

    It first compares the transformed value with the plain one. Then it checks each composition of
    `modes` up to `order`, along seeded random directions, for all floats in `args`, and names the
    element that is worst. The tolerances default to what the dtypes allow, and without `eps` it
    tries steps until one agrees.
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

    primals = [*point.values()]
    if not point or not (plain := flat(*map(np.copy, primals))):
        raise BadValue("check_grads needs a function with a float argument and a float result")
    random, names = np.random.default_rng(0), [_name(structure.paths()[k]) for k in point]

    def check(g: Flat, taken: list[str], values: Arrays) -> None:
        differences = FiniteDifferences(g, primals, values)
        differences.atol = differences.rtol if atol is None else atol
        differences.rtol = differences.rtol if rtol is None else rtol
        differences.steps = differences.steps if eps is None else [eps]
        tangents, cotangents = random_like(random, primals), random_like(random, values)
        if sum(map(np.size, values)) == 1:  # so that a message can quote the gradient itself
            cotangents = [*map(np.ones_like, cotangents)]
        derivatives: dict[str, Flat] = {
            "fwd": lambda *x: _floats(jvp(g, x, tangents)[1]),
            "rev": lambda *x: _floats(vjp(g, *x)[1](cotangents)),
        }
        for mode in modes:
            transformed, found = jvp(g, primals, tangents) if mode == "fwd" else vjp(g, *primals)
            found = _floats(found if mode == "fwd" else found(cotangents))
            if not taken:
                _compare_values(_floats(transformed), values, differences)

            def along(direction: Arrays, mode: str = mode, found: Arrays = found) -> Comparison:
                if mode == "rev":
                    return differences.compare_gradients(direction, cotangents, found)
                pushed = found if direction is tangents else _floats(jvp(g, primals, direction)[1])
                return differences.compare_tangents(direction, pushed)

            if along(tangents).error > 1:
                k, index, (_, derived, measured) = _worst_element(along, tangents)
                raise WrongDerivative(
                    f"the derivative by {' of '.join([mode, *taken])} for {names[k]}{index or ''} "
                    f"is {derived:.8g}, but finite differences give {measured:.8g}; "
                    "check custom rules and stop_gradient, and that the point is not at a kink"
                )
            if len(taken) + 1 < order:
                check(derivatives[mode], [mode, *taken], found)

    check(lambda *x: flat(*map(np.copy, x)), [], plain)


def _name(path: Sequence[Any]) -> str:
    return f"argument {path[0]}" + "".join(f"[{step!r}]" for step in path[1:])


def _compare_values(transformed: Arrays, plain: Arrays, tolerance: FiniteDifferences) -> None:
    for number, (ours, theirs) in enumerate(zip(transformed, plain, strict=True)):
        ours, theirs = (np.ravel(x).astype(complex) for x in (ours, theirs))
        differs = ~np.isclose(ours, theirs, tolerance.rtol, tolerance.atol, equal_nan=True)
        if differs.any():
            found, expected = (np.real_if_close(x[differs.argmax()]) for x in (ours, theirs))
            raise WrongDerivative(
                f"the transformed function gives {found:.8g} in result {number}, but the plain one "
                f"gives {expected:.8g}; check that two calls agree, and that it is not chaotic"
            )


def _worst_element(
    along: Callable[[Arrays], Comparison], direction: Arrays
) -> tuple[int, list[int], Comparison]:
    """Bisects a direction that disagrees. Returns an argument, an index, and the slopes there."""
    bounds = np.cumsum([0, *(x.size for x in direction)])

    def within(start: int, stop: int, values: Arrays = direction) -> Comparison:
        positions = (
            np.arange(x.size).reshape(x.shape) + n for x, n in zip(values, bounds, strict=False)
        )
        masks = ((start <= at) & (at < stop) for at in positions)
        return along([np.asarray(x * mask) for x, mask in zip(values, masks, strict=True)])

    def miss(part: tuple[int, int]) -> tuple[bool, float]:
        error, derived, measured = within(*part)
        return error > 1, np.nan_to_num(abs(derived - measured), nan=np.inf)

    start, stop = 0, bounds[-1]
    while stop - start > 1:
        middle = (start + stop) // 2
        start, stop = max((start, middle), (middle, stop), key=miss)
    k = int(np.searchsorted(bounds, start, "right")) - 1
    index = [*map(int, np.unravel_index(start - bounds[k], direction[k].shape))]
    return k, index, within(start, stop, [*map(np.ones_like, direction)])


def _is_float(leaf: Any) -> bool:
    if isinstance(leaf := direct(leaf), Tracer):
        return is_float(leaf.dtype)
    return is_array(leaf) and is_float(as_array(leaf).dtype)


def _floats(tree: Any) -> list[Any]:
    leaves = trees.flatten(tree, lambda branch: isinstance(branch, SparseRows))[0]
    dense = [leaf.to_dense() if isinstance(leaf, SparseRows) else leaf for leaf in leaves]
    return [leaf for leaf in dense if _is_float(leaf)]
