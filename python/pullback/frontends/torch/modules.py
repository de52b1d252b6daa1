"""Recording the forward pass of a `torch.nn.Module`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch._dynamo.source import ConstantSource
from torch._export.utils import _compiling_state_context
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, GuardOnDataDependentSymNode, ShapeEnv

from pullback.dialect.errors import BadType, Error, Unsupported, raised_at
from pullback.frontends.torch.formulas import Applied, Formula, evaluate, from_sympy
from pullback.frontends.torch.graph import Graph, StepKind, Value, symbols_of, values_in
from pullback.frontends.torch.interception import recording
from pullback.frontends.torch.recorder import Recorder
from pullback.frontends.torch.skeleton import Skeleton
from pullback.frontends.torch.tensors import as_tensor, formula_of
from pullback.trace.graph import substitute


def is_array(value: object) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray | np.generic)


class RecordedModule:
    """A module's forward pass on examples, with the symbol of each dynamic batch at its hint.

    The graph takes the parameters, the `buffers` and the array arguments. It returns the arrays
    of the result, and then the new contents of the buffers at the positions `written`.
    """

    def __init__(self, module: Any, inputs: Skeleton, examples: Any, batches: Any) -> None:
        self.name = type(module).__name__
        shapes = ShapeEnv()
        recorder = Recorder(FakeTensorMode(shape_env=shapes, allow_non_fake_inputs=True))
        parameters, buffers = dict(module.named_parameters()), dict(module.named_buffers())
        with torch.inference_mode(False), torch.enable_grad(), self._explained():
            with recorder.fake_mode:
                state = {
                    n: _fake(x, x.shape, x.stride()) for n, x in (parameters | buffers).items()
                }
                for name, tensor in parameters.items():
                    state[name].requires_grad_(tensor.requires_grad)
                fakes = [*map(partial(_argument, shapes), examples, batches)]
            given = [*state.values(), *fakes]
            values = [recorder.add_input(x, is_active=True) for x in given]
            args, kwargs = inputs.filled(fakes)
            with (
                _attributes_kept(module),
                _compiling_state_context(),
                recording(recorder, is_dynamic=bool(symbols_of(values))) as interceptor,
            ):
                for name, tensor in parameters.items():
                    for hook in (tensor._backward_hooks or {}).values():
                        interceptor.hook(state[name], hook)
                final = dict(state)
                result = torch.func.functional_call(module, final, args, kwargs)
                self.outputs, results = Skeleton.split(result, is_array)
                self._check_constants()
                outputs = [recorder.read(torch.as_tensor(x)) for x in results]
                held = [
                    (buffers[n], final[n], values[k]) for k, n in enumerate(state) if n in buffers
                ]
                held += recorder.captured
                news = [self._contents(recorder, *entry) for entry in held]
        self.buffers = [real for real, _, _ in held]
        self.written = [k for k, new in enumerate(news) if new is not None]
        weights, arguments = values[: len(parameters)], values[len(state) :]
        self.graph = Graph(
            [*weights, *(value for _, _, value in held), *arguments],
            recorder.memory.steps,
            [*outputs, *filter(None, news)],
        )
        self.guards = [(from_sympy(guard.expr), str(guard.expr)) for guard in shapes.guards]
        self.calls = interceptor.calls
        self._check(fakes, batches)

    @staticmethod
    def _contents(recorder: Recorder, real: Any, fake: Any, first: Value) -> Value | None:
        """What a buffer holds at the end, if that is new. The module may have assigned another."""
        if not torch.is_tensor(fake) or (fake.shape, fake.dtype) != (real.shape, real.dtype):
            raise Unsupported(
                "the module replaces a buffer by one of another shape or dtype; "
                "use torch.compile(module, backend='pullback')"
            )
        value = recorder.memory.current(recorder.memory[recorder.fake(fake)])
        return None if value is first else recorder.memory.stopped(value)

    def _check_constants(self) -> None:
        for constant in self.outputs.constants.values():
            if not isinstance(constant, bool | int | float | str):
                raise Unsupported(
                    f"{self.name} returns a {type(constant).__name__}, which is not a tensor; "
                    "turn it off (`use_cache=False`), or wrap the module"
                )

    def _check(self, fakes: Any, batches: Any) -> None:
        for step in self.graph.steps:
            if step.kind is StepKind.EAGER and step.lack:
                name = getattr(step.function, "name", step.operator)
                raise Unsupported(
                    f"{self.name} calls {name}, which cannot be compiled: {step.lack}; "
                    'torch.compile(module, backend="pullback") leaves such an op to PyTorch',
                    step.place,
                )
        if any(value.dtype is None for value in values_in(self.graph.inputs)):
            raise BadType(
                f"{self.name} has or takes a tensor that is not dense, real and on the CPU; "
                "use torch.compile(module, backend='pullback')"
            )
        for fake, batch in zip(fakes, batches, strict=True):
            if batch and batch > 1 and isinstance(formula_of(fake.shape[0]), int):
                raise Unsupported(
                    f"{self.name} fixes the batch size at {batch}; drop dynamic_batch"
                )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            error.place = error.place or raised_at(error)
            raise
        except GuardOnDataDependentSymNode as error:
            raise Unsupported(
                f"{self.name} branches on the elements of a tensor; use torch.where, or "
                'torch.compile(module, backend="pullback")',
                raised_at(error),
            ) from None
        except Exception as error:
            cause = "\n".join(str(error).strip().splitlines()[:4])[:600]
            raise Unsupported(f"cannot trace {self.name}: {cause}", raised_at(error)) from error

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"calls": None}


def _fake(tensor: Any, shape: Any, strides: Any = None) -> Any:
    options = {"dtype": tensor.dtype, "device": tensor.device}
    if strides is None:
        return torch.empty(shape, **options)
    return torch.empty_strided(shape, strides, **options)


def _argument(shapes: Any, example: Any, batch: int | None) -> Any:
    """One that any derivative reaches, and that the module may write to as it could to a copy."""
    shape = [*example.shape]
    if batch is not None:
        source = ConstantSource(f"batch{len(shapes.var_to_range)}")
        symbol = shapes.create_symbol(batch, source, DimDynamic.DYNAMIC)
        shape[0] = shapes.create_symintnode(symbol, hint=batch)
    return _fake(example, shape).requires_grad_(example.is_floating_point()).clone()


@contextmanager
def _attributes_kept(module: Any) -> Iterator[None]:
    """Undoes what `forward` assigns, so that no fake tensor stays in the module."""
    tables = [table for part in module.modules() for table in (vars(part), part._buffers)]
    copies = [dict(table) for table in tables]
    try:
        yield
    finally:
        for table, copy in zip(tables, copies, strict=True):
            table.clear()
            table.update(copy)


def record(
    module: Any, args: Any, kwargs: Any, *, dynamic_batch: bool
) -> tuple[Skeleton, RecordedModule]:
    if not isinstance(module, torch.nn.Module):
        raise BadType(f"from_torch takes a torch.nn.Module, got a {type(module).__name__}")
    if any(part._backward_hooks or part._backward_pre_hooks for part in module.modules()):
        raise Unsupported(
            f"{type(module).__name__} has a module's backward hook; register it on a tensor, or "
            'use torch.compile(module, backend="pullback")'
        )
    inputs, arrays = Skeleton.split((args, kwargs), is_array)
    examples = [x if torch.is_tensor(x) else as_tensor(np.array(x)) for x in arrays]
    sizes = [x.shape[0] if dynamic_batch and x.ndim else None for x in examples]
    # PyTorch's symbols start at 2. Beside larger batches, a size of 1 broadcasts and stays fixed.
    is_single = all(size in (None, 0, 1) for size in sizes)
    batches = [None if n is None else 2 if is_single else n if n > 1 else None for n in sizes]
    found = RecordedModule(module, inputs, examples, batches)
    if symbols := symbols_of(found.graph.inputs):
        least = (
            1
            if _holds_for_one(found, partial(RecordedModule, module, inputs, examples), batches)
            else 2
        )
        text = f"a batch of at least {least}"
        found.guards += [(Applied("GreaterThan", (symbol, least)), text) for symbol in symbols]
    return inputs, found


def _holds_for_one(found: RecordedModule, again: Any, batches: Sequence[int | None]) -> bool:
    """Whether the module does the same for a batch of one, which `squeeze()` would not."""
    ones: dict[Formula, Any] = dict.fromkeys(symbols_of(found.graph.inputs), 1)
    try:
        single = again([batch and 1 for batch in batches])
        return bool(substitute(found.calls, lambda x: evaluate(x, ones)) == single.calls)
    except (Unsupported, KeyError):
        return False
