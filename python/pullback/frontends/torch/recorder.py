"""Recording the ATen operators that code runs on fake tensors, underneath autograd."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pullback.dialect.errors import Unsupported, user_place
from pullback.frontends.torch import decompositions
from pullback.frontends.torch.aliases import Memory, TensorSlot
from pullback.frontends.torch.aten import table
from pullback.frontends.torch.coverage import DRAWN
from pullback.frontends.torch.eager import Operator
from pullback.frontends.torch.graph import Step, StepKind, Unfilled, Value, values_in
from pullback.frontends.torch.interpreter import rehearse
from pullback.frontends.torch.tensors import SYMBOLIC, formula_of, value_like
from pullback.runtime.arrays import as_array
from pullback.trace.graph import substitute

aten = torch.ops.aten


def tensors_in(tree: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _complete(operator: Any, args: Sequence[Any], kwargs: Any) -> tuple[list[Any], Any, list[Any]]:
    """The arguments with their defaults, and the tensors among them that are written to."""
    positional, named, written = [], {}, []
    for k, formal in enumerate(operator._schema.arguments):
        item = args[k] if k < len(args) else kwargs.get(formal.name, formal.default_value)
        if formal.kwarg_only:
            named[formal.name] = item
        else:
            positional.append(item)
        if formal.is_write:
            written += tensors_in(item)
    return positional, named, written


def _is_whole_storage(tensor: Any) -> bool:
    size = tensor.untyped_storage().nbytes() // tensor.element_size()
    return bool(tensor.is_contiguous() and statically_known_true(sym_eq(tensor.numel(), size)))


def _description(step: Step) -> str:
    """All that decides whether a step can be traced."""

    def describe(item: Any) -> Any:
        return (item.shape, item.dtype) if isinstance(item, Value) else item

    return repr(substitute((step.operator, step.args, step.kwargs, step.results), describe))


class Recorder(TorchDispatchMode):
    """`captured` has each real tensor that the code used, with its fake."""

    def __init__(self, fake_mode: Any) -> None:
        super().__init__()
        self.fake_mode, self.memory = fake_mode, Memory()
        self.captured: list[tuple[Any, Any, Value]] = []
        self._is_paused = self._is_decomposing = False
        self._rehearsed: dict[str, str | list[bool]] = {}

    def add_input(self, fake: Any, *, is_active: bool) -> Value:
        return self.memory.add(
            TensorSlot(fake, value_like(fake, is_active=is_active), is_input=True)
        ).value

    def fake(self, item: Any) -> Any:
        """A real tensor, such as a plain attribute of a module, becomes one more input."""
        if not isinstance(item, torch.Tensor) or isinstance(item, FakeTensor):
            return item
        fake = next((fake for real, fake, _ in self.captured if real is item), None)
        if fake is None:
            with self.paused():
                fake = self.fake_mode.from_tensor(item, static_shapes=True)
            self.captured.append((item, fake, self.add_input(fake, is_active=item.requires_grad)))
        return fake

    def read(self, item: Any) -> Any:
        """An argument as a step has it."""
        if isinstance(item, torch.Tensor):
            return self.memory.read(self.fake(item))
        return formula_of(item)

    def read_all(self, tree: Any) -> Any:
        return substitute(tree, self.read)

    @contextmanager
    def paused(self) -> Iterator[None]:
        previous, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = previous

    @property
    def is_recording(self) -> bool:
        return not self._is_paused

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._is_paused or operator.namespace in ("prim", "profiler"):
            return operator(*args, **kwargs or {})
        if operator in (aten.lift_fresh.default, aten.lift_fresh_copy.default):
            return self._literal(operator, args[0])
        args, kwargs = substitute((args, kwargs or {}), self.fake)
        if operator in (aten.detach.default, aten.detach_.default):
            return self._alias(args[0], operator(*args))
        if decomposition := decompositions.preferred(operator):
            returned = self._decompose(decomposition, operator, args, kwargs)
            if returned is not NotImplemented:
                return returned
        if not table.find(self._name(operator)) and (found := decompositions.fallback(operator)):
            returned = self._decompose(found, operator, args, kwargs)
            if returned is not NotImplemented:
                return returned
        return self._record(operator, args, kwargs)

    @staticmethod
    def _name(operator: Any) -> str:
        """That of an operator in the table, where `add_` goes by `add`."""
        packet, _, overload = operator.__name__.partition(".")
        stem = packet if packet.endswith("__") else packet.removesuffix("_")
        return f"{stem}.{overload}" if operator.namespace == "aten" else str(operator)

    def _literal(self, operator: Any, tensor: Any) -> Any:
        if isinstance(tensor, FakeTensor):
            return tensor
        with torch._C._DisableTorchDispatch():
            array = as_array(tensor).copy()
        step = Step("lift_fresh.default", [array], {}, [], function=torch.tensor)
        return self.finish(step, operator(tensor), [], [])

    def _alias(self, tensor: Any, alias: Any) -> Any:
        if alias is not tensor:
            base = self.memory[tensor]
            self.memory.add(TensorSlot(alias, base.value, base, is_internal=self._is_decomposing))
        return alias

    def _decompose(
        self, function: Callable[..., Any], operator: Any, args: Any, kwargs: Any
    ) -> Any:
        """Records the parts, but returns the operator's own results: code may rely on strides."""
        previous, self._is_decomposing = self._is_decomposing, True
        try:
            with self:
                parts = function(*args, **kwargs)
        finally:
            self._is_decomposing = previous
        if parts is NotImplemented:
            return parts
        returned = operator(*args, **kwargs)
        for part, result in zip(tree_leaves(parts), tree_leaves(returned), strict=True):
            if not isinstance(result, torch.Tensor) or result in self.memory:
                continue
            if operator.is_view and (slot := self.memory[part]).base:
                self.memory.add(TensorSlot(result, slot.value, slot.base, slot.view, slot.seen))
                self.memory[result].is_internal = previous
            elif part is not None:
                slot = self.memory[part]
                value = self.memory.current(slot) if slot.is_internal else self.memory.read(part)
                copy = value_like(result, is_active=value.is_active)
                copy.is_computed = value.is_computed
                if copy.is_computed:
                    self.memory.emit(self._judged(Step("clone.default", [value], {}, [copy])))
                self._add_result(result, copy)
        return returned

    def _record(self, operator: Any, args: Any, kwargs: Any) -> Any:
        positional, named, written = _complete(operator, args, kwargs)
        name, tags = self._name(operator), operator.tags
        stem = name.partition(".")[0]
        first: Any = next(iter(positional), None)
        is_metadata = operator.namespace == "aten" and not (
            table.find(name) or written or "Tensor" in str(operator._schema).partition("->")[2]
        )
        if is_metadata and torch.Tag.data_dependent_output not in tags:
            return operator(*args, **kwargs)
        if (stem == "as_strided" and not _is_whole_storage(first)) or stem == "set":
            raise Unsupported(f"aten.{stem} depends on how this tensor lies in memory")
        step = Step(name, self.read_all(positional), self.read_all(named), [])
        if stem in DRAWN:
            step.kind = StepKind.DRAW
            if first in self.memory and (
                written or stem.endswith("_like") or name == "bernoulli.p"
            ):
                shape, strides = (tuple(map(formula_of, x)) for x in (first.shape, first.stride()))
                step.args = [Unfilled(shape, strides, first.dtype), *step.args[1:]]
        returned = operator(*args, **kwargs)
        if torch.Tag.inplace_view in tags:
            return self._reinterpret(step, first)
        step.function = Operator(str(operator))
        is_view = operator.is_view and isinstance(returned, torch.Tensor)
        self.finish(step, returned, tensors_in((args, kwargs)), written)
        if is_view and returned is not first:
            self._view(step, self.memory[first], self.memory[returned])
        return returned

    def _view(self, step: Step, base: TensorSlot, slot: TensorSlot) -> None:
        slot.base, slot.view, slot.seen, slot.is_untracked = base, step, base.value, False

    def _reinterpret(self, step: Step, tensor: Any) -> Any:
        """The tensor has become a view of what it was."""
        if (base := self.memory[tensor]).is_input:
            raise Unsupported(f"aten.{step.operator} changes the shape of an argument in place")
        self.finish(step, tensor, [], [])
        if not step.operator.startswith("resize"):
            self._view(step, base, self.memory[tensor])
        return tensor

    def finish(
        self, step: Step, returned: Any, given: Sequence[Any], written: Sequence[Any]
    ) -> Any:
        """Emits a step, now that its results are known. `given` are the tensors that it took."""
        operands = [*values_in(step.operands())]
        is_active = step.kind is not StepKind.DRAW and any(value.is_active for value in operands)
        leaves = [] if returned is None else tree_leaves(returned)
        new = [x for x in leaves if not any(x is tensor for tensor in given)]
        step.results = [
            value_like(x, is_active=is_active)
            if isinstance(x, torch.Tensor)
            else formula_of(x)
            if isinstance(x, SYMBOLIC)
            else None
            for x in (*new, *written)
        ]
        if written and step.kind is not StepKind.DRAW:
            read = dict(zip(map(id, given), values_in(step.operands()), strict=False))
            step.written = [read[id(tensor)] for tensor in written]
        self.memory.emit(self._judged(step))
        for tensor, value in zip(new, step.results, strict=False):
            if isinstance(value, Value):
                self._add_result(tensor, value)
        for tensor, value in zip(written, step.results[len(new) :], strict=True):
            slot = self.memory[tensor]
            self.memory.write(slot, value, is_tracked=torch.is_grad_enabled() or slot.is_internal)
        return returned

    def _add_result(self, tensor: Any, value: Value) -> None:
        slot = self.memory.add(TensorSlot(tensor, value, is_internal=self._is_decomposing))
        slot.is_untracked = not torch.is_grad_enabled()

    def _judged(self, step: Step) -> Step:
        """Leaves a step to PyTorch if its rule cannot trace it."""
        if step.kind is StepKind.RULE:
            key = _description(step)
            if (verdict := self._rehearsed.get(key)) is None:
                verdict = self._rehearsed[key] = rehearse(step)
            if isinstance(verdict, str):
                step.kind, step.lack = StepKind.EAGER, verdict
            for result, is_computed in zip(step.results, verdict, strict=False):
                if is_computed is False:
                    result.is_computed = False
        if step.kind is not StepKind.RULE:
            step.place = user_place()
        return step
