"""The function that `from_torch` returns."""

import functools
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from pullback.dialect.errors import BadType, BadValue
from pullback.frontends.python import natives
from pullback.frontends.python.tiers import snapshot
from pullback.frontends.torch import eager
from pullback.frontends.torch.formulas import evaluate
from pullback.frontends.torch.graph import Step, Value, symbols_of, values_in
from pullback.frontends.torch.interpreter import Interpreter
from pullback.frontends.torch.modules import RecordedModule
from pullback.frontends.torch.skeleton import Skeleton
from pullback.frontends.torch.tensors import as_tensor
from pullback.numpy.arguments import Traced
from pullback.runtime.arrays import Array, as_array
from pullback.trace.callbacks import call_python
from pullback.trace.dispatch import obeying_modes
from pullback.trace.graph import Spec, current_scope
from pullback.trace.nesting import checked
from pullback.trace.recording import hidden_argument
from pullback.trace.sizes import require
from pullback.trace.state import state
from pullback.trace.tracer import Tracer
from pullback.transforms.jit import jit


def _declared(value: Value) -> Spec:
    """The type of an argument, with None for a dynamic size."""
    assert value.dtype is not None
    return Spec([size if isinstance(size, int) else None for size in value.shape], value.dtype)


def _elements(array: Any) -> Any:
    if natives.is_captured_tensor(array):
        return natives.elements_of(array)
    return as_array(array) if isinstance(array, torch.Tensor) else array


class TorchFunction:
    """A module's `forward`, as a function of its parameters and arguments."""

    def __init__(self, inputs: Skeleton, record: RecordedModule, parameters: list[str]) -> None:
        self.__name__ = record.name
        self._inputs, self._record, self._parameters = inputs, record, parameters

    def __getstate__(self) -> dict[str, Any]:
        return {name: item for name, item in vars(self).items() if name != "_jitted"}

    def __call__(self, parameters: Mapping[str, Any], /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(parameters, Mapping):
            raise BadType(
                f"{self.__name__} takes its dict of parameters first, "
                f"got a {type(parameters).__name__}"
            )
        expected = set(self._parameters)
        for fault, names in (
            ("needs the parameters", expected - parameters.keys()),
            ("has no parameters", parameters.keys() - expected),
        ):
            if names:
                raise BadType(f"{self.__name__} {fault} {_listed(sorted(names))}")
        weights = [parameters[name] for name in self._parameters]
        arrays = [*weights, *self._inputs.arrays_of((args, kwargs), self.__name__)]
        arrays = [*map(_elements, arrays)]
        results = self._trace(*arrays) if state.scope else self._jitted(*self._conformed(arrays))
        return self._record.outputs.filled(results)

    @property
    def _given(self) -> dict[str, Value]:
        """The inputs of the graph that a call passes, by what an error calls them."""
        inputs, count = self._record.graph.inputs, len(self._parameters)
        arguments = inputs[count + len(self._record.buffers) :]
        names = [f"the parameter '{name}'" for name in self._parameters]
        names += [f"array argument {k}" for k in range(len(arguments))]
        return dict(zip(names, [*inputs[:count], *arguments], strict=True))

    def _conformed(self, arrays: Sequence[Any]) -> list[Any]:
        """Lists, as arrays of the examples' dtypes."""
        pairs = zip(arrays, self._given.values(), strict=True)
        return [np.asarray(x, value.dtype) if isinstance(x, list) else x for x, value in pairs]

    @functools.cached_property
    def _jitted(self) -> Any:
        axes = {k: 0 for k, value in enumerate(self._given.values()) if symbols_of([value])}
        return jit(self._trace, dynamic_axes=axes)

    def _trace(self, *arrays: Any) -> list[Traced]:
        record, count, given = self._record, len(self._parameters), self._given
        arrays = tuple(
            self._checked(x, value, f"{name} of {self.__name__}")
            for x, (name, value) in zip(arrays, given.items(), strict=True)
        )
        written = [record.buffers[k] for k in record.written]
        values = record.graph.inputs[count:][: len(record.buffers)]
        # What the module writes to is read in order with the writes, and the rest is passed in.
        like = [_declared(values[k]) for k in record.written]
        read = call_python(functools.partial(_load, written), like=like) if written else []
        buffers = dict(zip(record.written, read, strict=True))
        held = [
            buffers[k] if k in buffers else _passed(tensor, _declared(value))
            for k, (tensor, value) in enumerate(zip(record.buffers, values, strict=True))
        ]
        results = self._run(
            Interpreter(_draw_at_run_time), [*arrays[:count], *held, *arrays[count:]]
        )
        last = len(results) - len(written)
        if written:
            call_python(functools.partial(_store, written), results[last:])
        return obeying_modes(results[:last])  # type: ignore[no-any-return]

    @staticmethod
    def _checked(array: Any, value: Value, what: str) -> Tracer:
        try:
            return checked(array, _declared(value), what)
        except BadValue as error:
            raise BadValue(f"{error.message}; shapes are those of the examples") from None

    def _run(self, interpreter: Interpreter, arrays: Sequence[Traced]) -> list[Traced]:
        graph = self._record.graph
        for value, array in zip(graph.inputs, arrays, strict=True):
            interpreter.measure(value, array)
        for guard, text in self._record.guards:
            require(
                interpreter[guard],
                f"{self.__name__} was traced for {text}, which these batch sizes break; "
                "call from_torch again with an example like this one",
            )
        interpreter.receive(graph.inputs, arrays)
        return interpreter.run(graph.steps, graph.outputs)

    @functools.cached_property
    def mlir(self) -> str:
        """The function `@main` as text.

        It takes the parameters, the buffers, the array arguments, and each tensor of random
        numbers. It returns the arrays of the result, and then the buffers that have changed.
        """
        with snapshot() as trace:

            def as_arguments(interpreter: Interpreter, step: Step) -> list[Traced]:
                return [trace.argument(interpreter.spec(value)) for value in step.results]

            arrays = [trace.argument(_declared(value)) for value in self._record.graph.inputs]
            staged = trace.finish(self._run(Interpreter(as_arguments), arrays), "main")
            return staged.function().ir()


def _passed(buffer: Any, spec: Spec) -> Tracer:
    """A buffer as it is at each call."""
    node = hidden_argument(spec, functools.partial(as_array, buffer))
    if current_scope().trace.eager:
        node.value = as_array(buffer)
    return Tracer(node)


def _load(buffers: Sequence[Any]) -> list[Array]:
    return [*map(as_array, buffers)]


def _store(buffers: Sequence[Any], *arrays: Any) -> None:
    with torch.no_grad():
        for buffer, array in zip(buffers, arrays, strict=True):
            buffer.copy_(as_tensor(array))


def _unknowns(step: Step) -> list[Any]:
    return [*values_in(step.operands()), *symbols_of(step.operands())]


def _draw_at_run_time(interpreter: Interpreter, step: Step) -> list[Traced]:
    operands = [interpreter[item] for item in _unknowns(step)]
    like = [*map(interpreter.spec, step.results)]
    return call_python(functools.partial(_draw, step), operands, like=like)  # type: ignore[no-any-return]


def _draw(step: Step, *operands: Any) -> list[Array]:
    known = dict(zip(_unknowns(step), operands, strict=True))

    def look_up(item: Any) -> Any:
        return as_tensor(known[item]) if isinstance(item, Value) else evaluate(item, known)

    return [*map(as_array, eager.perform(step, look_up))]


def _listed(names: list[str]) -> str:
    short = reprlib.Repr()
    short.maxstring = 100
    return short.repr(names)
