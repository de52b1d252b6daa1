"""The native function behind `fast_call`: `PyObject *(PyObject *self, PyObject **args, n)`.

`self[0]` is the address of the plan: a `Plan`, a `Parameter` for each argument, then a `Result`
for each result of static shape.
"""

from collections.abc import Iterator
from enum import IntEnum, auto

from mlir import ir

from pullback.passes.builders.native.addresses import (
    advance,
    as_pointer,
    as_word,
    load,
    pointer,
    store,
    word,
)
from pullback.passes.builders.native.calls import Argument, call_c, call_pointer
from pullback.passes.builders.native.memory import Variable, Word, on_stack
from pullback.passes.builders.native.statements import loop, when
from pullback.passes.cpu.abi.state import Field
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, constant
from pullback.passes.ir.functions import Symbols

TRAMPOLINE = "pullback_fast_call"
MAX_SLOTS = 1024
_LARGEST_SINGLE = float.fromhex("0x1.fffffep127")
_EQUAL, _C_CONTIGUOUS, _C_ORDER = 2, 0x38, 0


class CallPlan(Word):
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


class ParameterPlan(Word):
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


class ParameterKind(IntEnum):
    """An argument has a buffer, or is a Python number."""

    BUFFER = 0
    DOUBLE = auto()
    SINGLE = auto()
    INTEGER = auto()


class _PyBuffer(Word):
    """`Py_buffer`."""

    DATA = 0
    SHAPE = 6
    END = 10


_RANK_IN_VIEW = 9  # in units of `int`


def build_trampoline(module: ir.Operation) -> None:
    inputs = [word(), pointer(), word()]
    Symbols(module).define(TRAMPOLINE, inputs, lambda given: [_Call(*given).build()], private=False)


def _int(value: int) -> Expr:
    return constant(value, types.integer(32))


def _api(name: str, *arguments: Argument, result: ir.Type | None = None) -> Expr:
    """Calls Python's C API. Objects are words here, as they are only passed along."""
    return Expr(call_c(name, result or word(), *arguments))


def _retain(reference: Expr) -> Expr:
    call_c("Py_IncRef", None, reference)
    return reference


def _release(reference: Expr) -> None:
    call_c("Py_DecRef", None, reference)


