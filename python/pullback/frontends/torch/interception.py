"""Recording what happens above autograd: custom functions, hooks, and calls that stay whole."""

import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor
from torch.autograd.function import _SingleLevelFunction
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from pullback.dialect.errors import Unsupported
from pullback.frontends.torch.graph import BackwardGraph, Step, StepKind, Value
from pullback.frontends.torch.recorder import Recorder, tensors_in
from pullback.frontends.torch.tensors import as_tensor, formula_of, value_like
from pullback.runtime.arrays import as_array
from pullback.trace.graph import substitute

_RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
# These report a singular matrix in a result, where compiled code would raise.
_REPORTING = (torch.linalg.cholesky_ex, torch.linalg.inv_ex, torch.linalg.solve_ex)
_OPERATORS = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)
# A backward function may apply its own Function again, without end.
_NESTED_BACKWARDS = 2


class _TorchHook:
    """A hook of PyTorch's as `pullback.hook` calls it."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        is_plain = inspect.isfunction(function)
        held = (
            [inspect.getclosurevars(function).nonlocals, function.__defaults__] if is_plain else []
        )
        if any(isinstance(leaf, FakeTensor) for leaf in tree_leaves(held)):
            raise Unsupported(
                "a backward hook uses a tensor of the forward pass; write an autograd.Function"
            )
        self._function = function

    def __call__(self, cotangent: Any) -> Any:
        given = as_tensor(cotangent)
        returned = self._function(given)
        return None if returned is None else as_array(returned)


class Interceptor(TorchFunctionMode):
    """`calls` lists each function of PyTorch's that the code called, with its results' shapes."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder, self.memory = recorder, recorder.memory
        self.calls: list[tuple[Any, Any]] = []
        self._backwards = 0

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self.recorder.is_recording:
            return function(*args, **kwargs)
        if function in _RECURRENT and isinstance(args[3], bool):  # and not a packed sequence
            returned = self._recurrent(function, *args)
        elif function in _REPORTING or _is_foreign(function):
            returned = self.whole(function, args, kwargs)
        elif function == torch.Tensor.data.__set__:
            return self._replace_data(*args)
        else:
            returned = function(*args, **kwargs)
        if function is torch.Tensor.register_hook:
            self.hook(*args)
        if results := tensors_in(returned):
            self.calls.append((function, [[*map(formula_of, x.shape)] for x in results]))
        return returned

    def hook(self, tensor: Any, function: Callable[[Any], Any]) -> None:
        self.memory.current(self.memory[self.recorder.fake(tensor)]).hooks.append(
            _TorchHook(function)
        )

    def _replace_data(self, tensor: Any, new: Any) -> None:
        if (tensor.shape, tensor.dtype) != (new.shape, new.dtype):
            raise Unsupported("assigning to .data changes the shape or the dtype of a tensor")
        tensor.data.copy_(new.detach())

    def whole(self, function: Any, args: Any, kwargs: Any, operator: str | None = None) -> Any:
        """Records a call as one step: with the rule of `operator`, or else for PyTorch to run."""
        args, kwargs = substitute((args, kwargs), self.recorder.fake)
        name = operator or getattr(function, "__name__", str(function))
        step = Step(name, self.recorder.read_all(args), self.recorder.read_all(kwargs), [])
        step.function = function
        if operator is None:
            step.kind, step.lack = StepKind.EAGER, "it has no rule"
        given = tensors_in((args, kwargs))
        versions = [tensor._version for tensor in given]
        with self.recorder.paused():
            returned = function(*args, **kwargs)
        written = [x for x, version in zip(given, versions, strict=True) if x._version != version]
        return self.recorder.finish(step, returned, given, written)

    def _recurrent(self, function: Any, x: Any, first: Any, weights: Any, *options: Any) -> Any:
        has_biases, depth, dropout, is_training, is_bidirectional, batch_first = options
        operator = f"{function.__name__}.input"
        if not (dropout and is_training and depth > 1):
            return self.whole(function, (x, first, weights, *options), {}, operator)
        x, share, last = x.transpose(0, int(batch_first)), len(weights) // depth, []
        for layer in range(depth):
            x = torch.dropout(x.contiguous(), dropout, True) if layer else x
            states = substitute(first, lambda state: state.chunk(depth)[layer])  # noqa: B023
            own = weights[layer * share : (layer + 1) * share]
            args = (x, states, own, has_biases, 1, 0.0, True, is_bidirectional, False)
            x, *states = self.whole(function, args, {}, operator)
            last.append(states)
        return x.transpose(0, int(batch_first)), *map(torch.cat, zip(*last, strict=True))

    def custom(self, function: Any, apply: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Applies an `autograd.Function`. Its forward is recorded like any other code."""
        args = [*map(self.recorder.fake, args)]
        tracked = [k for k, x in enumerate(args) if isinstance(x, torch.Tensor) and x.requires_grad]
        inputs = [self.memory.read(args[k]) for k in tracked]
        returned = apply(*args, **kwargs)
        leaves = returned if isinstance(returned, tuple) else (returned,)
        nodes = [getattr(leaf, "grad_fn", None) for leaf in leaves]
        own = [k for k, node in enumerate(nodes) if isinstance(node, function._backward_cls)]
        if not own or not torch.is_grad_enabled():
            return returned
        slots = [self.memory[leaves[k]] for k in own]
        outputs = [self.memory.stopped(self.memory.current(slot)) for slot in slots]
        results = [value_like(slot.tensor, is_active=True) for slot in slots]
        step = Step("_custom", [inputs, outputs], {"name": function.__name__}, results)
        self.memory.emit(step)
        for slot, result in zip(slots, results, strict=True):
            if not any(slot.tensor is argument for argument in args):  # as after `mark_dirty`
                slot.base = None
            self.memory.write(slot, result, is_tracked=True)
        if self._backwards < _NESTED_BACKWARDS:
            step.backward = self._backward(
                nodes[own[0]], leaves, own, {k: args[k] for k in tracked}
            )
        return returned

    def _backward(self, node: Any, results: Any, own: Sequence[int], tracked: Any) -> BackwardGraph:
        with self.recorder.paused():
            seeds: list[Any] = [
                torch.zeros_like(x) if isinstance(x, torch.Tensor) else None for x in results
            ]
        cotangents: list[Value] = [
            self.recorder.add_input(seeds[k].requires_grad_(), is_active=True) for k in own
        ]
        self._backwards += 1
        with self.memory.apart() as steps, torch.enable_grad():
            for k, seed in enumerate(seeds):
                if seed is not None and k not in own:
                    seeds[k] = torch.zeros_like(results[k])
            found = node.apply(*seeds)
            found = found if isinstance(found, tuple | list) else (found,)
            torch.set_grad_enabled(True)  # Dynamo's copy of the function may leave it off
            gradients = [
                None if found[k] is None else found[k].sum_to_size(x.shape).to(x.dtype)
                for k, x in tracked.items()
            ]
            outputs = self.recorder.read_all(gradients)
        self._backwards -= 1
        if other := next((step for step in steps if step.kind is not StepKind.RULE), None):
            raise Unsupported(f"the backward of an autograd.Function calls {other.operator}")
        if self.memory.has_accumulated():
            raise Unsupported("the backward of an autograd.Function calls backward() itself")
        makers = (x.grad_fn.name() for x in tensors_in(found) if x.grad_fn)
        return BackwardGraph(cotangents, steps, outputs, "torch::autograd::Error" not in makers)


def _is_foreign(function: Any) -> bool:
    """Whether it is an operator of an extension's, whose derivative may be any code."""
    if isinstance(function, _OPERATORS):
        return str(function).partition(".")[0] not in ("aten", "prim", "prims", "profiler")
    return isinstance(function, torch._ops.HigherOrderOperator)


class _ThisThread(threading.local):
    interceptor: Interceptor | None = None


_current = _ThisThread()
_patching = threading.RLock()


def _apply(function: Any, *args: Any, **kwargs: Any) -> Any:
    apply, interceptor = super(_SingleLevelFunction, function).apply, _current.interceptor
    if interceptor is None or not interceptor.recorder.is_recording:
        return apply(*args, **kwargs)
    return interceptor.custom(function, apply, args, kwargs)


@contextmanager
def _intercepting_functions(interceptor: Interceptor) -> Iterator[None]:
    """No mode of PyTorch's sees `Function.apply`, so its base class has ours for the while."""
    with _patching:
        previous, _current.interceptor = _current.interceptor, interceptor
        _SingleLevelFunction.apply = classmethod(_apply)
        try:
            yield
        finally:
            _current.interceptor = previous
            if previous is None:
                del _SingleLevelFunction.apply


@contextmanager
def recording(recorder: Recorder, *, is_dynamic: bool) -> Iterator[Interceptor]:
    """Records what the body does to the recorder's inputs."""
    interceptor = Interceptor(recorder)
    with ExitStack() as stack:
        if is_dynamic:  # many of PyTorch's kernels in C++ would fix the sizes
            stack.enter_context(enable_python_dispatcher())
        stack.enter_context(recorder.fake_mode.shape_env.ignore_fresh_unbacked_symbols())
        stack.enter_context(torch.backends.mkldnn.flags(enabled=False, allow_tf32=None))
        stack.callback(torch.clear_autocast_cache)  # which would keep fake weights
        for context in (recorder.fake_mode, recorder, interceptor):
            stack.enter_context(context)
        stack.enter_context(_intercepting_functions(interceptor))
        yield interceptor
