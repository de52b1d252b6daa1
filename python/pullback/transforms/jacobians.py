"""Jacobians and Hessians: `vmap` of one mode or the other over a basis."""

from collections.abc import Callable, Sequence
from typing import Any

from pullback.dialect.errors import BadType
from pullback.numpy.complexes import from_parts
from pullback.trace import layout, sizes
from pullback.trace.dispatch import obeying_modes
from pullback.trace.dtypes import element_type, is_float, part_dtype
from pullback.trace.graph import Spec
from pullback.trace.primitives import asarray, elementwise, iota
from pullback.trace.state import DERIVATIVES, FORWARD, REVERSE, in_modes
from pullback.trace.tracer import Tracer
from pullback.transforms.batching import vmap
from pullback.transforms.derivatives import Argnums, Differentiated
from pullback.transforms.linearization import Linearization
from pullback.transforms.wrapping import P


def jacrev(fun: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[P, Any]:
    """The Jacobian of `fun` by reverse mode, which suits few outputs.

    Each array of the result becomes the structure of the arguments, with blocks of shape
    `(*output shape, *input shape)`. With `has_aux`, the result is `(jacobian, aux)`. Either the
    arguments or the result may be complex: a block is then that for the real part, plus `1j` times
    that for the imaginary part.
    """
    return Jacobian(jacrev, fun, argnums=argnums, has_aux=has_aux)


def jacfwd(fun: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[P, Any]:
    """The same Jacobian as `jacrev`, by forward mode, which suits few inputs."""
    return Jacobian(jacfwd, fun, argnums=argnums, has_aux=has_aux)


def hessian(fun: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[P, Any]:
    """The second derivatives of `fun`: `jacfwd(jacrev(fun))`."""
    return jacfwd(jacrev(fun, argnums, has_aux), argnums, has_aux)


class Jacobian(Differentiated):
    def trace(self, /, *args: Any, **kwargs: Any) -> Any:
        mode = REVERSE if self._transform is jacrev else FORWARD
        linear = self.linearize(mode, args, kwargs)
        for output in linear.outputs:
            if not is_float(output.dtype):
                raise BadType(
                    f"{self.__name__} returns {output.spec}, which has no Jacobian; "
                    "return it as auxiliary data, with has_aux=True"
                )
        if all(any(x.dtype.kind == "c" for x in side) for side in (linear.inputs, linear.outputs)):
            raise BadType(
                f"{self.__name__} takes and returns complex numbers, and one complex matrix cannot "
                "hold its Jacobian; return the real and the imaginary part, or use jvp or vjp"
            )
        with in_modes(DERIVATIVES):
            linear.publish(results := linear.evaluate())
            outputs = [result.spec for result in results[: len(linear.outputs)]]
            blocks = _by_rows(linear, outputs) if mode == REVERSE else _by_columns(linear, outputs)
        blocks, results = obeying_modes((blocks, results))
        jacobian = linear.result.unflatten(self.per_argument(linear, row) for row in blocks)
        return (jacobian, linear.unflatten(results)[1]) if self._options["has_aux"] else jacobian


def _by_rows(linear: Linearization, outputs: Sequence[Spec]) -> list[list[Tracer]]:
    def row(k: int) -> list[Tracer]:
        alone = linear.of_output(k)
        stacked = _over_basis(lambda seed: alone.pull([seed])[1], outputs[k])
        return [layout.reshape(x, [*outputs[k].shape, *x.shape[1:]]) for x in stacked]

    return [row(k) for k in range(len(outputs))]


def _by_columns(linear: Linearization, outputs: Sequence[Spec]) -> list[list[Tracer]]:
    def column(k: int) -> list[Tracer]:
        spec = linear.inputs[k].spec
        stacked = _over_basis(lambda seed: linear.push({k: seed})[1], spec)
        moved = [layout.transpose(y, [*range(1, y.ndim), 0]) for y in stacked]
        return [layout.reshape(y, [*y.shape[:-1], *spec.shape]) for y in moved]

    columns = [column(k) for k in range(len(linear.inputs))]
    return [[column[k] for column in columns] for k in range(len(outputs))]


def _over_basis(function: Callable[[Tracer], Any], spec: Spec) -> list[Tracer]:
    if spec.dtype.kind != "c":
        return _over_real_basis(function, spec)
    real = Spec(spec.shape, part_dtype(spec.dtype))

    def both(seed: Tracer) -> list[Tracer]:
        return [*map(from_parts, function(asarray(seed, spec.dtype)), function(seed * 1j))]

    return _over_real_basis(both, real)


def _over_real_basis(apply: Callable[[Tracer], list[Tracer]], spec: Spec) -> list[Tracer]:
    """Stacks what `apply` gives for each array of that type with a single 1 in it."""
    if not spec.shape:
        return [layout.reshape(x, [1, *x.shape]) for x in apply(asarray(1, spec.dtype))]
    count = sizes.product(spec.shape)
    identity = elementwise(
        lambda i, j: i.eq(j).astype(element_type(spec.dtype)),
        iota([count, 1], 0),
        iota([count], 0),
        dtype=spec.dtype,
    )
    stacked: list[Tracer] = vmap(apply)(layout.reshape(identity, [count, *spec.shape]))
    return stacked
