"""An automatic-differentiation compiler for MLIR and NumPy."""

from pullback.dialect.errors import Error

__all__ = ["Error"]
