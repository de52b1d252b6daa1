"""Rules and lowerings for the ops that LAPACK computes."""

from pullback.passes.ad.rules.ad.linear_algebra import determinants, factorizations, lapack, solve

__all__ = ["determinants", "factorizations", "lapack", "solve"]
