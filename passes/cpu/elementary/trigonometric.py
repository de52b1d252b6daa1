"""sin and cos. They differ only in their last steps, so a derivative gets the other cheaply."""

from pullback.passes.cpu.elementary.coefficients import COS, SIN
from pullback.passes.cpu.elementary.floats import PI, Format, bits_of, polynomial, shift_right
from pullback.passes.ir.expr import Expr, fma, select

# Past these, three floats hold too little of pi.
LIMITS = {32: 2.0**16, 64: 2.0**30}


def sin(x: Expr) -> Expr:
    return select(x.eq(0), x, _turned_sin(x, 0))


def cos(x: Expr) -> Expr:
    return _turned_sin(x, 1)


def is_beyond_limit(x: Expr) -> Expr:
    return abs(x) > LIMITS[Format.of(x).width]


def _turned_sin(x: Expr, quarter_turns: int) -> Expr:
    format = Format.of(x)
    shifted = fma(x, float(2 / PI), format.shifter)
    k, r = shifted - format.shifter, x
    for part in format.split(-PI / 2, 3):
        r = fma(k, part, r)
    square = r * r
    sine = fma(r * square, polynomial(square, SIN), r)
    cosine = fma(square, polynomial(square, COS), 1)
    quadrant = bits_of(shifted) + quarter_turns
    sign = shift_right(quadrant, 1) << format.width - 1
    return (bits_of(select((quadrant & 1).eq(0), sine, cosine)) ^ sign).bitcast(x.element)
