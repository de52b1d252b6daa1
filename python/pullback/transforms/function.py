"""Functions with derivatives of the user's own, as `ad.custom`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard, TypeVar, cast

import numpy as np

from pullback.dialect.controls import OnceDifferentiable
from pullback.dialect.errors import BadType, BadValue
from pullback.frontends.python.calls import call
from pullback.frontends.python.carries import publish_invariant
from pullback.frontends.python.session import Region
from pullback.passes.ir.expr import Expr
from pullback.trace.custom import call_custom, twin, zeros
from pullback.trace.dispatch import cells_in, direct, obeying_modes
from pullback.trace.dtypes import is_float
from pullback.trace.graph import Body, Node, current_scope, substitute
from pullback.trace.nesting import checked, is_array, private_copy, traced_leaf
from pullback.trace.primitives import asarray, record
from pullback.trace.staging import symbol_for
from pullback.trace.state import DERIVATIVES, FORWARD, REVERSE, SAVEABLE, in_modes, state
from pullback.trace.tracer import Tracer
from pullback.transforms.opaque import apply_forward, apply_rule

F = TypeVar("F", bound=Callable[..., Any])

_ARRAYS = (Tracer, np.ndarray, np.inexact)

_WRITES = "a method of a Function cannot store its arrays outside `ctx`; return them, or use a hook"


class Context:
    """What `forward` leaves for `backward` and `jvp`. It takes any other attribute too."""

    def __init__(self, needs_input_grad: Sequence[bool]) -> None:
        self.needs_input_grad = tuple(needs_input_grad)
        self.saved_tensors: tuple[Any, ...] = ()

    def save_for_backward(self, *arrays: Any) -> None:
        """Keeps arrays, as they are now, in `saved_tensors`."""
        self.saved_tensors = tuple(x.copied() if isinstance(x, Tracer) else x for x in arrays)

    save_for_forward = save_for_backward

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"ctx has no attribute '{name}'; set it in forward")


class Function:
    """A function with derivatives of your own. Subclass it, and call `apply`.

    The methods are static, and are traced and compiled like any other code. One that cannot be
    traced runs in Python at each call, as a `pure_callback`. `ctx` has
    `save_for_backward(*arrays)`, `saved_tensors`, `needs_input_grad` and any attribute you set.
    """

    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        """Returns an array or a tuple of them. Both gradient modes are off in here."""
        raise BadType("a subclass of Function must define the static method forward(ctx, ...)")

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        """Gets a cotangent per result, and returns a gradient, or None, per argument."""
        raise NotImplementedError

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        """Gets a tangent, or None, per argument, and returns a tangent per result."""
        raise NotImplementedError

    @classmethod
    def apply(cls, *args: Any) -> Any:
        """Calls the function. Arguments that are not arrays are passed as they are."""
        args = tuple(map(direct, args))
        if state.scope is not None:
            return obeying_modes(_Application(cls, args).record())
        with in_modes(state.modes & ~DERIVATIVES):
            return private_copy(cls.forward(Context([False] * len(args)), *args))


def once_differentiable(backward: F) -> F:
    """Marks a `backward` whose own derivative would be wrong, and makes taking that an error."""

    def depend(gradient: Tracer, source: Tracer) -> Tracer:
        def build(value: Expr, *sources: Expr) -> Any:
            return OnceDifferentiable(value, sources).emit().result

        return record(build, gradient, source, like=gradient.spec)

    @functools.wraps(backward)
    def marked(ctx: Any, *cotangents: Any) -> Any:
        # The marks name the inputs too, since `backward` may stop or round its way from them.
        sources = [x for x in cells_in((vars(ctx), cotangents)) if _is_traced_float(x)]

        def mark(gradient: Any) -> Any:
            if not _is_traced_float(gradient):
                return gradient
            return functools.reduce(depend, sources, gradient)

        return substitute(call(backward, ctx, *cotangents), mark)

    return cast(F, marked)


def _is_traced_float(item: Any) -> TypeGuard[Tracer]:
    return isinstance(item, Tracer) and is_float(item.dtype)


class _Application:
    """One call of a Function, inside a trace."""

    def __init__(self, function: type[Function], args: Sequence[Any]) -> None:
        self.function, self.name, self.args = function, function.__name__, args
        self.arrays = {k: asarray(x) for k, x in enumerate(args) if isinstance(x, _ARRAYS)}
        self.modes = current_scope().derivatives & state.modes
        depends = [self.arrays[k].node.depends if k in self.arrays else 0 for k in range(len(args))]
        self.needed = self.modes & functools.reduce(int.__or__, depends, 0)
        self.ctx = Context([bool(found & self.modes & REVERSE) for found in depends])
        self.scope = scope = Region(f"{self.name}.forward", is_conditional=False)
        with scope.running(), in_modes(state.modes & ~DERIVATIVES):
            self.inputs = {k: self._input(array) for k, array in self.arrays.items()}
            given = [*map(self.inputs.get, range(len(args)), args)]
            returned = apply_forward(function.forward, self.ctx, given, keep=bool(self.needed))
            self.is_tuple = isinstance(returned, tuple | list)
            what = f"the result of {self.name}.forward"
            self.outputs = [
                traced_leaf(y, what) for y in (returned if self.is_tuple else [returned])
            ]
            self.kept = substitute(vars(self.ctx), _copied)
        publish_invariant(scope, _WRITES)
        known = {x._node for x in (*self.inputs.values(), *self.outputs)}
        saved = {x._node: x for x in cells_in(self.kept) if x._node.scope is scope}
        self.saved = [cast(Tracer, x) for node, x in saved.items() if node not in known]

    def _input(self, argument: Tracer) -> Tracer:
        """No first derivative looks inside `forward`, but a second may need what it saves."""
        is_second_order = len(self.scope.levels) > 1 and argument.node.has_derivative
        return self.scope.parameter_for(argument, SAVEABLE if is_second_order else 0)

    def record(self) -> Any:
        results = [*self.outputs, *self.saved]
        if any(node.depends & self.modes for node in self.scope.body(results).captures):
            raise BadValue(
                f"{self.name}.forward uses a differentiated array that is not an argument by "
                "itself, whose derivative would be lost; pass it to apply, or use stop_gradient"
            )
        rules = self._rule(REVERSE, "backward"), self._rule(FORWARD, "jvp")
        name, arguments = symbol_for(self.function), [*self.arrays.values()]
        found = call_custom(self.scope, name, arguments, results, rules, len(self.saved))
        return tuple(found[: len(self.outputs)]) if self.is_tuple else found[0]

    def _rule(self, mode: int, method: str) -> Body | None:
        """A rule's body, if one is needed. Without one, the pass says that it is missing."""
        rule = getattr(self.function, method)
        if not self.needed & mode or rule is getattr(Function, method):
            return None
        scope = Region(f"{self.name}.{method}", is_conditional=False)
        scope.levels.remove(mode)  # so a rule that applies its own function comes to an end
        with scope.running(), in_modes(DERIVATIVES):
            primals = [*self.inputs.values(), *self.outputs, *self.saved]
            twins = [twin(scope, primal, self.scope.outer_spec(primal)) for primal in primals]
            inputs = dict(zip(self.inputs, twins, strict=False))
            outputs = dict(enumerate(twins[len(inputs) :][: len(self.outputs)]))
            # The first twin of a node wins: an argument that is also returned is the argument.
            by_node = {x._node: new for x, new in reversed([*zip(primals, twins, strict=True)])}
            ctx = Context(())
            vars(ctx).update(substitute(self.kept, lambda x: _replaced(x, by_node)))
            sides = (outputs, len(outputs), "result"), (inputs, len(self.args), "argument")
            takes, gives = sides if mode == REVERSE else sides[::-1]
            seeds = {k: scope.parameter(x.spec) for k, x in takes[0].items() if is_float(x.dtype)}
            like = [gives[0][k].spec if k in gives[0] else None for k in range(gives[1])]
            returned = apply_rule(rule, ctx, [*map(seeds.get, range(takes[1]))], like)
            body = scope.body(self._checked(returned, *gives, method))
        publish_invariant(scope, _WRITES)
        return body

    def _checked(
        self, returned: Any, primals: dict[int, Tracer], count: int, noun: str, method: str
    ) -> list[Tracer]:
        """A derivative per float primal, from what a rule returned."""
        found = list(returned) if isinstance(returned, tuple | list) else [returned]
        if len(found) != count:
            raise BadValue(
                f"{self.name}.{method} must return {count} value(s), one per {noun} of forward, "
                f"got {len(found)}; return None where there is no derivative"
            )
        derivatives = []
        for k, derivative in enumerate(found):
            what = f"what {self.name}.{method} returns for {noun} {k}"
            if k in primals and is_float(primals[k].dtype):
                spec = primals[k].spec
                given = zeros(spec) if derivative is None else checked(derivative, spec, what)
                derivatives.append(given)
            elif derivative is not None and noun == "argument" and not is_array(self.args[k]):
                raise BadValue(
                    f"{what} must be None, since that is a {type(self.args[k]).__name__}"
                )
        return derivatives


def _copied(item: Any) -> Any:
    return item.copied() if isinstance(item, Tracer) else item


def _replaced(item: Any, twins: dict[Node, Tracer]) -> Any:
    return twins.get(item._node, item) if isinstance(item, Tracer) else item
