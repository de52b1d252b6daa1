"""`vmap`, as an `ad.vmap` request."""

import operator
from typing import Any

from pullback.dialect.requests import Vmap
from pullback.passes.support.expr import Expr
from pullback.passes.support.functions import call_through
from pullback.trace import layout, sizes, trees
from pullback.trace.dispatch import obeying_modes
from pullback.trace.emission import Emitter, conform, type_of
from pullback.trace.errors import BadAxis, BadType, BadValue
from pullback.trace.graph import Size, Spec
from pullback.trace.nesting import Inner, traced_leaf, traced_leaves
from pullback.trace.primitives import full, record_many
from pullback.trace.staging import symbol_for
from pullback.trace.tracer import Tracer
from pullback.transforms.wrapping import Function, Transformed

SCOPE_NAME = "function given to vmap"


def vmap(
    fun: Function, in_axes: Any = 0, out_axes: Any = 0, *, axis_size: int | None = None
) -> Function:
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
        leaves, structure = trees.flatten((args, kwargs))
        axes = trees.spread(in_axes, args, "in_axes") + trees.spread(0, kwargs, "in_axes")
        mapped = {
            k: traced_leaf(leaf, "a mapped argument of vmap")
            for k, leaf in enumerate(leaves)
            if axes[k] is not None
        }
        arrays = list(mapped.values())
        positions = [_axis(axes[k], array.ndim, "in_axes") for k, array in mapped.items()]
        size = self._batch_size([x.shape[a] for x, a in zip(arrays, positions, strict=True)])
        with (scope := Inner(SCOPE_NAME)).entered():
            for (k, x), axis in zip(mapped.items(), positions, strict=True):
                spec = Spec(x.shape[:axis] + x.shape[axis + 1 :], x.dtype)
                leaves[k] = scope.parameter(spec, modes=x.node.depends)
            args, kwargs = structure.unflatten(leaves)
            returned = self.__wrapped__(*args, **kwargs)
            results, structure = traced_leaves(returned, "the result of vmap")
        out_axes = trees.spread(self._options["out_axes"], returned, "out_axes")
        pairs = list(zip(results, out_axes, strict=True))
        lanes = [result for result, axis in pairs if axis is not None]
        batched = iter(self._request(scope, arrays, positions, size, lanes))
        return structure.unflatten(
            obeying_modes(_shared(scope, result) if axis is None else _placed(next(batched), axis))
            for result, axis in pairs
        )

    def _batch_size(self, found: list[Size]) -> Size:
        if (given := self._options["axis_size"]) is not None:
            found = [*found, sizes.as_size(given)]
        if not found:
            raise BadValue("vmap needs an argument whose in_axes is not None, or an axis_size")
        message = f"vmap got different sizes for the mapped axes: {sizes.describe(found)}"
        size = found[0]
        for other in found[1:]:
            size = sizes.common_size(size, other, message)
        return size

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


def _shared(scope: Inner, result: Tracer) -> Tracer:
    if (body := scope.apart([result])) is None:
        raise BadValue("out_axes is None for a result that depends on a mapped argument")
    return scope.results_of(lambda body: body(), body, results=[result])[0]
