"""Choosing, limiting and comparing element by element."""

import functools
import math
import operator
from typing import Any

import numpy as np

from pullback.dialect.errors import BadType, BadValue
from pullback.numpy import masks
from pullback.numpy.arguments import (
    Traced,
    along,
    check_cast,
    fresh,
    kind_of,
    on_axis,
    one_of,
    traced,
)
from pullback.numpy.indexing import overwrite
from pullback.passes.ir import expr
from pullback.trace import layout
from pullback.trace.dispatch import call_back
from pullback.trace.primitives import asarray, elementwise, promotion_type, result_type
from pullback.trace.sizes import larger, require, smaller
from pullback.trace.table import implements, member
from pullback.trace.tracer import is_weak


@implements(np.where)
def where(condition: Any, /, *choices: Any) -> Traced:
    if not choices:
        return nonzero(condition)
    if len(choices) != 2:
        raise BadValue("either both or neither of x and y should be given")
    dtype = result_type(*choices)
    x, y = (asarray(choice, dtype) for choice in choices)
    return elementwise(expr.select, asarray(condition, bool), x, y, dtype=dtype)


@implements(np.nonzero)
@member("nonzero")
def nonzero(a: Any) -> Any:
    require(np.ndim(a) > 0, "nonzero needs an array of at least one dimension; use np.atleast_1d")
    return masks.positions(traced(a, bool))


implements(np.flatnonzero)(lambda a: nonzero(np.ravel(a))[0])


@implements(np.argwhere)
def argwhere(a: Any) -> Traced:
    return np.stack(nonzero(np.atleast_1d(a)), 1)[:, : np.ndim(a)].copy()


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None) -> Traced:
    require(np.ndim(condition) == 1, "condition must be a 1-d array")
    a, axis = along(a, axis)
    return a[on_axis(axis, nonzero(condition)[0])]


member("compress")(lambda a, condition, axis=None: compress(condition, a, axis))
implements(np.extract)(lambda condition, arr: compress(np.ravel(condition), arr))


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Traced:
    if not len(condlist) or len(condlist) != len(choicelist):
        raise BadValue("select needs as many choices as conditions, and at least one")
    result = traced(default, result_type(*choicelist, default))
    for condition, choice in reversed([*zip(condlist, choicelist, strict=True)]):
        check_cast(traced(condition).dtype, bool, "no")
        result = where(condition, choice, result)
    return result


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Traced:
    x = traced(x)
    is_one_condition = not isinstance(condlist, list | tuple) and np.ndim(condlist) <= x.ndim
    conditions = [condlist] if is_one_condition else [*condlist]
    if len(funclist) - len(conditions) not in (0, 1):
        raise BadValue("piecewise needs a function for each condition, and at most one more")
    chosen: list[Traced] = [
        layout.broadcast_to(traced(condition, bool), x.shape) for condition in conditions
    ]
    if len(funclist) > len(chosen):
        chosen.append(~functools.reduce(operator.or_, chosen, np.zeros_like(x, bool)))
    result = np.zeros_like(x)
    for mask, piece in zip(chosen, funclist, strict=True):
        if callable(piece):
            # NumPy skips a function whose piece is empty. Here it gets all of `x`, to no effect.
            given = mask | ~np.any(mask)
            values = call_back(piece, masks.picked(x, given), *args, **kw)
            result = where(mask, masks.placed(result, given, values), result)
        else:
            result = masks.placed(result, mask, piece)
    return result


@implements(np.choose)
@member("choose")
def choose(a: Any, choices: Any, *, mode: str = "raise") -> Traced:
    one_of("mode", mode, "raise", "wrap", "clip")
    a, count = traced(a), len(choices)
    check_cast(a.dtype, np.intp, "same_kind")
    if mode == "raise":
        require(np.all((a >= 0) & (a < count)), "invalid entry in choice array")
    a = a % count if mode == "wrap" else np.clip(a, 0, count - 1)
    return select([a == k for k in range(count)], [*choices], choices[0])


