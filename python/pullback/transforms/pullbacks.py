"""`vjp`, and the function that it returns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback.passes.transform import VjpPass
from pullback.runtime.arrays import as_array
from pullback.trace import trees
from pullback.trace.dispatch import obeying_modes
from pullback.trace.dtypes import is_float
from pullback.trace.errors import BadType, BadValue
from pullback.trace.graph import Body, Spec
from pullback.trace.primitives import asarray, full
from pullback.trace.program import Program, Runner
from pullback.trace.staging import Staging, symbol_for
from pullback.trace.state import REVERSE, state
from pullback.trace.tracer import Tracer
from pullback.trace.values import value_of
from pullback.transforms.linearization import Linearization, checked, gradients_from, request_vjp
from pullback.transforms.wrapping import Function

_ONES = object()


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> Any:
    """Returns `fun(*primals)`, and the function that takes its cotangent to theirs.

    That function returns a tuple with a gradient per primal. Its argument has the structure,
    shapes and dtypes of the result, and defaults to ones. It can be called again and again, and
    holds what the forward pass left for it until it is dropped. With `has_aux`, `fun` returns
    `(value, aux)` and the result is `(value, function, aux)`.
    """
    named = {f"argument {k}": primal for k, primal in enumerate(primals)}

    def linearize() -> Linearization:
        return Linearization(fun, named, REVERSE, name=symbol_for(fun), has_aux=has_aux)

    if state.scope is None:
        with Staging(eager=True).running():
            linear = linearize()
            nodes = [*(x.node for x in linear.inputs), *linear.body.captures]
            function = Pullback(linear, [np.array(value_of(node)) for node in nodes])
        results = function.forward()
    else:
        linear = linearize()
        results = obeying_modes(linear.evaluate())
        function = Pullback(linear, [*linear.inputs, *map(Tracer, linear.body.captures)])
        function.outputs = [result.spec for result in results[: len(linear.outputs)]]
    value, aux = linear.unflatten(results)
    return (value, function, aux) if has_aux else (value, function)


class Pullback:
    """Takes a cotangent of a function's result to the gradients of its arguments."""

    def __init__(self, linear: Linearization, arguments: Sequence[Any]) -> None:
        body = linear.body
        self.outputs = linear.specs[: len(linear.outputs)]
        self._body = Body([*body.parameters, *body.captures], body.equations, body.results, [])
        self._arguments, self._wrt = arguments, len(linear.inputs)
        self._name, self._specs, self._sparse = linear.name, linear.specs, linear.sparse_inputs()
        self._primals, self._result = linear.primals, linear.result
        self._residuals: Sequence[Any] = ()
        self._backward: Runner | None = None

    def forward(self) -> Sequence[Any]:
        """Runs the function on ordinary arrays, and keeps the residuals."""
        count, wrt = len(self._specs), tuple(range(self._wrt))
        aux = count - len(self.outputs)
        split = VjpPass(func=self._name, wrt=wrt, split=True, sparse=self._sparse, aux=aux)
        self._program = Program(self._body, self._name, split)
        found = self._program.compile("_vjp_fwd")(*self._arguments)
        self._residuals = found[count:]
        return found[:count]

    def __call__(self, cotangent: Any = _ONES, /) -> tuple[Any, ...]:
        leaves = [_ONES] * len(self.outputs)
        if cotangent is not _ONES:
            leaves = trees.leaves_like(self._result, cotangent, "the cotangent")
        seeded = zip(leaves, self.outputs, trees.paths(self._result), strict=True)
        given = [(x, y, f"the cotangent{path}") for x, y, path in seeded if is_float(y.dtype)]
        gradients = self._run(given) if state.scope is None else self._trace(given)
        return self._primals.unflatten(gradients)  # type: ignore[no-any-return]

    def _trace(self, given: Sequence[tuple[Any, Spec, str]]) -> list[Any]:
        seeds = [
            full(spec.shape, spec.dtype.type(1)) if leaf is _ONES else checked(leaf, spec, what)
            for leaf, spec, what in given
        ]
        arguments, aux = list(map(asarray, self._arguments)), len(self._specs) - len(self.outputs)
        _, gradients = request_vjp(
            self._body, self._name, arguments, seeds, self._specs, aux, self._sparse, self._wrt
        )
        return trees.map_leaves(obeying_modes, gradients)  # type: ignore[no-any-return]

    def _run(self, given: Sequence[tuple[Any, Spec, str]]) -> list[Any]:
        for argument in self._arguments:
            if isinstance(argument, Tracer):
                argument.node.check_visible()
        seeds = [_seed(*entry) for entry in given]
        if self._backward is None:
            self._backward = self._program.compile("_vjp_bwd", like_body=False)
        found = self._backward(*self._residuals, *seeds)
        return gradients_from(found, self._arguments[: self._wrt], self._sparse)


def _seed(leaf: Any, spec: Spec, what: str) -> Any:
    shape: Any = spec.shape
    if leaf is _ONES:
        return np.ones(shape, spec.dtype)
    seed = np.asarray(leaf, spec.dtype) if type(leaf) in (int, float) else as_array(leaf)
    if seed.shape != tuple(shape) or seed.dtype.type != spec.dtype.type:
        error = BadValue if seed.shape != tuple(shape) else BadType
        raise error(f"{what} must be {spec}, got {Spec(seed.shape, seed.dtype)}")
    return seed
