"""NumPy, with traced versions of the calls that NumPy cannot dispatch.

Outside a transformed function every name behaves as NumPy's does. Inside one, the arrays that its
functions make are traced, so traced values can index them and be assigned to them; and lists of
traced values count as arrays.
"""

from typing import TYPE_CHECKING

from pullback.numpy import (  # noqa: F401  (each fills its part of the dispatch table)
    complexes,
    contractions,
    creation,
    cumulative,
    diagonals,
    factorizations,
    fourier,
    from_scipy,
    indexing,
    joining,
    namespace,
    norms,
    padding,
    polynomials,
    products,
    reductions,
    scipy,
    searching,
    selection,
    sets,
    shapes,
    signals,
    sorting,
    special,
    statistics,
    ufuncs,
)
from pullback.trace import loaded  # noqa: F401

if TYPE_CHECKING:
    from numpy import *  # noqa: F403
else:
    from pullback.numpy import linalg  # noqa: F401

    __getattr__ = namespace.mirror("numpy", __name__)
    c_, r_ = namespace.Joiner("c_"), namespace.Joiner("r_")

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "scipy"]
