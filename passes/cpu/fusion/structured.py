"""Formulas for linalg ops: maps become definitions, and reductions take in what they read."""

from collections.abc import Sequence
from functools import cache

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.analysis.extents import as_size, estimate
from pullback.passes.analysis.structured import Structured
from pullback.passes.builders import tensors
from pullback.passes.cpu import tuning
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Formula, Source
from pullback.passes.cpu.formulas.reading import affine, read_body, scalar
from pullback.passes.cpu.formulas.reductions import as_reduction, one_hot_sum
from pullback.passes.cpu.formulas.rewriting import mover, reachable
from pullback.passes.cpu.fusion.definitions import (
    Definitions,
    is_tiny,
    loops_over,
    points,
    ranges_of,
)
from pullback.passes.cpu.fusion.generics import write_generic
from pullback.passes.cpu.fusion.layouts import across_results
from pullback.passes.ir import types
from pullback.passes.ir.access import Access, loops_in
from pullback.passes.ir.walk import defining_block, is_used


def absorb_structured(known: Definitions, op: ir.Operation) -> None:
    _Absorber(known, Structured(op)).run()


class _Absorber:
    def __init__(self, known: Definitions, view: Structured) -> None:
        self.known, self.view = known, view
        self.space = known.extents.loops(view.loops, view.operands)
        self.moving = {d for d, size in enumerate(self.space) if size != 1}
        self.ranges = ranges_of(self.space)

    def run(self) -> None:
        outs = self.view.outs
        self.reduced = sorted(self.moving - outs[0].bare)
        terms = [self.space[d] for d in self.reduced]
        is_small = all(is_tiny(self.known.extents.shape(out.value)) for out in outs)
        limit = tuning.TINY_TENSOR if is_small else tuning.SHORT_REDUCTION
        if is_tiny(terms) and estimate(terms) <= limit and all(map(self._is_onto, outs)):
            self._define_results()
        else:
            self._write_reduction()

    def _is_onto(self, out: Access) -> bool:
        """Whether the loops that are not reduced visit each element of `out` exactly once."""
        sizes = types.static_shape(out.value.type)
        axes = [index for index, size in zip(out.indices, sizes, strict=True) if size != 1]
        loops = [index for index in axes if isinstance(index, int)]
        return len(loops) == len(axes) and sorted(loops) == sorted(self.moving - set(self.reduced))

    def _read(self, value: Value, indices: Sequence[Formula], repeated: bool) -> Formula:
        outside = defining_block(value) != self.view.op.block
        return self.known.read(value, indices, self.ranges, repeated=repeated or outside)

    def _operand(self, access: Access, at: Sequence[Formula], loops: set[int]) -> Formula:
        if not types.is_tensor(access.value.type):
            return scalar(access.value)
        is_window = any(len(loops_in(index) & loops) > 1 for index in access.indices)
        indices = [affine(index, at) for index in access.indices]
        return self._read(access.value, indices, is_window or not loops <= access.loops)

    def _gather(self, source: Value, indices: list[Formula]) -> Formula:
        margin = 2 if all(isinstance(size, int) for size in self.space) else tuning.GATHER_MARGIN
        is_sparse = margin * estimate(self.space) <= estimate(self.known.extents.shape(source))
        moved = 0
        for index in indices:
            moved |= index.loops
        is_regular = not any(index.has for index in indices) and moved.bit_count() >= len(
            self.moving
        )
        once = is_regular and estimate(self.space) <= estimate(self.known.extents.shape(source))
        return self._read(source, indices, not (is_sparse or once))

    def _step(self, at: Sequence[Formula], accumulators: Sequence[Formula | None]) -> list[Formula]:
        view = self.view
        inputs = [
            self._operand(access, at, self.moving) if view.reads(k) else None
            for k, access in enumerate(view.ins)
        ]
        return read_body(view.body, [*inputs, *accumulators], at, self._gather)

    def _define_results(self) -> None:
        view, kept = self.view, self.moving - set(self.reduced)

        @cache
        def results(*positions: Formula) -> list[Formula]:
            at = list(positions)
            state: Sequence[Formula | None] = [
                self._operand(out, at, kept) if is_used(accumulator) else None
                for out, accumulator in zip(view.outs, view.accumulators, strict=True)
            ]
            for term in points([self.space[d] for d in self.reduced]):
                for d, position in zip(self.reduced, term, strict=True):
                    at[d] = nodes.index(position)
                state = values = self._step(at, state)
            return values

        for k, (out, result) in enumerate(zip(view.outs, view.results, strict=True)):

            def element(indices: Sequence[Formula], k: int = k, out: Access = out) -> Formula:
                at = [nodes.index(0)] * view.loops
                for loop, index in zip(out.indices, indices, strict=True):
                    if isinstance(loop, int):
                        at[loop] = index
                return results(*at)[k]

            if is_used(result) or len(view.results) == 1:
                shape = self.known.extents.shape(out.value)
                self.ranges = ranges_of(shape)  # the loops are now numbered as its axes
                self.known.define(view.op, result, shape, element)

    def _write_reduction(self) -> None:
        known, view = self.known, self.view
        accumulators = [scalar(argument) for argument in view.accumulators]
        values = self._step(loops_over(self.space), accumulators)
        if len(values) == 1 and self._define_one_hot_sum(values[0], accumulators[0]):
            return
        values = across_results(known.extents, self.space, view.outs[0], values)
        if len(values) == 1 and self._sums_onto_data(values[0], accumulators[0]):
            self._write_sum_apart(values[0], accumulators[0])
            return
        live = self._live_results(values, accumulators)
        outs = [view.outs[k].on(known.in_memory(view.outs[k].value, fresh=True)) for k in live]
        slots = {accumulators[k]: slot for slot, k in enumerate(live)}
        results = write_generic(known.extents, self.space, outs, [values[k] for k in live], slots)
        for k, out, new in zip(live, outs, results, strict=True):
            known.overwrite(out.value)
            known.replace(view.results[k], new)

    def _define_one_hot_sum(self, value: Formula, accumulator: Formula) -> bool:
        """The adjoint of a cross-entropy sums rows that are zero but for the label."""
        out, split = self.view.outs[0], as_reduction(value, accumulator)
        if split is None or split[0] != "arith.addf" or len(self.reduced) != 1:
            return False
        trips = self.space[self.reduced[0]]
        if not isinstance(trips, int) or not self._is_onto(out) or types.width(value.type) < 32:
            return False
        if (total := one_hot_sum(split[1], self.reduced[0], trips)) is None:
            return False
        shape = self.known.extents.shape(out.value)
        self.ranges = ranges_of(shape)

        def element(at: Sequence[Formula]) -> Formula:
            loops = {d: i for d, i in zip(out.indices, at, strict=True) if isinstance(d, int)}
            parts = [self._read(out.value, at, False), mover(loops)(total)]
            return nodes.operation("arith.addf", value.type, parts)

        self.known.define(self.view.op, self.view.results[0], shape, element)
        return True

    def _live_results(
        self, values: Sequence[Formula], accumulators: Sequence[Formula]
    ) -> list[int]:
        """The results to keep. Exporters ask for the index of every maximum, and rarely use it."""
        used = [k for k, result in enumerate(self.view.results) if is_used(result)]
        needed = set(reachable(values[k] for k in used))
        if used and all(k in used or node not in needed for k, node in enumerate(accumulators)):
            return used
        return list(range(len(values)))

    def _sums_onto_data(self, value: Formula, accumulator: Formula) -> bool:
        out = self.view.outs[0]
        start = self.known.get(out.value)
        is_splat = start is not None and start.node is not None and not start.node.loops
        split = as_reduction(value, accumulator)
        return (
            not is_splat and self._is_onto(out) and split is not None and split[0] == "arith.addf"
        )

    def _write_sum_apart(self, value: Formula, accumulator: Formula) -> None:
        """Sums from zero and adds the initial value later, so that the sum need not wait for it."""
        known, out = self.known, self.view.outs[0]
        shape = known.extents.shape(out.value)
        zeros = tensors.full([*map(as_size, shape)], -0.0, value.type)
        (total,) = write_generic(
            known.extents, self.space, [out.on(zeros)], [value], {accumulator: 0}
        )

        self.ranges = ranges_of(shape)

        def element(at: Sequence[Formula]) -> Formula:
            parts = [self._read(out.value, at, False), nodes.load(Source(total), at)]
            return nodes.operation("arith.addf", value.type, parts)

        known.define(self.view.op, self.view.results[0], shape, element)
