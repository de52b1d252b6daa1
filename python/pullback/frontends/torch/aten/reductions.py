"""Reductions, statistics, norms and scans."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.frontends.torch.aten.indexing import picked
from pullback.frontends.torch.aten.table import along, axes, movement, root, rule
from pullback.numpy.arguments import Traced, traced
from pullback.trace.graph import Spec
from pullback.trace.primitives import iota
from pullback.trace.sizes import product


def _reduction(name: str, function: Callable[..., Any]) -> None:
    @rule(name)
    def reduce(out: Spec, x: Traced, dims: Any = None, keepdim: bool = False) -> Traced:
        return function(traced(x, out.dtype), axes(x, dims))


def _quantifier(name: str, function: Callable[..., Any]) -> None:
    @movement(name)
    def reduce(out: Spec, x: Traced, dims: Any = None, keepdim: bool = False) -> Traced:
        return function(x, () if dims == [] else axes(x, dims))


def _extreme(name: str, ufunc: np.ufunc, position: Callable[..., Any]) -> None:
    _reduction(f"a{name} {name}.default", ufunc.reduce)

    @movement(f"arg{name}")
    def where(out: Spec, x: Traced, dim: int | None, keepdim: bool) -> Traced:
        return position(x, dim if x.ndim else None)

    @movement(f"{name}.dim")
    def with_position(out: Spec, x: Traced, dim: int, keepdim: bool) -> tuple[Traced, Traced]:
        x, axis = along(x, dim)
        first = position(x, axis, keepdims=True)
        return picked(x, axis, first), first

    @movement(f"cum{name}")
    def running(out: Spec, x: Traced, dim: int) -> tuple[Traced, Traced]:
        x, axis = along(x, dim)
        leads = (x == ufunc.accumulate(x, axis)) | np.isnan(x)
        latest = np.maximum.accumulate(np.where(leads, iota(x.shape, axis), 0), axis)
        return picked(x, axis, latest), latest


def _scan(name: str, ufunc: np.ufunc) -> None:
    rule(name)(lambda out, x, dim: ufunc.accumulate(*along(traced(x, out.dtype), dim)))


def count(x: Traced, over: tuple[int, ...]) -> Any:
    return product(x.shape[axis] for axis in over)


def mean(x: Traced, over: tuple[int, ...]) -> Traced:
    """The reduced axes stay, with size 1."""
    return np.sum(x, over, keepdims=True) / traced(count(x, over), x.dtype)


_reduction("sum", np.sum)
_reduction("nansum", np.nansum)
_reduction("prod", np.prod)
_reduction("mean", mean)
_reduction("logsumexp", np.logaddexp.reduce)
_quantifier("any", np.any)
_quantifier("all", np.all)
_extreme("max", np.maximum, np.argmax)
_extreme("min", np.minimum, np.argmin)
_scan("cumsum", np.add)
_scan("cumprod", np.multiply)
_scan("logcumsumexp _logcumsumexp", np.logaddexp)
movement("count_nonzero")(lambda out, x, dims: np.count_nonzero(x, axes(x, dims)))
movement("aminmax")(lambda out, x, dim, keepdim: (x.min(axes(x, dim)), x.max(axes(x, dim))))
rule("trace")(lambda out, x: np.trace(x))


@rule("var_mean")
def var_mean(out: Spec, x: Traced, dims: Any, correction: Any, keepdim: bool) -> tuple[Traced, ...]:
    over = axes(x, dims)
    centre = mean(x, over)
    freedom = traced(count(x, over) - (1 if correction is None else correction), x.dtype)
    return np.sum(np.square(x - centre), over) / np.maximum(freedom, 0), centre


@rule("std_mean")
def std_mean(*args: Any, **kwargs: Any) -> tuple[Traced, Traced]:
    variance, centre = var_mean(*args, **kwargs)
    return root(variance), centre


rule("var")(lambda *args, **kwargs: var_mean(*args, **kwargs)[0])
rule("std")(lambda *args, **kwargs: std_mean(*args, **kwargs)[0])


def norm(x: Traced, order: float, over: Any) -> Traced:
    if order == 0:
        return np.sum(x != 0, over)
    if order == 1:
        return np.sum(abs(x), over)
    if order == 2:
        return root(np.sum(x * x, over))
    if math.isinf(order):
        return np.max(abs(x), over, initial=0) if order > 0 else np.min(abs(x), over)
    # A zero element has no derivative, even where its power is infinitely steep.
    powers = np.where(x == 0, 0 if order > 0 else math.inf, abs(np.where(x == 0, 1, x)) ** order)
    return root(np.sum(powers, over), order)


@rule("linalg_vector_norm")
def vector_norm(out: Spec, x: Traced, order: float, dims: Any, keepdim: bool) -> Traced:
    return norm(traced(x, out.dtype), order, axes(x, dims))


rule("dist")(lambda out, a, b, order: norm(traced(a - b, out.dtype), order, None))


@rule("_cdist_forward")
def distances(out: Spec, a: Traced, b: Traced, order: float, mode: Any) -> Traced:
    return norm(a[..., :, None, :] - b[..., None, :, :], order, -1)


@rule("_euclidean_dist")
def distances_by_product(out: Spec, a: Traced, b: Traced) -> Traced:
    squares = np.sum(a * a, -1)[..., :, None] + np.sum(b * b, -1)[..., None, :] - 2 * (a @ b.mT)
    return root(np.where(squares < 0, 0, squares))


@rule("_pdist_forward")
def pairwise_distances(out: Spec, x: Traced, order: float) -> Traced:
    first, second = np.triu_indices(len(x), 1)
    return norm(x[first] - x[second], order, -1)
