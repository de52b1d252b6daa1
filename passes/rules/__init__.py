"""The rules, by dialect. Importing this package registers them."""

from pullback.passes.rules import ad, arith, linalg, math, scf, scf_expansions, tensor

__all__ = ["ad", "arith", "linalg", "math", "scf", "scf_expansions", "tensor"]
