"""Which value each tensor holds, as views are made and written to and gradients are stopped."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch

from pullback.dialect.errors import Unsupported
from pullback.frontends.torch.graph import Step, StepKind, Value
from pullback.frontends.torch.interpreter import rehearse


@dataclass(eq=False)
class TensorSlot:
    """A tensor's contents. With a `base`, they are its `view`, or without one its `detach()`."""

    tensor: Any
    value: Value
    base: "TensorSlot | None" = None
    view: Step | None = None
    seen: Value | None = None  # what the base held when `value` was made
    is_input: bool = False
    is_internal: bool = False  # made by a decomposition, out of autograd's sight
    is_untracked: bool = False  # computed while gradients were off

    @property
    def root(self) -> "TensorSlot":
        return self if self.base is None else self.base.root


def _like(value: Value, *sources: Value) -> Value:
    is_active = any(source.is_active for source in sources)
    return replace(value, is_active=is_active, hooks=[])


class Memory:
    """The slots of all tensors, and the steps so far."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.checkpoint: int | None = None
        # A slot keeps its tensor alive, and so its id unique.
        self._slots: dict[int, TensorSlot] = {}

    def __contains__(self, tensor: Any) -> bool:
        return id(tensor) in self._slots

    def __getitem__(self, tensor: Any) -> TensorSlot:
        if tensor not in self:
            raise Unsupported("a tensor was made in a way that cannot be recorded")
        return self._slots[id(tensor)]

    def add(self, slot: TensorSlot) -> TensorSlot:
        self._slots[id(slot.tensor)] = slot
        return slot

    def emit(self, step: Step) -> Any:
        """Appends a step, and returns its first result."""
        step.checkpoint = self.checkpoint
        self.steps.append(step)
        return next(iter(step.results), None)

    @contextmanager
    def apart(self) -> Iterator[list[Step]]:
        """Collects the steps of the body, which runs at another time and so changes no slot."""
        steps, slots = self.steps, [(slot, vars(slot).copy()) for slot in self._slots.values()]
        self.steps = []
        try:
            yield self.steps
        finally:
            self.steps = steps
            for slot, contents in slots:
                if slot.is_input and slot.value is not contents["value"]:
                    raise Unsupported("the backward of an autograd.Function writes to a buffer")
                vars(slot).update(contents)

    def has_accumulated(self) -> bool:
        """Whether any input has been given a `.grad`."""
        inputs = (slot.tensor for slot in self._slots.values() if slot.is_input)
        return any(tensor.is_leaf and tensor.grad is not None for tensor in inputs)

    def current(self, slot: TensorSlot) -> Value:
        """What a slot holds now, with whatever derivative it came by."""
        if slot.base is not None and (base := self.current(slot.base)) is not slot.seen:
            slot.value = slot.seen = base
            if view := slot.view:
                args, results = [base, *view.args[1:]], [_like(view.results[0], base)]
                slot.value = self.emit(replace(view, args=args, results=results))
        return slot.value

    def stopped(self, value: Value) -> Value:
        if not value.is_active:
            return value
        kind = StepKind.EAGER if value.dtype is None else StepKind.RULE
        stopped: Value = self.emit(Step("detach.default", [value], {}, [_like(value)], kind))
        return stopped

    def read(self, tensor: Any) -> Value:
        """A tensor as an operand. Its derivative passes just if autograd would let it.

        That one test covers `detach`, `no_grad`, frozen weights and results without a derivative.
        """
        slot = self[tensor]
        if not (value := self.current(slot)).is_computed:
            raise Unsupported("the code reads a by-product that an operator keeps for autograd")
        if slot.is_internal:
            return value
        if not (torch.is_grad_enabled() and tensor.requires_grad):
            return self.stopped(value)
        if slot.is_untracked and tensor.grad_fn is not None:
            raise Unsupported(f"the derivative {tensor.grad_fn.name()} is not written in Python")
        return value if slot.is_input or tensor.grad_fn is not None else self.stopped(value)

    def write(self, slot: TensorSlot, new: Value, *, is_tracked: bool) -> None:
        """A write that autograd does not track changes the elements, and not the derivative."""
        if (base := slot.base) is None:
            if not is_tracked and slot.value.is_active:
                operands = [slot.value, new]
                new = self._emit_ours(Step("_overwrite", operands, {}, [_like(new, slot.value)]))
            slot.value = new
            slot.is_untracked &= not is_tracked
            return
        if (view := slot.view) is None:
            self.write(base, new, is_tracked=False)
        else:
            old = self.current(base)
            if not (is_tracked and (base.is_internal or base.tensor.requires_grad)):
                old = self.stopped(old)
            args = [old, new, view.operator, *view.args[1:]]
            step = Step("_write_view", args, view.kwargs, [_like(old, old, new)])
            self.write(base, self._emit_ours(step), is_tracked=is_tracked)
        if is_tracked:
            slot.value, slot.seen = new, self.current(base)

    def _emit_ours(self, step: Step) -> Value:
        """Appends a step that PyTorch has no operator for."""
        if isinstance(lack := rehearse(step), str):
            raise Unsupported(f"cannot compile this write to a tensor: {lack}")
        result: Value = self.emit(step)
        return result
