"""GradBench's evals, a module each. A module's `FUNCTIONS` has the names that its eval calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # of any rank, plain or traced
Json: TypeAlias = Any


@dataclass(frozen=True)
class Function:
    """A jitted function, which is timed, and its conversions from and to JSON, which are not."""

    compiled: Any
    read: Callable[[Json], Sequence[Any]]
    write: Callable[[Any], Json] = lambda result: np.asarray(result).tolist()


def floats(numbers: Json) -> Array:
    return np.array(numbers, np.float64)
