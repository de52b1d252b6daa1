"""`vjp`, and the function that it returns."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import optree

from pullback.dialect.errors import BadType, BadValue
from pullback.frontends.python.changes import Changes
from pullback.frontends.python.journal import CallJournal
from pullback.frontends.python.session import Approach
from pullback.frontends.python.tiers import (
    Arguments,
    for_one_call,
    stand_ins,
    traced_for_one_call,
    tracing,
)
from pullback.passes.ad.transform import VjpPass
from pullback.runtime.arrays import as_array
from pullback.trace import trees
from pullback.trace.dispatch import direct, obeying_modes
from pullback.trace.dtypes import is_float
from pullback.trace.errors import blaming_the_caller
from pullback.trace.graph import Body, Spec
from pullback.trace.loaded import call_loaded
from pullback.trace.nesting import checked
from pullback.trace.primitives import full
from pullback.trace.program import Program
from pullback.trace.staging import symbol_for
from pullback.trace.state import NANS, REVERSE, state, untraced
from pullback.trace.tracer import Tracer
from pullback.trace.values import value_of
from pullback.transforms.jit import jit
from pullback.transforms.linearization import Linearization, request_vjp
from pullback.transforms.sparse import gradients_from

_ONES = object()


def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """Returns `fun(*primals)`, and the function that takes its cotangent to theirs.

    That function returns a tuple with a gradient per primal. Its argument has the structure,
    shapes and dtypes of the result, and defaults to ones. It can be called again and again, and
    holds what the forward pass left for it until it is dropped. Where no axis is dynamic, it can
    be passed to and returned from `jit`. With `has_aux`, `fun` returns `(value, aux)` and the
    result is `(value, function, aux)`.
    """

    def linearize(primals: Sequence[Any]) -> Linearization:
        named = {f"argument {k}": primal for k, primal in enumerate(primals)}
        return Linearization(fun, named, REVERSE, name=symbol_for(fun), has_aux=has_aux)

    def attempt(plan: Approach) -> Any:
        with tracing(plan) as trace:
            real: Arguments = (primals, {})
            linear = linearize(stand_ins(trace, real, traced_for_one_call(real, trace))[0])
            trace.check_arguments()
            arguments = [value_of(x.node) for x in _arguments(linear)]
            with untraced():
                results, function = _FromResiduals.after_running(linear, arguments)
            linear.publish(results)
            Changes(trace.world).write_now()
        return linear, results, function

    if state.scope is None:
        with CallJournal():
            linear, results, function = for_one_call(attempt)
    else:
        linear = linearize(primals)
        linear.publish(results := linear.evaluate())
        results = obeying_modes(results)
        function = Pullback(_FromArguments(linear, results), _arguments(linear))
    value, aux = linear.unflatten(results)
    return (value, function, aux) if has_aux else (value, function)


def _arguments(linear: Linearization) -> list[Tracer]:
    return [*linear.inputs, *map(Tracer, linear.body.captures)]


def _closed(body: Body) -> Body:
    return Body([*body.parameters, *body.captures], body.equations, body.results, [])


class _Backward:
    """The code of a backward pass. It takes the arrays that were held for it, and seeds."""

    def __init__(self, linear: Linearization, results: Sequence[Any]) -> None:
        self.primals, self.result = linear.primals, linear.result
        self.outputs = [Spec(y.shape, y.dtype) for y in results[: len(linear.outputs)]]
        self.sparse = linear.sparse_inputs()

    def __call__(self, held: Sequence[Any], seeds: Sequence[Any]) -> list[Any]:
        raise NotImplementedError


class _FromResiduals(_Backward):
    """The second half of a split adjoint, whose first half has run."""

    @classmethod
    def after_running(cls, linear: Linearization, arguments: Sequence[Any]) -> "tuple[Any, Any]":
        wrt, count = tuple(range(len(linear.inputs))), len(linear.specs)
        sparse, aux = linear.sparse_inputs(), len(linear.extras)
        split = VjpPass(func=linear.name, wrt=wrt, split=True, sparse=sparse, aux=aux)
        program = Program(_closed(linear.body), linear.name, split)
        found = program.compile("_vjp_fwd", finds_nans=bool(state.modes & NANS))(*arguments)
        return found[:count], Pullback(cls(linear, found, program), found[count:])

    def __init__(self, linear: Linearization, results: Sequence[Any], program: Program) -> None:
        super().__init__(linear, results)
        self._function = program.function("_vjp_bwd")
        self._shapes = [x.shape for x in linear.inputs]

    def __call__(self, held: Sequence[Any], seeds: Sequence[Any]) -> list[Any]:
        given = [*held, *seeds]
        found = call_loaded(self._function, given) if state.scope else self._function(*given)
        flat = found if isinstance(found, tuple) else [found]
        return gradients_from(flat, self._shapes, self.sparse)


class _FromArguments(_Backward):
    """A whole adjoint. Inside a trace, the compiler shares its forward pass with the first."""

    def __init__(self, linear: Linearization, results: Sequence[Any]) -> None:
        super().__init__(linear, results)
        self._body, self._name, self._specs = _closed(linear.body), linear.name, linear.specs

    def __call__(self, held: Sequence[Any], seeds: Sequence[Any]) -> list[Any]:
        return self._trace(held, seeds) if state.scope else self._compiled(held, seeds)

    @cached_property
    def _compiled(self) -> Callable[..., list[Any]]:
        return jit(self._trace)

    def _trace(self, held: Sequence[Any], seeds: Sequence[Any]) -> list[Any]:
        arguments = [
            checked(x, Spec(node.shape, node.dtype), "an array that vjp's function holds")
            for x, node in zip(held, self._body.parameters, strict=True)
        ]
        aux, wrt = len(self._specs) - len(self.outputs), self.primals.num_leaves
        _, gradients = request_vjp(
            self._body, self._name, arguments, seeds, self._specs, aux, self.sparse, wrt
        )
        return trees.map_leaves(obeying_modes, gradients)


class Pullback:
    """Takes a cotangent of a function's result to the gradients of its arguments."""

    def __init__(self, backward: _Backward, held: Sequence[Any]) -> None:
        self._backward, self._held = backward, held

    def __call__(self, cotangent: Any = _ONES, /) -> tuple[Any, ...]:
        backward = self._backward
        leaves = [_ONES] * len(backward.outputs)
        if cotangent is not _ONES:
            leaves = trees.leaves_like(backward.result, cotangent, "the cotangent", optional=True)
        seed = _seed if state.scope is None else _traced_seed
        seeded = zip(leaves, backward.outputs, trees.paths(backward.result), strict=True)
        seeds = [seed(x, y, f"the cotangent{path}") for x, y, path in seeded if is_float(y.dtype)]
        with blaming_the_caller():
            return tuple(backward.primals.unflatten(backward(self._held, seeds)))


optree.register_pytree_node(
    Pullback,  # type: ignore[arg-type]
    lambda function: (function._held, function._backward),  # type: ignore[attr-defined]
    Pullback,  # type: ignore[arg-type]
    namespace=trees.NAMESPACE,
)


def _traced_seed(leaf: Any, spec: Spec, what: str) -> Tracer:
    return full(spec.shape, spec.dtype.type(1)) if leaf is _ONES else checked(leaf, spec, what)


def _seed(leaf: Any, spec: Spec, what: str) -> Any:
    shape: Any = spec.shape
    if leaf is _ONES:
        return np.ones(shape, spec.dtype)
    seed = (
        np.asarray(leaf, spec.dtype)
        if type(leaf) in (int, float, complex)
        else as_array(direct(leaf))
    )
    if seed.shape != tuple(shape) or seed.dtype.type != spec.dtype.type:
        error = BadValue if seed.shape != tuple(shape) else BadType
        raise error(f"{what} must be {spec}, got {Spec(seed.shape, seed.dtype)}")
    return seed
