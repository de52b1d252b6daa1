"""Tracing the steps of a graph."""

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from typing import Any

import numpy as np

import pullback.numpy  # noqa: F401  (it fills the tracer's table)
from pullback.dialect.errors import Error, NotTraceable
from pullback.frontends.python.tiers import snapshot
from pullback.frontends.torch.aten import table
from pullback.frontends.torch.aten.creation import filled
from pullback.frontends.torch.aten.fourier import ON_COMPLEX
from pullback.frontends.torch.formulas import Formula, Symbol, evaluate
from pullback.frontends.torch.graph import (
    Step,
    StepKind,
    Value,
    free_values,
    symbols_of,
    values_in,
)
from pullback.numpy.arguments import Traced, accumulator, fresh, traced
from pullback.trace import layout
from pullback.trace.dispatch import has_complex
from pullback.trace.graph import Spec, substitute
from pullback.trace.primitives import record
from pullback.trace.sizes import common_size, same_shape
from pullback.trace.tracer import Tracer
from pullback.transforms.controls import checkpoint, hook
from pullback.transforms.function import Function, once_differentiable

# The results' types say all that these do.
_IMPLIED = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}


class Interpreter:
    """The traced array of each value, and the number of each formula.

    `outside(interpreter, step)` gives the results of a step that is PyTorch's to run.
    """

    def __init__(self, outside: Callable[["Interpreter", Step], Sequence[Any]] | None = None):
        self.arrays: MutableMapping[Value, Traced] = {}
        self.numbers: dict[Formula, Any] = {}
        self._outside = outside

    def _inner(self) -> "Interpreter":
        """For an inner scope of the trace, whose arrays must not leak out."""
        inner = Interpreter(self._outside)
        inner.arrays, inner.numbers = ChainMap({}, self.arrays), dict(self.numbers)
        return inner

    def __getitem__(self, item: Any) -> Any:
        return self.arrays[item] if isinstance(item, Value) else evaluate(item, self.numbers)

    def spec(self, value: Value) -> Spec:
        assert value.dtype is not None
        return Spec([self[size] for size in value.shape], value.dtype)

    def measure(self, value: Value, array: Traced) -> None:
        """Takes each symbol that is still unknown, and is a size of `value`, from `array`."""
        for size, found in zip(value.shape, array.shape, strict=False):
            if isinstance(size, Symbol):
                self.numbers.setdefault(size, found)

    def receive(self, values: Sequence[Value], arrays: Sequence[Traced]) -> None:
        """Binds arguments. Sizes that share a symbol become one traced size."""
        for value, array in zip(values, arrays, strict=True):
            self.measure(value, array)
        for value, array in zip(values, arrays, strict=True):
            if not same_shape(array.shape, (spec := self.spec(value)).shape):
                for size, wanted in zip(array.shape, spec.shape, strict=True):
                    common_size(size, wanted, "the arguments' sizes do not fit one another")
                array = record(lambda x: x, array, like=spec)
            self._bind(value, array)

    def _bind(self, value: Value, array: Traced) -> None:
        for function in reversed(value.hooks):  # the backward pass meets the first one first
            array = hook(array, function)
        self.arrays[value] = fresh(array)

    def run(self, steps: Sequence[Step], outputs: Sequence[Any]) -> list[Any]:
        done = 0
        for region, group in itertools.groupby(steps, lambda step: step.checkpoint):
            part = [*group]
            done += len(part)
            if region is None:
                self._trace(part)
            else:
                self._trace_checkpointed(part, free_values(steps[done:], outputs))
        return [self[output] for output in outputs]

    def _trace_checkpointed(self, steps: Sequence[Step], needed: Iterable[Value]) -> None:
        inner, made = self._inner(), {result for step in steps for result in step.results}
        kept = [value for value in needed if value in made]

        def region() -> list[Traced]:
            inner._trace(steps)
            return [inner[value] for value in kept]

        for value, array in zip(kept, checkpoint(region)(), strict=True):
            self.arrays[value] = layout.reshape(array, self.spec(value).shape)

    def _trace(self, steps: Iterable[Step]) -> None:
        for step in steps:
            for result, found in zip(step.results, self.results_of(step), strict=True):
                if isinstance(result, Symbol):
                    self.numbers[result] = Tracer(traced(found, result.type).node, weak=True)
                elif isinstance(result, Value) and (found := self._conformed(result, found)):
                    self._bind(result, *found)

    def _conformed(self, value: Value, found: Any) -> list[Traced]:
        if found is None:
            return [filled(self.spec(value), 0)] if 0 in value.shape else []
        self.measure(value, array := traced(found, value.dtype))
        return [layout.reshape(array, self.spec(value).shape)]

    def results_of(self, step: Step) -> Sequence[Any]:
        if step.kind is not StepKind.RULE:
            assert self._outside is not None
            return self._outside(self, step)
        if step.operator == "_custom":
            return self._custom(step)
        values = [*values_in(step.results)]
        if values and all(0 in value.shape for value in values):
            return [None] * len(step.results)
        if (rule := table.find(step.operator)) is None:
            raise NotTraceable("it has no rule")

        def operand(item: Any) -> Any:
            if not isinstance(item, Value):
                return self[item]
            return fresh(self[item], accumulator(self[item].dtype) if rule.rounds else None)

        options = {
            name: item
            for name, item in step.kwargs.items()
            if name not in _IMPLIED and not (isinstance(item, Value) and item in step.written)
        }
        args, options = substitute((step.args, options), operand)
        is_known = values and all(symbol in self.numbers for symbol in symbols_of(values[:1]))
        out = self.spec(values[0]) if is_known else None
        if out and rule.rounds:
            out = Spec(out.shape, accumulator(out.dtype))
        returned = rule.function(out, *args, **options)
        return (returned if isinstance(returned, tuple) else [returned])[: len(step.results)]

    def _custom(self, step: Step) -> Sequence[Traced]:
        """The results of an `autograd.Function`'s forward, with its backward for a derivative."""
        (inputs, outputs), graph = substitute(step.args, self.__getitem__), step.backward

        def forward(ctx: Any, *_: Traced) -> Any:
            ctx.save_for_backward(*outputs)
            return outputs

        def backward(ctx: Any, *cotangents: Traced) -> Any:
            assert graph is not None
            inner = self._inner()
            inner.receive([*step.results, *graph.inputs], [*ctx.saved_tensors, *cotangents])
            return inner.run(graph.steps, graph.outputs)

        methods = {"forward": staticmethod(forward)}
        if graph is not None:
            rule = backward if graph.is_differentiable else once_differentiable(backward)
            methods["backward"] = staticmethod(rule)
        function: Any = type(step.kwargs["name"], (Function,), methods)
        return function.apply(*inputs)  # type: ignore[no-any-return]


def rehearse(step: Step) -> str | list[bool]:
    """Why a step cannot be traced, or else which of its results its rule computes."""
    operands = step.operands()
    if any(value.dtype is None for value in values_in([*operands, *step.results])):
        return "only dense CPU tensors of common dtypes are compiled"
    if (
        has_complex([*operands, *step.results])
        and step.operator.partition(".")[0] not in ON_COMPLEX
    ):
        return "its rule is for real numbers"
    interpreter = Interpreter()
    with snapshot() as trace:
        for symbol in symbols_of(operands):
            length = trace.argument(Spec([None], np.dtype(bool))).shape[0]
            interpreter.numbers[symbol] = length if symbol.type is int else length * 1.0
        try:
            for value in values_in(operands):
                interpreter.arrays[value] = trace.argument(interpreter.spec(value))
            interpreter.run([step], [])
        except (Error, TypeError, ValueError, IndexError, OverflowError) as error:
            return error.message if isinstance(error, Error) else str(error)
    return [not isinstance(x, Value) or x in interpreter.arrays for x in step.results]
