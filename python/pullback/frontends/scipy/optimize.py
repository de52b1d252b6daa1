"""`scipy.optimize`: SciPy finds each root, and the equation gives its derivatives."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import optimize

from pullback.frontends.python.calls import call
from pullback.frontends.python.counterparts import Counterpart
from pullback.frontends.scipy.solvers import (
    COUNT,
    FLAG,
    NUMBER,
    Function,
    as_tuple,
    closure,
    refuse,
    runnable,
    solver,
)
from pullback.numpy.arguments import Traced, by_library, in_double, traced
from pullback.trace.dispatch import cells_in
from pullback.trace.graph import Spec, substitute
from pullback.trace.tracer import Tracer
from pullback.transforms.closures import Closure
from pullback.transforms.implicit import as_root

_SCALAR_FIELDS = {"converged": FLAG, "iterations": COUNT, "function_calls": COUNT}
_FIELDS = {"success": FLAG, "status": COUNT, "nfev": COUNT}


class SolverResult(Counterpart):
    """The numbers of a solver's report. Its message is only known when the code runs."""

    def __init__(self, kind: type, **fields: Any) -> None:
        super().__init__(kind)
        vars(self).update(fields)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)


def _solved(
    run: Callable[..., Any],
    functions: Sequence[Closure | None],
    options: dict[str, Any],
    like: list[Spec],
    solve: Function | None = None,
) -> list[Traced]:
    """A root of the first function, and what else `run(*functions, **options)` returns.

    The root has derivatives only if the solver says that it is one.
    """
    (bind, captured), arrays = runnable(*functions), cells_in(options)
    blank = substitute(options, lambda x: Tracer if isinstance(x, Tracer) else x)

    def at_run_time(*values: Any) -> Any:
        given = iter(values[len(captured) :])
        named = substitute(blank, lambda x: next(given) if x is Tracer else x)
        found = run(*bind(*values[: len(captured)]), **named)
        return [np.asarray(x, spec.dtype).reshape(spec.shape) for x, spec in zip(found, like)]  # noqa: B905

    root, converged, *rest = by_library(at_run_time, *captured, *arrays, like=like)
    assert functions[0]
    [root] = as_root(functions[0], [root], solve, is_root=converged)
    return [root, converged, *rest]


def _scalar_functions(x: Spec, args: Any, what: str, *given: Any) -> list[Closure | None]:
    """A function and its derivatives. One that is `True` is returned along with the value."""
    f, *slopes = given
    if together := sum(slope is True for slope in slopes):
        given = tuple(lambda *a, k=k: call(f, *a)[k] for k in range(together + 1))
        given += (None,) * (len(slopes) - together)
    return [closure(g, [x], as_tuple(args), x, what) if callable(g) else None for g in given]


def _report(root: Traced, *fields: Traced) -> SolverResult:
    return SolverResult(
        optimize.RootResults, root=root, **dict(zip(_SCALAR_FIELDS, fields, strict=True))
    )


def _numbers(report: Any) -> list[Any]:
    return [report.root, *(getattr(report, name) for name in _SCALAR_FIELDS)]


@solver(optimize.brentq, optimize.brenth, optimize.bisect, optimize.ridder, optimize.toms748)
def bracketed(
    original: Function, f: Function, args: Any = (), full_output: bool = False, **options: Any
) -> Any:
    def run(f: Function, **options: Any) -> Any:
        return _numbers(original(f, full_output=True, **options)[1])

    functions = [closure(f, [NUMBER], as_tuple(args), NUMBER, "the function", weak=1)]
    root, *fields = _solved(run, functions, options, [NUMBER, *_SCALAR_FIELDS.values()])
    root.weak = True
    return (root, _report(root, *fields)) if full_output else root


