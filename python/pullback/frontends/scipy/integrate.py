"""`scipy.integrate`. A derivative of an integral or a trajectory is another of the same kind."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import integrate

from pullback.dialect.errors import BadValue
from pullback.frontends.python.calls import call
from pullback.frontends.python.session import session
from pullback.frontends.scipy.ode import ODE, as_trajectory, normalized, solved_at
from pullback.frontends.scipy.optimize import SolverResult
from pullback.frontends.scipy.solvers import (
    COUNT,
    FLAG,
    NUMBER,
    Function,
    Kept,
    as_tuple,
    closure,
    refuse,
    runnable,
    solver,
)
from pullback.numpy.arguments import (
    Traced,
    by_library,
    concrete,
    fresh,
    in_double,
    inexact,
    static,
    traced,
)
from pullback.trace.custom import with_derivative
from pullback.trace.graph import Spec, substitute
from pullback.trace.sizes import bounded
from pullback.trace.table import implements
from pullback.trace.tracer import Tracer
from pullback.transforms.closures import Closure, pulled, pushed
from pullback.transforms.implicit import packed, unpacked

_ODEINT_TOLERANCE = 1.49012e-8
_COUNTS = ("status", "nfev", "njev", "nlu")


def _settings(options: dict[str, Any]) -> dict[str, Any]:
    def plain(x: Any) -> Any:
        return concrete(x, "a setting of a solver")[()] if isinstance(x, Tracer) else x

    return substitute(options, plain)  # type: ignore[no-any-return]


def _field(f: Function, y0: Traced, args: Any, *, is_column: bool = False) -> Closure:
    def on_vector(t: Traced, y: Traced, *args: Any) -> Any:
        return call(f, t, y[:, None] if is_column else y, *args)

    return closure(on_vector, [NUMBER, y0.spec], args, y0.spec, "the right-hand side")


def _jacobian(jacobian: Any, y0: Traced, args: Any) -> Closure | None:
    """It only steers the solver, so it needs no derivative."""
    if jacobian is None:
        return None
    function = jacobian if callable(jacobian) else lambda *_: jacobian
    matrix = Spec([y0.size, y0.size], y0.dtype)
    return closure(function, [NUMBER, y0.spec], args, matrix, "the Jacobian")


@solver(integrate.solve_ivp)
def solve_ivp(
    original: Function,
    fun: Function,
    t_span: Any,
    y0: Any,
    t_eval: Any = None,
    args: Any = None,
    dense_output: bool = False,
    vectorized: bool = False,
    jac: Any = None,
    **options: Any,
) -> SolverResult:
    refuse(original, options, "events")
    y0, (start, end) = fresh(in_double(y0)), (fresh(t, np.float64) for t in t_span)
    args, options = tuple(() if args is None else args), _settings(options)
    f = _field(fun, y0, args, is_column=vectorized)
    bind, captured = runnable(f, jacobian := _jacobian(jac, y0, args))
    times = [] if t_eval is None else [traced(t_eval, np.float64)]

    def solve(start: float, end: float, y0: Any, *rest: Any) -> Any:
        field, slopes = bind(*rest[len(times) :])
        named = options | ({"jac": slopes} if jacobian else {})
        return original(field, (start, end), y0, t_eval=rest[0] if times else None, **named)

    kept = Kept(solve, lambda found: np.asarray(found.y).nbytes)

    def first(*given: Any) -> list[Any]:
        ticket, found = kept.issue(*given)
        return [found.success, ticket, len(found.t), *(int(found[name]) for name in _COUNTS)]

    def second(ticket: int, *given: Any) -> list[Any]:
        found = kept.redeem(ticket, *given, last=True)
        return [np.asarray(found.t, float), np.reshape(found.y, (len(given[2]), -1)).T]

    given = start, end, y0, *times, *captured
    success, ticket, count, *counts = by_library(first, *given, like=[FLAG, *[COUNT] * 6])
    if times:
        message = "solve_ivp stops early, with fewer results than `t_eval` has"
        session().guard(success, message)
    size = times[0].size if times else bounded(count)
    like = [Spec([size], NUMBER.dtype), Spec([size, y0.size], y0.dtype)]
    t, states = by_library(second, ticket, *given, like=like)
    if times:
        [t] = times
    else:  # the steps stay where they are, but for the ends
        t[0], t[-1] = start, np.where(success, end, t[-1])
    problem = ODE.of(f, options)
    states = as_trajectory(problem, states, start, y0, t, f.captured)

    def sol(at: Any) -> Traced:
        at = traced(at, np.float64)
        order = np.argsort(np.ravel(at) * np.sign(end - start))
        found = solved_at(problem, start, y0, np.ravel(at)[order], f.captured, dense_until=end)
        return found[np.argsort(order)].T.reshape(y0.size, *at.shape)

    return SolverResult(
        integrate._ivp.ivp.OdeResult,
        t=t.copy(),
        y=states.T.copy(),
        sol=sol if dense_output else None,
        t_events=None,
        y_events=None,
        success=success,
        **dict(zip(_COUNTS, counts, strict=True)),
    )


@solver(integrate.odeint)
def odeint(
    original: Function,
    func: Function,
    y0: Any,
    t: Any,
    args: Any = (),
    Dfun: Any = None,
    tfirst: bool = False,
    **options: Any,
) -> Traced:
    def time_first(f: Any) -> Any:
        return f if tfirst or f is None else lambda t, y, *rest: call(f, y, t, *rest)

    refuse(original, options, "full_output", "ml", "mu")
    y0, t, options = np.ravel(traced(y0, np.float64)), traced(t, np.float64), _settings(options)
    f = _field(time_first(func), y0, args)
    bind, captured = runnable(f, _jacobian(time_first(Dfun), y0, args))

    def solve(y0: Any, t: Any, *captured: Any) -> Any:
        field, slopes = bind(*captured)
        return original(field, y0, t, Dfun=slopes, tfirst=True, **options)

    states = by_library(solve, y0, t, *captured, like=Spec([t.size, y0.size], y0.dtype))
    rtol, atol = (
        _ODEINT_TOLERANCE if (x := options.get(n)) is None else x for n in ("rtol", "atol")
    )
    problem = ODE(f, "LSODA", rtol, atol, options.get("hmax") or np.inf)
    return as_trajectory(problem, states, t[0], y0, t, f.captured)


@dataclass(frozen=True)
class _Quadrature:
    """Integrals of `f`, with the tolerances and the break points of a call of `quad`."""

    f: Closure
    options: dict[str, Any]

    def of(self, integrand: Function, a: Traced, b: Traced) -> Traced:
        """Of another function, which may return a vector."""
        other = replace(self, f=Closure(integrand, [NUMBER], "the integrand"))
        (bind, captured), [like] = runnable(other.f), other.f.specs

        def run(a: float, b: float, *captured: Any) -> Any:
            [f] = bind(*captured)
            if np.prod(like.shape) == 1:
                found = integrate.quad(lambda t: f(t).item(), a, b, **self.options)[0]
                return np.full(like.shape, found)
            options = self.options | {"limit": 10_000, "norm": "max", "full_output": True}
            found, _, report = integrate.quad_vec(f, a, b, **options)
            return (
                np.full(like.shape, np.nan) if report.status == 1 else found + np.zeros(like.shape)
            )

        return other.as_integral(by_library(run, a, b, *captured, like=like), a, b)

    def _at_end(self, end: Traced, captured: Sequence[Any]) -> Traced:
        return np.where(np.isfinite(end), self.f(end, *captured)[0], 0)

    def as_integral(self, value: Traced, a: Traced, b: Traced) -> Traced:
        f = self.f

        def tangents(xs: list[Any], _: Any, seeds: list[Any]) -> list[Any]:
            (a, b, *captured), (da, db, *rest) = xs, seeds
            ends = [(a, da, -1), (b, db, 1)]
            terms = [sign * d * self._at_end(t, captured) for t, d, sign in ends if d is not None]
            if any(d is not None for d in rest):
                size, unit = normalized(rest)
                terms += [size * self.of(lambda t: pushed(f, [t, *captured], [None, *unit]), a, b)]
            return [sum(terms)]

        def cotangents(xs: list[Any], _: Any, cts: list[Any], active: list[bool]) -> list[Any]:
            a, b, *captured = xs
            ends = zip((a, b), (-1, 1), active, strict=False)
            found = [
                sign * np.sum(cts[0] * self._at_end(t, captured)) for t, sign, on in ends if on
            ]
            if like := [x for x, on in zip(captured, active[2:], strict=True) if on]:
                size, unit = normalized(cts)

                def slopes(t: Traced) -> Traced:
                    return packed(pulled(f, [t, *captured], [False, *active[2:]], unit))

                found += unpacked(size * self.of(slopes, a, b), like)
            return found

        return with_derivative("quad", [value], [a, b, *f.captured], tangents, cotangents)[0]


@solver(integrate.quad)
def quad(original: Function, func: Function, a: Any, b: Any, args: Any = (), **options: Any) -> Any:
    refuse(original, options, "full_output", "weight")
    if options.pop("complex_func", False):
        parts = [
            quad(
                original, lambda *x, part=part: part(traced(call(func, *x))), a, b, args, **options
            )
            for part in (np.real, np.imag)
        ]
        return tuple(re + 1j * im for re, im in zip(*parts, strict=True))
    a, b, options = traced(a, np.float64), traced(b, np.float64), _settings(options)
    f = closure(func, [NUMBER], as_tuple(args), NUMBER, "the integrand", weak=1)
    bind, captured = runnable(f)

    def run(a: float, b: float, *captured: Any) -> Any:
        return original(*bind(*captured), a, b, **options)

    value, error = by_library(run, a, b, *captured, like=(NUMBER, NUMBER))
    defaults = {"epsabs": _ODEINT_TOLERANCE, "epsrel": _ODEINT_TOLERANCE, "limit": 50}
    chosen = {name: options[name] for name in (*defaults, "points") if name in options}
    value = _Quadrature(f, defaults | chosen).as_integral(value, a, b)
    value.weak = error.weak = True
    return value, error


@solver(integrate.dblquad)
def dblquad(
    _: Function,
    func: Function,
    a: Any,
    b: Any,
    gfun: Any,
    hfun: Any,
    args: Any = (),
    **options: Any,
) -> Any:
    """The estimate of the error is the outer integral's."""

    def inner(x: Traced) -> Traced:
        low, high = (call(end, x) if callable(end) else end for end in (gfun, hfun))
        return quad(integrate.quad, func, low, high, (x, *args), **options)[0]

    return quad(integrate.quad, inner, a, b, **options)


