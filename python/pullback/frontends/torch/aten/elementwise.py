"""Arithmetic, comparisons and functions of single elements."""

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.frontends.torch.aten.table import movement, rule
from pullback.numpy.arguments import Traced, detached, kind_of, traced
from pullback.passes.ir import expr
from pullback.passes.ir.expr import is_nan, select
from pullback.trace.dtypes import DType
from pullback.trace.graph import Spec
from pullback.trace.primitives import elementwise
from pullback.trace.sizes import require
from pullback.trace.tracer import is_weak


def in_dtype(out: Spec, *operands: Any) -> list[Traced]:
    return [traced(operand, out.dtype) for operand in operands]


def _mapping(names: str, function: Callable[..., Any]) -> None:
    """Registers a function of operands that have the dtype of the result."""
    rule(names)(lambda out, *operands: function(*in_dtype(out, *operands)))


def _special(name: str) -> Callable[..., Traced]:
    return lambda *operands: getattr(importlib.import_module("scipy.special"), name)(*operands)


def _common_dtype(*operands: Any) -> DType:
    """The widest kind wins. Within it, an array beats one of rank 0, which beats a number."""

    def precedence(x: Any) -> tuple[int, int]:
        kind = {"b": 0, "f": 2}.get(kind_of(traced(x).dtype), 1)
        return kind, 0 if is_weak(x) else 1 + bool(x.ndim)

    best = max(map(precedence, operands))
    dtypes = [traced(x).dtype for x in operands if precedence(x) == best]
    return np.dtype(np.float32) if best == (2, 0) else functools.reduce(np.promote_types, dtypes)


def _comparison(name: str, ufunc: np.ufunc) -> None:
    @movement(name)
    def compare(out: Spec, *operands: Any) -> Traced:
        dtype = _common_dtype(*operands)
        return ufunc(*(traced(x, dtype) for x in operands))


def _predicate(name: str, function: Callable[..., Any]) -> None:
    movement(name)(lambda out, *operands: function(*map(traced, operands)))


for _name in (
    *("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cos", "cosh", "sin"),
    *("sinh", "tan", "tanh", "sinc", "deg2rad", "rad2deg", "hypot", "sqrt", "reciprocal"),
    *("exp", "exp2", "expm1", "log", "log10", "log1p", "log2", "logaddexp", "logaddexp2"),
    *("ceil", "floor", "trunc", "copysign", "nextafter", "maximum", "minimum"),
    *("floor_divide", "fmod", "remainder", "gcd", "lcm", "bitwise_and", "bitwise_or"),
    *("bitwise_xor", "bitwise_not", "bitwise_left_shift", "bitwise_right_shift"),
):
    _mapping(_name, getattr(np, _name))

rule("abs")(lambda out, x: abs(x))

for _name, _theirs in {
    "digamma": "psi",
    "erfinv": "erfinv",
    "i0": "i0",
    "lgamma": "gammaln",
    "special_bessel_j0": "j0",
    "special_bessel_j1": "j1",
    "special_entr": "entr",
    "special_erfcx": "erfcx",
    "special_i0e": "i0e",
    "special_i1": "i1",
    "special_i1e": "i1e",
    "special_log_ndtr": "log_ndtr",
    "special_ndtri": "ndtri",
    "special_xlog1py": "xlog1py",
    "xlogy": "xlogy",
}.items():
    _mapping(_name, _special(_theirs))

for _name, _ufunc in {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}.items():
    _comparison(_name, _ufunc)

for _name in (
    *("isinf", "isnan", "isneginf", "isposinf", "signbit"),
    *("logical_and", "logical_not", "logical_or", "logical_xor"),
):
    _predicate(_name, getattr(np, _name))

