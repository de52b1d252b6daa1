"""`scipy.spatial.distance`. Each metric works along the last axis of two arrays that broadcast."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import distance

from pullback.dialect.errors import BadValue
from pullback.numpy.arguments import Traced, only, static, traced
from pullback.trace.dispatch import checked_call
from pullback.trace.sizes import require
from pullback.trace.table import implements


def _weighted(x: Traced, w: Any, power: float = 1) -> Traced:
    return x if w is None else x * traced(w) ** (1 / power)


def _minkowski(u: Traced, v: Traced, p: float = 2, w: Any = None) -> Traced:
    return np.linalg.norm(_weighted(u - v, w, p), p, -1)


def _cosine(u: Traced, v: Traced, w: Any = None) -> Traced:
    u, v = (
        x / np.linalg.norm(x, axis=-1, keepdims=True)
        for x in (_weighted(u, w, 2), _weighted(v, w, 2))
    )
    return 1 - np.sum(u * v, -1)


def _canberra(u: Traced, v: Traced) -> Traced:
    sizes = abs(u) + abs(v)
    return np.sum(np.where(sizes == 0, 0, abs(u - v) / sizes), -1)


METRICS: dict[str, Callable[..., Traced]] = {
    "euclidean": lambda u, v, w=None: _minkowski(u, v, 2, w),
    "sqeuclidean": lambda u, v, w=None: np.sum(_weighted((u - v) ** 2, w), -1),
    "cityblock": lambda u, v, w=None: _minkowski(u, v, 1, w),
    "chebyshev": lambda u, v: _minkowski(u, v, math.inf),
    "minkowski": _minkowski,
    "cosine": _cosine,
    "correlation": lambda u, v: _cosine(*(x - x.mean(-1, keepdims=True) for x in (u, v))),
    "seuclidean": lambda u, v, V: _minkowski(u, v, 2, 1 / traced(V)),
    "mahalanobis": lambda u, v, VI: np.sqrt(np.sum((u - v) @ traced(VI) * (u - v), -1)),
    "braycurtis": lambda u, v: np.sum(abs(u - v), -1) / np.sum(abs(u + v), -1),
    "canberra": _canberra,
}


def _points(x: Any, rank: int) -> Traced:
    if (points := traced(x, np.float64)).ndim != rank:
        raise BadValue(f"a distance takes arrays of {rank} dimension(s), got {points.ndim}")
    return points


def _measured(metric: Any, u: Traced, v: Traced, *args: Any, **options: Any) -> Traced:
    only("metric", metric, *METRICS)
    require(u.shape[-1] == v.shape[-1], "the points must have the same number of coordinates")
    return checked_call(METRICS[metric], (u, v, *args), options, None)


def _between(metric: str, u: Any, v: Any, *args: Any, **options: Any) -> Traced:
    return _measured(metric, _points(u, 1), _points(v, 1), *args, **options)


for _name in METRICS:
    implements(f"scipy.spatial.distance.{_name}")(partial(_between, _name))


@implements("scipy.spatial.distance.cdist")
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", **options: Any) -> Traced:
    return _measured(metric, _points(XA, 2)[:, None], _points(XB, 2), **options)


implements("scipy.spatial.distance_matrix")(lambda x, y, p=2: cdist(x, y, "minkowski", p=p))


@implements("scipy.spatial.distance.pdist")
def pdist(X: Any, metric: Any = "euclidean", **options: Any) -> Traced:
    points = _points(X, 2)
    rows, columns = np.triu_indices(static(points.shape[0], "pdist"), 1)
    return _measured(metric, points[rows], points[columns], **options)


@implements("scipy.spatial.distance.squareform")
def squareform(X: Any, *, checks: bool = True) -> Traced:
    x = traced(X)
    if x.ndim == 2:
        if checks:
            is_valid = np.all(x == x.T) & np.all(np.diagonal(x) == 0)
            require(is_valid, "a distance matrix must be symmetric, with zeros on its diagonal")
        return x[np.triu_indices(static(x.shape[0], "squareform"), 1)]
    numbers = distance.squareform(np.arange(1, static(x.size, "squareform") + 1))
    return np.concatenate([np.zeros(1, x.dtype), x])[numbers]
