"""The block of words that one call of compiled code owns, and the ways such a call can fail."""

from enum import IntEnum, auto

from pullback.passes.builders.native.addresses import pointer
from pullback.passes.builders.native.calls import call_c
from pullback.passes.builders.native.memory import Word
from pullback.passes.ir.expr import Expr
from pullback.passes.ir.functions import Symbols

SIZE_CLASSES = 256
CURRENT_STATE = "pullback.state"


class Field(Word):
    """The words of the state. All start as zero."""

    STATUS = 0  # a Status: nonzero makes every function return
    MESSAGE = auto()  # the text of a failure
    ATTENTION = auto()  # nonzero asks long loops to call the host
    HOST = auto()  # void (*)(i64 *request), which is null for attention
    THREAD = auto()  # the one that called
    ARENA = auto()
    ARENA_BYTES = auto()
    LOCK = auto()  # guards the fields below
    BLOCKS = auto()  # every block of the heap, in use or not
    BYTES_HELD = auto()
    BYTES_IN_USE = auto()
    PEAK_BYTES = auto()
    FREE_BLOCKS = auto()  # a list for each size class


STATE_WORDS = Field.FREE_BLOCKS + SIZE_CLASSES


class Status(IntEnum):
    """How a call ended. `check` names the kind of its failure in lower case."""

    OK = 0
    ASSERTION = auto()
    INDEX = auto()
    SHAPE = auto()
    DIVISION = auto()
    OVERFLOW = auto()
    INT64 = auto()  # a Python integer does not fit
    SLICE = auto()
    SIZE = auto()  # NumPy allows a size that the code was not compiled for
    GUARD = auto()  # Python takes a path that was not compiled
    MEMORY = auto()
    LINALG = auto()
    HOST = auto()  # the host has an exception to raise


def current_state(symbols: Symbols) -> Expr:
    """Stands for the state until `Unwind` passes it to each function that needs it."""
    return Expr(call_c(CURRENT_STATE, pointer(), symbols=symbols))
