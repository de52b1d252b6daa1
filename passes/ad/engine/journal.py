"""Running code again without its effects.

A first run writes what its calls of Python return to a journal, which is a tensor of words that
grows. A replay reads them from there in the same order, and so calls nothing.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace as with_fields

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.controls import Checkpoint, CheckpointLoop, Custom, StopGradient
from pullback.dialect.errors import Unsupported
from pullback.dialect.fields import Callee
from pullback.dialect.requests import journal_type
from pullback.dialect.value import Value
from pullback.passes.ad.engine.program import Workspace
from pullback.passes.analysis.calls import callee_name, python_callee
from pullback.passes.analysis.shapes import dim, product, shape
from pullback.passes.builders import tensors
from pullback.passes.builders.arrays import elementwise
from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping, set_operands
from pullback.passes.ir.control import Values, branch
from pullback.passes.ir.expr import Expr, Size, as_index, exprs, maximum
from pullback.passes.ir.functions import as_callee, call, call_through, inline, refresh_type
from pullback.passes.ir.slices import Slice, cast
from pullback.passes.ir.surgery import add_argument, thread
from pullback.passes.ir.walk import (
    after,
    before,
    body,
    ops,
    producer,
    replace,
    terminator,
    walk,
    yielded,
)


class _Journal:
    """The words, and the position of the next."""

    def __init__(self, words: Expr, cursor: Expr) -> None:
        self.words, self.cursor = words, cursor

    @classmethod
    def empty(cls) -> "_Journal":
        return cls(cast(tensors.empty([0], types.integer(64)), journal_type()), as_index(0))

    @property
    def state(self) -> list[Expr]:
        return [self.words, self.cursor]

    def written(self) -> Expr:
        return Slice.box([0], [self.cursor]).extract(self.words)

    def write(self, value: Expr) -> None:
        for size in shape(value):
            if not isinstance(size, int):
                self.write(size)
        encoded = elementwise(_encode, StopGradient(value).emit().result, element=types.integer(64))
        count = product(shape(value))
        end, capacity = self.cursor + count, as_index(dim(self.words, 0))

        def grow() -> Values:
            larger = tensors.empty([maximum(end, 2 * capacity)], self.words.element)
            return [Slice.box([0], [self.cursor]).insert(self.written(), larger)]

        (words,) = branch(end > capacity, grow, lambda: [self.words])
        if types.is_tensor(value.type):
            self.words = Slice.box([self.cursor], [count]).insert(tensors.flatten(encoded), words)
        else:
            self.words = tensors.insert(encoded, words, [self.cursor])
        self.cursor = end

    def read(self, type: ir.Type) -> Expr:
        sizes: list[Size] = [
            self.read(types.index()) if size is None else size for size in types.static_shape(type)
        ]
        start, count, element = self.cursor, product(sizes), types.element(type)
        self.cursor += count
        if not types.is_tensor(type):
            return _decode(tensors.extract(self.words, [start]), element)
        words = tensors.reshape(Slice.box([start], [count]).extract(self.words), sizes)
        return cast(elementwise(lambda word: _decode(word, element), words, element=element), type)


def _encode(x: Expr) -> Expr:
    bits = x.bitcast(types.integer(types.width(x.type))) if types.is_float(x.type) else x
    return bits.astype(types.integer(64))


def _decode(word: Expr, element: ir.Type) -> Expr:
    if types.is_float(element):
        return word.astype(types.integer(types.width(element))).bitcast(element)
    return word.astype(element)


class _Run:
    """Rewrites code to be the first run, or a replay."""

    def __init__(self, program: Workspace, *, is_replay: bool) -> None:
        self.program, self.is_replay = program, is_replay
        self._functions: dict[str, bool] = {}

    def _function_has_effects(self, name: str) -> bool:
        if name not in self._functions:
            self._functions[name] = False  # which ends any recursion
            self._functions[name] = self.has_effects(self.program.symbols[name])
        return self._functions[name]

    def has_effects(self, root: ir.Operation) -> bool:
        """Whether `root` calls Python other than purely, at any depth."""
        for op in (op for op in walk(root) if op.name in traits.CALL):
            if python := python_callee(op):
                if not python.pure:
                    return True
            elif (name := callee_name(op)) and self._function_has_effects(name):
                return True
        return False

    def through(self, op: ir.Operation, state: list[Expr]) -> list[Expr]:
        return thread(op, state, self.has_effects, self._call)

    def function(self, callee: Callee) -> ir.Operation:
        """A copy of a function that also takes the journal, and returns it."""
        function = self.program.scratch_copy(self.program.symbols[callee.name])
        block = body(function)
        state = [add_argument(block, type) for type in (journal_type(), types.index())]
        for op in filter(self.has_effects, ops(block)):
            state = self.through(op, state)
        set_operands(terminator(block), [*yielded(block), *state])
        refresh_type(function)
        return function

    def _call(self, op: ir.Operation, state: list[Expr]) -> list[Expr]:
        control = producer(op.operands[0]) if op.name == "func.call_indirect" else None
        if control is None:
            raise Unsupported.at(
                op,
                f"cannot transform '{op.name}' with a call of Python in it; "
                "move the call out of it",
            )
        journal, arguments = _Journal(*state), exprs(op.operands)[1:]
        if control.name == Checkpoint.name:
            with before(op):
                threaded = as_callee(self.function(Checkpoint.read(control).of))
                *results, words, cursor = call_through(Checkpoint(threaded), [*arguments, *state])
            journal = _Journal(journal.words if self.is_replay else words, cursor)
        elif self.is_replay:
            with before(op):
                results = [journal.read(result.type) for result in op.results]
                if control.name == Custom.name:
                    custom = self._reading(Custom.read(control))
                    results = call_through(custom, [*arguments, *state])
        else:
            with after(op):
                for result in exprs(op.results):
                    journal.write(result)
            return journal.state
        replace(op, results)
        return journal.state

    def _reading(self, custom: Custom) -> Custom:
        """The same rules, for a function that also takes the journal and reads its results."""
        symbols, count = self.program.symbols, len(custom.forward.type.inputs)

        def widened(callee: Callee, build: Callable[[list[Expr]], Values]) -> Callee:
            inputs = list(callee.type.inputs)
            inputs[count:count] = [journal_type(), types.index()]
            return as_callee(symbols.define(symbols.fresh(f"{callee.name}_replay"), inputs, build))

        def forward(arguments: list[Expr]) -> Values:
            return [*map(_Journal(*arguments[count:]).read, custom.forward.type.results)]

        def rule(callee: Callee) -> Callee:
            return widened(callee, lambda given: call(callee, given[:count] + given[count + 2 :]))

        return with_fields(
            custom,
            forward=widened(custom.forward, forward),
            backward=custom.backward and rule(custom.backward),
            jvp=custom.jvp and rule(custom.jvp),
        )


def record(program: Workspace, callee: Callee, name: str) -> ir.Operation:
    """Adds `(arguments) -> (results, journal)`."""
    threaded = _Run(program, is_replay=False).function(callee)

    def build(arguments: list[Expr]) -> Values:
        *results, words, cursor = inline(threaded, [*arguments, *_Journal.empty().state])
        return [*results, _Journal(words, cursor).written()]

    return _wrap(program, threaded, name, callee.type.inputs, build)


def replay(program: Workspace, callee: Callee, name: str) -> ir.Operation:
    """Adds `(arguments, journal) -> (results)`."""
    threaded = _Run(program, is_replay=True).function(callee)

    def build(arguments: list[Expr]) -> Values:
        return inline(threaded, [*arguments, as_index(0)])[:-2]

    return _wrap(program, threaded, name, [*callee.type.inputs, journal_type()], build)


def _wrap(
    program: Workspace,
    threaded: ir.Operation,
    name: str,
    inputs: Sequence[ir.Type],
    build: Callable[[list[Expr]], Values],
) -> ir.Operation:
    with threaded.location:
        function = program.symbols.define(name, inputs, build)
    program.symbols.erase(threaded)
    program.finish(function)
    return function


def run_effects_first(
    program: Workspace, function: ir.Operation, is_active: Callable[[Value], bool]
) -> bool:
    """Splits each op that reverse mode must run twice into a first run and a replay.

    Dead code elimination leaves of the first only what the effects need. Says whether any split.
    """
    first, again = _Run(program, is_replay=False), _Run(program, is_replay=True)
    found = [
        op
        for op in ops(body(function))
        if (op.name in traits.CONTROL_FLOW or _is_checkpoint(op))
        and any(map(is_active, op.results))
        and first.has_effects(op)
        and any(map(_needs_another_run, walk(op)))
    ]
    for op in found:
        with before(op):
            start, copy = _Journal.empty().state, Mapping().clone(op)
        words, _ = first.through(copy, start)
        again.through(op, [words, start[1]])
    return bool(found)


def _is_checkpoint(op: ir.Operation) -> bool:
    return op.name == "func.call_indirect" and bool(producer(op.operands[0], Checkpoint.name))


def _needs_another_run(op: ir.Operation) -> bool:
    return op.name == CheckpointLoop.name or _is_checkpoint(op)
