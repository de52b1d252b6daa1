"""Every function of SciPy's that is traced: against SciPy, in both modes, and under vmap."""

import pkgutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from scipy import (
    fft,
    integrate,
    interpolate,
    linalg,
    ndimage,
    optimize,
    signal,
    sparse,
    spatial,
    stats,
)
from scipy import special as sp
from scipy.sparse import linalg as splinalg
from scipy.spatial import distance

import numpy_cases
from pullback.frontends import scipy as support
from pullback.frontends.scipy.stats import FAMILIES
from pullback.trace.table import FUNCTIONS

pytestmark = pytest.mark.usefixtures("plain_pipeline")

TEXT = Path(__file__).with_name("table.txt").read_text()
SECTIONS = numpy_cases.sections(TEXT)


def every(family, x, *shapes):
    given = family(*shapes)
    tails = given.cdf(x), given.sf(x), *np.maximum([given.logcdf(x), given.logsf(x)], -99)
    return np.maximum(family.logpdf(x, *shapes), -99), given.pdf(x), *tails, given.ppf(0.3)


def counts(family, k, *shapes):
    return family.pmf(k, *shapes), family.cdf(k, *shapes), family(*shapes).sf(k)


def coo(values):
    return sparse.coo_array((values, ([0, 2, 2, 0, 1], [1, 3, 3, 0, 2])))


def stiff(values):
    return sparse.diags([values[1:], 4 + values, -1], [-1, 0, 1], (5, 5), "csc", values.dtype)


def iterate(method, a, b):
    return method(a, b, rtol=1e-14)[0]


def swing(t, y, damping):
    return [y[1], np.cos(t) - np.sin(y[0]) - damping * y[1]]


GRID = np.linspace(0, 1, 6)
NAMES = {
    **dict(fft=fft, integrate=integrate, interpolate=interpolate, linalg=linalg, ndimage=ndimage),  # noqa: C408
    **dict(optimize=optimize, signal=signal, sparse=sparse, spatial=spatial, stats=stats, sp=sp),  # noqa: C408
    **{f.__name__: f for f in (every, counts, coo, stiff, iterate, swing)},
    "np": np,
    "splinalg": splinalg,
    "distance": distance,
    "NORMAL": stats.norm(1, 2),
    "CONSTANT": coo(np.arange(1.0, 6)).tocsr(),
    "FACTORS": splinalg.splu(stiff(np.arange(5.0))),
    "TIGHT": {"rtol": 1e-12, "atol": 1e-12},
    "MODES": ("constant", "grid-constant", "nearest", "mirror", "reflect", "grid-wrap"),
    "TABLES": (
        interpolate.Akima1DInterpolator(GRID, GRID**3),
        interpolate.make_interp_spline(GRID, GRID**6, 5),
        interpolate.UnivariateSpline(GRID, GRID**4, s=0),
        interpolate.interp1d(GRID, GRID**2),
    ),
}


@pytest.mark.parametrize("section", SECTIONS)
def test_section(section):
    texts = [text for line in SECTIONS[section] for text in numpy_cases.expressions(line)]
    assert [fault for text in texts for fault in numpy_cases.faults([text], namespace=NAMES)] == []


def test_every_function_has_a_case():
    for module in pkgutil.iter_modules(support.__path__):
        import_module(f"{support.__name__}.{module.name}")
    names = [key for key in FUNCTIONS if isinstance(key, str) and key.startswith("scipy")]
    calls = [f".{name.rpartition('.')[2]}(" for name in names] + [f"stats.{n}," for n in FAMILIES]
    assert [call for call in calls if call not in TEXT + numpy_cases.TEXT] == []
