"""Arithmetic on counts, which are never negative. It builds IR only where one is dynamic."""

from pullback.passes.support.expr import Size, apply


def smaller(a: Size, b: Size) -> Size:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else apply("arith.minui", a, b)


def larger(a: Size, b: Size) -> Size:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else apply("arith.maxui", a, b)


def quotient(a: Size, b: Size) -> Size:
    return a // b if isinstance(a, int) and isinstance(b, int) else apply("arith.divui", a, b)


def remainder(a: Size, b: Size) -> Size:
    return a % b if isinstance(a, int) and isinstance(b, int) else apply("arith.remui", a, b)