@solver(optimize.newton)
def newton(
    original: Function,
    func: Function,
    x0: Any,
    fprime: Any = None,
    fprime2: Any = None,
    args: Any = (),
    **options: Any,
) -> Any:
    x0 = in_double(x0)
    functions = _scalar_functions(x0.spec, args, "the function", func, fprime, fprime2)
    is_array = x0.size > 1
    if is_array:
        refuse(original, options, "full_output")
    full_output = options.pop("full_output", False)

    def run(f: Function, slope: Any, curvature: Any, **options: Any) -> Any:
        found = original(f, fprime=slope, fprime2=curvature, full_output=True, **options)
        return [found.root, found.converged.all(), 0, 0] if is_array else _numbers(found[1])

    def one_by_one(linear: Function, ys: list[Traced]) -> list[Traced]:
        """Newton's method takes an array for so many equations in one unknown each."""
        return [ys[0] / linear(np.ones_like(ys[0]))[0]]

    like = [x0.spec, *_SCALAR_FIELDS.values()]
    root, *fields = _solved(
        run, functions, options | {"x0": x0}, like, one_by_one if is_array else None
    )
    return (root, _report(root, *fields)) if full_output else root


@solver(optimize.root_scalar)
def root_scalar(
    original: Function,
    f: Function,
    args: Any = (),
    fprime: Any = None,
    fprime2: Any = None,
    **options: Any,
) -> SolverResult:
    def run(f: Function, slope: Any, curvature: Any, **options: Any) -> Any:
        def scalar(g: Any) -> Any:
            return g and (lambda x: g(np.asarray(x, spec.dtype).reshape(())))

        found = original(scalar(f), fprime=scalar(slope), fprime2=scalar(curvature), **options)
        return _numbers(found)

    spec = NUMBER if options.get("x0") is None else Spec((), in_double(options["x0"]).dtype)
    functions = _scalar_functions(spec, args, "the function", f, fprime, fprime2 or None)
    if fprime2 is True:
        functions = _scalar_functions(spec, args, "the function", f, True, True)
    return _report(*_solved(run, functions, options, [spec, *_SCALAR_FIELDS.values()]))


def _system(f: Function, jacobian: Any, x0: Traced, args: Any) -> list[Closure | None]:
    if jacobian is True:
        return _system(lambda *a: call(f, *a)[0], lambda *a: call(f, *a)[1], x0, args)
    matrix, args = Spec([x0.size, x0.size], x0.dtype), as_tuple(args)
    return [
        closure(f, [x0.spec], args, x0.spec, "the function"),
        closure(jacobian, [x0.spec], args, matrix, "the Jacobian") if jacobian else None,
    ]


@solver(optimize.root)
def root(
    original: Function, fun: Function, x0: Any, args: Any = (), jac: Any = None, **options: Any
) -> SolverResult:
    def run(f: Function, jacobian: Any, **options: Any) -> Any:
        found = original(f, jac=jacobian, **options)
        return [found.x, *(found.get(name, 0) for name in _FIELDS)]

    refuse(original, options, "callback")
    is_minpack = options.get("method", "hybr").lower() in ("hybr", "lm")
    x0 = traced(x0, np.float64).ravel() if is_minpack else in_double(x0)
    functions = _system(fun, jac, x0, args)
    x, *fields = _solved(run, functions, options | {"x0": x0}, [x0.spec, *_FIELDS.values()])
    [residual] = functions[0](x, *functions[0].captured)  # type: ignore[misc, union-attr]
    return SolverResult(optimize.OptimizeResult, x=x, fun=residual, **dict(zip(_FIELDS, fields)))  # noqa: B905


@solver(optimize.fsolve)
def fsolve(
    original: Function, func: Function, x0: Any, args: Any = (), fprime: Any = None, **options: Any
) -> Traced:
    def run(f: Function, jacobian: Any, **options: Any) -> Any:
        x, _, status, message = original(f, fprime=jacobian, full_output=True, **options)
        if status != 1:
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return x, status == 1

    refuse(original, options, "full_output")
    x0 = traced(x0, np.float64).ravel()
    return _solved(run, _system(func, fprime, x0, args), options | {"x0": x0}, [x0.spec, FLAG])[0]
