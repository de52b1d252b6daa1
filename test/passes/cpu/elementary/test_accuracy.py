"""The elementary functions against mpmath, and their special values against NumPy."""

import itertools
import runpy
from functools import cache
from pathlib import Path

import mpmath
import numpy as np
import pytest
import scipy.special

import pullback

DTYPES = {"f32": np.float32, "f64": np.float64}
LANES = 8
# The op, its exact value, NumPy's, and where its arguments are of interest.
FUNCTIONS = {
    "exp": (mpmath.exp, np.exp, [(-1, 1), (-110, 90), (-750, 710)]),
    "expm1": (mpmath.expm1, np.expm1, [(-1.1, 1.1), (-40, 90), (700, 710)]),
    "log": (mpmath.log, np.log, [(0.5, 2), (0.999, 1.001)]),
    "log1p": (mpmath.log1p, np.log1p, [(-1, 2), (-1e-6, 1e-6)]),
    "tanh": (mpmath.tanh, np.tanh, [(-0.6, 0.6), (-20, 20)]),
    "sin": (mpmath.sin, np.sin, [(-7, 7), (-7e4, 7e4), (-2e9, 2e9)]),
    "cos": (mpmath.cos, np.cos, [(-7, 7), (-7e4, 7e4), (-2e9, 2e9)]),
    "erf": (mpmath.erf, scipy.special.erf, [(-1.2, 1.2), (-6.5, 6.5)]),
    "powf": (mpmath.power, np.power, []),
}


@cache
def compiled(type):
    """A function of `x` and `y` that gives every op on scalars, then every op on vectors."""
    tensor, vector, count = f"tensor<?x{type}>", f"vector<{LANES}x{type}>", len(FUNCTIONS)

    def loop(name, step, kind, read, write):
        lines = [read.format(v) for v in "xy"]
        for k, op in enumerate(FUNCTIONS):
            lines.append(f"%r{k} = math.{op} %xi{', %yi' * (op == 'powf')} : {kind}")
            lines.append(write.format(k))
        tensors = ", ".join([tensor] * count)
        return f"""
          %{name}:{count} = scf.for %i = %zero to %n step {step}
              iter_args({", ".join(f"%o{k} = %x" for k in range(count))}) -> ({tensors}) {{
            {chr(10).join(lines)}
            scf.yield {", ".join(f"%w{k}" for k in range(count))} : {tensors}
          }}"""

    scalars = loop(
        "s", "%one", type,
        f"%{{0}}i = tensor.extract %{{0}}[%i] : {tensor}",
        f"%w{{0}} = tensor.insert %r{{0}} into %o{{0}}[%i] : {tensor}",
    )  # fmt: skip
    vectors = loop(
        "v", "%lanes", vector,
        f"%{{0}}i = vector.transfer_read %{{0}}[%i], %pad : {tensor}, {vector}",
        f"%w{{0}} = vector.transfer_write %r{{0}}, %o{{0}}[%i] : {vector}, {tensor}",
    )  # fmt: skip
    results = ", ".join([tensor] * 2 * count)
    return pullback.parse(f"""
      func.func @f(%x: {tensor}, %y: {tensor}) -> ({results}) {{
        %zero = arith.constant 0 : index
        %one = arith.constant 1 : index
        %lanes = arith.constant {LANES} : index
        %pad = arith.constant 0.0 : {type}
        %n = tensor.dim %x, %zero : {tensor}
        {scalars}
        {vectors}
        return {", ".join(f"%{name}#{k}" for name in "sv" for k in range(count))} : {results}
      }}""")["f"]


def evaluate(name, type, x, y=None):
    results = compiled(type)(x, x if y is None else y)
    scalar, vector = results[list(FUNCTIONS).index(name) :: len(FUNCTIONS)]
    np.testing.assert_array_equal(scalar, vector)
    return scalar


def of_every_size(rng, dtype, count):
    """Random bit patterns, so subnormals and huge numbers too."""
    values = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    return values[np.isfinite(values)]


def worst_ulps(found, exact, *arguments):
    info, worst = np.finfo(found.dtype), 0
    with mpmath.workprec(120):
        for value, *point in zip(found.tolist(), *(a.tolist() for a in arguments), strict=True):
            truth = exact(*map(mpmath.mpf, point))
            if abs(truth) > float(info.max):
                assert abs(value) >= info.max and (value > 0) == (truth > 0)
                continue
            exponent = max(mpmath.frexp(truth)[1] - 1, info.minexp) if truth else info.minexp
            assert np.isfinite(value), point
            worst = max(worst, abs(value - truth) / mpmath.ldexp(1, exponent - info.nmant))
    return worst


