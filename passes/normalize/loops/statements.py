"""Reads a nest of scalar loops as statements that could each run for all their points at once."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.ir import types
from pullback.passes.ir.control import Loop
from pullback.passes.ir.walk import blocks, constant_value, ops, position, producer, yielded
from pullback.passes.normalize.loops.accumulation import (
    Accumulations,
    Condition,
    Contributions,
    Site,
    commute,
)
from pullback.passes.normalize.loops.space import (
    Induction,
    IterationSpace,
    NotRaisable,
    Subscript,
    is_sliceable,
)

_SMALL_TABLE = 1 << 20  # elements


@dataclass(frozen=True, eq=False)
class Reference:
    """An element of a tensor. If the outermost loop carries that, `slot` says where."""

    tensor: Value
    slot: int | None
    indices: Sequence[Value]
    subscripts: Sequence[Subscript]
    site: Site

    @property
    def loops(self) -> frozenset[Induction]:
        return frozenset(counter for subscript in self.subscripts for counter in subscript.steps)


@dataclass(frozen=True, eq=False)
class Load:
    source: Reference
    result: Value


@dataclass(frozen=True, eq=False)
class Assignment:
    """It writes `value`; or, if that is the element with some `updates`, it applies those."""

    target: Reference
    value: Value
    updates: Contributions


@dataclass(frozen=True, eq=False)
class Fold:
    """The scalar result of a loop, for each iteration of the loops around it."""

    result: Value
    init: Value
    updates: Contributions
    site: Site


@dataclass(frozen=True, eq=False)
class Assertion:
    op: ir.Operation
    site: Site


Step = Load | Assignment | Fold | Assertion


def sources(value: Value) -> list[Value]:
    """What a scalar is computed from. A branch counts as a `select`."""
    op = producer(value)
    assert op is not None
    arms = [yielded(block)[position(value)] for block in blocks(op)]
    return [*op.operands, *arms]


def conditions_of(site: Site) -> list[Value]:
    """What decides whether a point of the box runs."""
    ragged = [counter.loop for counter in site.loops if counter.is_ragged]
    bounds = [value for loop in ragged for value in (loop.start, loop.stop, loop.induction)]
    return [*(condition.value for condition in site.conditions), *bounds]


class ScalarNest:
    """`steps` are in program order. Raises `NotRaisable` for what they cannot express."""

    def __init__(self, root: ir.Operation) -> None:
        self.space, self.root = IterationSpace(root), Loop(root)
        self.steps: list[Step] = []
        # For each scalar of the nest, in program order: the loops along which it changes.
        self.varies: dict[Value, frozenset[Induction]] = {}
        self._sites: dict[Value, Site] = {}
        self._accumulations = Accumulations()
        # By slot, the tensor as it stands. Each may have one successor, which overwrites it.
        self._current = {k: x for k, x in enumerate(self.root.carries) if types.is_tensor(x.type)}
        self._slots = {tensor: slot for slot, tensor in self._current.items()}
        self._loop(self.root, Site(), {slot: slot for slot in self._current})
        self._keep_what_is_needed()

    @property
    def references(self) -> list[Reference]:
        loads = [step.source for step in self.steps if isinstance(step, Load)]
        return loads + [step.target for step in self.steps if isinstance(step, Assignment)]

    def may_tabulate(self, loops: frozenset[Induction]) -> bool:
        """Whether a tensor over these loops is small, or no larger than one that the nest has."""
        size = 1
        for counter in loops:
            size *= counter.trips or _SMALL_TABLE + 1
        return size <= _SMALL_TABLE or any(
            sum(not loops.isdisjoint(s.steps) for s in reference.subscripts) == len(loops)
            and loops <= reference.loops
            for reference in self.references
        )

    def _block(self, block: ir.Block, site: Site) -> None:
        for op in ops(block)[:-1]:
            if op.name == "scf.for":
                if site.conditions:  # there is no telling how seldom it runs
                    raise NotRaisable
                inits = enumerate((loop := Loop(op)).inits)
                self._loop(
                    loop, site, {k: self._slot(x) for k, x in inits if types.is_tensor(x.type)}
                )
            elif op.name == "scf.if":
                self._branch(op, site)
            elif op.name == "tensor.insert":
                self._store(op, site)
            elif op.name == "tensor.extract":
                self._load(op, site)
            elif op.name == "cf.assert":
                self.steps.append(Assertion(op, site))
            else:
                self._accumulations.follow(op, site)
                for result in op.results:
                    self._define(result, site)

    def _define(self, value: Value, site: Site, loops: frozenset[Induction] | None = None) -> None:
        if loops is None:
            loops = frozenset().union(*(self.varies.get(x, ()) for x in sources(value)))
        self.varies[value], self._sites[value] = loops, site

    def _slot(self, tensor: Value) -> int:
        slot = self._slots.get(tensor)
        if slot is None or self._current[slot] != tensor:
            raise NotRaisable
        return slot

    def _advance(self, slots: dict[int, int], tensors: Sequence[Value]) -> None:
        for k, slot in slots.items():
            self._current[slot], self._slots[tensors[k]] = tensors[k], slot

    def _region(self, block: ir.Block, site: Site) -> dict[int, int]:
        """Returns the slot of each tensor that it yields. Those must be all that it wrote."""
        on_entry = dict(self._current)
        self._block(block, site)
        values = enumerate(yielded(block))
        slots = {k: self._slot(x) for k, x in values if types.is_tensor(x.type)}
        written = {slot for slot, tensor in self._current.items() if tensor != on_entry[slot]}
        if len(set(slots.values())) < len(slots) or not written <= set(slots.values()):
            raise NotRaisable
        self._current = on_entry
        return slots

    def _loop(self, loop: Loop, site: Site, slots: dict[int, int]) -> None:
        counter = self.space.enter(loop)
        inner = Site((*site.loops, counter))
        self._define(loop.induction, inner, frozenset([counter]))
        scalars = [k for k in range(len(loop.carries)) if k not in slots]
        for k in scalars:
            self._define(loop.carries[k], inner, frozenset(inner.loops))
            self._accumulations.start(loop.carries[k])
        self._advance(slots, loop.carries)
        if self._region(loop.body, inner) != slots:
            raise NotRaisable
        self._advance(slots, loop.results)
        for k in scalars:
            result = loop.results[k]
            self._define(result, site, frozenset(site.loops))
            if updates := self._accumulations.leading_to(loop.yielded[k]).get(loop.carries[k]):
                self._accumulations.extend(result, loop.inits[k], updates)
                self.steps.append(Fold(result, loop.inits[k], updates, site))

    def _branch(self, op: ir.Operation, site: Site) -> None:
        test = op.operands[0]
        slots, *others = (
            self._region(arm, site.under(Condition(test, holds)))
            for arm, holds in zip(blocks(op), (True, False), strict=False)
        )
        if any(other != slots for other in others):
            raise NotRaisable
        self._advance(slots, [*op.results])
        for k, result in enumerate(op.results):
            if k not in slots:
                self._define(result, site)
                self._accumulations.choose(result, test, sources(result)[1:])

    def _reference(self, tensor: Value, indices: list[Value], site: Site) -> Reference | None:
        slot = self._slot(tensor) if tensor in self._slots else None
        subscripts = [found for index in indices if (found := self.space.subscript(index))]
        whole = tensor if slot is None else self.root.inits[slot]
        if len(subscripts) < len(indices) or not is_sliceable(whole, subscripts):
            return None
        if site.is_masked and not self.space.is_in_bounds(whole, subscripts):
            raise NotRaisable
        return Reference(tensor, slot, indices, subscripts, site)

    def _load(self, op: ir.Operation, site: Site) -> None:
        tensor, *indices = op.operands
        if source := self._reference(tensor, indices, site):
            self.steps.append(Load(source, op.result))
            self._define(op.result, site, source.loops)
            if source.slot is not None:
                self._accumulations.start(op.result)
        else:
            self._define(op.result, site)

    def _store(self, op: ir.Operation, site: Site) -> None:
        value, tensor, *indices = op.operands
        slot, target = self._slot(tensor), self._reference(tensor, indices, site)
        if target is None:
            raise NotRaisable
        starts = self._accumulations.leading_to(value)
        own = (
            tuple(update.under(*site.conditions) for update in starts[step.result])
            for step in self.steps
            if isinstance(step, Load) and step.result in starts and step.source.tensor == tensor
            if step.source.subscripts == target.subscripts
        )
        self.steps.append(Assignment(target, value, next(filter(commute, own), ())))
        self._advance({0: slot}, [op.result])

    def _keep_what_is_needed(self) -> None:
        defines = {step.result: step for step in self.steps if isinstance(step, Load | Fold)}
        pending = [
            x
            for step in self.steps
            if isinstance(step, Assignment | Assertion)
            for x in _uses(step)
        ]
        pending += [result for result in self.root.results if not types.is_tensor(result.type)]
        needed = set[Value]()
        while pending:
            value = pending.pop()
            if value in needed or value not in self.varies or value in self.space.counters:
                continue
            needed.add(value)
            if (step := defines.get(value)) is None:
                self._require_computable(value)
            elif isinstance(step, Fold) and not self._is_reduction(step):
                raise NotRaisable
            pending += sources(value) if step is None else _uses(step)
        self.steps = [s for s in self.steps if not isinstance(s, Load | Fold) or s.result in needed]

    def _is_reduction(self, fold: Fold) -> bool:
        return commute(fold.updates) and self.may_tabulate(frozenset(fold.site.loops))

    def _require_computable(self, value: Value) -> None:
        op, is_masked = producer(value), self._sites[value].is_masked
        if op is None or op.name == "scf.for" or any(x in self._slots for x in op.operands):
            raise NotRaisable
        # The adjoint of a gather has a term for each point.
        if op.name == "tensor.extract" and (is_masked or not self.may_tabulate(self.varies[value])):
            raise NotRaisable
        if is_masked and op.name in traits.TRAPPING and (constant_value(op.operands[1]) or 0) < 1:
            raise NotRaisable


def operands_of(updates: Contributions) -> list[Value]:
    return [*itertools.chain(*((u.operand, *conditions_of(u.site)) for u in updates))]


def _uses(step: Step) -> list[Value]:
    match step:
        case Assignment(target, value, updates):
            return operands_of(updates) or [value, *conditions_of(target.site)]
        case Fold(_, init, updates, _):
            return [init, *operands_of(updates)]
        case Assertion(op, site):
            return [op.operands[0], *conditions_of(site)]
    return []
