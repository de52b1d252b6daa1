"""NumPy, with traced versions of the calls that NumPy cannot dispatch.

Outside a transformed function every name behaves as NumPy's does. Inside one, the arrays that its
functions make are traced, so traced values can index them and be assigned to them; and lists of
traced values count as arrays.
"""

from typing import TYPE_CHECKING, Any

import numpy as _numpy

from pullback.numpy import (  # noqa: F401  (each fills its part of the dispatch table)
    contractions,
    creation,
    cumulative,
    diagonals,
    factorizations,
    from_scipy,
    indexing,
    joining,
    namespace,
    norms,
    padding,
    polynomials,
    products,
    reductions,
    searching,
    selection,
    shapes,
    signals,
    sorting,
    special,
    statistics,
    ufuncs,
)

if TYPE_CHECKING:
    from numpy import *  # noqa: F403
else:
    __all__ = [*_numpy.__all__]

    def __dir__() -> list[str]:
        return __all__

    def __getattr__(name: str) -> Any:
        globals()[name] = found = namespace.counterpart(name)
        return found
