"""The native function behind `fast_call`: `PyObject *(PyObject *self, PyObject **args, n)`.

`self[0]` is the address of the plan: a `Plan`, a `Parameter` for each argument, then a `Result`
for each result of static shape.
"""

from collections.abc import Callable
from enum import IntEnum, auto

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.builders.pointers import (
    advance,
    as_pointer,
    as_word,
    call_external,
    call_pointer,
    load,
    pointer,
    stack_words,
    store,
    word,
)
from pullback.passes.cpu.abi.state import Field, Word
from pullback.passes.ir import types
from pullback.passes.ir.control import Values, branch, repeat, while_loop
from pullback.passes.ir.expr import Expr, constant, select
from pullback.passes.ir.functions import Symbols

TRAMPOLINE = "pullback_fast_call"
MAX_SLOTS = 1024
_LARGEST_SINGLE = float.fromhex("0x1.fffffep127")
_EQUAL, _C_CONTIGUOUS, _C_ORDER = 2, 0x38, 0


class Plan(Word):
    ENTRY = 0
    ARGUMENTS = auto()
    RESULTS = auto()
    NEW_ARRAY = auto()  # `PyArray_Empty`
    # The rest are Python objects.
    IDLE_STATES = auto()
    RAISE_FAILURE = auto()
    COMPLETE = auto()  # null unless a result has a dynamic shape
    DTYPE_NAME = auto()
    NO_INDEX = auto()
    NONE = auto()
    END = auto()


class Parameter(Word):
    TYPE = 0
    KIND = auto()
    DTYPE = auto()
    ALIGNMENT = auto()
    RANK = auto()
    SIZES = auto()  # negative where dynamic


class Result(Word):
    RANK = 0
    SIZES = auto()  # their address
    DTYPE = auto()
    IS_SCALAR = auto()
    END = auto()


class Kind(IntEnum):
    """An argument has a buffer, or is a Python number."""

    BUFFER = 0
    DOUBLE = auto()
    SINGLE = auto()
    INTEGER = auto()


class _View(Word):
    """`Py_buffer`."""

    DATA = 0
    SHAPE = 6
    END = 10


_RANK_IN_VIEW = 9  # in units of `int`


def build_trampoline(module: ir.Operation) -> None:
    symbols = Symbols(module)
    inputs = [word(), pointer(), word()]
    symbols.define(TRAMPOLINE, inputs, lambda given: _Call(symbols, *given).build(), private=False)


def _int(value: int) -> Expr:
    return constant(value, types.integer(32))


def _both(condition: Expr, then: Callable[[], Value]) -> Expr:
    """`condition and then()`."""
    return branch(condition, lambda: [then()], lambda: [condition])[0]


def _when(condition: Expr, then: Callable[[], object]) -> None:
    branch(condition, lambda: (then(), [])[1])


