"""Running a graph on tensors: compiled segments, and between them the steps that are PyTorch's."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pullback.frontends.python.tiers import snapshot
from pullback.frontends.torch import autograd, eager
from pullback.frontends.torch.compiled import CompiledGraph
from pullback.frontends.torch.formulas import Formula, Symbol, evaluate
from pullback.frontends.torch.graph import (
    Graph,
    Step,
    StepKind,
    Value,
    free_symbols,
    free_values,
    values_in,
)
from pullback.frontends.torch.interpreter import Interpreter
from pullback.trace import layout
from pullback.trace.dtypes import is_float
from pullback.trace.graph import Spec
from pullback.trace.state import DATA, DERIVATIVES, REVERSE, in_modes


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _permuted(tensor: Any, order: Sequence[int]) -> Any:
    return tensor if [*order] == sorted(order) else tensor.permute(order)


class Frame:
    """The tensor of each value and the number of each formula, during one call."""

    def __init__(self) -> None:
        self._tensors: dict[Value, Any] = {}
        self._numbers: dict[Formula, Any] = {}

    def __getitem__(self, item: Any) -> Any:
        return self._tensors[item] if isinstance(item, Value) else evaluate(item, self._numbers)

    def bind(self, items: Sequence[Any], found: Sequence[Any]) -> None:
        for item, actual in zip(items, found, strict=True):
            if isinstance(item, Symbol):
                self._numbers[item] = actual
            elif isinstance(item, Value):
                self._tensors[item] = actual
                for axis, size in enumerate(item.shape):
                    if isinstance(size, Symbol):
                        self._numbers[size] = actual.shape[axis]

    def drop(self, values: Sequence[Value]) -> None:
        for value in values:
            del self._tensors[value]


class Segment:
    """Steps that are compiled together. Tensors cross its boundary as they lie in memory."""

    def __init__(self, steps: Sequence[Step], needed: set[Value]) -> None:
        self.steps, self.inputs = steps, free_values(steps)
        self.results = [y for step in steps for y in values_in(step.results) if y in needed]
        measured = {size for value in self.inputs for size in value.shape}
        self.symbols = [symbol for symbol in free_symbols(steps) if symbol not in measured]

    def operands(self) -> list[Value]:
        return self.inputs

    @functools.cached_property
    def function(self) -> CompiledGraph:
        with in_modes(DERIVATIVES), snapshot() as trace:
            # The derivatives are taken of the finished IR, and only custom functions must know.
            trace.exposed, trace.root.levels = 0, [REVERSE, REVERSE]
            interpreter, arrays = Interpreter(), []
            for value in self.inputs:
                assert value.dtype is not None
                sizes = [value.shape[axis] for axis in value.order]
                shape = [size if isinstance(size, int) else None for size in sizes]
                array = trace.argument(Spec(shape, value.dtype))
                array.node.depends |= REVERSE if value.is_active and is_float(value.dtype) else 0
                arrays.append(layout.transpose(array, _inverse(value.order)))
            for symbol in self.symbols:
                number = trace.argument(Spec((), np.dtype(symbol.type)), weak=True)
                number.node.depends &= ~DATA  # it may serve as a size
                interpreter.numbers[symbol] = number
            interpreter.receive(self.inputs, arrays)
            found = interpreter.run(self.steps, self.results)
            results = [
                layout.transpose(y, v.order) for y, v in zip(found, self.results, strict=True)
            ]
            loaded = trace.finish(results, "graph").function()
        return CompiledGraph(loaded.bytecode, "graph", loaded)

    def __call__(self, frame: Frame) -> list[Any]:
        tensors = [_permuted(frame[value], value.order) for value in self.inputs]
        numbers = [torch.from_numpy(np.array(frame[s], s.type)) for s in self.symbols]
        found = autograd.call(self.function, [*tensors, *numbers])
        return [self._restored(*pair) for pair in zip(found, self.results, strict=True)]

    @staticmethod
    def _restored(tensor: Any, value: Value) -> Any:
        assert value.dtype is not None
        if value.dtype.kind == "u":
            tensor = tensor.view(getattr(torch, value.dtype.name))
        return _permuted(tensor, _inverse(value.order))


def _is_ours(step: Step, pending: set[Value]) -> bool:
    """A lone `detach` is not worth a call of compiled code."""
    return step.kind is StepKind.RULE and (step.operator != "detach.default" or bool(pending))


def _stages(graph: Graph) -> list[Segment | Step]:
    """A step of PyTorch's goes before the segment around it, unless it needs a part of that."""
    groups: list[list[Step] | Step] = []
    segment: list[Step] = []
    pending: set[Value] = set()
    for step in graph.steps:
        if _is_ours(step, pending):
            segment.append(step)
            pending.update(values_in(step.results))
            continue
        if not pending.isdisjoint(values_in(step.operands())):
            groups.append(segment)
            segment, pending = [], set()
        groups.append(step)
    stages: list[Segment | Step] = []
    needed = set(values_in(graph.outputs))
    for group in reversed([*groups, segment] if segment else groups):
        stages.append(group if isinstance(group, Step) else Segment(group, needed))
        needed.update(values_in(stages[-1].operands()))
    return stages[::-1]


class Stages:
    """A graph as a function of tensors and numbers."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.stages = graph, _stages(graph)
        last = {x: k for k, stage in enumerate(self.stages) for x in values_in(stage.operands())}
        self._expiring: list[list[Value]] = [[] for _ in self.stages]
        for value in last.keys() - set(values_in(graph.outputs)):
            self._expiring[last[value]].append(value)

    def __call__(self, *arguments: Any) -> list[Any]:
        frame = Frame()
        frame.bind(self.graph.inputs, arguments)
        # The graph has its own stops, and its own conversions.
        with torch.enable_grad(), torch._C._DisableAutocast():
            for stage, expiring in zip(self.stages, self._expiring, strict=True):
                if isinstance(stage, Step):
                    frame.bind(stage.results, eager.perform(stage, frame.__getitem__))
                else:
                    frame.bind(stage.results, stage(frame))
                frame.drop(expiring)
        return [frame[output] for output in self.graph.outputs]
