"""Recording `ad.custom`: results whose derivatives come from rules of their own."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pullback.dialect.controls import Custom
from pullback.dialect.requests import Vjp
from pullback.passes.builders.tensors import zeros_like
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr
from pullback.passes.ir.functions import call_through
from pullback.trace.dispatch import obeying_modes
from pullback.trace.dtypes import is_float
from pullback.trace.emission import Emitter, conform, type_of
from pullback.trace.graph import Body, Node, Spec, current_scope
from pullback.trace.layout import broadcast_to
from pullback.trace.nesting import Inner
from pullback.trace.primitives import asarray, full, measure_unknown_sizes, record_many
from pullback.trace.state import DATA, DERIVATIVES, FORWARD, REVERSE, in_modes
from pullback.trace.tracer import Tracer

# From the arguments, the results, and a tangent or None per argument, to a tangent per result.
Tangents = Callable[[list[Any], list[Any], list[Any]], Sequence[Any]]
# From the same two, a cotangent per result and a flag per argument, to the flagged gradients.
Cotangents = Callable[[list[Any], list[Any], list[Any], list[bool]], Sequence[Any]]


def zeros(spec: Spec) -> Tracer:
    return full(spec.shape, spec.dtype.type(0))


def call_custom(
    scope: Inner,
    name: str,
    arguments: Sequence[Tracer],
    results: Sequence[Tracer],
    rules: tuple[Body | None, Body | None],
    saved: int = 0,
) -> list[Tracer]:
    """Calls the function that `scope` has traced, with its reverse and its forward rule."""
    forward, count = scope.body(results), len(arguments)
    # The three functions take the same arguments, so each gets what any of them captures.
    shared = list(dict.fromkeys(n for b in (forward, *rules) if b for n in b.captures))
    if jvp := rules[1]:
        floats = [node for node in shared if is_float(node.dtype)]
        jvp.parameters += [Node(Spec(node.shape, node.dtype), scope, 0) for node in floats]
    for body in filter(None, (forward, *rules)):
        body.parameters[count:count], body.captures = shared, []

    def build(forward: Emitter, backward: Any, jvp: Any, values: list[Expr]) -> list[Expr]:
        def with_zeros(gradients: list[Expr], arguments: list[Expr]) -> list[Expr]:
            captured = arguments[count : count + len(shared)]
            return gradients + [zeros_like(x) for x in captured if types.has_derivative(x.type)]

        custom = Custom(
            forward.define(name),
            backward and backward.define(f"{name}_backward", with_zeros),
            jvp and jvp.define(f"{name}_jvp"),
            saved,
        )
        return call_through(custom, values)

    return scope.results_of(build, forward, *rules, [*arguments, *shared], results=results)


def twin(scope: Inner, primal: Tracer, spec: Spec) -> Tracer:
    """The parameter of a rule that stands for an argument or a result."""
    parameter = scope.parameter(spec, weak=primal.weak)
    measure_unknown_sizes(parameter.node)
    parameter.node.share_value(primal._node)
    return parameter


def with_derivative(
    name: str,
    results: Sequence[Any],
    arguments: Sequence[Any],
    tangents: Tangents,
    cotangents: Cotangents | None = None,
) -> list[Any]:
    """Makes `results`, which were found from constant copies of `arguments`, depend on those.

    A rule may call the function that it serves, which gives derivatives of every order. By
    default, `cotangents` is the transpose of `tangents`, which must then not do so.
    """
    results, arguments = (
        [Tracer(asarray(x).node) for x in xs] for xs in (results, obeying_modes([*arguments]))
    )
    if not any(x.node.depends & ~DATA for x in arguments):
        return [*results]
    active = [bool(x.node.depends & DERIVATIVES) for x in arguments]
    scope = Inner(name)
    with scope.entered():
        outputs = [scope.parameter_for(x, 0) for x in (*results, *arguments)][: len(results)]

    def rule(mode: int) -> Body | None:
        if not any(active) or not current_scope().derivatives & mode:
            return None
        inner = Inner(name)
        inner.levels.remove(mode)  # so a rule that calls its own function comes to an end
        with inner.entered(), in_modes(DERIVATIVES):
            given, xs, ys = (
                [twin(inner, x, x.spec) for x in side] for side in (results, arguments, results)
            )
            for x, is_active in zip(xs, active, strict=True):
                x.node.depends &= -1 if is_active else DATA
            if mode == FORWARD:
                seeds = zip(_seeds(inner, given + xs)[len(given) :], active, strict=True)
                found = tangents(xs, ys, [seed if flag else None for seed, flag in seeds])
                return inner.body(_fitted(found, ys))
            pull = cotangents or partial(_transposed, name, tangents)
            gradients = iter(pull(xs, ys, _seeds(inner, ys), active))
            found = [next(gradients) if flag else None for flag in [False] * len(given) + active]
            return inner.body(_fitted(found, given + xs))

    rules = rule(REVERSE), rule(FORWARD)
    return call_custom(scope, name, [*results, *arguments], outputs, rules)


def _seeds(scope: Inner, primals: Sequence[Tracer]) -> list[Any]:
    return [scope.parameter(x.spec) if is_float(x.dtype) else None for x in primals]


def _fitted(derivatives: Sequence[Any], primals: Sequence[Tracer]) -> list[Tracer]:
    """One of the primal's own type for each float primal. A real one takes the real part."""

    def fit(d: Any, x: Tracer) -> Tracer:
        if d is None:
            return zeros(x.spec)
        return broadcast_to(asarray(d if x.dtype.kind == "c" else d.real, x.dtype), x.shape)

    return [fit(d, x) for d, x in zip(derivatives, primals, strict=True) if is_float(x.dtype)]


def _transposed(
    name: str, tangents: Tangents, xs: list[Any], ys: list[Any], cts: list[Any], active: list[bool]
) -> list[Tracer]:
    """A linear function has its transpose for an adjoint, at any point."""
    scope = Inner(name)
    scope.levels.append(REVERSE)
    with scope.entered():
        seeds = [scope.parameter(x.spec) if on else None for x, on in zip(xs, active, strict=True)]
        body = scope.body(_fitted(tangents(xs, ys, seeds), ys))
    origin = [zeros(seed.spec) for seed in seeds if seed is not None]
    seeded = body.results

    def build(body: Emitter, at: list[Expr], given: list[Expr]) -> list[Expr]:
        given = [conform(x, type_of(node)) for x, node in zip(given, seeded, strict=True)]
        request = Vjp(body.define(f"{name}_tangents"), tuple(range(len(at))))
        return call_through(request, [*at, *body.captures, *given])[len(given) :]

    cts = [ct for ct in cts if ct is not None]
    return record_many(build, body, origin, cts, like=[x.spec for x in origin])
