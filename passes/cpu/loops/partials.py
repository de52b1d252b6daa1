"""The partial results of a reduction that several tasks share."""

from collections.abc import Sequence

from pullback.passes.analysis.extents import Extent, as_size, estimate
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Formula, Source
from pullback.passes.cpu.formulas.reductions import neutral
from pullback.passes.cpu.loops.buffers import CACHE_LINE, allocate
from pullback.passes.cpu.loops.statements import Statement, Store
from pullback.passes.ir import types
from pullback.passes.ir.expr import Size

_FEW_ELEMENTS = 256


class Partials:
    """A copy per task of the target of `store`. They are combined in a fixed order."""

    def __init__(
        self, statement: Statement, store: Store, tasks: Size, shape: Sequence[Extent]
    ) -> None:
        assert store.combiner
        self._model, self._combiner, self._final = statement, store.combiner, store.target.data
        self._tasks, indices, innermost = tasks, store.target.args, len(statement.space) - 1
        # The axis that vectors run along goes last, wherever the target has it.
        self._axes = sorted(range(len(shape)), key=lambda axis: indices[axis].moves_with(innermost))
        self._shape = [shape[axis] for axis in self._axes]
        # A sum that reaches memory once per tile can afford more precision there.
        is_wider = store.is_f32_sum and not store.target.moves_with(innermost)
        self._element = types.f64() if is_wider else store.target.type
        # Unused copies keep two tasks from writing to one cache line.
        count = max(estimate(shape), 1)
        per_line = CACHE_LINE * 8 // (types.width(self._element) * count)
        self._spacing = per_line + 2 if count < _FEW_ELEMENTS else 1
        self._buffer = allocate([tasks * self._spacing, *map(as_size, self._shape)], self._element)

    def moved(self, task: Formula, access: Formula) -> Formula:
        """An access to the target, as one to the copy of a task."""
        return self._element_of(task, [access.args[axis] for axis in self._axes])

    def clearing(self, task: Formula) -> Statement:
        place = self._element_of(task, [*map(nodes.loop, range(len(self._shape)))])
        start = nodes.number(neutral(self._combiner, self._element), self._element)
        return self._statement(self._shape, Store(place, start))

    def combining(self) -> Statement:
        loops = [nodes.loop(1 + k) for k in range(len(self._shape))]
        place = nodes.load(self._final, [loops[self._axes.index(k)] for k in range(len(loops))])
        store = Store(place, self._element_of(nodes.loop(0), loops), self._combiner)
        return self._statement([self._tasks, *self._shape], store)

    def _element_of(self, task: Formula, indices: Sequence[Formula]) -> Formula:
        return nodes.load(Source(self._buffer), [nodes.linear([(task, self._spacing)]), *indices])

    def _statement(self, space: Sequence[Extent], store: Store) -> Statement:
        return Statement(self._model.op, self._model.serial, space, [store], 0, ordered=False)
