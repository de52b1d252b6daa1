"""Loops and branches as Python statements, so that native code reads as it runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.builders.native.addresses import Int, as_word, word
from pullback.passes.ir.control import fill_region
from pullback.passes.ir.expr import Expr, apply, constant, create, emit, exprs


@contextmanager
def _inside(region: ir.Region, *arguments: ir.Type) -> Iterator[list[Expr]]:
    block = region.blocks.append(*arguments, arg_locs=[ir.Location.current] * len(arguments))
    with ir.InsertionPoint(block):
        yield exprs(block.arguments)
        create("scf.yield")


def loop(start: Int, stop: Int, step: Int = 1) -> Iterator[Expr]:
    """`for i in loop(...)` builds its body once, inside an `scf.for`."""
    op = create("scf.for", [], [as_word(bound) for bound in (start, stop, step)], regions=1)
    # Left to itself, LLVM unrolls and vectorizes every loop, which spills, and is slow to compile.
    op.attributes["loop_annotation"] = ir.Attribute.parse(
        "#llvm.loop_annotation<disableNonforced = true>"
    )
    with _inside(op.regions[0], word()) as (induction,):
        yield induction


def blocks_of(start: Int, stop: Expr, size: Int) -> Iterator[tuple[Expr, Expr]]:
    """Loops over the start and the length of each piece of a range."""
    for first in loop(start, stop, size):
        yield first, apply("arith.minsi", stop - first, size)


@contextmanager
def as_long_as(condition: Callable[[], Expr]) -> Iterator[None]:
    op = create("scf.while", regions=2)
    fill_region(op.regions[0], [], lambda _: [condition()], "scf.condition")
    with _inside(op.regions[1]):
        yield


@contextmanager
def when(condition: Expr) -> Iterator[Callable[[], Any]]:
    """`with when(c) as otherwise: ...`, and then perhaps `with otherwise(): ...`."""
    op = create("scf.if", [], [condition], regions=2)
    with _inside(op.regions[0]):
        yield lambda: _inside(op.regions[1])


def ceil_div(a: Int, b: Int) -> Expr:
    """For `a >= 0` and `b > 0`."""
    return apply("arith.divui", as_word(a) + (b - 1), b)


def round_up(a: Int, multiple: Int) -> Expr:
    return ceil_div(a, multiple) * multiple


def unlikely(condition: Value) -> Expr:
    """`condition`, with the hint to lay out the code for its being false."""
    return emit("llvm.intr.expect", condition.type, [condition, constant(0, condition.type)])
