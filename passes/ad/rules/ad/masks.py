"""`ad.scale` is differentiated as the product or quotient that it is."""

from pullback.dialect.masks import Kink, Mask, Scale
from pullback.passes.ad.engine.derivative import Derivative
from pullback.passes.ad.engine.families import Terms, batch_elementwise, elementwise
from pullback.passes.ad.engine.registry import batch, lowering, pole
from pullback.passes.builders.masks import expand, on_elements
from pullback.passes.ir.expr import Expr, is_nan

batch(Scale, Kink)(batch_elementwise)
lowering(Scale)(lambda op: [on_elements(expand, op.derivative, op.factor, op.mask)])
pole(Scale, operand=1, applies=lambda op: Mask.DIVIDE in Mask.of(op))(lambda _, y: y.eq(0))


@elementwise(Scale)
def scale(x: Expr, y: Expr, *, result: Expr) -> Terms:
    mask = Mask.of(result.owner.operation)
    # A zero that has absorbed a pole once goes on doing so.
    is_strict = mask & (Mask.STRICT | Mask.BEFORE_KINK)
    by_y = mask & Mask.DIVIDE | (Mask.NONE if is_strict else Mask.DEAD_FACTOR)

    def times_x(d: Derivative) -> Derivative:
        if Mask.SIGNED_DERIVATIVE in mask:
            return d.scaled(x, Mask.SIGNED_FACTOR)
        if d.mask is not None and Mask.STRICT in d.mask:
            d = d.unless(x.eq(0) & is_nan(y))  # only a dead zero can have met a NaN
        return d * x

    return [
        lambda d: d.scaled(y, by_y),
        (lambda d: times_x(d / y) / -y) if Mask.DIVIDE in mask else times_x,
    ]


lowering(Kink)(lambda op: [op.derivative])
pole(Kink, operand=1, is_odd=True)(lambda derivative, primal, holds: holds)


@elementwise(Kink)
def kink(derivative: Expr, primal: Expr, holds: Expr, *, result: Expr) -> Terms:
    return [lambda d: d, lambda d: d.where(holds), None]