@pytest.mark.parametrize("type", DTYPES)
@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name != "powf"])
def test_within_three_ulps(name, type):
    exact, _, intervals = FUNCTIONS[name]
    rng, dtype = np.random.default_rng(0), DTYPES[type]
    near_zeros = np.pi / 2 * rng.integers(-40_000, 40_000, 300)
    parts = [of_every_size(rng, dtype, 400), *(rng.uniform(*ends, 500) for ends in intervals)]
    x = np.concatenate([*parts, near_zeros]).astype(dtype)
    x = x[x > {"log": 0, "log1p": -1}.get(name, -np.inf)]
    x = x[abs(x) < 1e4] if name in ("exp", "expm1") else x
    assert worst_ulps(evaluate(name, type, x), exact, x) <= 3


@pytest.mark.parametrize("type", DTYPES)
def test_power_within_three_ulps_up_to_overflow(type):
    rng, dtype = np.random.default_rng(0), DTYPES[type]
    parts = [abs(of_every_size(rng, dtype, 500)), rng.uniform(0.5, 2, 1500)]
    x = np.concatenate([*parts, rng.uniform(0.999, 0.9999, 200)]).astype(dtype)
    reach = 1.1 * np.log(np.finfo(dtype).max)
    y = (rng.uniform(-reach, reach, x.size) / np.log(x)).astype(dtype)
    assert worst_ulps(evaluate("powf", type, x, y), mpmath.power, x, y) <= 3


@pytest.mark.parametrize("type", DTYPES)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_special_values(name, type):
    info = np.finfo(DTYPES[type])
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, 1e4, 1e10, info.max, np.inf]
    values = [np.nan, *sizes, *(-float(size) for size in sizes)]
    x, y = np.array([*itertools.product(values, values)], DTYPES[type]).T.copy()
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name][1](*(x, y)[: 1 + (name == "powf")])
    found = evaluate(name, type, x, y)
    np.testing.assert_allclose(found, expected, rtol=4 * info.eps, atol=info.smallest_subnormal)
    signed = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(found[signed]), np.signbit(expected[signed]))


@pytest.mark.parametrize(("target", "type"), [("avx512", "f32"), ("neon", "f64"), ("sse", "f32")])
def test_other_vector_widths(target, type, monkeypatch):
    monkeypatch.setenv("PULLBACK_TARGET", target)
    tensor, numbers = f"tensor<101x{type}>", range(len(FUNCTIONS))
    lines = [
        f"%r{k} = math.{op} %x{', %x' * (op == 'powf')} : {tensor}"
        for k, op in enumerate(FUNCTIONS)
    ]
    types = ", ".join(tensor for _ in numbers)
    f = pullback.parse(f"""
      func.func @f(%x: {tensor}) -> ({types}) {{
        {chr(10).join(lines)}
        return {", ".join(f"%r{k}" for k in numbers)} : {types}
      }}""")["f"]
    x = np.linspace(0.01, 20, 101, dtype=DTYPES[type])
    for found, (name, (exact, _, _)) in zip(f(x), FUNCTIONS.items(), strict=True):
        assert worst_ulps(found, exact, *[x] * (1 + (name == "powf"))) <= 3, name


def test_constant_powers():
    exponents = [0.0, 1.0, 2.0, 3.0, 4.0, 7.0, -1.0, -2.0, -7.0, 16.0, 0.5, -0.5, 2.5]
    type = "tensor<209xf64>"
    lines = [
        f"%e{k} = arith.constant dense<{e}> : {type}\n%r{k} = math.powf %x, %e{k} : {type}"
        for k, e in enumerate(exponents)
    ]
    types = ", ".join([type] * len(exponents))
    f = pullback.parse(f"""
      func.func @f(%x: {type}) -> ({types}) {{
        {chr(10).join(lines)}
        return {", ".join(f"%r{k}" for k in range(len(exponents)))} : {types}
      }}""")["f"]
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.7, 1e160, -1e-52]
    x = np.concatenate([special, np.random.default_rng(0).uniform(0.1, 9, 200)])
    for found, exponent in zip(f(x), exponents, strict=True):
        with np.errstate(all="ignore"):
            expected = [np.float_power(base, exponent) for base in x]
        np.testing.assert_allclose(found, expected, rtol=4e-16, atol=1e-323, err_msg=str(exponent))


def test_coefficients_come_from_the_script():
    script = runpy.run_path(str(Path(__file__).parents[4] / "tools" / "fit_coefficients.py"))
    from pullback.passes.cpu.elementary.coefficients import SIN

    with mpmath.workdps(script["DIGITS"]):
        fitted, _ = script["remez"](script["FITS"]["SIN"], 64)
    assert tuple(map(float, fitted)) == SIN[64]
