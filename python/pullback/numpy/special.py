"""The ufuncs of `scipy.special`, and NumPy's own special functions.

Each is scalar code in double precision, which the passes differentiate like any other. So every
approximation here is analytic, and accurate in its derivatives too. A branch that is not taken
gets a harmless argument.
"""

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from pullback.dialect.errors import NotTraceable
from pullback.numpy.arguments import Traced, inexact, traced
from pullback.numpy.scalars import constant_to_derivatives, is_finite, op, polynomial
from pullback.numpy.ufuncs import converted
from pullback.passes.ir.expr import (
    Expr,
    copysign,
    cos,
    exp,
    floor,
    is_nan,
    like,
    log,
    minimum,
    select,
    sin,
    sqrt,
)
from pullback.trace.dtypes import FLOAT64, DType
from pullback.trace.primitives import Scalars, elementwise
from pullback.trace.table import implements

Code = TypeVar("Code", bound=Scalars)

atanh, erf, erfc = op("math.atanh"), op("math.erf"), op("math.erfc")
expm1, log1p = op("math.expm1"), op("math.log1p")

_STIRLING_FROM = 10  # where the asymptotic series of the gamma function reach full precision
_BESSEL_ASYMPTOTIC_FROM = 20
_FRACTION_FROM, _FRACTION_TERMS = 4, 26  # for the continued fraction of erfcx
_DIGAMMA_ROOT = 1.4616321449683622, 9.549995429965697e-17  # to twice the precision
# The Bernoulli numbers B(2), B(4), and so on.
_BERNOULLI = [1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510]


def _in_double(code: Scalars, dtype: DType, *arrays: Traced) -> Traced:
    if dtype.kind == "c":
        raise NotTraceable(
            "this special function can only be traced for real numbers; pass the real part"
        )
    return traced(elementwise(code, *(traced(array, FLOAT64) for array in arrays)), dtype)


def special(name: str) -> Callable[[Code], Code]:
    """Implements a ufunc of SciPy's by name, since importing it here would be slow."""

    def register(code: Code) -> Code:
        @implements(f"scipy.special.{name}")
        def call(*operands: Any, dtype: Any = None) -> Traced:
            ufunc = getattr(importlib.import_module("scipy.special"), name)
            arrays, result = converted(ufunc, operands, dtype)
            return _in_double(code, result, *arrays)

        return code

    return register


def piecewise(x: Expr, condition: Expr, *branches: tuple[Callable[[Expr], Expr], float]) -> Expr:
    """The first function where `condition` holds, else the second. Each has a harmless argument."""
    (first, safe_first), (second, safe_second) = branches
    return select(
        condition,
        first(select(condition, x, safe_first)),
        second(select(condition, safe_second, x)),
    )


@special("expit")
def expit(x: Expr) -> Expr:
    decay = exp(select(x < 0, x, -x))
    return select(x < 0, decay, 1) / (1 + decay)


@special("log_expit")
def log_expit(x: Expr) -> Expr:
    return select(x < 0, x, 0) - log1p(exp(select(x < 0, x, -x)))


@special("logit")
def logit(p: Expr) -> Expr:
    middle, ends = (lambda p: atanh(2 * p - 1) * 2, 0.5), (lambda p: log(p) - log1p(-p), 0.5)
    return piecewise(p, abs(p - 0.5) < 0.25, middle, ends)


def _weighted(weight: Expr, y: Expr, logarithm: Expr) -> Expr:
    """A zero weight only hides a logarithm that is not finite, so it keeps its derivative."""
    return select(weight.eq(0) & ~is_finite(logarithm) & ~is_nan(y), 0, weight * logarithm)


special("xlogy")(lambda x, y: _weighted(x, y, log(y)))
special("xlog1py")(lambda x, y: _weighted(x, y, log1p(y)))
special("entr")(lambda x: select(x < 0, -math.inf, -_weighted(x, x, log(x))))
special("log1p")(log1p)
special("expm1")(expm1)
special("exp2")(op("math.exp2"))
special("cbrt")(op("math.cbrt"))


@special("exprel")
def exprel(x: Expr) -> Expr:
    terms = [1 / math.factorial(k + 1) for k in range(18)]
    quotient = lambda x: select(x.eq(math.inf), x, expm1(x) / x), 1
    return piecewise(x, abs(x) < 1, (lambda x: polynomial(x, terms), 0), quotient)


