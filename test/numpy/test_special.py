"""Special functions over their whole range: values against SciPy, slopes against closed forms."""

import numpy as np
import pytest
import scipy.special as sp

import pullback

POSITIVE = np.concatenate([np.geomspace(1e-300, 1e300, 61), np.linspace(0.013, 31, 300)])
REAL = np.concatenate([POSITIVE, -POSITIVE])
MODERATE = REAL[abs(REAL) < 40]
UNIT = np.concatenate([np.geomspace(1e-300, 0.5, 90), 1 - np.geomspace(1e-15, 0.9, 90)])
EDGES = np.array([0, -0.0, 1, -1, 2, -2, 0.5, np.inf, -np.inf, np.nan])
GAUSS = 2 / np.sqrt(np.pi)

# Each has its points, and its derivative.
FUNCTIONS = {
    "expit": (REAL, lambda x: sp.expit(x) * sp.expit(-x)),
    "log_expit": (REAL, lambda x: sp.expit(-x)),
    "logit": (UNIT, lambda p: 1 / p / (1 - p)),
    "entr": (POSITIVE, lambda x: -1 - np.log(x)),
    "ndtr": (MODERATE, lambda x: np.exp(-x * x / 2) / np.sqrt(2 * np.pi)),
    "log_ndtr": (MODERATE, lambda x: GAUSS / np.sqrt(2) / sp.erfcx(-x / np.sqrt(2))),
    "erfcx": (MODERATE[abs(MODERATE) < 12], lambda x: 2 * x * sp.erfcx(x) - GAUSS),
    "erfinv": (np.append(UNIT, -UNIT), lambda y: np.exp(sp.erfinv(y) ** 2) / GAUSS),
    "erfcinv": (UNIT, lambda p: -np.exp(sp.erfcinv(p) ** 2) / GAUSS),
    "ndtri": (UNIT, lambda p: np.exp(sp.ndtri(p) ** 2 / 2) * np.sqrt(2 * np.pi)),
    "gammaln": (np.append(POSITIVE, MODERATE), sp.digamma),
    "gamma": (MODERATE[abs(MODERATE) > 1e-100], lambda x: sp.gamma(x) * sp.digamma(x)),
    "digamma": (MODERATE[abs(MODERATE) > 1e-100], lambda x: sp.polygamma(1, x)),
    "exprel": (MODERATE, lambda x: sp.hyp1f1(2, 3, x) / 2),
    "j0": (MODERATE, lambda x: -sp.jv(1, x)),
    "j1": (MODERATE, lambda x: sp.jvp(1, x)),
    "i0": (MODERATE, sp.i1),
    "i1e": (POSITIVE[POSITIVE < 40], lambda x: sp.i0e(x) - sp.i1e(x) * (1 + 1 / x)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_slopes(name):
    function, (points, slope) = getattr(sp, name), FUNCTIONS[name]
    points = points[(points > 0) | (points != np.rint(points))]
    x = np.append(points, EDGES)
    values, slopes = pullback.jvp(function, (x,), (np.ones_like(x),))
    if name.startswith("i"):  # SciPy has NaN for the limit at infinity
        x, values = x[:-3], values[:-3]
    floor = 1e-15 if name.startswith("j") else 1e-305  # near a root, no digit is significant
    np.testing.assert_allclose(values, function(x), rtol=1e-12, atol=floor)
    np.testing.assert_allclose(slopes[: len(points)], slope(points), rtol=1e-10, atol=floor)
