"""`vmap`, as an `ad.vmap` request."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from pullback.dialect.errors import BadAxis, BadType, BadValue
from pullback.dialect.requests import Vmap
from pullback.frontends.python.calls import call
from pullback.frontends.python.carries import publish_invariant
from pullback.frontends.python.session import Region
from pullback.passes.ir.expr import Expr
from pullback.passes.ir.functions import call_through
from pullback.trace import layout, sizes, trees
from pullback.trace.dispatch import obeying_modes
from pullback.trace.emission import Emitter, conform, type_of
from pullback.trace.graph import Spec
from pullback.trace.nesting import Inner, traced_leaf, traced_leaves
from pullback.trace.primitives import full, record_many
from pullback.trace.staging import symbol_for
from pullback.trace.tracer import Size, Tracer
from pullback.transforms.wrapping import Transformed

_UNMAPPED = "out_axes is None for a result that depends on a mapped argument"
_WRITES = "the lanes of vmap would store different values outside the function; return them instead"


def vmap(
    fun: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, *, axis_size: int | None = None
) -> Callable[..., Any]:
    """Maps `fun` over an axis of its arguments, as one batched computation.

    `in_axes` is an axis, None for an argument that all lanes share, or a tuple with an entry per
    positional argument; an entry may nest as its argument does. Keyword arguments are mapped over
    axis 0. `out_axes` says likewise where the batch goes in the results. `axis_size` gives the
    size of the batch if no argument does.
    """
    return Mapped(vmap, fun, in_axes=in_axes, out_axes=out_axes, axis_size=axis_size)


class Mapped(Transformed):
    def trace(self, /, *args: Any, **kwargs: Any) -> Any:
        in_axes = self._options["in_axes"]
        in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes
        positional, by_position = trees.branches_under(in_axes, args, "in_axes")
        branches = [*by_position, (0, kwargs)]
        scope, arrays, axes = Region("function given to vmap", is_conditional=False), [], []
        scope.is_batched = True

        def lane(axis: Any, leaf: Any) -> Tracer:
            arrays.append(x := traced_leaf(leaf, "a mapped argument of vmap"))
            axes.append(axis := _axis(axis, x.ndim, "in_axes"))
            spec = Spec(x.shape[:axis] + x.shape[axis + 1 :], x.dtype)
            return scope.parameter(spec, depends=x.node.depends)

        *given, named = [
            branch if axis is None else trees.map_leaves(partial(lane, axis), branch)
            for axis, branch in branches
        ]
        size = self._batch_size([x.shape[axis] for x, axis in zip(arrays, axes, strict=True)])
        with scope.running():
            returned = call(self.__wrapped__, *positional.unflatten(given), **named)
            results, structure = traced_leaves(returned, "the result of vmap")
        publish_invariant(scope, _WRITES)
        _, branches = trees.branches_under(self._options["out_axes"], returned, "out_axes")
        out_axes = [axis for axis, branch in branches for _ in trees.flatten(branch)[0]]
        pairs = list(zip(results, out_axes, strict=True))
        lanes = [result for result, axis in pairs if axis is not None]
        batched = iter(self._request(scope, arrays, axes, size, lanes))
        return structure.unflatten(
            obeying_modes(
                scope.outside(result, _UNMAPPED) if axis is None else _placed(next(batched), axis)
            )
            for result, axis in pairs
        )

    def jit_alike(self, outer: Transformed, *, same_axes: bool) -> Callable[..., Any] | None:
        return super().jit_alike(outer, same_axes=False)

    def _batch_size(self, found: list[Size]) -> Size:
        if (given := self._options["axis_size"]) is not None:
            found = [*found, sizes.as_size(given)]
        if not found:
            raise BadValue("vmap needs an argument whose in_axes is not None, or an axis_size")
        return sizes.common_to_all(found, "the sizes of the axes that vmap maps")

    def _request(
        self, scope: Inner, arrays: list[Tracer], axes: list[int], size: Size, lanes: list[Tracer]
    ) -> list[Tracer]:
        name, static = symbol_for(self), size if isinstance(size, int) else None
        if not arrays and static is None:  # only an argument can tell a dynamic size
            arrays, axes = [full([size], False)], [0]
            scope.parameter(Spec((), arrays[0].dtype))
        specs = [
            Spec((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype)
            for x, axis in zip(arrays, axes, strict=True)
        ]

        def build(body: Emitter, values: list[Expr]) -> list[Expr]:
            values = [conform(x, type_of(spec)) for x, spec in zip(values, specs, strict=True)]
            request = Vmap(body.define(name), (*axes, *[None] * len(body.captures)), static)
            return call_through(request, [*values, *body.captures])

        like = [Spec([size, *scope.outer_spec(lane).shape], lane.dtype) for lane in lanes]
        return record_many(build, scope.body(lanes), arrays, like=like)


def _axis(axis: Any, rank: int, option: str) -> int:
    if not hasattr(axis, "__index__"):
        raise BadType(f"{option} must hold integers and None, got {axis!r}")
    if not -rank <= axis < rank:
        raise BadAxis(
            f"{option} names axis {axis} of an array of rank {rank}; None leaves one unmapped"
        )
    return operator.index(axis) % rank


def _placed(batched: Tracer, axis: Any) -> Tracer:
    order = list(range(1, batched.ndim))
    order.insert(_axis(axis, batched.ndim, "out_axes"), 0)
    return layout.transpose(batched, order)