@special("boxcox")
def boxcox(x: Expr, power: Expr) -> Expr:
    scaled = select(power.eq(0) & ~is_finite(log(x)), 0, power * log(x))
    near = abs(scaled) < 1
    series = log(x) * exprel(select(near, scaled, 0))
    return select(near, series, expm1(scaled) / select(near, 1, power))


@special("huber")
def huber(delta: Expr, r: Expr) -> Expr:
    loss = select(abs(r) <= delta, r * r / 2, delta * (abs(r) - delta / 2))
    return select(delta < 0, math.inf, loss)


def _log_ratio(x: Expr, y: Expr) -> Expr:
    """`log(x / y)`, also where the quotient is nearly 1 or out of range."""
    near, in_range = abs(x - y) < y / 2, (x / y > 1e-100) & (x / y < 1e100)
    apart = select(in_range, log(select(in_range, x, y) / y), log(x) - log(y))
    return select(near, log1p(select(near, x - y, 0) / y), apart)


def _outside(x: Expr, y: Expr) -> Expr:
    return ((x < 0) | (y < 0) | ((x > 0) & y.eq(0))) & ~is_nan(x) & ~is_nan(y)


@special("rel_entr")
def rel_entr(x: Expr, y: Expr) -> Expr:
    return select(_outside(x, y), math.inf, _weighted(x, y, _log_ratio(x, y)))


@special("kl_div")
def kl_div(x: Expr, y: Expr) -> Expr:
    near = abs(x - y) < y / 8  # where the terms cancel
    t = select(near, x - y, 0) / y
    series = (x - y) * t * polynomial(-t, [1 / (k * (k - 1)) for k in range(2, 20)])
    return select(_outside(x, y), math.inf, select(near, series, rel_entr(x, y) - x + y))


special("erf")(erf)
special("erfc")(erfc)
special("ndtr")(lambda x: erfc(x * -math.sqrt(0.5)) / 2)


@special("erfcx")
def erfcx(x: Expr) -> Expr:
    def continued_fraction(x: Expr) -> Expr:
        levels = range(_FRACTION_TERMS, 0, -1)
        return like(x, math.pi**-0.5) / functools.reduce(lambda t, k: x + k / 2 / t, levels, x)

    direct = lambda x: exp(x * x) * erfc(x), 0
    return piecewise(x, x > _FRACTION_FROM, (continued_fraction, _FRACTION_FROM), direct)


@special("log_ndtr")
def log_ndtr(x: Expr) -> Expr:
    tail = lambda t: log(erfcx(-t) / 2) - t * t, -1
    return piecewise(x * math.sqrt(0.5), x < -1, tail, (lambda t: log1p(erfc(t) / -2), 0))


def _inverse_erf(y: Expr, tail: Expr) -> Expr:
    """The `x >= 0` with `erf(x) = y` and `erfc(x) = tail`, from whichever of the two is smaller.

    Halley's method triples the digits at each step, and with them the orders of derivative.
    """
    near = y < 0.5
    # Winitzki's approximation, good to three digits.
    gap = select(near, -log1p(-y * y), -log(tail * (2 - tail)))
    middle = 2 / (math.pi * 0.147) - gap / 2
    x = sqrt(abs(sqrt(middle * middle + gap / 0.147) - middle))
    x = constant_to_derivatives(select(y < 1e-4, y * (math.sqrt(math.pi) / 2), x))
    for _ in range(3):
        slope = 2 / math.sqrt(math.pi) * exp(-x * x)
        # In the tail the logarithm is nearly a parabola, while the function itself is far from one.
        rest = erfc(x)
        rate = select(near, slope, slope / rest)
        step = select(near, erf(x) - y, log(tail / rest)) / rate
        x -= step / (1 + step * (x - select(near, 0, rate / 2)))
    return select(tail.eq(0), math.inf, x)


def _odd_inverse(y: Expr, below: Expr, above: Expr) -> Expr:
    """`erfinv(y)`, given `1 + y` and `1 - y` as well."""
    sign = select(y < 0, -1, like(y, 1))
    return sign * _inverse_erf(sign * y, select(y < 0, below, above))


special("erfinv")(lambda y: _odd_inverse(y, 1 + y, 1 - y))
special("erfcinv")(lambda p: _odd_inverse(1 - p, 2 - p, p))
special("ndtri")(lambda p: math.sqrt(2) * _odd_inverse(2 * p - 1, 2 * p, 2 - 2 * p))


_STIRLING_TERMS = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]


