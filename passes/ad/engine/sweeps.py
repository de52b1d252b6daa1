"""The loops and branches that a sweep has reversed, before their adjoints are connected to them."""

from dataclasses import dataclass

from mlir import ir

from pullback.passes.ir.expr import Expr, Size


@dataclass
class ReversedLoop:
    """A loop and its adjoint, whose body computes `iteration` first.

    The `count` of a while loop is a placeholder, behind the loop.
    """

    primal: ir.Operation
    adjoint: ir.Operation
    count: Size
    iteration: Expr


@dataclass
class ReversedBranch:
    primal: ir.Operation
    adjoint: ir.Operation


Reversed = ReversedLoop | ReversedBranch
