"""A traced function and the two halves of its adjoint, each compiled when it is first called."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from mlir import ir

from pullback.compiler.driver import compile_function
from pullback.compiler.source.bytecode import from_bytecode, to_bytecode
from pullback.dialect.context import new_context
from pullback.dialect.controls import StopGradient
from pullback.dialect.value import Value
from pullback.passes.ad.transform import VjpPass
from pullback.passes.builders import tensors
from pullback.passes.ir import types, walk
from pullback.passes.ir.clone import set_operands
from pullback.passes.ir.expr import constant
from pullback.passes.ir.functions import Symbols, refresh_type
from pullback.runtime.calling.executable import Executable


@contextmanager
def _opened(function: "CompiledGraph") -> Iterator[tuple[ir.Operation, ir.Operation]]:
    """A module to edit, and the function in it."""
    with new_context(allow_unregistered=True):
        module = from_bytecode(function.bytecode)
        yield module.operation, Symbols(module.operation)[function.name]


def _return(function: ir.Operation, values: Sequence[Value]) -> None:
    set_operands(walk.terminator(walk.body(function)), values)
    refresh_type(function)


class CompiledGraph:
    """A function of a module. `keep` is what its code needs alive."""

    def __init__(self, bytecode: bytes, name: str, keep: object) -> None:
        self.bytecode, self.name, self.keep = bytecode, name, keep
        self.adjoint: Callable[[tuple[int, ...]], SplitAdjoint | None] = functools.cache(
            self._adjoint
        )

    @functools.cached_property
    def executable(self) -> Executable:
        return compile_function(self.bytecode, self.name)

    @functools.cached_property
    def sources(self) -> list[int]:
        """For each result, a bit for each argument that its cotangent may reach."""
        with _opened(self) as (_, function):
            block = walk.body(function)
            bits: dict[Value, int] = {x: 1 << k for k, x in enumerate(block.arguments)}
            for op in walk.ops(block):
                if op.name != StopGradient.name:
                    found = (bits.get(value, 0) for value in walk.captures([op]))
                    joined = functools.reduce(operator.or_, found, 0)
                    bits |= {y: joined for y in op.results if types.has_derivative(y.type)}
            return [
                bits.get(y, 0) if types.has_derivative(y.type) else 0 for y in walk.yielded(block)
            ]

    def _adjoint(self, wrt: tuple[int, ...]) -> "SplitAdjoint | None":
        """None if no result depends on those arguments."""
        mask = sum(1 << k for k in wrt)
        active = [k for k, bits in enumerate(self.sources) if bits & mask]
        return SplitAdjoint(self, wrt, active) if active else None


class SplitAdjoint:
    """`forward` returns the function's results, and then the residuals that are new arrays.

    The backward half takes the residuals. `origins` has the place of each among the arguments of
    `forward` and then its results, so that no weight is copied to be saved.
    """

    def __init__(self, primal: CompiledGraph, wrt: tuple[int, ...], active: Sequence[int]) -> None:
        self.primal, self.wrt, self.active = primal, wrt, active
        self.count = len(primal.sources)
        # Whether anyone has asked for a derivative of the backward half.
        self.is_differentiated = False
        self.backward: Callable[..., CompiledGraph] = functools.cache(self._backward)
        name, order = primal.name, [*active, *(k for k in range(self.count) if k not in active)]
        with _opened(primal) as (module, function):
            results = walk.yielded(walk.body(function))
            self._dynamic = {k for k in active if None in types.static_shape(results[k].type)}
            _return(function, [results[k] for k in order])
            VjpPass(func=name, wrt=wrt, split=True, aux=self.count - len(active)).run(module)
            block = walk.body(forward := Symbols(module)[f"{name}_vjp_fwd"])
            returned, arguments = walk.yielded(block), [*block.arguments]
            listed = [*arguments, *(returned[order.index(k)] for k in range(self.count))]
            places = {value: k for k, value in reversed([*enumerate(listed)])}
            for residual in returned[self.count :]:
                if places.setdefault(residual, len(listed)) == len(listed):
                    listed.append(residual)
            self.origins = [places[residual] for residual in returned[self.count :]]
            _return(forward, listed[len(arguments) :])
            self.forward = CompiledGraph(to_bytecode(module), f"{name}_vjp_fwd", primal.keep)

    def needs_cotangent(self, result: int) -> bool:
        """Whether the backward half takes zeros for a missing cotangent, for their sizes."""
        return result in self._dynamic

    def _backward(self, seeded: tuple[int, ...], wanted: tuple[int, ...]) -> CompiledGraph:
        """From the residuals and the cotangents of the `seeded` results, to `wanted` gradients."""
        name = f"{self.primal.name}_vjp_bwd"
        with _opened(CompiledGraph(self.forward.bytecode, name, None)) as (module, function):
            block = walk.body(function)
            with walk.at_start(block):
                for position, result in reversed([*enumerate(self.active, len(self.origins))]):
                    if result not in seeded:
                        cotangent = block.arguments[position]
                        cotangent.replace_all_uses_with(_zeros(cotangent.type))
                        block.erase_argument(position)
            gradients = dict(zip(self.wrt, walk.yielded(block), strict=True))
            _return(function, [gradients[k] for k in wanted])
            return CompiledGraph(to_bytecode(module), name, self.primal.keep)


def _zeros(type: ir.Type) -> Value:
    shape: Any = types.static_shape(type)
    return (
        tensors.full(shape, 0, types.element(type)) if types.is_tensor(type) else constant(0, type)
    )
