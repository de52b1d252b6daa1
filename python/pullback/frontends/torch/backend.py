"""`torch.compile(model, backend="pullback")`. The package's metadata names `compile_graph`."""

import itertools
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch._dynamo
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_flatten, tree_unflatten

from pullback.dialect.errors import Place, Unsupported, user_place
from pullback.frontends.torch.aliases import TensorSlot
from pullback.frontends.torch.eager import Operator
from pullback.frontends.torch.graph import Graph, Step, StepKind, Value, symbols_of, values_in
from pullback.frontends.torch.interception import Interceptor, recording
from pullback.frontends.torch.recorder import Recorder, tensors_in
from pullback.frontends.torch.schedule import Stages
from pullback.frontends.torch.tensors import SYMBOLIC, formula_of

# Dynamo otherwise keeps recurrent layers from every backend, since most would unroll them.
torch._dynamo.config.allow_rnn = True

higher_order = torch.ops.higher_order


class EagerWarning(UserWarning):
    """A part of a graph is left to eager PyTorch."""


_warned: set[str] = set()


def _warn_once(subject: str, reason: str, place: Place | None) -> None:
    if subject not in _warned:
        _warned.add(subject)
        file, line, _ = place or (__file__, 0, 0)
        warnings.warn_explicit(
            f"{subject} runs in eager PyTorch: {reason}", EagerWarning, file, line
        )


def compile_graph(module: Any, examples: Sequence[Any]) -> Callable[..., Any]:
    """A function that does what Dynamo's graph `module` does, for arguments like the `examples`."""
    context = torch._guards.TracingContext.try_get()
    fake_mode = context.fake_mode if context else FakeTensorMode(shape_env=ShapeEnv())
    placeholders = module.graph.find_nodes(op="placeholder")
    models = [n.meta.get("example_value", x) for n, x in zip(placeholders, examples, strict=True)]
    try:
        program = RecordedGraph(partial(_run, module), examples, models, fake_mode)
    except Unsupported as error:
        _warn_once(f"a whole graph ({error.message})", "it cannot be split there", user_place())
        return module.forward  # type: ignore[no-any-return]
    for step in program.schedule.graph.steps:
        if step.lack is not None:
            name = step.function.name if isinstance(step.function, Operator) else step.operator
            _warn_once(name, step.lack, step.place)
    return lambda *args: program(*args) if program.accepts(args) else module.forward(*args)


def _run(module: Any, interceptor: Interceptor, *args: Any) -> Any:
    return _Walk(module, interceptor, itertools.count()).run(*args)


class _Walk(torch.fx.Interpreter):
    """Runs Dynamo's graph, and what its higher-order operators wrap."""

    def __init__(self, module: Any, interceptor: Interceptor, regions: Any) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._interceptor, self._regions = interceptor, regions

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        memory = self._interceptor.memory
        if target is not higher_order.tag_activation_checkpoint:
            return super().call_function(target, args, kwargs)
        outer = memory.checkpoint
        memory.checkpoint = next(self._regions) if outer is None else outer
        returned = _Walk(args[0], self._interceptor, self._regions).run(*args[1:])
        memory.checkpoint = outer
        return returned


def _fake_like(example: Any, model: Any, fake_mode: Any) -> Any:
    """An argument as it is when the graph starts, with the symbolic sizes of Dynamo's `model`."""
    if not isinstance(example, torch.Tensor):
        return model
    if type(example) not in (torch.Tensor, torch.nn.Parameter, FakeTensor):
        raise Unsupported(f"it takes a {type(example).__name__}")
    if example.layout != torch.strided or example.is_nested or example.device.type != "cpu":
        raise Unsupported("it takes a tensor that is not dense, or not on the CPU")
    if example.is_conj() or example.is_neg():
        raise Unsupported("it takes a lazy conjugate")
    with fake_mode, torch.enable_grad():
        fake = torch.empty_strided(model.shape, model.stride(), dtype=model.dtype, device="cpu")
        fake.requires_grad_(example.requires_grad)
        return fake if example.is_leaf else _WithHistory.apply(fake)


class _WithHistory(torch.autograd.Function):
    """A tensor with the same strides that is no leaf, and so may be written to."""

    @staticmethod
    def forward(ctx: Any, x: Any) -> Any:
        return x.new_empty_strided(x.shape, x.stride())

    @staticmethod
    def backward(ctx: Any, cotangent: Any) -> Any:
        return cotangent


def _in_grad_mode(is_enabled: bool, function: Any, *args: Any, **kwargs: Any) -> Any:
    with torch.set_grad_enabled(is_enabled):
        return function(*args, **kwargs)


