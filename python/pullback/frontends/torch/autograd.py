"""A compiled function as a node of PyTorch's autograd, to any order.

A second derivative differentiates the two halves of the adjoint as functions in their own right.
The residuals that join them are then results like any other, and nothing is computed twice.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch

from pullback.dialect.errors import BadMatrix
from pullback.frontends.torch.compiled import CompiledGraph, SplitAdjoint
from pullback.frontends.torch.tensors import as_tensor
from pullback.frontends.torch.threads import on_its_threads
from pullback.runtime.arrays import as_array


def _execute(function: CompiledGraph, arguments: Sequence[Any]) -> list[Any]:
    arrays = [*map(as_array, arguments)]
    signless = (x.view(f"i{x.itemsize}") if x.dtype.kind == "u" else x for x in arrays)
    try:
        with on_its_threads():
            return [*map(as_tensor, function.executable(*signless))]
    except BadMatrix as error:
        raise torch.linalg.LinAlgError(error.message) from None


def call(function: CompiledGraph, arguments: Sequence[Any]) -> Sequence[Any]:
    """The results for some tensors, with derivatives if autograd wants them."""
    wrt = tuple(k for k, x in enumerate(arguments) if x.requires_grad)
    if not (wrt and torch.is_grad_enabled()) or (adjoint := function.adjoint(wrt)) is None:
        return _execute(function, arguments)
    if adjoint.is_differentiated and (inner := adjoint.forward.adjoint(wrt)):
        results: Sequence[Any] = PullbackCall.apply(inner, adjoint, *arguments)
        return results[: adjoint.count]
    return PullbackCall.apply(adjoint, None, *arguments)  # type: ignore[no-any-return]


def _is_wanted(node: Any) -> bool:
    """Whether this backward pass needs the gradient that goes to a node."""
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:  # PyTorch will not say it of a leaf that `autograd.grad` was asked for
        return True


class PullbackCall(torch.autograd.Function):
    """Runs the forward half of `adjoint`, which may be that of the forward half of `outer`."""

    @staticmethod
    def forward(
        ctx: Any, adjoint: SplitAdjoint, outer: SplitAdjoint | None, *arguments: Any
    ) -> Any:
        listed = [*arguments, *_execute(adjoint.forward, arguments)]
        results = listed[len(arguments) :][: adjoint.count]
        origins = [*adjoint.origins, *(outer.origins if outer else ())]
        ctx.save_for_backward(*(listed[k] for k in origins))
        ctx.mark_non_differentiable(*(y for k, y in enumerate(results) if k not in adjoint.active))
        ctx.set_materialize_grads(False)
        ctx.adjoint, ctx.outer, ctx.types = adjoint, outer, [(y.shape, y.dtype) for y in results]
        # Only a second derivative reads these, so a write to one must not fail the first.
        ctx.arguments = arguments
        ctx.versions = [None if x.is_inference() else x._version for x in arguments]
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        adjoint, outer, saved = ctx.adjoint, ctx.outer, ctx.saved_tensors
        seeds = {k: seed for k, seed in enumerate(cotangents) if seed is not None}
        reached = functools.reduce(operator.or_, (adjoint.primal.sources[k] for k in seeds), 0)
        nodes = ctx.next_functions
        wanted = tuple(k for k in adjoint.wrt if reached >> k & 1 and _is_wanted(nodes[k][0]))
        gradients = {}
        if wanted:
            residuals = saved[: len(adjoint.origins)]
            if torch.is_grad_enabled() and outer and max(seeds) < outer.count:
                adjoint, residuals = outer, saved[len(residuals) :]
            elif torch.is_grad_enabled():
                residuals = _with_derivatives(ctx)
            for k in filter(adjoint.needs_cotangent, set(adjoint.active) - seeds.keys()):
                seeds[k] = torch.zeros(ctx.types[k][0], dtype=ctx.types[k][1])
            seeded = tuple(sorted(seeds))
            found = call(adjoint.backward(seeded, wanted), [*residuals, *map(seeds.get, seeded)])
            gradients = dict(zip(wanted, found, strict=True))
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.arguments = None
        return None, None, *map(gradients.get, range(len(nodes)))


def _with_derivatives(ctx: Any) -> list[Any]:
    """The residuals once more, as functions of the arguments. Later calls make them so at once."""
    for argument, version in zip(ctx.arguments, ctx.versions, strict=True):
        if version is not None and argument._version != version:
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an "
                "inplace operation: create_graph=True needs the arguments of a compiled graph"
            )
    ctx.adjoint.is_differentiated = True
    listed = [*ctx.arguments, *call(ctx.adjoint.forward, ctx.arguments)]
    return [listed[k] for k in ctx.adjoint.origins]
