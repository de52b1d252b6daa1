"""What a call of compiled code can raise."""

import numpy as np

from pullback.dialect.errors import Error
from pullback.passes.cpu.abi.state import Status


class WrongType(Error, TypeError):
    """An argument is missing, or has the wrong type or dtype."""


class WrongShape(Error, ValueError):
    """Sizes disagree, in the arguments or inside the function."""


class UnknownFunction(Error, KeyError):
    """A module has no function of that name."""


class CheckFailed(Error, ValueError):
    """A `cf.assert` failed."""


class OutOfBounds(Error, IndexError):
    """An index lies outside its tensor."""


class DivisionByZero(Error, ZeroDivisionError):
    """An integer was divided by zero."""


class Overflow(Error, OverflowError):
    """An integer does not fit its type."""


class OutOfMemory(Error, MemoryError):
    """A tensor could not be allocated."""


class LinAlgFailed(Error, np.linalg.LinAlgError):
    """A matrix has no factorization of the kind asked for."""


FAILURES: dict[int, type[Error]] = {
    Status.ASSERTION: CheckFailed,
    Status.INDEX: OutOfBounds,
    Status.SHAPE: WrongShape,
    Status.DIVISION: DivisionByZero,
    Status.OVERFLOW: Overflow,
    Status.MEMORY: OutOfMemory,
    Status.LINALG: LinAlgFailed,
}
