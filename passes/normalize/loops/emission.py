"""Builds a `linalg.generic` for each statement of a nest, on slices of its tensors."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from pullback.dialect.value import Value
from pullback.passes.analysis.ranges import Sum, build
from pullback.passes.builders import tensors
from pullback.passes.builders.generics import generic, loop_index
from pullback.passes.ir import types
from pullback.passes.ir.access import Access, Index, as_affine, fixed, from_affine
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import branch
from pullback.passes.ir.expr import Expr, Size, apply, as_index, constant, maximum, select
from pullback.passes.ir.slices import Slice
from pullback.passes.ir.walk import producer
from pullback.passes.normalize.loops.accumulation import Contributions, Site
from pullback.passes.normalize.loops.space import Induction, Loops, Subscript
from pullback.passes.normalize.loops.statements import (
    Assertion,
    Assignment,
    Fold,
    Load,
    Reference,
    ScalarNest,
    conditions_of,
    operands_of,
    sources,
)

# From the copies of the nest's scalars at a point, and the element so far, to the new element.
Combine = Callable[[Mapping, Expr], Expr]


class _Table(NamedTuple):
    """A tensor or a scalar with a value for each point, and the steps of the loops on its axes."""

    values: Expr
    axes: Sequence[dict[Induction, int]]

    @classmethod
    def over(cls, values: Expr, loops: Loops) -> "_Table":
        return cls(values, [{counter: 1} for counter in loops])

    def access(self, loops: Loops) -> Access:
        return Access(self.values, [_index(steps, loops) for steps in self.axes])


def _index(steps: dict[Induction, int], loops: Loops) -> Index:
    if len(steps) == 1:  # the slice has the stride
        return loops.index(next(iter(steps)))
    start = sum(-step * counter.reach.constant for counter, step in steps.items() if step < 0)
    moves = (as_affine(loops.index(counter)) * step for counter, step in steps.items())
    return from_affine(sum(moves, as_affine(fixed(start))))


def _size(total: Sum) -> Size:
    return build(total) if total.terms else total.constant


class NestBuilder:
    def __init__(self, nest: ScalarNest) -> None:
        self._nest, self._results = nest, list(nest.root.inits)
        self._order = {value: number for number, value in enumerate(nest.varies)}
        self._loads = {s.result: s.source for s in nest.steps if isinstance(s, Load)}
        self._tables: dict[Value, _Table] = {}
        self._trips = {counter: _trips(counter) for counter in nest.space.counters.values()}

    def results(self) -> list[Expr]:
        steps = self._nest.steps
        last_write = {
            s.target.slot: k for k, s in enumerate(steps[:-1]) if isinstance(s, Assignment)
        }
        for number, step in enumerate(steps):
            match step:
                case Load(Reference(slot=int(slot)) as source, result):
                    self._loads[result] = replace(source, tensor=self._results[slot])
                    if number < last_write.get(slot, 0):
                        self._tables[result] = self._read_now(source, self._results[slot])
                case Assignment(Reference(slot=int(slot))):
                    self._results[slot] = self._store(step, self._results[slot])
                case Fold():
                    self._tables[step.result] = self._fold(step)
                case Assertion():
                    self._assert(step)
        folds = [self._tables.get(result) for result in self._nest.root.results]
        return [
            tensors.extract(fold.values) if fold else tensor
            for fold, tensor in zip(folds, self._results, strict=True)
        ]

    def _unless_empty(
        self, loops: Loops, run: Callable[[], Expr], otherwise: Callable[[], Expr]
    ) -> Expr:
        """A loop without iterations touches nothing, so its slices need not be in bounds."""
        is_natural = self._nest.space.ranges.is_natural
        tests = [as_index(self._trips[c]).ne(0) for c in loops if not is_natural(c.reach)]
        if not tests:
            return run()
        return branch(
            functools.reduce(operator.and_, tests), lambda: [run()], lambda: [otherwise()]
        )[0]

    def _slice(self, subscripts: Sequence[Subscript]) -> Slice:
        fields: list[tuple[Size, Size, Size]] = []
        for subscript in subscripts:
            steps = subscript.steps
            if len(steps) == 1:
                ((counter, step),) = steps.items()
                fields.append((_size(subscript.offset), self._trips[counter], step))
            else:
                span = sum((self._trips[c] - 1) * abs(step) for c, step in steps.items()) + 1
                span = span if isinstance(span, int) else maximum(span, 0)
                fields.append((_size(subscript.end(-1)), span, 1))
        dropped = frozenset(axis for axis, s in enumerate(subscripts) if not s.steps)
        offsets, sizes, strides = ([field[k] for field in fields] for k in range(3))
        return Slice(offsets, sizes, strides, dropped)

    def _read(self, source: Reference, tensor: Value) -> _Table:
        axes = [subscript.steps for subscript in source.subscripts if subscript.steps]
        if axes:
            return _Table(self._slice(source.subscripts).extract(tensor), axes)
        return _Table(tensors.extract(tensor, [_size(s.offset) for s in source.subscripts]), [])

    def _read_now(self, source: Reference, tensor: Value) -> _Table:
        """A later statement may overwrite it in place."""

        def nothing() -> Expr:
            empty = tensors.empty(self._slice(source.subscripts).shape, types.element(tensor.type))
            return empty if empty.rank else constant(0, empty.element)

        values = self._unless_empty(
            source.site.loops, lambda: self._read(source, tensor).values, nothing
        )
        return _Table(values, [s.steps for s in source.subscripts if s.steps])

    def _store(self, store: Assignment, tensor: Expr) -> Expr:
        site, subscripts = store.target.site, store.target.subscripts
        axes = [subscript.steps for subscript in subscripts if subscript.steps]

        def write(at: Mapping, old: Expr) -> Expr:
            return (
                select(_runs(site, at), at[store.value], old)
                if site.is_masked
                else Expr(at[store.value])
            )

        def run() -> Expr:
            part = self._slice(subscripts)
            is_overwritten = not (store.updates or site.is_masked)
            old = (
                tensors.empty(part.shape, tensor.element)
                if is_overwritten
                else part.extract(tensor)
            )
            if store.updates:
                return part.insert(self._accumulate(_Table(old, axes), store.updates, site), tensor)
            needed = [store.value, *conditions_of(site)]
            return part.insert(self._map(site.loops, needed, _Table(old, axes), write), tensor)

        return self._unless_empty(site.loops, run, lambda: tensor)

    def _fold(self, fold: Fold) -> _Table:
        loops = fold.site.loops

        def run() -> Expr:
            return self._accumulate(self._tabulate(fold.init, loops), fold.updates, fold.site)

        return _Table.over(
            self._unless_empty(loops, run, lambda: self._empty(fold.init, loops)), loops
        )

    def _accumulate(self, out: _Table, updates: Contributions, site: Site) -> Expr:
        """Applies updates whose loops include those of `site`, which are not empty."""
        for _, group in groupby(updates, lambda update: update.site.loops):
            out = self._apply(out, tuple(group), site)
        return out.values

    def _apply(self, out: _Table, updates: Contributions, site: Site) -> _Table:
        loops, combine = updates[0].site.loops, functools.partial(_updated, updates)
        run = functools.partial(self._map, loops, operands_of(updates), out, combine)
        return _Table(
            self._unless_empty(loops[len(site.loops) :], run, lambda: out.values), out.axes
        )

    def _assert(self, assertion: Assertion) -> None:
        site, condition = assertion.site, assertion.op.operands[0]

        def fails(at: Mapping, so_far: Expr) -> Expr:
            failed = ~Expr(at[condition])
            return so_far | (failed & _runs(site, at) if site.is_masked else failed).astype(
                so_far.type
            )

        none = tensors.full([], 0, types.integer(32))
        needed = [condition, *conditions_of(site)]
        failures = self._unless_empty(
            site.loops, lambda: self._map(site.loops, needed, _Table(none, []), fails), lambda: none
        )
        Mapping({condition: tensors.extract(failures).eq(0)}).clone(assertion.op)

    def _empty(self, model: Value, loops: Loops) -> Expr:
        return tensors.empty([self._trips[counter] for counter in loops], model.type)

    def _tabulate(self, value: Value, loops: Loops) -> _Table:
        out = _Table.over(self._empty(value, loops), loops)
        if value not in self._order:
            return out._replace(values=tensors.full([*map(self._trips.__getitem__, loops)], value))
        return out._replace(values=self._map(loops, [value], out, lambda at, _: Expr(at[value])))

    def _map(self, loops: Loops, needed: Iterable[Value], out: _Table, combine: Combine) -> Expr:
        tables, computed = self._inputs(loops, needed)
        scalars = {
            value: table.values
            for value, table in tables.items()
            if not types.is_tensor(table.values.type)
        }
        ins = {
            value: table.access(loops) for value, table in tables.items() if value not in scalars
        }

        def body(elements: list[Expr]) -> list[Expr]:
            at = Mapping(scalars).bind(ins, elements[:-1])
            for value in computed:
                self._compute(value, at, loops)
            return [combine(at, elements[-1])]

        sizes = [self._trips[counter] for counter in loops]
        return generic(sizes, [*ins.values()], [out.access(loops)], body)[0]

    def _inputs(
        self, loops: Loops, needed: Iterable[Value]
    ) -> tuple[dict[Value, _Table], list[Value]]:
        """What a body reads, and what it computes. A float that some loop leaves alone is read.

        That makes a plain product of `alpha * a[i, k] * b[k, j]`.
        """
        nest, pending = self._nest, [*needed][::-1]
        tables, computed = dict[Value, _Table](), set[Value]()
        while pending:
            if (value := pending.pop()) in tables or value in computed or value not in nest.varies:
                continue
            own = tuple(counter for counter in loops if counter in nest.varies[value])
            if value in self._tables:
                tables[value] = self._tables[value]
            elif source := self._loads.get(value):
                tables[value] = self._read(source, source.tensor)
            elif own != loops and types.is_float(value.type) and nest.may_tabulate(frozenset(own)):
                tables[value] = self._tabulate(value, own)
            else:
                computed.add(value)
                pending += [] if value in nest.space.counters else sources(value)[::-1]
        return tables, sorted(computed, key=self._order.__getitem__)

    def _compute(self, value: Value, at: Mapping, loops: Loops) -> None:
        if counter := self._nest.space.counters.get(value):
            index = loop_index(loops.index(counter)) * counter.stride + build(counter.first)
            at[value] = index.astype(value.type)
        elif producer(value, "scf.if"):
            at[value] = select(*at.all(sources(value)))
        elif value not in at and (op := producer(value)) is not None:
            at.clone(op)


def _trips(counter: Induction) -> Size:
    if counter.trips is not None:
        return counter.trips
    span = _size(counter.stop - counter.first)
    return apply("arith.ceildivui", maximum(span, 0), counter.stride)


def _runs(site: Site, at: Mapping) -> Expr:
    """Whether a point of the box is one that the nest runs."""
    tests = [Expr(at[value]) if holds else ~Expr(at[value]) for value, holds in site.conditions]
    for loop in (counter.loop for counter in site.loops if counter.is_ragged):
        start, stop, induction = at.all([loop.start, loop.stop, loop.induction])
        tests += [start <= induction, induction < stop]
    return functools.reduce(operator.and_, tests)


def _updated(updates: Contributions, at: Mapping, so_far: Expr) -> Expr:
    for update in updates:
        term = Expr(at[update.operand])
        if update.site.is_masked:
            nothing = -0.0 if update.combiner == "arith.addf" else 0
            term = select(_runs(update.site, at), term, nothing)
        so_far = apply(update.combiner, so_far, term)
    return so_far
