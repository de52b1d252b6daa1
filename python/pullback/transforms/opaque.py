"""Code that cannot be traced: `pure_callback`, and such methods of a `Function`."""

import itertools
import warnings
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

import numpy as np

from pullback.dialect.errors import BadType, BadValue, Error, NeedsValue, NoAttribute, NotTraceable
from pullback.frontends.python.calls import call
from pullback.frontends.python.scopes import detached
from pullback.frontends.python.session import Region, Retreat, reason_of
from pullback.trace import sizes, trees
from pullback.trace.callbacks import call_python
from pullback.trace.dispatch import direct
from pullback.trace.dtypes import INT64, is_float
from pullback.trace.graph import Spec, current_scope
from pullback.trace.nesting import is_array
from pullback.trace.primitives import asarray
from pullback.trace.state import state, untraced
from pullback.trace.tracer import Tracer
from pullback.trace.values import value_of

_BATCHINGS = {
    None: "sequential",
    "sequential": "sequential",
    "sequential_unrolled": "sequential",
    "expand_dims": "expand_dims",
    "broadcast_all": "broadcast_all",
}
# A backward pass that needs the context of an earlier call than these runs `forward` again.
_CONTEXTS_KEPT = 64
_TICKET = "_pullback_ticket"


def pure_callback(
    callback: Callable[..., Any],
    result_shape_dtypes: Any,
    *args: Any,
    sharding: Any = None,
    vmap_method: str | None = None,
    **kwargs: Any,
) -> Any:
    """Returns `callback(*args, **kwargs)`, which compiled code calls with NumPy arrays.

    `result_shape_dtypes` nests as the result does. Each leaf has the `shape` and `dtype` of one
    array, as an example array has. The call may be dropped or repeated, and a derivative that
    reaches it is an error. `vmap` calls it once per lane, or once with a leading axis on every
    traced argument if `vmap_method` is "expand_dims" or "broadcast_all". `sharding` is accepted
    for JAX's sake.
    """
    if not callable(callback):
        raise BadType(f"pure_callback takes a function first, got a {type(callback).__name__}")
    if vmap_method not in _BATCHINGS:
        raise BadValue(f"vmap_method must be one of {[*_BATCHINGS]}, got {vmap_method!r}")
    examples, structure = trees.flatten(result_shape_dtypes, lambda x: hasattr(x, "dtype"))
    like = structure.unflatten(map(_spec, examples))
    if state.scope is None:
        args, kwargs = trees.replace_leaves(direct, (args, kwargs))
        return callback(*args, **kwargs)
    if (batching := _BATCHINGS[vmap_method]) != "sequential":
        args, kwargs = trees.map_leaves(lambda x: asarray(x) if is_array(x) else x, (args, kwargs))
    return call_python(detached(callback), args, kwargs, like=like, pure=True, batching=batching)


def _spec(example: Any) -> Spec:
    example = np.asarray(example) if isinstance(example, int | float | complex) else example
    if not (hasattr(example, "shape") and hasattr(example, "dtype")):
        raise BadType(
            f"result_shape_dtypes holds a {type(example).__name__}; "
            "give an array, or anything else with a shape and a dtype, for each result"
        )
    return Spec([*map(sizes.as_size, example.shape)], np.dtype(example.dtype))


def _attempt(
    method: Callable[..., Any], ctx: Any, args: Sequence[Any]
) -> tuple[Any, Exception | None]:
    """What a method returns when traced; or else, with nothing left of it, why it cannot be."""
    equations, attributes = current_scope().equations, dict(vars(ctx))
    count = len(equations)
    try:
        return call(method, ctx, *args), None
    except (TypeError, ValueError, AttributeError, NotImplementedError, Retreat) as raised:
        error = reason_of(raised)
        is_limit = isinstance(error, NeedsValue | NotTraceable | NoAttribute)
        if isinstance(error, Error) and not is_limit:
            raise
        for equation in equations[count:]:
            equation.has_effects = False
        ctx.__dict__ = attributes
        cast(Region, current_scope()).undo()
        return None, error


