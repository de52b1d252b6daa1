"""A function that is traced once, and then takes what it captured as further arguments."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from pullback.dialect.errors import NotTraceable
from pullback.frontends.python.calls import call
from pullback.frontends.python.session import Region
from pullback.trace.dtypes import is_float
from pullback.trace.graph import Body, Spec
from pullback.trace.nesting import traced_leaves
from pullback.trace.primitives import asarray, record_many
from pullback.trace.program import Program, Runner
from pullback.trace.tracer import Tracer
from pullback.transforms.derivatives import jvp
from pullback.transforms.pullbacks import vjp


class Closure:
    """`function` of arrays of some types, which a solver may call any number of times.

    A call takes those arrays and then the `captured` ones, or others in their place, and returns
    the leaves of the result. `what` names the function in errors.
    """

    def __init__(
        self, function: Callable[..., Any], like: Sequence[Spec], what: str, weak: int = 0
    ) -> None:
        """The first `weak` arguments are Python numbers."""
        scope = Region(what)
        with scope.running():
            given = [scope.parameter(spec, weak=k < weak) for k, spec in enumerate(like)]
            results, self.structure = traced_leaves(call(function, *given), f"what {what} returns")
        body = scope.body(results)
        if scope.shared_writes() or body.is_ordered:
            raise NotTraceable(
                f"{what} writes outside itself, prints or draws, which its derivative would "
                "repeat; do that outside the function"
            )
        self.specs = [scope.outer_spec(result) for result in results]
        self.captured: list[Any] = [*map(Tracer, body.captures)]
        self._body = Body([*body.parameters, *body.captures], body.equations, body.results, [])

    def __call__(self, *arguments: Any) -> list[Any]:
        pairs = zip(arguments, self._body.parameters, strict=True)
        given = [asarray(x, parameter.dtype) for x, parameter in pairs]
        return record_many(lambda body, xs: body(*xs), self._body, given, like=self.specs)

    def compiled(self) -> "CompiledClosure":
        return CompiledClosure(Program(self._body, "closure"))


class CompiledClosure:
    """A closure for ordinary arrays, which compiles when it is first needed."""

    def __init__(self, program: Program) -> None:
        self._program = program

    @cached_property
    def run(self) -> Runner:
        return self._program.compile()


def _of_some(function: Any, primals: Sequence[Any], chosen: Sequence[bool]) -> Any:
    """`function` of the chosen primals alone, and those."""

    def of_chosen(*given: Any) -> Any:
        rest = iter(given)
        return function(*(next(rest) if on else x for x, on in zip(primals, chosen, strict=True)))

    return of_chosen, [x for x, on in zip(primals, chosen, strict=True) if on]


def pushed(function: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """The tangent of what `function` returns. One of None is that of a constant."""
    partly, chosen = _of_some(function, primals, [d is not None for d in tangents])
    return jvp(partly, chosen, [d for d in tangents if d is not None])[1]


def pulled(
    function: Callable[..., Any], primals: Sequence[Any], active: Sequence[bool], cotangent: Any
) -> list[Any]:
    """The gradient of each primal that is `active`."""
    partly, chosen = _of_some(function, primals, active)
    assert all(is_float(x.dtype) for x in chosen)
    return [*vjp(partly, *chosen)[1](cotangent)] if chosen else []