_mapping("mul", np.multiply)
_mapping("neg", np.negative)
_mapping("__lshift__ __ilshift__", np.left_shift)
_mapping("__rshift__ __irshift__", np.right_shift)
_mapping("erf", lambda x: elementwise(lambda a: expr.apply("math.erf", a), x))
_mapping("erfc", lambda x: elementwise(lambda a: expr.apply("math.erfc", a), x))
_mapping("rsqrt", lambda x: elementwise(expr.rsqrt, x))
_mapping("frac", lambda x: x - np.trunc(x))
_mapping("sign sgn", lambda x: x if x.dtype == bool else np.sign(np.where(np.isnan(x), 0, x)))
_mapping("angle", lambda x: np.where(np.isnan(x), math.nan, traced(x < 0, x.dtype) * math.pi))
_mapping("heaviside", lambda x, at_zero: np.where(x == 0, at_zero, x > 0))
_mapping("fmax", lambda a, b: np.where((a >= b) | np.isnan(b), a, b))
_mapping("fmin", lambda a, b: np.where((a <= b) | np.isnan(b), a, b))
_mapping("lerp", lambda a, b, t: np.where(abs(t) < 0.5, a + t * (b - a), b - (b - a) * (1 - t)))


def scaled(x: Traced, factor: Any) -> Traced:
    is_one = isinstance(factor, int | float) and factor == 1
    return x if is_one else x * traced(factor, x.dtype)


@rule("add")
def add(out: Spec, a: Any, b: Any, alpha: Any = 1) -> Traced:
    return traced(a, out.dtype) + scaled(traced(b, out.dtype), alpha)


@rule("sub")
def subtract(out: Spec, a: Any, b: Any, alpha: Any = 1) -> Traced:
    return traced(a, out.dtype) - scaled(traced(b, out.dtype), alpha)


rule("rsub")(lambda out, a, b, alpha=1: subtract(out, b, a, alpha))


@rule("div")
def divide(out: Spec, a: Any, b: Any, rounding_mode: str | None = None) -> Traced:
    a, b = in_dtype(out, a, b)
    if rounding_mode is None:
        return a / b
    if rounding_mode == "floor":
        return a // b
    return np.trunc(a / b) if kind_of(out.dtype) == "f" else (a - np.fmod(a, b)) // b


@rule("addcmul")
def add_product(out: Spec, x: Traced, a: Traced, b: Traced, value: Any) -> Traced:
    x, a, b = in_dtype(out, x, a, b)
    return x + scaled(a, value) * b


@rule("addcdiv")
def add_quotient(out: Spec, x: Traced, a: Traced, b: Traced, value: Any) -> Traced:
    x, a, b = in_dtype(out, x, a, b)
    return x + scaled(a, value) / b


@rule("pow")
def power(out: Spec, base: Any, exponent: Any) -> Traced:
    return np.power(*in_dtype(out, base, exponent))


rule("round")(lambda out, x, decimals=0: np.round(x, decimals))
rule("ldexp")(lambda out, x, exponent: traced(x, out.dtype) * np.exp2(traced(exponent, out.dtype)))


@rule("logit")
def logit(out: Spec, x: Traced, eps: float | None) -> Traced:
    return _special("logit")(traced(x, out.dtype) if eps is None else clamp(out, x, eps, 1 - eps))


@movement("clamp")
def clamp(out: Spec, x: Traced, low: Any, high: Any) -> Traced:
    """An element on a bound keeps its derivative, and a NaN from any operand is the result."""
    x = traced(x, out.dtype)
    if not any(bound is None or is_weak(bound) for bound in (low, high)):
        low = np.where(low == high, detached(low), low)  # PyTorch gives equal bounds no gradient
    for bound, is_beyond in ((low, np.less), (high, np.greater)):
        if bound is not None:
            bound = traced(bound, out.dtype)
            x = np.where(is_beyond(x, bound) | np.isnan(bound), bound, x)
    if kind_of(out.dtype) != "f":
        return x
    return elementwise(lambda a: select(is_nan(a), math.nan, a), x)  # a NaN has no derivative


movement("clamp_min")(lambda out, x, low: clamp(out, x, low, None))
movement("clamp_max")(lambda out, x, high: clamp(out, x, None, high))
movement("where")(lambda out, condition, a, b: np.where(condition, *in_dtype(out, a, b)))
movement("masked_fill")(lambda out, x, mask, value: np.where(mask, traced(value, out.dtype), x))


@movement("nan_to_num")
def nan_to_num(out: Spec, x: Traced, nan: Any, posinf: Any, neginf: Any) -> Traced:
    return np.nan_to_num(x, nan=nan or 0, posinf=posinf, neginf=neginf)


@movement("_assert_async _assert_scalar")
def check(out: None, condition: Any, message: str = "an assertion of the module failed") -> None:
    require(np.all(condition), message)