class _Call:
    def __init__(self, owner: Expr, arguments: Expr, count: Expr) -> None:
        self.arguments, self.count = arguments, count
        self.plan = as_pointer(_api("PyLong_AsLongLong", _api("PyTuple_GetItem", owner, 0)))
        self.slots, self.numbers = on_stack(MAX_SLOTS, word()), on_stack(MAX_SLOTS, word())
        self.view = on_stack(_PyBuffer.END, word()).address
        self.filled = Variable(0)  # how many slots
        self.next_record = Variable(CallPlan.END.address(self.plan))
        self.accepts = Variable(count.eq(CallPlan.ARGUMENTS.get(self.plan)))

    def build(self) -> Expr:
        """Makes the call, or returns None to leave it to the general path."""
        returned, results = Variable(0), Variable(0)
        for position in self.while_accepting(self.count):
            self.argument(position)
        with when(self.accepts.value):
            results.value = self.allocate_results()
            # Only now: allocating may run other threads.
            self.require(_api("PyList_Size", CallPlan.IDLE_STATES.get(self.plan)) > 0)
        with when(self.accepts.value) as otherwise:
            returned.value = self.run(results.value)
        with otherwise():
            _release(results.value)
            call_c("PyErr_Clear", None)
            returned.value = _retain(CallPlan.NONE.get(self.plan))
        return returned.value

    def require(self, condition: Expr) -> Expr:
        self.accepts.value &= condition
        return condition

    def while_accepting(self, count: Expr) -> Iterator[Expr]:
        for k in loop(0, count):
            with when(self.accepts.value):
                yield k

    def fill(self, value: Expr) -> None:
        self.slots.put(self.filled.value, value)
        self.filled.value += 1

    def argument(self, position: Expr) -> None:
        value, record = load(advance(self.arguments, position)), self.next_record.value
        _release(type := _api("PyObject_Type", value))
        with when(self.require(type.eq(ParameterPlan.TYPE.get(record)))):
            with when(ParameterPlan.KIND.get(record).eq(ParameterKind.BUFFER)) as otherwise:
                self.buffer(value, record)
            with otherwise():
                self.number(
                    value, ParameterPlan.KIND.get(record), self.numbers.at(position).address
                )
        self.next_record.value = advance(
            ParameterPlan.SIZES.address(record), ParameterPlan.RANK.get(record)
        )

    def number(self, value: Expr, kind: Expr, cell: Expr) -> None:
        self.fill(cell)
        with when(kind.eq(ParameterKind.INTEGER)) as otherwise:
            store(_api("PyLong_AsLongLong", value), cell)
            self.require(_api("PyErr_Occurred").eq(0))
        with otherwise():
            store(double := _api("PyFloat_AsDouble", value, result=types.f64()), cell)
            with when(kind.eq(ParameterKind.SINGLE)):
                store(double.astype(types.f32()), cell)
                self.require(abs(double) <= _LARGEST_SINGLE)

    def buffer(self, value: Expr, record: Expr) -> None:
        int32, rank = types.integer(32), ParameterPlan.RANK.get(record)
        dtype = _api("PyObject_GetAttr", value, CallPlan.DTYPE_NAME.get(self.plan))
        compared = [dtype, ParameterPlan.DTYPE.get(record), _int(_EQUAL)]
        has_dtype = _api("PyObject_RichCompareBool", *compared, result=int32).eq(1)
        _release(dtype)
        with when(self.require(has_dtype)), when(self.require(self.open(value))):
            self.fill(data := _PyBuffer.DATA.get(self.view))
            self.require((data & (ParameterPlan.ALIGNMENT.get(record) - 1)).eq(0))
            self.require(as_word(load(advance(self.view, _RANK_IN_VIEW, int32), int32)).eq(rank))
            for axis in self.while_accepting(rank):
                wanted = load(advance(ParameterPlan.SIZES.address(record), axis))
                actual = load(advance(_PyBuffer.SHAPE.get(self.view, pointer()), axis))
                with when(wanted < 0) as otherwise:
                    self.fill(actual)
                with otherwise():
                    self.require(wanted.eq(actual))
            call_c("PyBuffer_Release", None, self.view)  # the caller's reference keeps the data

    def open(self, value: Expr) -> Expr:
        flags = _int(_C_CONTIGUOUS)
        return _api("PyObject_GetBuffer", value, self.view, flags, result=flags.type).eq(0)

    def data(self, value: Expr) -> Expr:
        """The address of an object that is known to have a buffer."""
        self.open(value)
        address = _PyBuffer.DATA.get(self.view)
        call_c("PyBuffer_Release", None, self.view)
        return address

    def result_record(self, position: Expr) -> Expr:
        return advance(self.next_record.value, position * Result.END)

    def allocate_results(self) -> Expr:
        """A tuple of new arrays, for the results of static shape."""
        count = CallPlan.RESULTS.get(self.plan)
        results = _api("PyTuple_New", count)
        self.require(results.ne(0))
        for position in self.while_accepting(count):
            record = self.result_record(position)
            rank = Result.RANK.get(record).astype(types.integer(32))
            dtype = _retain(Result.DTYPE.get(record))  # the array takes a reference over
            arguments = [rank, Result.SIZES.get(record), dtype, _int(_C_ORDER)]
            array = call_pointer(CallPlan.NEW_ARRAY.get(self.plan, pointer()), word(), *arguments)
            _api("PyTuple_SetItem", results, position, array)
            with when(self.require(array.ne(0))):
                self.fill(self.data(array))
        return results

    def run(self, results: Expr) -> Expr:
        idle, returned = CallPlan.IDLE_STATES.get(self.plan), Variable(results)
        waiting = _api("PyList_Size", idle)
        owner = _api("PyList_GetItem", idle, waiting - 1)  # states are immortal
        _api("PyList_SetSlice", idle, waiting - 1, waiting, 0)
        state = as_pointer(self.data(owner))
        thread = _api("PyEval_SaveThread")
        call_pointer(CallPlan.ENTRY.get(self.plan, pointer()), None, state, self.slots)
        call_c("PyEval_RestoreThread", None, thread)
        with when(Field.STATUS.get(state).ne(0)) as otherwise:
            _release(results)
            returned.value = self.call_python(CallPlan.RAISE_FAILURE, _retain(owner))
            Field.STATUS.set(state, 0)  # even if a signal handler got in first
        with otherwise():
            self.unwrap_scalars(results)
            with when(CallPlan.COMPLETE.get(self.plan).ne(0)):
                written = _api("PyLong_FromLong", self.slots.at(self.filled.value).to_word())
                returned.value = self.call_python(
                    CallPlan.COMPLETE, _retain(owner), results, written
                )
        _api("PyList_Append", idle, owner)
        return returned.value

    def unwrap_scalars(self, results: Expr) -> None:
        for position in loop(0, CallPlan.RESULTS.get(self.plan)):
            with when(Result.IS_SCALAR.get(self.result_record(position)).ne(0)):
                array = _api("PyTuple_GetItem", results, position)
                scalar = _api("PyObject_GetItem", array, CallPlan.NO_INDEX.get(self.plan))
                _api("PyTuple_SetItem", results, position, scalar)

    def call_python(self, function: CallPlan, *stolen: Expr) -> Expr:
        """Calls with arguments whose references it takes over."""
        arguments = _api("PyTuple_New", len(stolen))
        for position, argument in enumerate(stolen):
            _api("PyTuple_SetItem", arguments, position, argument)
        result = _api("PyObject_Call", function.get(self.plan), arguments, 0)
        _release(arguments)
        return result
