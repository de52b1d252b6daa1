"""Rules for the `linalg` dialect: one set for every structured op, named or generic."""

from pullback.passes.ad.rules.linalg import batch, expansions, forward, reverse

__all__ = ["batch", "expansions", "forward", "reverse"]
