"""Rules for the `arith` dialect."""

from mlir import ir

from pullback.passes.ad.engine.derivative import Derivative
from pullback.passes.ad.engine.families import Terms, batch_elementwise, elementwise
from pullback.passes.ad.engine.forward import Forward
from pullback.passes.ad.engine.registry import batch, forward, pole, reverse
from pullback.passes.ad.engine.reverse import Reverse
from pullback.passes.analysis.signs import Sign
from pullback.passes.ir.expr import Expr, apply, is_nan

batch("arith.*")(batch_elementwise)


@elementwise("arith.addf")
def add(x: Expr, y: Expr, *, result: Expr) -> Terms:
    return [lambda d: d, lambda d: d]


@elementwise("arith.subf")
def subtract(x: Expr, y: Expr, *, result: Expr) -> Terms:
    return [lambda d: d, lambda d: -d]


@elementwise("arith.negf")
def negate(x: Expr, *, result: Expr) -> Terms:
    return [lambda d: -d]


@elementwise("arith.mulf")
def multiply(x: Expr, y: Expr, *, result: Expr) -> Terms:
    return [lambda d: d * y, lambda d: d * x]


@elementwise("arith.divf")
def divide(x: Expr, y: Expr, *, result: Expr) -> Terms:
    return [lambda d: d / y, lambda d: d / y * -result]  # y * y would overflow sooner


pole("arith.divf", operand=1, beyond=Sign.POSITIVE)(lambda x, y: y.eq(0))


@elementwise("arith.remf")
def remainder(x: Expr, y: Expr, *, result: Expr) -> Terms:
    # x / y can round up to the next integer; this quotient is exact.
    return [lambda d: d, lambda d: d * apply("math.roundeven", (result - x) / y)]


@elementwise("arith.select")
def choose(condition: Expr, x: Expr, y: Expr, *, result: Expr) -> Terms:
    return [None, lambda d: d.where(condition), lambda d: d.unless(condition)]


def _share(d: Derivative, tied: Expr, loses: Expr) -> Derivative:
    return (d * 0.5).where(tied, d).unless(loses)


@elementwise("arith.maximumf")
def maximum(x: Expr, y: Expr, *, result: Expr) -> Terms:
    return [lambda d: _share(d, x.eq(y), x < y), lambda d: _share(d, x.eq(y), y < x)]


@elementwise("arith.minimumf")
def minimum(x: Expr, y: Expr, *, result: Expr) -> Terms:
    return [lambda d: _share(d, x.eq(y), x > y), lambda d: _share(d, x.eq(y), y > x)]


@elementwise("arith.maxnumf")
def maximum_number(x: Expr, y: Expr, *, result: Expr) -> Terms:
    return [
        lambda d: _share(d, x.eq(y), (x < y) | is_nan(x)),
        lambda d: _share(d, x.eq(y), (y < x) | is_nan(y)),
    ]


@elementwise("arith.minnumf")
def minimum_number(x: Expr, y: Expr, *, result: Expr) -> Terms:
    return [
        lambda d: _share(d, x.eq(y), (x > y) | is_nan(x)),
        lambda d: _share(d, x.eq(y), (y > x) | is_nan(y)),
    ]


# The engines convert a derivative to the type that its primal calls for.
@reverse("arith.extf", "arith.truncf")
def convert_cotangent(ctx: Reverse, op: ir.Operation, cotangent: Expr) -> None:
    ctx.accumulate(op.operands[0], cotangent)


@forward("arith.extf", "arith.truncf")
def convert_tangent(ctx: Forward, op: ir.Operation) -> list[Expr | None]:
    return [ctx.tangent(op.operands[0])]
