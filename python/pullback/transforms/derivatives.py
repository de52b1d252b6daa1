"""`grad`, `value_and_grad` and `jvp`."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pullback.dialect.errors import BadType, BadValue
from pullback.frontends.python.calls import call
from pullback.frontends.python.tiers import eagerly
from pullback.trace import trees
from pullback.trace.dispatch import obeying_modes
from pullback.trace.dtypes import is_float
from pullback.trace.graph import current_scope
from pullback.trace.nesting import checked, traced_leaf
from pullback.trace.primitives import asarray
from pullback.trace.staging import symbol_for
from pullback.trace.state import FORWARD, REVERSE, state
from pullback.trace.tracer import Tracer
from pullback.transforms.jit import Unasked
from pullback.transforms.linearization import Linearization
from pullback.transforms.parameter import Parameter
from pullback.transforms.sparse import with_rows_of
from pullback.transforms.wrapping import P, Transformed, as_positions, resolve_positions

Argnums = int | Sequence[int]


class Differentiated(Transformed):
    """A transform with `argnums` and `has_aux`."""

    def __init__(
        self, transform: Callable[..., Any], function: Callable[..., Any], **options: Any
    ) -> None:
        super().__init__(transform, function, **options)
        argnums = options["argnums"]
        self._positions = () if argnums is None else as_positions(argnums, "argnums")

    @functools.cached_property
    def _jitted(self) -> Callable[..., Any]:
        if (jitted := self.jit_alike(self, same_axes=True)) is not None:
            return jitted
        if self._options.get("weights") is not None:
            return Unasked(self)
        return Unasked.shared_by(self, (self._transform, repr(self._options)))

    def linearize(
        self, mode: int, args: Any, kwargs: Any, weights: Sequence[Parameter] = ()
    ) -> Linearization:
        positions = resolve_positions(self._positions, len(args), "argnums")

        def function(*chosen: Any) -> Any:
            replaced = dict(zip(positions, chosen, strict=True))
            given = (replaced.get(*entry) for entry in enumerate(args))
            return call(self.__wrapped__, *given, **kwargs)

        return Linearization(
            function,
            {f"argument {position}": args[position] for position in positions},
            mode,
            name=symbol_for(self),
            has_aux=self._options["has_aux"],
            weights=weights,
            packs=isinstance(self, Gradient),
        )

    def per_argument(self, linear: Linearization, leaves: Sequence[Any]) -> Any:
        """A leaf per input in the structure of the arguments: bare for one `argnums`."""
        nested = linear.primals.unflatten(leaves)
        return nested if isinstance(self._options["argnums"], Sequence) else nested[0]


def grad(
    fun: Callable[P, Any],
    argnums: Argnums | None = 0,
    has_aux: bool = False,
    *,
    weights: Any = None,
) -> Callable[P, Any]:
    """The gradient of `fun`, which returns one float, for the arguments at `argnums`.

    A gradient has the structure, shapes and dtypes of its argument, and a sequence of `argnums`
    gives a tuple of them. With `has_aux`, `fun` returns `(value, aux)` and the result is
    `(gradient, aux)`.

    `weights` holds Parameters that `fun` captures, in a list or any other nesting. The gradient
    is then `(for the arguments, for the weights)`, or just the latter if `argnums` is None.

    Without `jit`, `fun` is traced with the values of its arguments. From the third call with like
    arguments on, it is compiled as by `jit`, if it can be.
    """
    return Gradient(grad, fun, argnums=argnums, has_aux=has_aux, weights=weights)


def value_and_grad(
    fun: Callable[P, Any],
    argnums: Argnums | None = 0,
    has_aux: bool = False,
    *,
    weights: Any = None,
) -> Callable[P, tuple[Any, Any]]:
    """Like `grad`, but returns `(value, gradient)`, or `((value, aux), gradient)`."""
    return Gradient(value_and_grad, fun, argnums=argnums, has_aux=has_aux, weights=weights)


class Gradient(Differentiated):
    _is_copy = False

    def __init__(
        self, transform: Callable[..., Any], function: Callable[..., Any], **options: Any
    ) -> None:
        super().__init__(transform, function, **options)
        if options["argnums"] is None and options["weights"] is None:
            raise BadValue("with argnums=None there is nothing to differentiate for but weights")
        self._weights, self._nesting = trees.flatten(options["weights"])
        for weight in self._weights:
            if not isinstance(weight, Parameter):
                raise BadType(
                    f"weights must hold Parameters, got a {type(weight).__name__}; "
                    "wrap the array in pullback.Parameter, and use that in the function"
                )

    def trace(self, /, *args: Any, **kwargs: Any) -> Any:
        distinct = {id(weight): weight for weight in self._weights}  # tied weights come twice
        linear = self.linearize(REVERSE, args, kwargs, list(distinct.values()))
        self._check_scalar(linear)
        if self._is_copy:
            self._check_copies(linear, distinct.values())
        seed = asarray(1, linear.outputs[0].dtype)
        results, found = linear.pull([seed], sparse=linear.sparse_inputs())
        linear.publish(results)
        results, found = trees.map_leaves(obeying_modes, (results, found))
        count = linear.primals.num_leaves
        by_weight = dict(zip(distinct, found[count:], strict=True))
        gradient = self._nesting.unflatten(by_weight[id(weight)] for weight in self._weights)
        if self._options["argnums"] is not None:
            inputs = self.per_argument(linear, found[:count])
            gradient = inputs if self._options["weights"] is None else (inputs, gradient)
        value, aux = linear.unflatten(results)
        if self._transform is grad:
            return (gradient, aux) if self._options["has_aux"] else gradient
        return (value, aux) if self._options["has_aux"] else value, gradient

    def __reduce__(self) -> Any:
        return *super().__reduce__(), {"_is_copy": True}

    def _check_copies(self, linear: Linearization, weights: Iterable[Parameter]) -> None:
        """Pickle copies the weights, but sends a module's function, and its globals, by name."""
        nodes = linear.body.parameters[linear.primals.num_leaves :]
        used = {*linear.body.results, *(x for step in linear.body.equations for x in step.inputs)}
        read = [
            other for other, node in current_scope().trace.root.bindings.items() if node in used
        ]
        for weight, node in zip(weights, nodes, strict=True):
            if node not in used and any(map(weight._is_copy_of, read)):
                raise BadValue(
                    f"the weights are copies, as pickle makes, but {self.__name__} uses the "
                    "originals; pickle a method of an object that holds them, or pass them in"
                )

    def _check_scalar(self, linear: Linearization) -> None:
        if not linear.result.is_leaf():
            found = trees.describe(linear.result)
            remedy = "return the value alone, or (value, aux) with has_aux=True"
        elif (output := linear.outputs[0]).shape:
            found, remedy = str(output.spec), "sum it, or use jacrev or vjp"
        elif output.dtype.kind == "c":
            found, remedy = str(output.dtype), "return its real part or its magnitude, or use vjp"
        elif not is_float(output.dtype):
            found, remedy = str(output.dtype), "an integer has no derivative"
        else:
            return
        raise BadType(
            f"{self._transform.__name__} needs a function that returns one float scalar, "
            f"but {self.__name__} returns {found}; {remedy}"
        )


