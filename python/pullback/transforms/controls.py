"""Controls that leave a value alone and change its derivative, or how that is computed."""

from collections.abc import Sequence
from typing import Any, TypeVar

from pullback.dialect.controls import Checkpoint
from pullback.passes.support.expr import Expr
from pullback.passes.support.functions import call_through
from pullback.trace import trees
from pullback.trace.dispatch import direct
from pullback.trace.emission import Emitter
from pullback.trace.nesting import Inner, traced_leaves
from pullback.trace.recording import stopped
from pullback.trace.staging import symbol_for
from pullback.trace.state import DERIVATIVES, state
from pullback.trace.tracer import Tracer
from pullback.transforms.wrapping import Function, Transformed

T = TypeVar("T")


def stop_gradient(x: T) -> T:
    """`x`, an array or a nesting of them, as a constant to every derivative."""

    def stop(leaf: Any) -> Any:
        leaf = direct(leaf)
        if not isinstance(leaf, Tracer):
            return leaf
        return Tracer(stopped(leaf.node, DERIVATIVES), weak=leaf.weak)

    return trees.map_leaves(stop, x)  # type: ignore[no-any-return]


def checkpoint(fun: Function, *, static_argnums: int | Sequence[int] = ()) -> Function:
    """`fun`, but its gradient keeps only the arguments, and runs `fun` again for the rest.

    `static_argnums` is accepted for JAX's sake: whatever is not traced stays as it is.
    """
    return Checkpointed(checkpoint, fun, static_argnums=static_argnums)


class Checkpointed(Transformed):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if state.scope is None:
            return self.__wrapped__(*args, **kwargs)
        name = symbol_for(self)
        with (scope := Inner("checkpointed function")).entered():
            returned = self.__wrapped__(*args, **kwargs)
            results, structure = traced_leaves(returned, f"the result of {name}")

        def build(body: Emitter) -> list[Expr]:
            return call_through(Checkpoint(body.define(name)), body.captures)

        return structure.unflatten(scope.results_of(build, scope.body(results), results=results))