@implements(np.copyto)
def copyto(dst: Traced, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    check_cast(result_type(dst, src) if is_weak(src) else traced(src).dtype, dst.dtype, casting)
    src = traced(src, dst.dtype)
    overwrite(dst, src if where is True else np.where(where, src, dst))


@implements(np.putmask)
def putmask(a: Traced, /, mask: Any, values: Any) -> None:
    values = np.resize(traced(values, a.dtype), a.shape)
    overwrite(a, where(traced(mask).reshape(a.shape), values, a))


@implements(np.clip)
def clip(
    a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Traced:
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise BadValue("give the bounds as `a_min` and `a_max` or as `min` and `max`, not both")
    return clip_method(a, min if a_min is None else a_min, max if a_max is None else a_max)


def _is_python_integer(x: Any) -> bool:
    return x is not None and promotion_type(x) is int


@member("clip")
def clip_method(a: Any, min: Any = None, max: Any = None) -> Traced:
    a = fresh(a)
    if a.dtype.kind in "iu":  # a Python integer that the dtype cannot reach is no bound
        limits = np.iinfo(a.dtype)
        if _is_python_integer(min):
            min = larger(min, limits.min)
        if _is_python_integer(max):
            max = smaller(max, limits.max)
    a = a if min is None else np.maximum(a, min)
    return a if max is None else np.minimum(a, max)


@implements(np.round, np.around)
@member("round")
def round_to(a: Any, decimals: int = 0) -> Traced:
    a, decimals = fresh(a), operator.index(decimals)
    if a.dtype == bool and decimals:
        raise BadType("booleans cannot be rounded to decimals")
    if kind_of(a.dtype) != "f" and decimals >= 0:
        return np.rint(a) if a.dtype == bool else a
    scale = 10.0 ** abs(decimals)
    if decimals > 0:
        return np.rint(a * scale) / scale
    return traced(np.rint(a / scale) * scale, a.dtype) if decimals else np.rint(a)


implements(np.fix)(lambda x: np.trunc(x))
implements(np.isposinf)(lambda x: np.equal(x, math.inf))
implements(np.isneginf)(lambda x: np.equal(x, -math.inf))
implements(np.real)(member("real", is_property=True)(lambda val: val))
implements(np.real_if_close)(lambda a, tol=100: a)
implements(np.angle)(lambda z, deg=False: np.arctan2(0, z) * (180 / math.pi if deg else 1))


@implements(np.imag)
@member("imag", is_property=True)
def imag(val: Any) -> Traced:
    zeros: Traced = np.zeros_like(val)
    zeros.frozen = "the imaginary part of a real array"
    return zeros


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Traced:
    result = fresh(x)
    if kind_of(result.dtype) == "f":
        largest = np.finfo(result.dtype).max
        tests = [np.isnan(result), result == math.inf, result == -math.inf]
        fills = [nan, largest if posinf is None else posinf, -largest if neginf is None else neginf]
        result = select(tests, [traced(fill, result.dtype) for fill in fills], result)
    if not copy and result.ndim:
        overwrite(x, result)
        return x
    return result


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Traced:
    a, b = asarray(a), asarray(b) * 1.0
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Traced:
    return np.all(isclose(a, b, rtol, atol, equal_nan))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Traced:
    a, b = traced(a1), traced(a2)
    sizes = zip(a.shape, b.shape, strict=False)
    if a.ndim != b.ndim or any((m == n) is False for m, n in sizes):
        return traced(False)
    return np.all((a == b) | (np.isnan(a) & np.isnan(b)) if equal_nan else a == b)


@implements(np.isin)
def isin(element: Any, test_elements: Any, *, invert: bool = False) -> Traced:
    found = np.any(traced(element)[..., None] == traced(test_elements).ravel(), -1)
    return ~found if invert else found