def _stirling(x: Expr) -> Expr:
    rest = math.log(2 * math.pi) / 2 - 0.5 + polynomial(like(x, 1) / x / x, _STIRLING_TERMS) / x
    return (x - 0.5) * (log(x) - 1) + rest


def _log_gamma_near_two(x: Expr) -> Expr:
    """Steps to within a half of 2, where a Taylor series keeps both roots exact."""
    zeta = importlib.import_module("scipy.special").zeta
    terms = [1 - np.euler_gamma, *(float((-1) ** k * zeta(k, 2) / k) for k in range(2, 32))]
    whole = op("math.roundeven")(x)
    t = x - whole
    falling = functools.reduce(
        Expr.__mul__, (select(whole > k, t + k, 1) for k in range(2, _STIRLING_FROM))
    )
    rising = select(whole < 2, log1p(t), 0) + log(select(whole < 1, x, 1))
    return t * polynomial(t, terms) + log(falling) - rising


def _fraction_of_pi(x: Expr) -> Expr:
    return (x - op("math.roundeven")(x)) * math.pi


def _is_pole(x: Expr) -> Expr:
    return (x <= 0) & x.eq(floor(x))


@special("gammaln")
def gammaln(x: Expr) -> Expr:
    y = select(x < 0, 1 - x, x)
    direct = piecewise(y, y < _STIRLING_FROM, (_log_gamma_near_two, 2), (_stirling, _STIRLING_FROM))
    reflected = math.log(math.pi) - log(abs(sin(_fraction_of_pi(select(x < 0, x, 0.5))))) - direct
    return select(is_finite(x), select(x < 0, reflected, direct), x)


@special("gammasgn")
def gammasgn(x: Expr) -> Expr:
    sign = select((x < 0) & (floor(x) % 2).ne(0), -1, like(x, 1))
    return select(x.eq(0), copysign(1, x), select(_is_pole(x) | is_nan(x), math.nan, sign))


special("gamma")(lambda x: gammasgn(x) * exp(gammaln(x)))
special("loggamma")(lambda x: select(x < 0, math.nan, gammaln(x)))


def _log_rising(x: Expr, step: Expr) -> Expr:
    """`gammaln(x + step) - gammaln(x)` for positive arguments, with no difference that cancels."""
    is_small = minimum(x, x + step) < _STIRLING_FROM
    growth = like(x, 0)  # of the product that carries small arguments into Stirling's range
    for k in range(1, _STIRLING_FROM):
        growth += (1 + growth) * (select(is_small, step, 0) / (x + k))
    carried = log1p(growth) + select(is_small, log1p(step / x), 0)
    x = select(is_small, x + _STIRLING_FROM, x)
    # Horner's rule for the series in 1 / x, and for its divided difference.
    u, v = like(x, 1) / x, like(x, 1) / (x + step)
    series, slope = like(x, 0), like(x, 0)
    for term in reversed(_STIRLING_TERMS):
        series, slope = series * u * u + term, slope * v * v + series * (u + v)
    correction = step * u * v * (series + slope * v)
    return (x - 0.5) * log1p(step / x) + step * (log(x + step) - 1) - correction - carried


def _by_magnitude(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    swapped = (abs(a) > abs(b)) | (abs(a).eq(abs(b)) & (a < b))
    return select(swapped, b, a), select(swapped, a, b)


@special("betaln")
def betaln(a: Expr, b: Expr) -> Expr:
    small, large = _by_magnitude(a, b)
    reflects = large < 0
    rising = _log_rising(select(reflects, 1 - large, large), select(reflects, -small, small))
    # The quotient of the reflections' sines. Two poles cancel, as in SciPy.
    turn = _fraction_of_pi(select(reflects, small, 0))
    angle = _fraction_of_pi(select(reflects, large, 0.5))
    cotangent = cos(angle) / select(angle.eq(0) & turn.eq(0), 1, sin(angle))
    reflected = rising + log(abs(cos(turn) + sin(turn) * cotangent))
    rest = select(large.eq(math.inf), -small * large, select(reflects, reflected, -rising))
    rest = select(~reflects & _is_pole(a + b), -math.inf, rest)
    return select(_is_pole(small), math.inf, gammaln(small) + rest)


@special("beta")
def beta(a: Expr, b: Expr) -> Expr:
    small, large = _by_magnitude(a, b)
    between_poles = select(_is_pole(a + b), 1 - 2 * (small % 2), 1)
    others = gammasgn(large) * select(_is_pole(a + b), 1, gammasgn(a + b))
    sign = gammasgn(small) * select(_is_pole(large), between_poles, others)
    return select(_is_pole(small), 1, sign) * exp(betaln(a, b))


def _digamma_near_root(x: Expr) -> Expr:
    zeta = importlib.import_module("scipy.special").zeta
    root, rest = _DIGAMMA_ROOT
    t = x - root - rest
    return t * polynomial(-t, [float(zeta(k, root)) for k in range(2, 12)])


@special("psi")
def digamma(x: Expr) -> Expr:
    y = select(x < 0, 1 - x, x)
    far = y + _STIRLING_FROM
    terms = [0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))]
    direct = log(far) - 0.5 / far - polynomial(like(far, 1) / far / far, terms)
    for k in reversed(range(_STIRLING_FROM)):
        direct -= 1 / (y + k if k else y)
    near = abs(y - _DIGAMMA_ROOT[0]) < 1 / 32
    direct = select(near, _digamma_near_root(select(near, y, 1)), direct)
    angle = _fraction_of_pi(select(x < 0, x, 0.5))
    reflected = select(_is_pole(x), math.nan, direct - math.pi * cos(angle) / sin(angle))
    return select(x < 0, reflected, direct)


