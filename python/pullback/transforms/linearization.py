"""A function traced to be differentiated, and the requests for its derivatives."""

import copy
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from pullback.dialect.errors import BadType
from pullback.dialect.requests import Jvp, Record, Replay, Vjp
from pullback.frontends.python.calls import call
from pullback.frontends.python.carries import Merge, running_once
from pullback.frontends.python.scopes import Copies
from pullback.frontends.python.session import Region
from pullback.passes.ir.expr import Expr
from pullback.passes.ir.functions import call_through
from pullback.trace import trees
from pullback.trace.custom import zeros
from pullback.trace.dtypes import INT64, is_float
from pullback.trace.emission import Emitter, conform, type_of
from pullback.trace.graph import Body, Spec
from pullback.trace.nesting import traced_leaf, traced_leaves
from pullback.trace.packing import packed
from pullback.trace.primitives import asarray, record_many
from pullback.trace.recording import add_equation
from pullback.trace.state import INFERENCE, in_modes, state
from pullback.trace.tracer import Tracer
from pullback.transforms.parameter import Parameter
from pullback.transforms.sparse import gradients_from, has_sparse_gradient


def differentiable_leaves(tree: Any, what: str) -> list[Tracer]:
    arrays, structure = traced_leaves(tree, what)
    for k, array in enumerate(arrays):
        if not is_float(array.dtype):
            raise BadType(
                f"cannot differentiate for {what}{trees.paths(structure)[k]}, which has dtype "
                f"{array.dtype}; pass floats (3.0, not 3), or leave it out of argnums"
            )
    return arrays


