"""NumPy, plus traced versions of what NumPy cannot dispatch."""

from pullback.numpy import (  # noqa: F401
    contractions,
    creation,
    cumulative,
    indexing,
    joining,
    products,
    reductions,
    selection,
    shapes,
    statistics,
    ufuncs,
)
