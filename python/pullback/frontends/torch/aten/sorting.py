"""Sorting and searching. Every sort is stable, and takes NaN as the largest value."""

from typing import Any

import numpy as np

from pullback.frontends.torch.aten.indexing import picked
from pullback.frontends.torch.aten.table import along, box, movement
from pullback.numpy.arguments import Traced, traced
from pullback.trace import layout
from pullback.trace.graph import Spec


def _order(x: Traced, axis: int, descending: bool) -> Traced:
    if not descending:
        return np.argsort(x, axis)
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis), axis)


def _ranked(x: Traced, dim: int, descending: bool, ranks: layout.Window) -> tuple[Traced, Traced]:
    x, axis = along(x, dim)
    positions = layout.read_box(_order(x, axis, descending), box(x, axis, ranks))
    return picked(x, axis, positions), positions


@movement("sort")
def sort(out: Spec, x: Traced, dim: int, descending: bool, stable: Any = None) -> Any:
    return _ranked(x, dim, descending, layout.Window(0, x.shape[dim] if x.ndim else 1))


@movement("topk")
def top(out: Spec, x: Traced, count: Any, dim: int, largest: bool, sorted: bool) -> Any:
    return _ranked(x, dim, largest, layout.Window(0, count))


@movement("kthvalue")
def kth(out: Spec, x: Traced, k: Any, dim: int, keepdim: bool) -> Any:
    return _ranked(x, dim, False, layout.Window(k - 1, 1))


def _median(name: str, *, skips_nan: bool) -> None:
    @movement(f"{name}.dim")
    def of_axis(out: Spec, x: Traced, dim: int, keepdim: bool) -> tuple[Traced, Traced]:
        """The lower of two middle elements. The first NaN follows all numbers."""
        x, axis = along(x, dim)
        numbers = np.sum(~np.isnan(x), axis, keepdims=True)
        middle = np.maximum(numbers - 1, 0) // 2
        rank = middle if skips_nan else np.where(numbers < x.shape[axis], numbers, middle)
        position = picked(np.argsort(x, axis), axis, rank)
        return picked(x, axis, position), position

    @movement(f"{name}.default")
    def of_all(out: Spec, x: Traced) -> Traced:
        """The elements that equal the median share its derivative."""
        median = of_axis(out, x.ravel(), 0, False)[0][0]
        ties = (x == median) | (np.isnan(x) & np.isnan(median))
        return np.max(x, where=ties, initial=-np.inf) if x.dtype.kind not in "iu" else median


_median("median", skips_nan=False)
_median("nanmedian", skips_nan=True)


@movement("searchsorted")
def search(
    out: Spec, rows: Traced, x: Any, out_int32: bool, right: bool, side: Any, sorter: Any
) -> Traced:
    rows = rows if sorter is None else np.take_along_axis(rows, sorter, -1)
    right = right or side == "right"
    if rows.ndim == 1:
        return np.searchsorted(rows, traced(x), "right" if right else "left")
    is_after = np.greater if right else np.greater_equal
    return np.sum(~is_after(rows[..., None, :], x[..., None]), -1)


@movement("bucketize")
def bucketize(out: Spec, x: Any, bounds: Traced, out_int32: bool, right: bool) -> Traced:
    return search(out, bounds, x, out_int32, right, None, None)


@movement("isin")
def isin(out: Spec, x: Any, members: Any, assume_unique: bool, invert: bool) -> Traced:
    return np.isin(traced(x), traced(members), invert=invert)
