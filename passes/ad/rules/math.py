"""Rules for the `math` dialect."""

from math import inf, log, pi, sqrt

from mlir import ir

from pullback.passes.ad.engine.derivative import Derivative
from pullback.passes.ad.engine.families import Terms, batch_elementwise, elementwise
from pullback.passes.ad.engine.registry import batch, no_derivative, pole
from pullback.passes.analysis.signs import Sign
from pullback.passes.ir import expr as fn
from pullback.passes.ir.expr import Expr, select
from pullback.passes.ir.walk import constant_value

batch("math.*")(batch_elementwise)
no_derivative("math.ceil", "math.floor", "math.round", "math.roundeven", "math.trunc")

_STEEP_AT_ZERO = ("math.sqrt", "math.rsqrt", "math.log", "math.log2", "math.log10")
pole(*_STEEP_AT_ZERO, beyond=Sign.POSITIVE)(lambda x: x.eq(0))
pole("math.cbrt", is_odd=True)(lambda x: x.eq(0))
pole("math.log1p", beyond=Sign.NOT_NEGATIVE)(lambda x: x.eq(-1))
pole("math.asin", "math.acos", "math.acosh", "math.atanh")(lambda x: abs(x).eq(1))


def _is_no_polynomial(power: ir.Operation) -> bool:
    exponent = constant_value(power.operands[1])
    return exponent is None or exponent < 0 or exponent % 1 != 0


@pole("math.powf", "math.fpowi", applies=_is_no_polynomial, beyond=Sign.POSITIVE)
def power_at_zero(x: Expr, y: Expr) -> Expr:
    return x.eq(0) & (y < 1) & y.ne(0)


def _times_sign(d: Derivative, x: Expr) -> Derivative:
    return (-d).where(x < 0, d).unless(x.eq(0))


@elementwise("math.absf")
def absolute(x: Expr, *, result: Expr) -> Terms:
    return [lambda d: _times_sign(d, x)]


@elementwise("math.copysign")
def copysign(x: Expr, sign: Expr, *, result: Expr) -> Terms:
    return [lambda d: _times_sign(_times_sign(d, x), result), None]


@elementwise("math.fma")
def fma(x: Expr, y: Expr, z: Expr, *, result: Expr) -> Terms:
    return [lambda d: d * y, lambda d: d * x, lambda d: d]


@elementwise("math.sqrt")
def square_root(x: Expr, *, result: Expr) -> Terms:
    return [lambda d: d / (2 * result)]


@elementwise("math.rsqrt")
def rsqrt(x: Expr, *, result: Expr) -> Terms:
    return [lambda d: d * (-0.5 * result * result * result)]


@elementwise("math.cbrt")
def cbrt(x: Expr, *, result: Expr) -> Terms:
    return [lambda d: d / (3 * result * result)]


@elementwise("math.powf")
def power(x: Expr, y: Expr, *, result: Expr) -> Terms:
    # Two products, so that a zero exponent masks the infinity of 0 ** -1.
    return [
        lambda d: d * y * fn.power(x, y - 1),
        lambda d: d * result * fn.log(select(x.eq(0), 1, x)),
    ]


@elementwise("math.fpowi")
def integer_power(x: Expr, n: Expr, *, result: Expr) -> Terms:
    return [lambda d: d * n.astype(x.element) * fn.apply("math.fpowi", x, n - 1), None]


@elementwise("math.exp")
def exp(x: Expr, *, result: Expr) -> Terms:
    return [lambda d: d * result]


@elementwise("math.exp2")
def exp2(x: Expr, *, result: Expr) -> Terms:
    return [lambda d: d * (log(2) * result)]


@elementwise("math.expm1")
def expm1(x: Expr, *, result: Expr) -> Terms:
    return [lambda d: d * fn.exp(x)]  # result + 1 cancels to zero in the left tail


@elementwise("math.log")
def logarithm(x: Expr, *, result: Expr) -> Terms:
    return [lambda d: d / x]


@elementwise("math.log2")
def log2(x: Expr, *, result: Expr) -> Terms:
    return [lambda d: d * (1 / log(2)) / x]


@elementwise("math.log10")
def log10(x: Expr, *, result: Expr) -> Terms:
    return [lambda d: d * (1 / log(10)) / x]


@elementwise("math.log1p")
def log1p(x: Expr, *, result: Expr) -> Terms:
    return [lambda d: d / (1 + x)]


@elementwise("math.sin")
def sin(x: Expr, *, result: Expr) -> Terms:
    return [lambda d: d * fn.cos(x)]


@elementwise("math.cos")
def cos(x: Expr, *, result: Expr) -> Terms:
    return [lambda d: d * -fn.sin(x)]


@elementwise("math.tan")
def tan(x: Expr, *, result: Expr) -> Terms:
    return [lambda d: d * (1 + result * result)]


@elementwise("math.asin")
def asin(x: Expr, *, result: Expr) -> Terms:
    return [lambda d: d / fn.sqrt((1 - x) * (1 + x))]


@elementwise("math.acos")
def acos(x: Expr, *, result: Expr) -> Terms:
    return [lambda d: d / -fn.sqrt((1 - x) * (1 + x))]


@elementwise("math.atan")
def atan(x: Expr, *, result: Expr) -> Terms:
    return [lambda d: d / (1 + x * x)]


@elementwise("math.atan2")
def atan2(y: Expr, x: Expr, *, result: Expr) -> Terms:
    scale = fn.maximum(abs(x), abs(y))  # keeps the squares in range
    flat = scale.eq(0) | scale.eq(inf)
    u, v = x / scale, y / scale
    norm = (u * u + v * v) * scale
    return [lambda d: (d * (u / norm)).unless(flat), lambda d: (d * (-v / norm)).unless(flat)]


@elementwise("math.sinh")
def sinh(x: Expr, *, result: Expr) -> Terms:
    return [lambda d: d * fn.cosh(x)]


@elementwise("math.cosh")
def cosh(x: Expr, *, result: Expr) -> Terms:
    return [lambda d: d * fn.sinh(x)]


@elementwise("math.tanh")
def tanh(x: Expr, *, result: Expr) -> Terms:
    # In the tails 1 - |y| cancels, and equals (1 + |y|) exp(-2 |x|).
    tail = (1 + abs(result)) * (1 + abs(result)) * fn.exp(-2 * abs(x))
    return [lambda d: d * select(abs(x) > 1, tail, 1 - result * result)]


@elementwise("math.asinh")
def asinh(x: Expr, *, result: Expr) -> Terms:
    return [lambda d: d / select(abs(x) > 1e9, abs(x), fn.sqrt(1 + x * x))]  # x * x may overflow


@elementwise("math.acosh")
def acosh(x: Expr, *, result: Expr) -> Terms:
    return [lambda d: d / (fn.sqrt(x - 1) * fn.sqrt(x + 1))]


@elementwise("math.atanh")
def atanh(x: Expr, *, result: Expr) -> Terms:
    return [lambda d: d / ((1 - x) * (1 + x))]


@elementwise("math.erf")
def erf(x: Expr, *, result: Expr) -> Terms:
    return [lambda d: d * (2 / sqrt(pi) * fn.exp(-(x * x)))]


@elementwise("math.erfc")
def erfc(x: Expr, *, result: Expr) -> Terms:
    return [lambda d: d * (-2 / sqrt(pi) * fn.exp(-(x * x)))]
