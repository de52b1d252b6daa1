"""Tapes whose length is not known in advance, or is another in each iteration of an outer loop.

A stack is flat, and grows by doubling. An outer loop or branch does not save it, but passes it
through, so that one stack serves a whole nest.
"""

from collections.abc import Sequence

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.analysis.effects import Effects
from pullback.passes.analysis.shapes import product, shape
from pullback.passes.builders import arrays, tensors
from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import branch
from pullback.passes.ir.expr import Expr, Size, as_index, constant, emit, exprs, maximum, select
from pullback.passes.ir.slices import Slice, cast
from pullback.passes.ir.surgery import hold, release
from pullback.passes.ir.walk import before, position, producer, walk
from pullback.passes.normalize.dce import keep_only

_FIRST_BYTES = 4096
_TOO_MANY = 2**60  # no allocation succeeds


class GrowingTape:
    """A buffer for each of some values, and the one position where their next entries go.

    An entry of static shape is a row of its buffer. Any other is flattened.
    """

    def __init__(self, values: Sequence[Value], budget: int | None) -> None:
        """Builds the empty stack."""
        self._budget = budget
        self._rows = rows = [_row(value) for value in values]
        self._entry_bytes = sum(map(bytes_of, rows, values))
        size = unfoldable_zero()
        buffers = [
            tensors.empty([size, *row], types.element(x.type))
            for x, row in zip(values, rows, strict=True)
        ]
        self.inits = [*buffers, as_index(0)]
        self._holder: ir.Operation | None = None

    @property
    def ends(self) -> list[Expr]:
        """The buffers and the position, after the outermost op that has the stack so far."""
        assert self._holder is not None
        return exprs(self._holder.operands)

    def end_with(self, state: Sequence[Value]) -> None:
        self.close()
        self._holder = hold(state)

    def close(self) -> None:
        if self._holder is not None:
            self._holder.erase()

    def start_with_room(self, needed: Expr) -> None:
        """Replaces the empty buffers, at the insertion point."""
        size = self._within_budget(maximum(needed, 0), needed)
        for old, row in zip(self.inits, self._rows, strict=False):
            old.replace_all_uses_with(tensors.empty([size + unfoldable_zero(), *row], old.element))

    def _within_budget(self, size: Expr, needed: Expr) -> Expr:
        """An assertion would keep a stack alive that nothing reads."""
        if self._budget is None or not self._entry_bytes:
            return size
        return select(needed > self._budget // self._entry_bytes, _TOO_MANY, size)

    def reserve(self, buffers: Sequence[Expr], needed: Expr) -> list[Expr]:
        capacity = emit("tensor.dim", types.index(), [buffers[0], as_index(0)])

        def grow() -> list[Expr]:
            first = _FIRST_BYTES // max(self._entry_bytes, 1)
            size = self._within_budget(maximum(maximum(needed, 2 * capacity), first), needed)
            return [
                Slice.box([0] * old.rank, [capacity, *row]).insert(
                    old, tensors.empty([size, *row], old.element)
                )
                for old, row in zip(buffers, self._rows, strict=True)
            ]

        return branch(needed > capacity, grow, lambda: buffers)


def count_ahead(loop: ir.Operation, stacks: Sequence[GrowingTape], effects: Effects) -> None:
    """Spares the stacks of a nest their growth, if integers alone say how long they get."""
    ending = [stack for stack in stacks if producer(stack.ends[-1]) == loop]
    if not ending:
        return
    with before(loop):
        copy = Mapping().clone(loop)
        totals = hold([copy.results[position(stack.ends[-1])] for stack in ending])
        keep_only(copy, list(totals.operands), effects)
        counter = producer(totals.operands[0])
        assert counter is not None
        is_cheap = all(_only_counts(op) for op in walk(counter))
        lengths = release(totals)
        if not is_cheap:
            counter.erase()
            return
        for stack, length in zip(ending, lengths, strict=True):
            stack.start_with_room(length)


def _only_counts(op: ir.Operation) -> bool:
    on_integers = all(types.is_integer(x.type) and not types.is_tensor(x.type) for x in op.results)
    return on_integers and op.name in traits.PURE and op.name != "scf.while"


def is_static(value: Value) -> bool:
    return None not in types.static_shape(value.type)


def _row(value: Value) -> list[Size]:
    return shape(value) if is_static(value) else []


def bytes_of(sizes: Sequence[Size], value: Value) -> int:
    """Of the static part of an entry."""
    count = product([size for size in sizes if isinstance(size, int)])
    assert isinstance(count, int)
    return count * -(-types.width(value.type) // 8)


def length_of(value: Value, sizes: Sequence[Size]) -> Size:
    """How far an entry moves the position."""
    return 1 if is_static(value) else product(sizes)


def unfoldable_zero() -> Expr:
    """`--canonicalize` would fix the carries of a loop at a size that it knew."""
    word = types.integer(64)
    return as_index(tensors.extract(arrays.compute([], word, [], lambda: constant(0, word))))


def write_row(value: Value, sizes: Sequence[Size], tape: Value, row: Expr) -> Expr:
    if types.is_tensor(value.type):
        return Slice.at({0: row}, [1, *sizes]).insert(value, tape)
    return tensors.insert(value, tape, [row])


def read_row(value: Value, sizes: Sequence[Size], tape: Value, row: Expr) -> Expr:
    if types.is_tensor(value.type):
        return cast(Slice.at({0: row}, [1, *sizes]).extract(tape), value.type)
    return tensors.extract(tape, [row])


def push(value: Value, sizes: Sequence[Size], buffer: Value, at: Expr) -> Expr:
    if is_static(value):
        return write_row(value, sizes, buffer, at)
    return Slice.box([at], [product(sizes)]).insert(tensors.flatten(value), buffer)


def pop(value: Value, sizes: Sequence[Size], buffer: Value, at: Expr) -> Expr:
    if is_static(value):
        return read_row(value, sizes, buffer, at)
    entry = Slice.box([at], [product(sizes)]).extract(buffer)
    return cast(tensors.reshape(entry, sizes), value.type)
