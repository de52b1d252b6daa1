"""Controls that leave a value alone and change its derivative, or how that is computed."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from pullback.dialect.controls import Checkpoint, Hook
from pullback.dialect.errors import BadType, BadValue, Place, user_place
from pullback.frontends.python.calls import call
from pullback.frontends.python.carries import Merge, running_once
from pullback.frontends.python.scopes import detached
from pullback.frontends.python.session import Region
from pullback.passes.ir.expr import Expr
from pullback.passes.ir.functions import call_through
from pullback.runtime.callbacks import Registration
from pullback.trace import trees
from pullback.trace.dtypes import is_float
from pullback.trace.emission import Emitter
from pullback.trace.graph import Array, Spec
from pullback.trace.nesting import is_array, private_copy, traced_leaves
from pullback.trace.primitives import asarray, record
from pullback.trace.recording import stopped
from pullback.trace.staging import symbol_for
from pullback.trace.state import DERIVATIVES, state
from pullback.trace.tracer import Tracer, is_weak
from pullback.transforms.wrapping import P, Transformed

T = TypeVar("T")


def stop_gradient(x: T) -> T:
    """A copy of `x`, an array or a nesting of them, as a constant to every derivative."""

    def stop(leaf: Any) -> Any:
        if not isinstance(leaf, Tracer):
            return leaf
        return Tracer(stopped(leaf.node, DERIVATIVES), weak=leaf.weak)

    return trees.map_leaves(stop, private_copy(x))


def hook(y: T, fn: Callable[[Any], Any]) -> T:
    """Returns a copy of the array `y`. The backward pass calls `fn` with its cotangent.

    `fn` gets the sum over all uses as an ndarray, at run time: once per backward pass, and once
    per iteration of a loop or lane of `vmap`. It may return a replacement, which has no derivative
    of its own. An exception in it reaches the caller.
    """
    if not callable(fn):
        raise BadType(f"hook takes an array and then a function, got a {type(fn).__name__}")
    if not is_array(y):
        raise BadType(f"hook takes one array, got a {type(y).__name__}; hook each of its arrays")
    if state.scope is None:
        return private_copy(y)
    array, place = asarray(y), user_place()
    if not is_float(array.dtype):
        raise BadType(f"cannot hook {array.spec}: only floats have cotangents")

    def build(value: Expr, callback: Registration) -> Any:
        return Hook(value, callback.id).emit().result

    run = partial(_run_hook, detached(fn), place)
    if array.dtype.kind == "c":
        run = partial(_on_parts, run, array.dtype)
    hooked = record(build, array, Registration(run), like=array.spec)
    hooked.weak = array.weak
    hooked.node.share_value(array.node)
    return hooked  # type: ignore[return-value]


def _on_parts(run: Any, dtype: Any, parts: Array) -> tuple[Array, bool]:
    """A complex cotangent comes and goes with a last axis of its real and imaginary parts."""
    new, is_replaced = run(parts.view(dtype)[..., 0])
    return np.ascontiguousarray(new[..., None]).view(parts.dtype), is_replaced


def _run_hook(
    fn: Callable[[Any], Any], place: Place | None, cotangent: Array
) -> tuple[Array, bool]:
    if (returned := fn(given := cotangent.copy())) is None:
        return cotangent, False
    new = np.asarray(returned, cotangent.dtype if is_weak(returned) else None)
    if (new.shape, new.dtype) != (cotangent.shape, cotangent.dtype):
        wanted, found = (Spec(x.shape, x.dtype) for x in (cotangent, new))
        raise BadValue(f"a hook must return None or {wanted}, got {found}", place)
    return new, returned is not given or new.tobytes() != cotangent.tobytes()


def checkpoint(fun: Callable[P, T], *, static_argnums: int | Sequence[int] = ()) -> Callable[P, T]:
    """`fun`, but its gradient keeps only the arguments, and runs `fun` again for the rest.

    Its results are new arrays. `static_argnums` is accepted for JAX's sake: whatever is not traced
    stays as it is.
    """
    return Checkpointed(checkpoint, fun, static_argnums=static_argnums)


class Checkpointed(Transformed):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if state.scope is None:
            return private_copy(self.__wrapped__(*args, **kwargs))
        name = symbol_for(self)
        with running_once(scope := Region("checkpointed function", is_conditional=False)):
            returned = call(self.__wrapped__, *args, **kwargs)
            results, structure = traced_leaves(returned, f"the result of {name}")
        writes = Merge([scope])
        count, results = len(results), results + writes.outputs[0]

        def build(body: Emitter) -> list[Expr]:
            return call_through(Checkpoint(body.define(name)), body.captures)

        found = scope.results_of(build, scope.body(results), results=results)
        writes.publish(found[count:])
        return structure.unflatten(found[:count])