def _hankel_terms(order: int) -> list[float]:
    """The coefficients of the Bessel functions' asymptotic series in `1 / x`."""
    factors = [((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, 22)]
    return [*np.cumprod([1, *factors])]


def _bessel_i(order: int, x: Expr, *, scaled: bool) -> Expr:
    """The modified Bessel function of order 0 or 1, times `exp(-|x|)` if `scaled`."""

    def power_series(x: Expr) -> Expr:
        terms = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(38)]
        total = polynomial(x * x / 4, terms) * (x / 2 if order else 1)
        return total * exp(-abs(x)) if scaled else total

    def asymptotic_series(x: Expr) -> Expr:
        size = abs(x) if scaled else select(abs(x) > 1e3, 1e3, abs(x))  # or 0 times infinity
        total = polynomial(like(x, 1) / size, _hankel_terms(order)) / sqrt(2 * math.pi * size)
        total = copysign(1, x) * total if order else total
        return total if scaled else total * exp(abs(x))

    limit = _BESSEL_ASYMPTOTIC_FROM
    return piecewise(x, abs(x) < limit, (power_series, 0), (asymptotic_series, limit))


def _bessel_j(order: int, x: Expr) -> Expr:
    """The Bessel function of order 0 or 1."""

    def integral(x: Expr) -> Expr:
        """The integrand is periodic, so the midpoint rule converges faster than any power."""
        heights = [math.sin((k + 0.5) * math.pi / 28) for k in range(14)]
        terms = (sin(x * h) * h if order else cos(x * h) for h in heights)
        return functools.reduce(Expr.__add__, terms) / len(heights)

    def asymptotic_series(x: Expr) -> Expr:
        terms, t = _hankel_terms(order), like(x, 1) / abs(x)
        even, odd = polynomial(-t * t, terms[::2]), t * polynomial(-t * t, terms[1::2])
        along, across = cos(x) + sin(abs(x)), sin(abs(x)) - cos(x)
        if order:
            along, across = across * copysign(1, x), along * -copysign(1, x)
        return (even * along + odd * across) * sqrt(t / math.pi)

    limit = _BESSEL_ASYMPTOTIC_FROM
    return piecewise(x, abs(x) < limit, (integral, 0), (asymptotic_series, limit))


for _order in (0, 1):
    special(f"j{_order}")(functools.partial(_bessel_j, _order))
    special(f"i{_order}")(functools.partial(_bessel_i, _order, scaled=False))
    special(f"i{_order}e")(functools.partial(_bessel_i, _order, scaled=True))


def _sinc(x: Expr) -> Expr:
    """The quotient's derivatives cancel near zero, far beyond where its value does."""
    terms = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)]

    def quotient(x: Expr) -> Expr:
        sign = 1 - 2 * abs(op("math.roundeven")(x) % 2)
        return sin(_fraction_of_pi(x)) * sign / math.pi / x

    series = lambda x: polynomial(x * x * math.pi**2, terms), 0
    return piecewise(x, abs(x) < 1 / math.pi, series, (quotient, 1))


implements(np.sinc)(lambda x: _in_double(_sinc, inexact(x).dtype, x))
implements(np.i0)(
    lambda x: _in_double(lambda t: _bessel_i(0, t, scaled=False), inexact(x).dtype, x)
)
