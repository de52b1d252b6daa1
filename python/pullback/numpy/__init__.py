"""NumPy, plus traced versions of what NumPy cannot dispatch."""

from pullback.numpy import indexing, products, reductions, ufuncs

__all__ = ["indexing", "products", "reductions", "ufuncs"]