def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> Any:
    """Returns `fun(*primals)` and its derivative along `tangents`, by forward mode.

    `tangents` has the structure, shapes and dtypes of `primals`. With `has_aux`, `fun` returns
    `(value, aux)` and the result is `(value, tangent, aux)`.
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise BadType("jvp takes its primals and tangents as tuples: jvp(f, (x,), (v,))")
    if state.scope is None:
        return eagerly(jvp, (fun, primals, tangents, has_aux), {})
    named = {f"argument {k}": primal for k, primal in enumerate(primals)}
    linear = Linearization(fun, named, FORWARD, name=symbol_for(fun), has_aux=has_aux)
    leaves = trees.leaves_like(linear.primals, tuple(tangents), "the tangents")
    seeds = [
        checked(_as_float(leaf, x), x.spec, f"tangents{path}")
        for leaf, x, path in zip(leaves, linear.inputs, trees.paths(linear.primals), strict=True)
    ]
    results, pushed = obeying_modes(linear.push(dict(enumerate(seeds))))
    linear.publish(results)
    value, aux = linear.unflatten(results)
    tangent = with_rows_of(value, linear.result.unflatten(pushed))
    return (value, tangent, aux) if has_aux else (value, tangent)


def _as_float(tangent: Any, primal: Tracer) -> Tracer:
    """Integers convert: SciPy probes a Hessian-vector product with a vector of `int8`."""
    array = traced_leaf(tangent, "a tangent")
    return array if is_float(array.dtype) else asarray(array, primal.dtype)