class Linearization:
    """`function(*primals)`, traced for one `mode` of differentiation.

    `inputs` are the leaves of the primals, then the weights. The body returns the leaves of the
    result, then those of any auxiliary data, and of what the function writes outside itself.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        primals: dict[str, Any],
        mode: int,
        *,
        name: str,
        has_aux: bool = False,
        weights: Sequence[Parameter] = (),
        packs: bool = False,
    ) -> None:
        self.name, originals = name, tuple(primals.values())
        primals = packed(primals) if packs else primals
        self.primals = trees.flatten(tuple(primals.values()))[1]
        named = {**primals, **{f"weights[{k}]": weight for k, weight in enumerate(weights)}}
        self.inputs = [x for what, tree in named.items() for x in differentiable_leaves(tree, what)]
        self._scope = scope = Region("differentiated function", is_conditional=False)
        scope.levels.append(mode)
        with running_once(scope), in_modes(state.modes & ~INFERENCE | mode), ExitStack() as around:
            parameters = [scope.parameter_for(x, x.node.depends | mode) for x in self.inputs]
            count = self.primals.num_leaves
            for weight, parameter in zip(weights, parameters[count:], strict=True):
                scope.bindings[weight] = parameter.node
                around.enter_context(weight._read_only_as_itself())
            given = self.primals.unflatten(parameters[:count])
            around.callback(Copies(originals, given).write_back)
            result = call(function, *given)
            result, aux = _split_aux(result) if has_aux else (result, None)
            result = float(result) if type(result) is int else result  # as from `max(x, 0)`
            self.outputs, self.result = traced_leaves(result, f"the result of {name}")
            self._aux_leaves, self._aux = trees.flatten(aux)
            self.extras = [
                traced_leaf(leaf, "the auxiliary result")
                for leaf in self._aux_leaves
                if not isinstance(leaf, trees.SYMBOLS)
            ]
        self._writes = Merge([scope])
        self.extras += self._writes.outputs[0]
        self.body = scope.body([*self.outputs, *self.extras])
        self.specs = [scope.outer_spec(result) for result in (*self.outputs, *self.extras)]

    @property
    def writes(self) -> bool:
        return bool(self._writes.kinds)

    def publish(self, results: Sequence[Any]) -> None:
        """Makes the function's writes happen, from what the body returns."""
        written = results[len(results) - len(self._writes.specs) :]
        self._writes.publish([asarray(x).copied() for x in written])

    def unflatten(self, results: Sequence[Any]) -> tuple[Any, Any]:
        """The result and the auxiliary data, from what the body returns."""
        extras = iter(results[len(self.outputs) :])
        aux = (x if isinstance(x, trees.SYMBOLS) else next(extras) for x in self._aux_leaves)
        return self.result.unflatten(results[: len(self.outputs)]), self._aux.unflatten(aux)

    def of_output(self, k: int) -> "Linearization":
        """The function that returns just one of the outputs."""
        alone = copy.copy(self)
        alone.outputs, alone.extras, alone.specs = [self.outputs[k]], [], [self.specs[k]]
        body = self.body
        alone.body = Body.of(body.parameters, body.equations, [body.results[k]])
        return alone

    def _identified(self, results: Sequence[Tracer]) -> list[Tracer]:
        return self._scope.identify(results, [*self.outputs, *self.extras])

    def evaluate(self) -> list[Tracer]:
        """What the body returns. Any effects happen here: afterwards the body only replays them."""
        if not self.body.is_ordered:
            found = record_many(lambda body, xs: body(*xs), self.body, self.inputs, like=self.specs)
            return self._identified(found)
        name, body = self.name, self.body

        def first(body: Emitter, xs: list[Expr]) -> list[Expr]:
            return call_through(Record(body.define(name)), [*xs, *body.captures])

        def again(body: Emitter, xs: list[Expr], journal: Expr) -> list[Expr]:
            return call_through(Replay(body.define(name)), [*xs, *body.captures, journal])

        unknown: Any = [None]
        like = [*self.specs, Spec(unknown, INT64)]
        *results, journal = record_many(first, body, self.inputs, like=like)
        with self._scope.entered():
            specs = [Spec(node.shape, node.dtype) for node in body.results]
            nodes = add_equation(again, [body, body.parameters, journal], specs)
        (equation := self._scope.equations[-1]).is_ordered = False
        self.body = Body.of(body.parameters, [equation], nodes)
        return self._identified(results)

    def push(self, tangents: dict[int, Tracer]) -> tuple[list[Tracer], list[Tracer]]:
        """What the body returns, and a tangent per output, from those of some inputs."""
        name, wrt = self.name, tuple(tangents)
        seeded = [self.body.parameters[k] for k in wrt]

        def build(body: Emitter, xs: list[Expr], seeds: list[Expr]) -> list[Expr]:
            seeds = [conform(seed, type_of(node)) for seed, node in zip(seeds, seeded, strict=True)]
            return call_through(Jvp(body.define(name), wrt), [*xs, *body.captures, *seeds])

        like = self.specs + [spec for spec in self.specs if is_float(spec.dtype)]
        found = record_many(build, self.body, self.inputs, [*tangents.values()], like=like)
        results, pushed = self._identified(found[: len(self.specs)]), iter(found[len(self.specs) :])
        outputs = results[: len(self.outputs)]
        return results, [next(pushed) if is_float(y.dtype) else zeros(y.spec) for y in outputs]

    def sparse_inputs(self) -> tuple[int, ...]:
        reached = self.body.results[: len(self.outputs)]
        parameters = enumerate(self.body.parameters)
        return tuple(k for k, node in parameters if has_sparse_gradient(node, self.body, reached))

    def pull(
        self, cotangents: Sequence[Tracer], *, sparse: Sequence[int] = ()
    ) -> tuple[list[Tracer], list[Any]]:
        """What the body returns, and a gradient per input, from a cotangent per float output."""
        results, gradients = request_vjp(
            self.body, self.name, self.inputs, cotangents, self.specs, len(self.extras), sparse
        )
        return self._identified(results), gradients


def request_vjp(
    body: Body,
    name: str,
    arguments: Sequence[Tracer],
    cotangents: Sequence[Tracer],
    results: Sequence[Spec],
    aux: int,
    sparse: Sequence[int],
    wrt: int | None = None,
) -> tuple[list[Tracer], list[Any]]:
    """The results of `body`, and the gradients of its first `wrt` arguments: by default, all."""
    inputs = arguments[:wrt]
    positions = tuple(range(len(inputs)))
    seeded = [node for node in body.results[: len(results) - aux] if is_float(node.dtype)]

    def build(body: Emitter, xs: list[Expr], seeds: list[Expr]) -> list[Expr]:
        seeds = [conform(seed, type_of(node)) for seed, node in zip(seeds, seeded, strict=True)]
        request = Vjp(body.define(name), positions, tuple(sparse), aux)
        return call_through(request, [*xs, *body.captures, *seeds])

    like = list(results)
    for k, x in enumerate(inputs):
        rows: list[Any] = [None, *x.shape[1:]]
        like += [Spec(rows[:1], INT64), Spec(rows, x.dtype)] if k in sparse else [x.spec]
    found = record_many(build, body, arguments, cotangents, like=like)
    shapes = [x.shape for x in inputs]
    return found[: len(results)], gradients_from(found[len(results) :], shapes, sparse)


def _split_aux(result: Any) -> Any:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise BadType("with has_aux=True the function must return a pair, (result, aux)")
    return result
