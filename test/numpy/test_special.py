"""Elementary and special functions, and their slopes, against mpmath over their whole range."""

import functools
import itertools

import mpmath as mp
import numpy as np
import pytest
import scipy.special as sp

import pullback

pytestmark = pytest.mark.usefixtures("plain_pipeline")

MODERATE = [1.3e-3, 0.07, 0.31, 0.55, 0.93, 1.1, 1.7, 2.6, 3.9, 4.4, 7.3, 9.6, 12.7, 19.4, 26.2]
POSITIVE = [1e-300, 1e-160, 1e-36, 1e-20, 3e-9, 2e-5, *MODERATE, 37.1, 83.5, 170.3, 351.5, 705.2]
POSITIVE += [721.3, 12345.6, 3e9, 1e20, 1e36, 1e160, 1e300]
REAL = [*POSITIVE, *(-x for x in POSITIVE)]
OFF_POLES = [x for x in REAL if x > -1e5]
UNIT = [x for x in POSITIVE if x < 1] + [1 - 2.0**-k for k in (2, 9, 23, 40, 52)] + [0.5 + 2**-20]
INSIDE = [*UNIT, *(-x for x in UNIT)]
FEW = [1e-300, 1e-20, 2e-5, 0.31, 1.7, 9.6, 12.7, 170.3, 3e9, 1e20, 1e300]
EDGES = [0, -0.0, 1, -1, 2, -2, 0.5, np.inf, -np.inf, np.nan]


def erfc(x):
    """mpmath's overflows far out, where two terms of the asymptotic series are exact."""
    return mp.exp(-x * x) * erfcx(x) if x > 1e19 else mp.erfc(max(x, -1e19))


def erfcx(x):
    return (1 - 1 / (2 * x * x)) / x / mp.sqrt(mp.pi) if x > 1e19 else mp.exp(x * x) * erfc(x)


def erfcinv(p):
    start = sp.erfcinv(float(p))
    return mp.findroot(lambda x: mp.log(mp.erfc(x) / p), (start, start + 1e-12), verify=False)


def ndtr(x):
    return erfc(-x / mp.sqrt(2)) / 2


def beta(a, b):
    with mp.extraprec(abs(mp.mag(a) - mp.mag(b))):
        return mp.beta(a, b)


def log_add_exp(a, b):
    return max(a, b) + mp.log1p(mp.exp(-abs(a - b)))


def pairs(first, second):
    return list(itertools.product(first, second))


def signed(points):
    return [*points, *(-x for x in points[::2])]


NEAR = [(x, x * (1 + 2.0**-20)) for x in FEW]
# Each has its exact form, and its points.
FUNCTIONS = {
    **{getattr(np, f): (getattr(mp, f), REAL) for f in ("sin", "cos", "tan", "sinh", "cosh")},
    **{getattr(np, f): (getattr(mp, f), REAL) for f in ("exp", "expm1", "tanh")},
    **{getattr(np, f): (getattr(mp, f), POSITIVE) for f in ("log", "log10", "sqrt", "cbrt")},
    np.exp2: (lambda x: 2**x, REAL),
    np.log2: (lambda x: mp.log(x, 2), POSITIVE),
    np.log1p: (mp.log1p, POSITIVE + INSIDE),
    np.reciprocal: (lambda x: 1 / x, REAL),
    np.arcsin: (mp.asin, INSIDE),
    np.arccos: (mp.acos, INSIDE),
    np.arctanh: (mp.atanh, INSIDE),
    np.arctan: (mp.atan, REAL),
    np.arcsinh: (mp.asinh, REAL),
    np.arccosh: (mp.acosh, [1 + x for x in POSITIVE if x > 1e-6]),
    np.sinc: (mp.sincpi, REAL),
    np.i0: (functools.partial(mp.besseli, 0), REAL),
    np.divide: (lambda a, b: a / b, pairs(FEW, FEW)),
    np.power: (mp.power, pairs(FEW, signed([1e-20, 0.31, 1.7, 12.7]))),
    np.hypot: (mp.hypot, pairs(FEW, FEW)),
    np.arctan2: (mp.atan2, pairs(FEW, signed(FEW))),
    np.logaddexp: (log_add_exp, pairs(signed(FEW[1:9]), signed([0.07, 26.2, 705.2]))),
    sp.expit: (lambda x: 1 / (1 + mp.exp(-x)), REAL),
    sp.log_expit: (lambda x: -log_add_exp(0, -x), REAL),
    sp.logit: (lambda p: mp.log(p / (1 - p)), UNIT),
    sp.exprel: (lambda x: mp.expm1(x) / x, REAL),
    sp.entr: (lambda x: -x * mp.log(x), POSITIVE),
    sp.xlogy: (lambda x, y: x * mp.log(y), pairs(FEW, FEW)),
    sp.xlog1py: (lambda x, y: x * mp.log1p(y), pairs(FEW, FEW)),
    sp.rel_entr: (lambda x, y: x * mp.log(x / y), pairs(FEW[::2], FEW[1::2]) + NEAR),
    sp.kl_div: (lambda x, y: x * mp.log(x / y) - x + y, pairs(FEW[::2], FEW[1::2]) + NEAR),
    sp.boxcox: (lambda x, p: mp.expm1(p * mp.log(x)) / p, pairs(FEW[1:], signed(FEW[1:6]))),
    sp.erf: (mp.erf, REAL),
    sp.erfc: (erfc, REAL),
    sp.erfcx: (erfcx, REAL),
    sp.ndtr: (ndtr, REAL),
    sp.log_ndtr: (lambda x: mp.log(ndtr(x)) if x < 0 else mp.log1p(-ndtr(-x)), REAL),
    sp.erfinv: (mp.erfinv, INSIDE),
    sp.erfcinv: (erfcinv, UNIT),
    sp.ndtri: (lambda p: -mp.sqrt(2) * erfcinv(2 * p), UNIT),
    sp.gamma: (mp.gamma, OFF_POLES),
    sp.gammaln: (lambda x: mp.loggamma(x).real, [*OFF_POLES, 1 + 2**-20, 2 - 2**-20]),
    sp.digamma: (mp.digamma, [*OFF_POLES, 1.4616321449683623, 1.46]),
    sp.betaln: (lambda a, b: mp.log(abs(beta(a, b))), pairs([*FEW, -2.6], FEW[1:-1])),
    sp.beta: (beta, pairs([*FEW[1:-1], -2.6], FEW[1:-1])),
    sp.j0: (mp.j0, REAL),
    sp.j1: (mp.j1, REAL),
    sp.i1: (functools.partial(mp.besseli, 1), REAL),
    sp.i0e: (lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), REAL),
    sp.i1e: (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), REAL),
}