def apply_forward(forward: Callable[..., Any], ctx: Any, args: Sequence[Any], keep: bool) -> Any:
    """Traces `forward(ctx, *args)`, or else calls it at run time. A rule follows if `keep`."""
    returned, refusal = _attempt(forward, ctx, args)
    if refusal is None:
        return returned
    runs = _ForwardRuns(forward, partial(ctx.__class__, ctx.needs_input_grad), keep)
    try:
        examples = [*map(_stand_in, args)]
        with untraced(), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            like = trees.map_leaves(_spec, _as_tuple(forward(runs.new_context(), *examples)))
    except Exception:
        refusal.add_note(
            "To run at each call instead, forward must accept made-up values of a fixed shape, "
            "which tell the shapes of its results. Else declare them with pullback.pure_callback."
        )
        raise refusal from None
    results, ticket = call_python(runs.run, args, like=(like, Spec((), INT64)), pure=True)
    setattr(ctx, _TICKET, [runs, ticket, list(args), results])
    return results


def _as_tuple(returned: Any) -> Any:
    return tuple(returned) if isinstance(returned, list) else returned


def _stand_in(argument: Any) -> Any:
    if not isinstance(argument, Tracer):
        return argument
    if (value := value_of(argument.node)) is None:
        shape: Any = argument.shape
        value = np.random.default_rng(0).uniform(0.25, 0.75, shape).astype(argument.dtype)
    return value.item() if argument.weak else value.copy()[()]


def apply_rule(
    rule: Callable[..., Any], ctx: Any, seeds: Sequence[Any], like: Sequence[Spec | None]
) -> Any:
    """Traces `rule(ctx, *seeds)`, or else calls it at run time. `like` has what it returns."""
    like = [spec if spec and is_float(spec.dtype) else None for spec in like]
    if _TICKET in vars(ctx):
        runs, *held = getattr(ctx, _TICKET)
        context = runs.context
    else:
        returned, refusal = _attempt(rule, ctx, seeds)
        if refusal is None:
            return returned
        context, held = partial(_restored, type(ctx)), [dict(vars(ctx))]
    shapes = [spec and list(spec.shape) for spec in like]
    run = partial(_run_rule, rule, context, [spec and spec.dtype for spec in like])
    return call_python(run, (held, list(seeds), shapes), like=like, pure=True)


def _restored(kind: type, attributes: dict[str, Any]) -> Any:
    vars(ctx := kind(())).update(attributes)
    return ctx


def _run_rule(
    rule: Any, context: Any, dtypes: list[Any], held: Any, seeds: Any, shapes: Any
) -> list[Any]:
    returned = rule(context(*held), *seeds)
    found = list(returned) if isinstance(returned, tuple | list) else [returned]
    if len(found) != len(dtypes):
        raise BadValue(
            f"{rule.__qualname__} must return {len(dtypes)} value(s), got {len(found)}; "
            "return None where there is no derivative"
        )
    return [
        None if dtype is None else np.zeros(shape, dtype) if x is None else x
        for x, dtype, shape in zip(found, dtypes, shapes, strict=True)
    ]


class _ForwardRuns:
    """The runs of an untraced `forward`. Each gives a ticket, which a rule trades for its `ctx`."""

    def __init__(self, forward: Callable[..., Any], new_context: Any, keep: bool) -> None:
        self._forward, self.new_context, self._keep = forward, new_context, keep
        self._contexts: OrderedDict[int, Any] = OrderedDict()

    def __reduce__(self) -> tuple[Any, ...]:
        return _ForwardRuns, (self._forward, self.new_context, self._keep)

    def run(self, *args: Any) -> tuple[Any, int]:
        returned, ticket = self._forward(ctx := self.new_context(), *args), next(_tickets)
        if self._keep:
            self._contexts[ticket] = ctx
            if len(self._contexts) > _CONTEXTS_KEPT:
                with suppress(KeyError):  # another thread took the last
                    self._contexts.popitem(last=False)
        return _as_tuple(returned), ticket

    def context(self, ticket: int, args: list[Any], results: Any) -> Any:
        if (ctx := self._contexts.pop(ticket, None)) is None:
            again = trees.flatten(self._forward(ctx := self.new_context(), *args))[0]
            pairs = zip(again, trees.flatten(results)[0], strict=True)
            if not all(np.allclose(a, b, atol=0, equal_nan=True) for a, b in pairs):
                raise BadValue(
                    f"{self._forward.__qualname__} gave other results when it ran again for its "
                    "derivative; pass what it draws or reads as arguments"
                )
        return ctx


_tickets = itertools.count()
