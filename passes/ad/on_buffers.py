"""The transforms of a function that takes or returns memrefs.

It is raised to tensors and transformed, and the outcome gets memrefs where the original has them.
"""

from collections.abc import Sequence

from mlir import ir

from pullback.dialect.errors import InvalidIR
from pullback.dialect.fields import Callee
from pullback.dialect.scalars import has_derivative
from pullback.dialect.signatures import resolve_wrt
from pullback.passes.ad.engine.derivatives import require_body
from pullback.passes.ad.engine.program import Workspace
from pullback.passes.analysis.writes import Writes
from pullback.passes.builders.arrays import transpose
from pullback.passes.builders.buffers import buffer_type
from pullback.passes.ir import types
from pullback.passes.ir.functions import name_of, refresh_type, type_of
from pullback.passes.ir.walk import before, body, terminator
from pullback.passes.normalize.memory.boundary import on_buffers
from pullback.passes.normalize.memory.builder import tensor_type
from pullback.passes.normalize.memory.functions import raise_function


class Raised:
    """`function` is `source` on tensors. The methods give what was made from it its memrefs."""

    def __init__(self, program: Workspace, source: ir.Operation, aux: int = 0) -> None:
        require_body(source)
        self._symbols, self._source, type = program.symbols, source, type_of(source)
        self._inputs, self._results = list(type.inputs), list(type.results)
        if not 0 <= aux <= len(self._results):
            raise InvalidIR(f"has 'aux' {aux}, but @{name_of(source)} has fewer results")
        written = Writes(program.symbols).arguments(source)
        split = len(self._results) - aux
        self._writes = dict(enumerate(written, split))
        self._outputs = [*self._results[:split], *(self._inputs[k] for k in written)]
        self.function = program.scratch_copy(source)
        raise_function(self.function, program.symbols, written, aux=aux)

    def _wrt(self, wrt: Sequence[int] | None) -> list[ir.Type]:
        callee = Callee(name_of(self._source), type_of(self.function))
        return [self._inputs[k] for k in resolve_wrt(callee, wrt)]

    def _derivatives(self) -> list[ir.Type]:
        return [type for type in self._outputs if has_derivative(tensor_type(type))]

    def adjoint(
        self, added: Sequence[ir.Operation], wrt: Sequence[int] | None, sparse: Sequence[int]
    ) -> None:
        positions = resolve_wrt(Callee(name_of(self._source), type_of(self.function)), wrt)
        gradients = [self._inputs[k] for k in positions for _ in range(1 + (k in sparse))]
        if len(added) == 1:
            self._rebuffer(added[0], self._derivatives(), gradients)
            return
        forward, backward = added
        count = len(type_of(forward).results) - len(self._results) - len(self._writes)
        residuals = [buffer_type(types.f64())] * count
        self._rebuffer(forward, [], residuals)
        type = type_of(backward)
        inputs = _like(type.inputs, [*residuals, *self._derivatives()])
        on_buffers(backward, self._symbols, inputs, _like(type.results, gradients), {})

    def tangent(self, added: ir.Operation, wrt: Sequence[int] | None) -> None:
        self._rebuffer(added, self._wrt(wrt), self._derivatives())

    def _rebuffer(
        self, function: ir.Operation, taken: Sequence[ir.Type], given: Sequence[ir.Type]
    ) -> None:
        """`taken` and `given` are the primals of the further arguments and results."""
        type = type_of(function)
        inputs = _like(type.inputs[len(self._inputs) :], taken)
        results = _like(type.results[len(self._results) + len(self._writes) :], given)
        inputs, results = [*self._inputs, *inputs], [*self._results, *results]
        on_buffers(function, self._symbols, inputs, results, self._writes)

    def batched(self, function: ir.Operation, in_axes: Sequence[int | None] | None) -> None:
        axes = [0] * len(self._inputs) if in_axes is None else in_axes
        last = terminator(body(function))
        for result, argument in self._writes.items():
            if (axis := axes[argument]) is None:
                raise InvalidIR(f"every lane writes argument {argument}, so it needs an axis")
            order = list(range(1, types.rank(last.operands[result].type)))
            order.insert(axis % (len(order) + 1), 0)
            with before(last):
                last.operands[result] = transpose(last.operands[result], order)
        refresh_type(function)
        type = type_of(function)
        inputs = _like(type.inputs, self._inputs)
        inputs = [
            old if a is None else new
            for a, old, new in zip(axes, self._inputs, inputs, strict=True)
        ]
        results = _like(type.results[: len(self._results)], self._results)
        on_buffers(function, self._symbols, inputs, results, self._writes)


def _like(found: Sequence[ir.Type], models: Sequence[ir.Type]) -> list[ir.Type]:
    """Each tensor as a row-major memref, unless its model is a tensor."""
    return [
        buffer_type(type) if types.is_tensor(type) and not types.is_tensor(model) else type
        for type, model in zip(found, models, strict=True)
    ]
