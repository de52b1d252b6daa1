"""Derivatives of solutions, from the equations that they solve and not from any iteration."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pullback.frontends.python.calls import call
from pullback.numpy.arguments import Traced, detached, nan_where, traced
from pullback.numpy.diagonals import eye
from pullback.trace import trees
from pullback.trace.custom import with_derivative
from pullback.trace.nesting import checked, traced_leaves
from pullback.trace.sizes import product, require
from pullback.trace.state import DERIVATIVES, in_modes, state
from pullback.transforms.batching import vmap
from pullback.transforms.closures import Closure, pulled, pushed

Function = Callable[..., Any]
Leaves = list[Any]

_MOST_RESIDUAL = 1e-2  # of a `tangent_solve` that solved what it was given, however roughly


def custom_root(
    f: Function,
    initial_guess: Any,
    solve: Function,
    tangent_solve: Function | None = None,
    has_aux: bool = False,
) -> Any:
    """Returns `solve(f, initial_guess)`, with the derivatives that follow from `f(root) == 0`.

    They are taken for all that `f` captures, to any order, and never pass through `solve`. `f`
    returns what it takes, in structure and shapes. `tangent_solve(g, y)` must return the `x` with
    `g(x) == y`, for a linear `g` that is the Jacobian of `f` or its transpose. By default, that is
    built as a dense matrix. With `has_aux`, `solve` returns `(root, aux)`, and so does this.
    """
    if state.scope is None:
        return solve(f, initial_guess)
    with in_modes(state.modes & ~DERIVATIVES):
        found = call(solve, f, initial_guess)
    found, aux = found if has_aux else (found, None)
    roots, structure = traced_leaves(found, "what solve returns")

    def flat(function: Function, what: str, *leaves: Any) -> Leaves:
        returned = trees.leaves_like(structure, call(function, structure.unflatten(leaves)), what)
        return [checked(y, x.spec, what) for x, y in zip(roots, returned, strict=True)]

    def solve_leaves(linear: Function, ys: Leaves) -> Leaves:
        def g(x: Any) -> Any:
            return structure.unflatten(linear(*traced_leaves(x, "the argument of g")[0]))

        return flat(lambda y: call(tangent_solve, g, y), "what tangent_solve returns", *ys)  # type: ignore[arg-type]

    residual = Closure(partial(flat, f, "what f returns"), [x.spec for x in roots], "f")
    root = structure.unflatten(as_root(residual, roots, tangent_solve and solve_leaves))
    return (root, aux) if has_aux else root


def as_root(f: Closure, roots: Leaves, solve: Function | None, is_root: Any = True) -> Leaves:
    """`roots`, at which `f` is zero. `solve(linear, ys)` inverts a linear function of leaves.

    Unless it `is_root` after all, the derivatives are NaN.
    """
    count = len(roots)

    def spoiled(derivatives: Leaves) -> Leaves:
        return derivatives if is_root is True else [nan_where(~is_root, d) for d in derivatives]

    def tangents(captured: Leaves, xs: Leaves, seeds: Leaves) -> Leaves:
        change = [-d for d in pushed(f, xs + captured, [None] * count + seeds)]

        def linear(*dxs: Any) -> Leaves:
            return pushed(lambda *x: f(*x, *captured), xs, dxs)  # type: ignore[no-any-return]

        return spoiled((solve or _dense_solve)(linear, change))

    def cotangents(captured: Leaves, xs: Leaves, cts: Leaves, active: list[bool]) -> Leaves:
        def linear(*us: Any) -> Leaves:
            return pulled(lambda *x: f(*x, *captured), xs, [True] * count, [*us])

        weights = (solve or _dense_solve)(linear, cts)
        if solve:
            _check_solved(linear(*weights), cts)
        return pulled(f, xs + captured, [False] * count + active, [-u for u in spoiled(weights)])

    return with_derivative("root", [*map(detached, roots)], f.captured, tangents, cotangents)


def _check_solved(found: Leaves, wanted: Leaves) -> None:
    miss, size = np.linalg.norm(packed(found) - packed(wanted)), np.linalg.norm(packed(wanted))
    message = "tangent_solve(g, y) did not solve g(x) = y; in reverse mode, g is the transpose"
    require(~(miss > _MOST_RESIDUAL * size), message)


def packed(leaves: Sequence[Any]) -> Traced:
    """All their real numbers, in one vector."""
    parts = [p for x in leaves for p in ((x.real, x.imag) if x.dtype.kind == "c" else [x])]
    return np.concatenate([np.ravel(traced(part)) for part in parts])


def unpacked(vector: Traced, like: Sequence[Any]) -> Leaves:
    start, leaves = 0, []
    for x in like:
        parts = []
        for _ in range(1 + (x.dtype.kind == "c")):
            parts.append(vector[start : start + product(x.shape)].reshape(x.shape))
            start = start + product(x.shape)
        leaves.append(traced(parts[0] + 1j * parts[1] if parts[1:] else parts[0], x.dtype).copied())
    return leaves


def _dense_solve(linear: Function, ys: Leaves) -> Leaves:
    y = packed(ys)

    def apply(x: Traced) -> Traced:
        return packed(linear(*unpacked(x, ys)))

    if (y.size == 1) is True:
        return unpacked(y / apply(np.ones_like(y)), ys)
    return unpacked(np.linalg.solve(vmap(apply)(eye(y.size, dtype=y.dtype)).T, y), ys)


def linear_solution(
    solve: Function,
    apply: Any,
    given: Sequence[Any],
    b: Traced,
    *,
    adjoint: bool = False,
    found: Traced = None,
) -> Traced:
    """The `x` with `apply(x, *given) == b`, or that of the `adjoint` equation.

    `apply` is linear in `x`, and is only needed for the derivatives of `given`. Unless `x` has been
    `found` already, `solve(b, adjoint, *given)` finds it, with no derivative.
    """

    def operator(x: Traced, *given: Any) -> Traced:
        x = traced(x, b.dtype)
        if adjoint:
            return pulled(lambda v: traced(apply(v, *given), b.dtype), [x], [True], x)[0]
        return traced(apply(x, *given), b.dtype)

    def tangents(xs: Leaves, ys: Leaves, seeds: Leaves) -> Leaves:
        change = np.zeros_like(xs[0]) if seeds[0] is None else seeds[0]
        if any(seed is not None for seed in seeds[1:]):
            change = change - pushed(operator, ys + xs[1:], [None, *seeds[1:]])
        return [linear_solution(solve, apply, xs[1:], change, adjoint=adjoint)]

    def cotangents(xs: Leaves, ys: Leaves, cts: Leaves, active: list[bool]) -> Leaves:
        weights = linear_solution(solve, apply, xs[1:], *cts, adjoint=not adjoint)
        rest = pulled(operator, ys + xs[1:], [False, *active[1:]], -weights)
        return [weights] * active[0] + rest

    given = [*map(traced, given)]
    x = solve(detached(b), adjoint, *map(detached, given)) if found is None else found
    return with_derivative("solve", [x], [b, *given], tangents, cotangents)[0]
