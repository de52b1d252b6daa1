"""Loops and branches, which get the contents of what they write as further carries and results.

A buffer that they pass on becomes a tag, if it is always one of those from outside. Otherwise it
is passed by value.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import combinations

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.analysis.aliases import is_buffer
from pullback.passes.ir import types
from pullback.passes.ir.control import Loop, Values, branch, for_op, while_loop, with_regions
from pullback.passes.ir.expr import Expr, as_index, exprs
from pullback.passes.ir.walk import attributes, blocks
from pullback.passes.normalize.memory.buffers import (
    Buffer,
    Choice,
    OwnBuffer,
    contents,
    pair,
    refusal,
    restore,
    tag_of,
)
from pullback.passes.normalize.memory.builder import Builder, Enclosure, is_poison, tensor_type

Raised = list[Expr | Buffer]


class _Passing:
    """How the values of one loop or branch cross the boundaries of its regions."""

    def __init__(self, builder: Builder, scope: Enclosure) -> None:
        self.builder, self.scope = builder, scope
        self.state = self._storages(scope.written)
        self._options: dict[Value, list[Buffer] | None] = {}
        self._passed_twice: set[tuple[Value, Value]] = set()
        self._by_value: dict[Value, OwnBuffer] = {}

    def _storages(self, values: Sequence[Value]) -> list[OwnBuffer]:
        buffers = self.builder.buffers
        return list(dict.fromkeys(s for x in values for s in buffers[x].storages))

    def options(self, receiver: Value) -> list[Buffer] | None:
        if receiver not in self._options:
            origins = self.scope.origins(receiver) or ()
            found = (option for x in origins for option in self.builder.buffers[x].options)
            self._options[receiver] = list(dict.fromkeys(found)) or None
        return self._options[receiver]

    def pack(self, values: Values, receivers: Sequence[Value]) -> list[Expr]:
        pairs = list(zip(values, receivers, strict=True))
        buffers = self.builder.buffers
        passed = [(x, receiver) for x, receiver in pairs if is_buffer(x) and not is_poison(x)]
        copied = [(buffers[x], receiver) for x, receiver in passed if not self.options(receiver)]
        for (a, first), (b, second) in combinations(copied, 2):
            if any(s in b.storages or not s.twins.isdisjoint(b.storages) for s in a.storages):
                self._passed_twice.add((first, second))
        return [*(self._packed(*each) for each in pairs), *contents(self.state)]

    def _packed(self, value: Value, receiver: Value) -> Expr:
        if not is_buffer(value) or (options := self.options(receiver)) is None:
            return self.builder.tensor(value)
        buffer = self.builder.buffers[value]
        if isinstance(buffer, OwnBuffer) and buffer not in options:
            return as_index(0)  # poison
        return tag_of(buffer, options)

    def unpack(self, values: Values, receivers: Sequence[Value]) -> Raised:
        restore(self.state, values[len(receivers) :])
        found = [self._unpacked(*each) for each in zip(exprs(values), receivers, strict=False)]
        for first, second in self._passed_twice:
            if first in receivers:
                pair(self._by_value[first], self._by_value[second])
        return found

    def _unpacked(self, value: Expr, receiver: Value) -> Expr | Buffer:
        if not is_buffer(receiver):
            return value
        if options := self.options(receiver):
            return Choice.of(value, options)
        storage = self._by_value[receiver] = OwnBuffer(value)
        scope = self.scope
        for outer in self._storages(scope.outside(scope.behind([receiver], self.builder.bases))):
            pair(storage, outer)
        return storage

    def types(self, receivers: Sequence[Value]) -> list[ir.Type]:
        found = [
            types.index() if is_buffer(x) and self.options(x) else tensor_type(x.type)
            for x in receivers
        ]
        return [*found, *(value.type for value in contents(self.state))]

    def end_iteration(self, carries: Sequence[Value], results: Sequence[Value]) -> None:
        """The body was built once, so the next iteration must find what the first did."""
        for storage in self._storages(self.scope.captured):
            storage.require_current()
        for first, second in [each for each in self._passed_twice if each[0] in carries]:
            a, b = self._by_value[first], self._by_value[second]
            if b not in a.twins and any(s.is_written for s in (a, b, *a.twins, *b.twins)):
                raise refusal(
                    "cannot raise this loop to tensors: it carries one buffer twice, and writes it"
                )
            copied = [x for x in results if is_buffer(x) and not self.options(x)]
            self._passed_twice.update(combinations(copied, 2))


def raise_branch(builder: Builder, op: ir.Operation) -> Raised:
    passing, results = _Passing(builder, Enclosure(builder, op)), list(op.results)
    before = contents(passing.state)

    def arm(region: ir.Region) -> Values:
        restore(passing.state, before)
        yielded = builder.block(region.blocks[0], []) if len(region.blocks) else []
        return passing.pack(yielded, results)

    arms = [partial(arm, region) for region in op.regions]
    raised = with_regions(op.name, [builder[op.operands[0]]], arms, **attributes(op))
    return passing.unpack(list(raised.results), results)


def raise_loop(builder: Builder, op: ir.Operation) -> Raised:
    scope = Enclosure(builder, op)
    if op.name == "scf.for" and _only_swaps(builder, Loop(op), scope):
        return _swapping(builder, Loop(op), scope)
    with _views_taken_once(builder, op, scope):
        return (_for if op.name == "scf.for" else _while)(builder, op, _Passing(builder, scope))


def _for(builder: Builder, op: ir.Operation, passing: _Passing) -> Raised:
    loop = Loop(op)

    def step(i: Expr, given: list[Expr]) -> Values:
        yielded = builder.block(loop.body, [i, *passing.unpack(given, loop.carries)])
        packed = passing.pack(yielded, loop.carries)
        passing.end_iteration(loop.carries, loop.results)
        return packed

    inits = passing.pack(loop.inits, loop.carries)
    raised = for_op(builder.values.all(loop.bounds), inits, step, like=op)
    return passing.unpack(list(raised.results), loop.results)


def _while(builder: Builder, op: ir.Operation, passing: _Passing) -> Raised:
    test, body = blocks(op)
    carries, results = list(test.arguments), list(op.results)

    def goes_on(given: list[Expr]) -> tuple[Value, Values]:
        condition, *values = builder.block(test, passing.unpack(given, carries))
        return builder[condition], passing.pack(values, results)

    def step(given: list[Expr]) -> Values:
        # The results receive what the body does, so they stand for its arguments.
        packed = passing.pack(builder.block(body, passing.unpack(given, results)), carries)
        passing.end_iteration(carries, results)
        return packed

    inits = passing.pack(list(op.operands), carries)
    return passing.unpack(while_loop(inits, goes_on, step, passing.types(results)), results)


@contextmanager
def _views_taken_once(builder: Builder, op: ir.Operation, scope: Enclosure) -> Iterator[None]:
    """An outermost loop works on a tensor for each view, unless that overlaps what it writes."""
    buffers, taken = builder.buffers, dict[Value, tuple[Buffer, OwnBuffer]]()
    passes_buffers = any(map(is_buffer, (*op.operands, *op.results)))
    if not builder.depth and not passes_buffers:
        written = {storage for x in scope.written for storage in buffers[x].storages}
        users = Counter(storage for x in scope.captured for storage in buffers[x].storages)
        for value in scope.captured:
            view = buffers[value]
            is_apart = all(s not in written or users[s] == 1 for s in view.storages)
            if is_apart and not isinstance(view, OwnBuffer) and not _has_twins(view):
                taken[value] = view, OwnBuffer(view.read())
    buffers.update({value: storage for value, (_, storage) in taken.items()})
    builder.depth += 1
    yield
    builder.depth -= 1
    for value, (view, storage) in taken.items():
        buffers[value] = view
        if storage.is_written:
            view.write(storage.read())


def _has_twins(buffer: Buffer) -> bool:
    return any(storage.twins for storage in buffer.storages)


def _only_swaps(builder: Builder, loop: Loop, scope: Enclosure) -> bool:
    """Whether the carries are separate buffers that change places, as in double buffering."""
    carried = [k for k, carry in enumerate(loop.carries) if is_buffer(carry)]
    inits = [builder.buffers[loop.inits[k]] for k in carried]
    storages = [storage for init in inits for storage in init.storages]
    others = {storage for x in scope.captured for storage in builder.buffers[x].storages}
    return (
        len(carried) > 1
        and {loop.yielded[k] for k in carried} == {loop.carries[k] for k in carried}
        and len({loop.carries[k].type for k in carried}) == 1
        and len(set(storages) - others) == len(storages) == len(inits)
        and not any(isinstance(init, Choice) or _has_twins(init) for init in inits)
    )


def _swapping(builder: Builder, loop: Loop, scope: Enclosure) -> Raised:
    """Carries the contents, and beside them the buffer that each must go back to in the end."""
    carried = [k for k, carry in enumerate(loop.carries) if is_buffer(carry)]
    homes, count = [builder.buffers[loop.inits[k]] for k in carried], len(loop.carries)
    written = [x for x in scope.written if x in scope.captured]
    state = list(dict.fromkeys(s for x in written for s in builder.buffers[x].storages))

    def step(i: Expr, given: list[Expr]) -> Values:
        tags = dict(zip((loop.carries[k] for k in carried), given[count:], strict=False))
        restore(state, given[count + len(carried) :])
        carries = [OwnBuffer(x) if k in carried else x for k, x in enumerate(given[:count])]
        yielded = builder.block(loop.body, [i, *carries])
        for storage in (s for x in scope.captured for s in builder.buffers[x].storages):
            storage.require_current()
        return [
            *map(builder.tensor, yielded),
            *(tags[yielded[k]] for k in carried),
            *contents(state),
        ]

    inits = [*map(builder.tensor, loop.inits), *map(as_index, range(len(homes))), *contents(state)]
    builder.depth += 1
    found = exprs(for_op(builder.values.all(loop.bounds), inits, step, like=loop.op).results)
    builder.depth -= 1
    restore(state, found[count + len(carried) :])
    tags = dict(zip(carried, found[count:], strict=False))
    for number, home in enumerate(homes):
        final = found[carried[-1]]
        for k in carried[:-1]:
            (final,) = branch(tags[k].eq(number), partial(list, [found[k]]), partial(list, [final]))
        if any(builder.buffers[loop.carries[k]].storages[0].is_written for k in carried):
            home.write(final)
    return [Choice(tags[k], homes) if k in tags else found[k] for k in range(count)]
