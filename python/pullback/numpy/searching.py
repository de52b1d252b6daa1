"""Binary search, and what is built on it: interpolation and binning."""

import math
from typing import Any

import numpy as np

from pullback.dialect.composites import Gather
from pullback.dialect.errors import BadValue, NotTraceable
from pullback.numpy.arguments import (
    Traced,
    check_cast,
    detached,
    inexact,
    kind_of,
    one_of,
    promoted,
    traced,
)
from pullback.numpy.creation import full, linspace
from pullback.numpy.ufuncs import code_for
from pullback.passes.analysis.shapes import bit_length, dim
from pullback.passes.builders import arrays, tensors
from pullback.passes.ir import types
from pullback.passes.ir.control import repeat
from pullback.passes.ir.expr import Expr, as_index, is_nan, minimum, select
from pullback.trace.dtypes import FLOAT64, INT64
from pullback.trace.graph import Spec
from pullback.trace.primitives import Scalars, known, record
from pullback.trace.sizes import as_size, bounded, common_size, larger, require, same_size
from pullback.trace.table import implements, member


def _bisect(table: Expr, values: Expr, precedes: Scalars) -> Expr:
    """How many entries precede each value. All values take each step together, without a branch."""
    word, size = types.integer(64), dim(table, 0)
    count, steps = as_index(size).astype(word), bit_length(size)

    def step(k: Expr, found: list[Expr]) -> list[Expr]:
        stride = (as_index(1) << (steps - 1 - k)).astype(word)
        probes = arrays.elementwise(lambda n: minimum(n + stride, count) - 1, found[0])
        if values.rank:
            entries = Expr(Gather(table, [probes], (0,)).emit().result)
        else:
            entries = tensors.extract(table, [probes])

        def advance(n: Expr, probe: Expr, entry: Expr, value: Expr) -> Expr:
            return select(precedes(entry, value), probe + 1, n)

        return [arrays.elementwise(advance, found[0], probes, entries, values)]

    return repeat(steps, [tensors.zeros_like(values, word)], step)[0]


@implements(np.searchsorted)
@member("searchsorted")
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Traced:
    one_of("side", side, "left", "right")
    table, values = promoted(detached(a), detached(v))
    if table.ndim != 1:
        raise BadValue("searchsorted searches an array of one dimension")
    less = code_for(np.less, table.dtype)
    assert less is not None

    def sorts_before(x: Expr, y: Expr) -> Expr:
        return less(x, y) | (is_nan(y) & ~is_nan(x)) if types.is_float(x.type) else less(x, y)  # type: ignore[no-any-return]

    precedes = sorts_before if side == "left" else lambda x, y: ~sorts_before(y, x)
    table = table if sorter is None else table[traced(sorter)]
    return record(_bisect, table, values, precedes, like=Spec(values.shape, INT64))


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Traced:
    bins, side = traced(bins), "left" if right else "right"
    rises = np.all(bins[:-1] <= bins[1:])
    require(rises | np.all(bins[:-1] >= bins[1:]), "bins must be monotonic")
    found = searchsorted(np.where(rises, bins, bins[::-1]), x, side)
    return np.where(rises, found, bins.size - found)


@implements(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Traced:
    x, xp, fp = (traced(array, FLOAT64) for array in (x, xp, fp))
    if xp.ndim != 1 or fp.ndim != 1:
        raise BadValue("the data points of interp must be one-dimensional")
    size = common_size(xp.size, fp.size, "fp and xp are not of the same length")
    require(size != 0, "the array of sample points is empty")
    if period is not None:
        require(period != 0, "period must be a non-zero value")
        period = abs(period)
        order = np.argsort(xp % period)
        xp, fp = (xp % period)[order], fp[order]
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        return interp(x % period, xp, np.concatenate([fp[-1:], fp, fp[:1]]))
    low = searchsorted(xp[1:-1], x, "right")
    high = np.minimum(low + 1, size - 1)
    x0, x1, f0, f1 = xp[low], xp[high], fp[low], fp[high]
    line = (f1 - f0) / (x1 - x0) * (x - x0) + f0
    # An empty segment or an infinite sample leaves no slope.
    inside = np.where(
        np.isnan(line) & ~np.isnan(x), np.where(x == x1, f1, f0 + f1 * (x != x0)), line
    )
    inside = np.where(x < xp[0], fp[0] if left is None else left, inside)
    return np.where(x > xp[-1], fp[-1] if right is None else right, inside)


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Traced:
    x, length = traced(x), as_size(minlength)
    check_cast(x.dtype, np.intp, "same_kind")
    if x.ndim != 1:
        raise BadValue("bincount takes an array of one dimension")
    if (values := known(x)) is not None:
        length = larger(length, int(values.max(initial=0)) + 1 if values.size else 0)
    elif same_size(length, 0):
        length = bounded(np.max(traced(x, np.intp), initial=-1) + 1)
    require(np.all(x >= 0), "bincount takes integers from 0")
    message = "bincount was compiled with `minlength` bins, and needs more; leave it out"
    require(np.all(x < length), message, "size")
    weights = traced(1) if weights is None else traced(weights, FLOAT64)
    counts = full([length], 0, weights.dtype)
    np.add.at(counts, traced(x, np.intp), weights)
    return counts


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None) -> Traced:
    if isinstance(bins, str):
        raise NotTraceable(f"with bins={bins!r} the shape depends on data; give a number of bins")
    if np.ndim(edges := traced(bins)):
        require(np.all(edges[:-1] <= edges[1:]), "`bins` must increase monotonically")
        return edges
    count = as_size(bins)
    require(count > 0, "`bins` must be positive")
    low, high = map(inexact, (np.min(a), np.max(a)) if range is None else range)
    require((low <= high) & (high - low < math.inf), "the range must be finite and increasing")
    margin = np.where(low == high, 0.5, 0)
    dtype = traced(a).dtype if kind_of(traced(a).dtype) == "f" else FLOAT64
    return linspace(low - margin, high + margin, count + 1, dtype=dtype)


@implements(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Traced, Traced]:
    a = traced(a).ravel()
    edges = histogram_bin_edges(a, bins, range)
    weights = traced(1) if weights is None else traced(weights).ravel()
    counts = full([edges.size - 1], 0, weights.dtype)
    inside = (a >= edges[0]) & (a <= edges[-1])
    np.add.at(counts, searchsorted(edges[1:-1], a, "right"), np.where(inside, weights, 0))
    return counts / traced(np.diff(edges), FLOAT64) / np.sum(counts) if density else counts, edges
