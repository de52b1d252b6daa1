"""The derivatives of an ODE's trajectory, each by solving a larger ODE to the same tolerances."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import integrate

from pullback.dialect.errors import BadValue
from pullback.frontends.scipy.solvers import NUMBER, Function, runnable
from pullback.numpy.arguments import Traced, by_library, detached
from pullback.numpy.diagonals import eye
from pullback.trace.custom import with_derivative, zeros
from pullback.trace.graph import Spec, current_scope
from pullback.transforms.batching import vmap
from pullback.transforms.closures import Closure, pulled, pushed
from pullback.transforms.implicit import packed, unpacked

Leaves = list[Any]

# Up to so many sensitivities, one solve of them all is cheaper than an adjoint that restarts at
# each output. Past it, the adjoint's cost does not grow with the number of parameters.
_MOST_SENSITIVITIES = 128
_HIGH_ORDER_BELOW = 1e-7  # a tolerance that an explicit method of order 8 meets in fewer steps


@dataclass(frozen=True)
class ODE:
    """`y' = f(t, y, *captured)`, and how to solve it."""

    f: Closure
    method: Any
    rtol: Any
    atol: Any
    max_step: float

    @classmethod
    def of(cls, f: Closure, options: dict[str, Any]) -> "ODE":
        defaults = {"method": "RK45", "rtol": 1e-3, "atol": 1e-6, "max_step": np.inf}
        return cls(f, *map(options.get, defaults, defaults.values()))

    def widened(self, f: Function, like: Traced) -> "ODE":
        """Another ODE. The error is a mean over its components, so more need a lower one."""
        closure = Closure(f, [NUMBER, like.spec], "the right-hand side")
        shrink = (self.f.specs[0].shape[0] / like.size) ** 0.5
        rtol = max(np.min(self.rtol) * shrink, 100 * np.finfo(float).eps)
        method = "DOP853" if self.method == "RK45" and rtol < _HIGH_ORDER_BELOW else self.method
        return replace(self, f=closure, method=method, rtol=rtol, atol=np.min(self.atol) * shrink)

    def solver(self) -> Function:
        """`solve_ivp` with these settings, which holds on to nothing that is traced."""
        settings = {name: x for name, x in vars(self).items() if name != "f"}

        def solve(f: Any, start: float, end: float, y0: Any, **options: Any) -> Any:
            found = integrate.solve_ivp(f, (start, end), y0, **settings, **options)
            if not found.success:
                raise BadValue(
                    f"the ODE for a derivative cannot be solved: {found.message}; "
                    "try another method, or a looser tolerance"
                )
            return found

        return solve


def normalized(seeds: Leaves) -> tuple[Traced, Leaves]:
    """Their size, and the seeds over it: an absolute tolerance suits numbers near 1."""
    size = np.max(abs(detached(packed([d for d in seeds if d is not None]))), initial=0)
    size = np.where(size > 0, size, 1)
    return size, [d if d is None else (d / size).astype(d.dtype) for d in seeds]


def solved_at(
    problem: ODE,
    start: Traced,
    y0: Traced,
    times: Traced,
    captured: Leaves,
    dense_until: Traced = None,
) -> Traced:
    """The state at each of the `times`, which lead away from the `start`."""
    bind, solve = runnable(problem.f)[0], problem.solver()

    def run(start: float, end: float, y0: Any, times: Any, *captured: Any) -> Any:
        if start == end:
            return np.tile(y0, (len(times), 1))
        if dense_until is not None:
            return solve(*bind(*captured), start, end, y0, dense_output=True).sol(times).T
        sign = np.sign(end - start)
        distinct, at = np.unique(times * sign, return_inverse=True)
        return solve(*bind(*captured), start, end, y0, t_eval=distinct * sign).y.T[at]

    end, like = (
        times[-1] if dense_until is None else dense_until,
        Spec([times.size, y0.size], y0.dtype),
    )
    states = by_library(run, start, end, y0, times, *captured, like=like)
    return as_trajectory(problem, states, start, y0, times, captured)


def as_trajectory(
    problem: ODE, states: Traced, start: Traced, y0: Traced, times: Traced, captured: Leaves
) -> Traced:
    """`states`, which a solver has found for the `times`, with their derivatives."""

    def rates(xs: Leaves, ys: Leaves) -> Traced:
        return vmap(lambda t, y: problem.f(t, y, *xs[3:])[0])(xs[2], ys[0])

    def tangents(xs: Leaves, ys: Leaves, seeds: Leaves) -> Leaves:
        (start, y0, times, *captured), (d_start, d_y0, d_times, *rest) = xs, seeds
        d_y0 = np.zeros_like(y0) if d_y0 is None else d_y0
        if d_start is not None:
            d_y0 = d_y0 - d_start * problem.f(start, y0, *captured)[0]
        size, (d_y0, *rest) = normalized([d_y0, *rest])

        def field(t: Traced, both: Traced) -> Traced:
            y, dy = np.split(both, 2)
            slope = pushed(problem.f, [t, y, *captured], [None, dy, *rest])
            return np.concatenate([*problem.f(t, y, *captured), *slope])

        wide = problem.widened(field, both := np.concatenate([y0, d_y0]))
        found = size * solved_at(wide, start, both, times, wide.f.captured)[:, y0.size :]
        return [found if d_times is None else found + d_times[:, None] * rates(xs, ys)]

    def cotangents(xs: Leaves, ys: Leaves, cts: Leaves, active: list[bool]) -> Leaves:
        (start, y0, _, *captured), [ct] = xs, cts
        wanted = [active[0] or active[1], *active[3:]]
        like = [x for x, on in zip([y0, *captured], wanted, strict=True) if on]
        found = []
        if like:
            count = packed([y0]).size * packed(like).size
            is_last_order = not current_scope().levels
            by = _adjoint if is_last_order and count > _MOST_SENSITIVITIES else _sensitivities
            found = unpacked(by(problem, xs, wanted, ct), like)
        d_y0 = found.pop(0) if wanted[0] else zeros(y0.spec)
        first = [
            -np.vdot(d_y0, problem.f(start, y0, *captured)[0]) if active[0] else None,
            d_y0 if active[1] else None,
            np.sum(ct.conj() * rates(xs, ys), 1) if active[2] else None,
        ]
        return [d for d in first if d is not None] + found

    return with_derivative("ode", [states], [start, y0, times, *captured], tangents, cotangents)[0]


def _sensitivities(problem: ODE, xs: Leaves, wanted: list[bool], ct: Traced) -> Traced:
    """The gradient, from the slope of each real number of the state along each of the inputs."""
    start, y0, times, *captured = xs
    first = packed([y0])
    like = [x for x, on in zip([y0, *captured], wanted, strict=True) if on]
    n, count = first.size, packed(like).size

    def field(t: Traced, both: Traced) -> Traced:
        [y], slopes = unpacked(both[:n], [y0]), both[n:].reshape(n, count)

        def row(unit: Traced) -> Traced:
            seed = unpacked(unit, [y0])
            return packed(pulled(problem.f, [t, y, *captured], [False, True, *wanted[1:]], seed))

        rows = vmap(row)(eye(n))
        direct = np.pad(rows[:, n:], [(0, 0), (n * wanted[0], 0)])
        change = rows[:, :n] @ slopes + direct
        return np.concatenate([packed(problem.f(t, y, *captured)), change.ravel()])

    both = np.concatenate([first, (eye(n, count) * wanted[0]).ravel()])
    wide = problem.widened(field, both)
    slopes = solved_at(wide, start, both, times, wide.f.captured)[:, n:]
    return np.einsum("tn,tnp->p", _in_parts(ct), slopes.reshape(times.size, n, count))


def _in_parts(states: Traced) -> Traced:
    return np.concatenate([states.real, states.imag], 1) if states.dtype.kind == "c" else states


def _adjoint(problem: ODE, xs: Leaves, wanted: list[bool], ct: Traced) -> Traced:
    """The gradient, by one ODE that runs backwards along a stored trajectory."""
    start, y0, times, *captured = xs
    n = packed([y0]).size
    like = [y0, *(x for x, on in zip(captured, wanted[1:], strict=True) if on)]
    total = packed(like).size

    def field(t: Traced, y: Traced, weights: Traced) -> Traced:
        seed = unpacked(weights[:n], [y0])
        return -packed(pulled(problem.f, [t, y, *captured], [False, True, *wanted[1:]], seed))

    gradient = Spec([total], NUMBER.dtype)
    backward = Closure(field, [NUMBER, y0.spec, gradient], "the right-hand side")
    bind, _ = runnable(problem.f, backward)
    solve = problem.solver()
    solve_back = problem.widened(lambda _, w: w, zeros(gradient)).solver()

    def run(start: float, y0: Any, times: Any, jumps: Any, *values: Any) -> Any:
        (f, g), weights = bind(*values), np.zeros(total)
        path = solve(f, start, times[-1], y0, dense_output=True).sol if start != times[-1] else None
        stops = np.flatnonzero(jumps.any(1))[::-1]
        for k, end in zip(stops, [*times[stops[1:]], start], strict=False):
            weights[:n] += jumps[k]
            if end != times[k]:
                found = solve_back(lambda t, w: g(t, path(t), w), times[k], end, weights)  # type: ignore[misc]
                weights = found.y[:, -1].copy()
        return weights

    size, [unit] = normalized([_in_parts(ct)])
    found = by_library(run, start, y0, times, unit, *captured, *backward.captured, like=gradient)
    return size * found[0 if wanted[0] else n :]