def _samples(y: Any, x: Any, dx: Any, axis: int) -> tuple[Traced, Traced]:
    """The samples, and the steps between them, along the last axis."""
    y = np.moveaxis(inexact(y), axis, -1)
    if x is None:
        return y, np.ones_like(y[..., 1:].real) * dx
    x = traced(x)
    return y, np.diff(x if x.ndim == 1 else np.moveaxis(x, axis, -1))


implements("scipy.integrate.trapezoid")(
    lambda y, x=None, dx=1.0, axis=-1: np.trapezoid(traced(y), x, dx, axis)
)


@implements("scipy.integrate.cumulative_trapezoid")
def cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Traced:
    if initial not in (None, 0):
        raise BadValue("`initial` must be `None` or `0`")
    y, steps = _samples(y, x, dx, axis)
    sums = np.cumsum(steps * (y[..., 1:] + y[..., :-1]) / 2, -1)
    if initial is not None:
        sums = np.concatenate([np.zeros_like(y[..., :1], sums.dtype), sums], -1)
    return np.moveaxis(sums, -1, axis).copy()


@implements("scipy.integrate.simpson")
def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Traced:
    """Parabolas through three samples each. An interval that is left over takes the last one."""
    y, steps = _samples(y, x, dx, axis)
    if (count := static(y.shape[-1], "simpson")) < 3:
        return np.sum(steps * (y[..., 1:] + y[..., :-1]) / 2, -1)
    last = count - 2 + count % 2
    g, h = steps[..., 0:last:2], steps[..., 1:last:2]
    left, middle, right = (y[..., k : last + k - 1 : 2] for k in range(3))
    inside = left * (2 - h / g) + middle * ((g + h) ** 2 / (g * h)) + right * (2 - g / h)
    total = np.sum((g + h) / 6 * inside, -1)
    if count % 2:
        return total
    g, h = steps[..., -2], steps[..., -1]
    ends = y[..., -1] * (2 * h + 3 * g) - y[..., -3] * h * h / g
    return total + h / 6 * (ends / (g + h) + y[..., -2] * (h + 3 * g) / g)
