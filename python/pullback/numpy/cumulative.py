"""Running totals, and the differences that undo them."""

import operator
from typing import Any

import numpy as np

from pullback.dialect.errors import BadType, BadValue, NotTraceable
from pullback.numpy.arguments import (
    Traced,
    along,
    axis_of,
    fresh,
    on_axis,
    replaced,
    traced,
)
from pullback.numpy.ufuncs import code_for
from pullback.passes.analysis.shapes import shape
from pullback.passes.builders import arrays, tensors
from pullback.passes.ir.control import for_op, loop_nest
from pullback.passes.ir.expr import Expr, Size, as_index, exprs, minimum
from pullback.passes.ir.slices import Slice
from pullback.trace.dtypes import DType, supported
from pullback.trace.primitives import Scalars, record
from pullback.trace.table import implements, member, name_of


def folding(ufunc: np.ufunc, a: Traced, dtype: Any) -> tuple[DType, Scalars]:
    """The dtype in which `ufunc` reduces `a`, and its scalar code."""
    sample = np.ones(1, a.dtype)
    found = supported(ufunc.reduce(sample, dtype=dtype).dtype)
    if (combine := code_for(ufunc, found)) is None:
        raise NotTraceable(f"a reduction by {name_of(ufunc)} cannot be traced; use pullback.scan")
    return found, combine


def _scan(x: Expr, axis: int, combine: Scalars) -> Expr:
    """Loops over the axes up to `axis`, so that each step works on contiguous elements."""
    sizes = shape(x)

    def read(at: list[Size]) -> Expr:
        if len(at) == x.rank:
            return tensors.extract(x, at)
        return Slice.at(dict(enumerate(at)), sizes).extract(x)

    def write(piece: Expr, dest: Expr, at: list[Size]) -> Expr:
        if len(at) == x.rank:
            return tensors.insert(piece, dest, at)
        return Slice.at(dict(enumerate(at)), sizes).insert(piece, dest)

    def row(outer: list[Expr], carries: list[Expr]) -> list[Expr]:
        def step(i: Expr, state: list[Expr]) -> list[Expr]:
            running = arrays.elementwise(combine, state[1], read([*outer, i]))
            return [write(running, state[0], [*outer, i]), running]

        first = read([*outer, 0])
        start = [write(first, carries[0], [*outer, 0]), first]
        return exprs(for_op((1, sizes[axis], 1), start, step).results)[:1]

    leading, result = sizes[:axis], tensors.empty(sizes, x.element)
    if isinstance(sizes[axis], int):
        return loop_nest(leading, [result], row)[0]
    # A dynamic axis may be empty, and then has no first element to start from.
    once = minimum(as_index(sizes[axis]), 1)
    return loop_nest([once, *leading], [result], lambda at, carries: row(at[1:], carries))[0]


@implements(np.ufunc.accumulate)
def accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None) -> Traced:
    a = traced(array)
    if not a.ndim:
        raise BadType("cannot accumulate on a scalar")
    axis = axis_of(a, axis)
    dtype, combine = folding(ufunc, a, dtype)
    a = fresh(a, dtype)
    if any(isinstance(size, int) and size == 0 for size in a.shape):
        return a
    return record(lambda x: _scan(x, axis, combine), a, like=a.spec)


@implements(np.cumsum)
@member("cumsum")
def cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Traced:
    return accumulate(np.add, *along(a, axis), dtype)


@implements(np.cumprod)
@member("cumprod")
def cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Traced:
    return accumulate(np.multiply, *along(a, axis), dtype)


def _array_api_form(name: str, ufunc: np.ufunc) -> None:
    @implements(f"numpy.{name}")
    def cumulate(
        x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
    ) -> Traced:
        if axis is None and traced(x).ndim > 1:
            raise BadValue("an array of more than one dimension needs an `axis`")
        x, axis = along(x, axis)
        result = accumulate(ufunc, x, axis, dtype)
        if not include_initial:
            return result
        start = np.full_like(result, ufunc.identity, shape=replaced(x.shape, axis, 1))
        return np.concatenate([start, result], axis)


_array_api_form("cumulative_sum", np.add)
_array_api_form("cumulative_prod", np.multiply)


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Traced:
    if operator.index(n) == 0:
        return a
    a = traced(a)
    if n < 0 or not a.ndim:
        raise BadValue("diff needs a non-negative order, and an array of at least one dimension")
    axis = axis_of(a, axis)
    pieces = [traced(piece) for piece in (prepend, a, append) if piece is not None]
    edge: Any = replaced(a.shape, axis, 1)
    a = np.concatenate([p if p.ndim else np.broadcast_to(p, edge) for p in pieces], axis)
    difference = np.not_equal if a.dtype == bool else np.subtract
    for _ in range(n):
        a = difference(a[on_axis(axis, np.s_[1:])], a[on_axis(axis, np.s_[:-1])])
    return a


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Traced:
    flat = traced(ary).ravel()
    pieces = (to_begin, flat[1:] - flat[:-1], to_end)
    present = [traced(piece).ravel() for piece in pieces if piece is not None]
    return np.concatenate(present, dtype=flat.dtype)


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Traced:
    y = traced(y)
    if x is not None and (x := traced(x)).ndim == 1:
        dx = np.diff(x)[(..., *[None] * (y.ndim - 1 - axis_of(y, axis)))]
    elif x is not None:
        dx = np.diff(x, axis=axis)
    later, earlier = (y[on_axis(axis_of(y, axis), part)] for part in (np.s_[1:], np.s_[:-1]))
    return np.sum(dx * (later + earlier) / 2.0, axis)