class RecordedGraph:
    """`function(interceptor, *arguments)`, recorded for arguments like the `examples`.

    Its writes to them and its results' aliasing are PyTorch's own, in steps around the others.
    """

    def __init__(self, function: Any, examples: Any, models: Any, fake_mode: Any) -> None:
        self._recorder = recorder = Recorder(fake_mode)
        with torch.inference_mode(False):
            fakes = [*map(partial(_fake_like, fake_mode=fake_mode), examples, models)]
        inputs = [
            recorder.add_input(x, is_active=x.requires_grad)
            if isinstance(x, torch.Tensor)
            else formula_of(x)
            for x in fakes
        ]
        histories = {id(x): (x.requires_grad, x.grad_fn) for x in tensors_in(fakes)}
        is_dynamic, was_enabled = bool(symbols_of(inputs)), torch.is_grad_enabled()
        with (
            torch.inference_mode(False),
            torch.set_grad_enabled(was_enabled),
            recording(recorder, is_dynamic=is_dynamic) as interceptor,
        ):
            leaves, self._structure = tree_flatten(function(interceptor, *fakes))
            self._grad_mode = None if torch.is_grad_enabled() == was_enabled else not was_enabled
            torch.set_grad_enabled(True)
            self._captured = [real for real, _, _ in recorder.captured]
            fakes += [fake for _, fake, _ in recorder.captured]
            inputs += [value for _, _, value in recorder.captured]
            self._written: list[int] = []
            self._roots: dict[TensorSlot, Value] = {}
            outputs = self._close(inputs, fakes, histories, [*map(recorder.fake, leaves)])
        steps = recorder.memory.steps
        _leave_to_pytorch(steps, inputs)
        self.schedule = Stages(Graph(inputs, steps, outputs))
        del self._recorder, self._roots

    def _close(self, inputs: list[Any], fakes: Any, histories: Any, leaves: Any) -> list[Any]:
        """Appends the writes to the arguments, and returns the outputs."""
        memory = self._recorder.memory
        for k, fake in enumerate(fakes):
            if isinstance(fake, torch.Tensor):
                required, history = histories.get(id(fake), (fake.requires_grad, fake.grad_fn))
                if fake.requires_grad != required and fake.grad_fn is history:
                    raise Unsupported("it changes requires_grad of an argument")
                self._write_back(inputs, k, memory[fake], is_tracked=fake.grad_fn is not history)
        results = [memory[tensor] for tensor in tensors_in(leaves)]
        sharers = Counter(slot.root for slot in set(results))
        for slot in results:
            if slot.tensor.requires_grad and slot.tensor.is_leaf and not slot.root.is_input:
                raise Unsupported("it returns a new tensor that requires grad")
            if slot.root not in self._roots and sharers[slot.root] > 1:
                self._roots[slot.root] = memory.read(slot.root.tensor)
        return [self._output(leaf) for leaf in leaves]

    def _write_back(self, inputs: list[Any], k: int, slot: TensorSlot, *, is_tracked: bool) -> None:
        """The steps work on a copy of an argument that they write to: they may have to save it."""
        memory, first = self._recorder.memory, inputs[k]
        if slot.value is not first:
            self._written.append(k)
            inputs[k] = replace(first)
            if any(value.is_active for value in values_in(inputs)):
                memory.steps.insert(
                    0, Step("clone.default", [inputs[k]], {}, [first], StepKind.EAGER)
                )
            else:
                inputs[k] = first
            new = slot.value if is_tracked else memory.stopped(slot.value)
            copy = partial(_in_grad_mode, is_tracked, _copy)
            memory.emit(
                Step("copy.default", [inputs[k], new], {}, [], StepKind.EAGER, function=copy)
            )
        self._roots[slot] = inputs[k]

    def _output(self, leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return formula_of(leaf) if isinstance(leaf, SYMBOLIC) else leaf
        slot = self._recorder.memory[leaf]
        if slot.root not in self._roots:
            return self._recorder.read(leaf)
        return self._alias(slot, leaf.grad_fn is not None)

    def _alias(self, slot: TensorSlot, is_tracked: bool) -> Value:
        """Makes the same views of a real tensor, so that a later write reaches them all."""
        if slot not in self._roots:
            assert slot.base is not None
            view = slot.view or Step("detach.default", [None], {}, [])
            function = partial(_in_grad_mode, is_tracked, Operator(f"aten.{view.operator}"))
            args = [self._alias(slot.base, is_tracked), *view.args[1:]]
            step = Step(view.operator, args, view.kwargs, [replace(slot.value)], StepKind.EAGER)
            self._roots[slot] = self._recorder.memory.emit(replace(step, function=function))
        return self._roots[slot]

    def accepts(self, arguments: Sequence[Any]) -> bool:
        """Dynamo's guards leave out forward mode, and whether arguments share memory."""
        if forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
            _warn_once("forward mode or torch.func", "compiled graphs only have backward", None)
            return False
        if not self._written:
            return True
        given = [*arguments, *self._captured]
        owners = Counter(x.untyped_storage().data_ptr() for x in given if torch.is_tensor(x))
        written = (given[k].untyped_storage().data_ptr() for k in self._written)
        if any(address and owners[address] > 1 for address in written):
            _warn_once("a graph that writes to an argument", "another one shares its memory", None)
            return False
        return True

    def __call__(self, *arguments: Any) -> Any:
        results = self.schedule(*arguments, *self._captured)
        if self._grad_mode is not None:
            torch.set_grad_enabled(self._grad_mode)
        return tree_unflatten(results, self._structure)


def _copy(target: Any, new: Any) -> None:
    target.copy_(new)


def _leave_to_pytorch(steps: Sequence[Step], inputs: Sequence[Any]) -> None:
    """Marks the steps that have rules, but whose results must be PyTorch's own."""
    known = set(symbols_of(inputs))
    for step in steps:
        if any(value.hooks for value in values_in(step.operands())):
            raise Unsupported("it registers a hook")
        if step.kind is StepKind.RULE and not known.issuperset(symbols_of(step.results)):
            step.kind = StepKind.EAGER
            if any(values_in(step.results)):
                step.lack = "the shape of its result depends on data"
        if _has_sparse_gradient(step):
            step.kind, step.lack = StepKind.EAGER, "its gradient is sparse"
        known.update(symbols_of(step.results))


def _has_sparse_gradient(step: Step) -> bool:
    flag = {"embedding.default": 4, "_embedding_bag.default": 5}.get(step.operator)
    return flag is not None and step.args[flag] and step.args[0].is_active