def slope(exact, point, k):
    """A central difference, with as many digits as it takes to see one."""
    for bits in (160, 1280, 2300):
        with mp.workprec(bits + max(mp.mag(point[k]), 0)):
            step = min(abs(mp.mpf(point[k])), 1) * 2**-90
            at = [[mp.fadd(x, s * step * (j == k), exact=True) for j, x in enumerate(point)]
                  for s in (-1, 1)]  # fmt: skip
            low, high = exact(*at[0]), exact(*at[1])
            if abs(high - low) > mp.ldexp(abs(high), 55 - bits) or abs(high) < step * 1e-320:
                break
    return (high - low) / (2 * step)


@functools.cache
def reference(exact, point):
    with mp.workprec(160):
        value = exact(*map(mp.mpf, point))
    return [float(x) for x in (value, *(slope(exact, point, k) for k in range(len(point))))]


def rounded(points, dtype):
    """Those that fit. Most are rounded to float32 anyway, so that both dtypes share references."""
    wide = np.array(points, float).reshape(len(points), -1)
    narrow = wide.astype(np.float32)
    fits = (np.isfinite(narrow) & (narrow != 0) & (abs(narrow) != 1)).all(1)
    return narrow[fits] if dtype == np.float32 else np.where(fits[:, None], narrow, wide)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 5e-13), (np.float32, 2e-5)])
@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_values_and_slopes(function, dtype, rtol):
    exact, points = FUNCTIONS[function]
    points = rounded(points, dtype)
    count, arity = points.shape
    expected = np.array([reference(exact, (*map(float, point),)) for point in points]).astype(dtype)

    def with_slopes(*x):
        value, pull = pullback.vjp(function, *x)
        return np.stack([value, *pull(np.ones_like(value))], -1)

    edges = np.array([*itertools.product(EDGES if arity == 1 else EDGES[:-2], repeat=arity)], dtype)
    found = pullback.jit(with_slopes)(*np.concatenate([points, edges]).T)
    limits = np.finfo(dtype)
    right = np.isclose(found[:count], expected, rtol=rtol, atol=limits.tiny)
    right[:, 1:] |= (
        np.isinf(expected[:, :1]) | (np.isinf(expected) & np.isnan(found[:count]))[:, 1:]
    )
    assert [(*points[i], k, found[i, k], expected[i, k]) for i, k in np.argwhere(~right)] == []
    plain = function(*edges.T)
    known = ~np.isnan(plain) | np.isnan(edges).any(1) | np.isfinite(edges).all(1)  # or a limit
    if function in (sp.beta, sp.gamma):
        known &= ~np.isinf(plain)  # a pole has no sign
    np.testing.assert_allclose(found[count:, 0][known], plain[known], rtol=rtol, atol=limits.eps)