class _Call:
    """Objects are words here, as they are only passed along."""

    def __init__(self, symbols: Symbols, owner: Expr, arguments: Expr, count: Expr) -> None:
        self.symbols, self.arguments, self.count = symbols, arguments, count
        self.slots, self.numbers = stack_words(MAX_SLOTS), stack_words(MAX_SLOTS)
        self.view = stack_words(_View.END)
        address = self.api("PyTuple_GetItem", owner, 0)
        self.plan = as_pointer(self.api("PyLong_AsLongLong", address))

    def api(self, name: str, *arguments: Value | int, result: ir.Type | None = None) -> Expr:
        values = [x if isinstance(x, ir.Value) else as_word(x) for x in arguments]
        return Expr(call_external(self.symbols, name, values, result or word()).result)

    def do(self, name: str, *arguments: Value) -> None:
        call_external(self.symbols, name, arguments)

    def call_python(self, function: Plan, *stolen: Expr) -> Expr:
        """Calls with arguments whose references it takes over."""
        arguments = self.api("PyTuple_New", len(stolen))
        for position, argument in enumerate(stolen):
            self.api("PyTuple_SetItem", arguments, position, argument)
        result = self.api("PyObject_Call", function.get(self.plan), arguments, 0)
        self.do("Py_DecRef", arguments)
        return result

    def build(self) -> Values:
        def pending(carried: list[Expr]) -> tuple[Value, Values]:
            return carried[0] & (carried[1] < self.count), carried

        start = [self.count.eq(Plan.ARGUMENTS.get(self.plan)), as_word(0)]
        start += [Plan.END.address(self.plan), self.slots]
        matches, _, records, slots = while_loop(start, pending, lambda c: self.argument(*c[1:]))
        return branch(matches, lambda: self.call(records, slots), self.decline)

    def decline(self) -> Values:
        none = Plan.NONE.get(self.plan)
        self.do("PyErr_Clear")
        self.do("Py_IncRef", none)
        return [none]

    def argument(self, position: Expr, record: Expr, slot: Expr) -> Values:
        """Fills the slots of one argument, and says whether it matches and where the next goes."""
        value = load(advance(self.arguments, position))
        type = self.api("PyObject_Type", value)
        self.do("Py_DecRef", type)

        def read() -> Values:
            return branch(
                Parameter.KIND.get(record).eq(Kind.BUFFER),
                lambda: self.buffer(value, record, slot),
                lambda: [self.number(value, record, position, slot), advance(slot, 1)],
            )

        is_expected = type.eq(Parameter.TYPE.get(record))
        matches, next_slot = branch(is_expected, read, lambda: [is_expected, slot])
        following = advance(Parameter.SIZES.address(record), Parameter.RANK.get(record))
        return [matches, position + 1, following, next_slot]

    def number(self, value: Expr, record: Expr, position: Expr, slot: Expr) -> Value:
        kind, cell = Parameter.KIND.get(record), advance(self.numbers, position)

        def integer() -> Values:
            store(self.api("PyLong_AsLongLong", value), cell)
            return [self.api("PyErr_Occurred").eq(0)]

        def real() -> Values:
            store(double := self.api("PyFloat_AsDouble", value, result=types.f64()), cell)
            _when(kind.eq(Kind.SINGLE), lambda: store(double.astype(types.f32()), cell))
            return [kind.ne(Kind.SINGLE) | (abs(double) <= _LARGEST_SINGLE)]

        store(cell, slot)
        return branch(kind.eq(Kind.INTEGER), integer, real)[0]

    def buffer(self, value: Expr, record: Expr, slot: Expr) -> Values:
        dtype, rank = (
            self.api("PyObject_GetAttr", value, Plan.DTYPE_NAME.get(self.plan)),
            Parameter.RANK.get(record),
        )
        compared = [dtype, Parameter.DTYPE.get(record), _int(_EQUAL)]
        has_dtype = self.api("PyObject_RichCompareBool", *compared, result=types.integer(32)).eq(1)
        self.do("Py_DecRef", dtype)

        def size(axis: Expr, carried: list[Expr]) -> Values:
            matches, free = carried
            wanted = load(advance(Parameter.SIZES.address(record), axis))
            actual = load(advance(_View.SHAPE.get(self.view, pointer()), axis))
            _when(wanted < 0, lambda: store(actual, free))
            return [
                matches & ((wanted < 0) | wanted.eq(actual)),
                advance(free, as_word(wanted < 0)),
            ]

        def inspect() -> Values:
            data, int32 = _View.DATA.get(self.view), types.integer(32)
            is_aligned = (data & (Parameter.ALIGNMENT.get(record) - 1)).eq(0)
            has_rank = as_word(load(advance(self.view, _RANK_IN_VIEW, int32), int32)).eq(rank)
            store(data, slot)
            found = repeat(
                select(has_rank, rank, 0), [is_aligned & has_rank, advance(slot, 1)], size
            )
            self.do("PyBuffer_Release", self.view)  # the caller's reference keeps the data
            return found

        is_open = _both(has_dtype, lambda: self.open(value))
        return branch(is_open, inspect, lambda: [is_open, slot])

    def open(self, value: Expr) -> Expr:
        flags = _int(_C_CONTIGUOUS)
        return self.api("PyObject_GetBuffer", value, self.view, flags, result=flags.type).eq(0)

    def data(self, value: Expr) -> Expr:
        """The address of an object that is known to have a buffer."""
        self.open(value)
        address = _View.DATA.get(self.view)
        self.do("PyBuffer_Release", self.view)
        return address

    def new_array(self, record: Expr) -> Expr:
        rank, dtype = Result.RANK.get(record).astype(types.integer(32)), Result.DTYPE.get(record)
        self.do("Py_IncRef", dtype)  # the array takes a reference over
        arguments = [rank, Result.SIZES.get(record), dtype, _int(_C_ORDER)]
        return Expr(
            call_pointer(Plan.NEW_ARRAY.get(self.plan, pointer()), arguments, word()).result
        )

    def call(self, records: Expr, slots: Expr) -> Values:
        count, idle = Plan.RESULTS.get(self.plan), Plan.IDLE_STATES.get(self.plan)
        results = self.api("PyTuple_New", count)

        def allocate(k: Expr, carried: list[Expr]) -> Values:
            def one() -> Value:
                array = self.new_array(advance(records, k * Result.END))
                self.api("PyTuple_SetItem", results, as_word(k), array)
                _when(array.ne(0), lambda: store(self.data(array), advance(slots, k)))
                return array.ne(0)

            return [_both(carried[0], one)]

        def give_up() -> Values:
            self.do("Py_DecRef", results)
            return self.decline()

        (allocated,) = repeat(count, [results.ne(0)], allocate)
        waiting = self.api("PyList_Size", idle)  # only now: allocating may run other threads
        return branch(
            allocated & (waiting > 0), lambda: self.run(results, records, slots, waiting), give_up
        )

    def run(self, results: Expr, records: Expr, slots: Expr, waiting: Expr) -> Values:
        idle = Plan.IDLE_STATES.get(self.plan)
        owner = self.api("PyList_GetItem", idle, waiting - 1)  # states are immortal
        self.api("PyList_SetSlice", idle, waiting - 1, waiting, 0)
        state = as_pointer(self.data(owner))
        thread = self.api("PyEval_SaveThread")
        call_pointer(Plan.ENTRY.get(self.plan, pointer()), [state, self.slots])
        self.do("PyEval_RestoreThread", thread)

        def fail() -> Values:
            self.do("Py_DecRef", results)
            self.do("Py_IncRef", owner)
            raised = self.call_python(Plan.RAISE_FAILURE, owner)
            Field.STATUS.set(state, 0)  # even if a signal handler got in first
            return [raised]

        def unwrap_scalar(k: Expr, _: list[Expr]) -> Values:
            def unwrap() -> None:
                array = self.api("PyTuple_GetItem", results, as_word(k))
                scalar = self.api("PyObject_GetItem", array, Plan.NO_INDEX.get(self.plan))
                self.api("PyTuple_SetItem", results, as_word(k), scalar)

            _when(Result.IS_SCALAR.get(advance(records, k * Result.END)).ne(0), unwrap)
            return []

        def complete() -> Values:
            written = as_word(advance(slots, Plan.RESULTS.get(self.plan)))
            return [self.call_python(Plan.COMPLETE, results, self.api("PyLong_FromLong", written))]

        def succeed() -> Values:
            repeat(Plan.RESULTS.get(self.plan), [], unwrap_scalar)
            return branch(Plan.COMPLETE.get(self.plan).ne(0), complete, lambda: [results])

        returned = branch(Field.STATUS.get(state).ne(0), fail, succeed)
        self.api("PyList_Append", idle, owner)
        return returned
