"""The parts of SciPy that can be traced."""

from pullback.numpy.scipy import linalg, special

__all__ = ["linalg", "special"]
