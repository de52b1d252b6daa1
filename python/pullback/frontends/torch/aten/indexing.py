"""Gathers, scatters and embeddings."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback.dialect.errors import NotTraceable
from pullback.frontends.torch.aten.table import along, movement, rule, spread, with_value
from pullback.numpy.arguments import Traced, detached, fresh, kind_of, traced
from pullback.trace import layout
from pullback.trace.graph import Spec
from pullback.trace.layout import Window
from pullback.trace.primitives import full, iota
from pullback.trace.sizes import require
from pullback.transforms.embeddings import embedding, embedding_renorm

_UFUNCS: dict[str, np.ufunc] = {"prod": np.multiply, "amax": np.maximum, "amin": np.minimum}


def _key(indices: Sequence[Traced | None]) -> tuple[Any, ...]:
    masks = (index if index is None or index.dtype != np.uint8 else index != 0 for index in indices)
    return tuple(slice(None) if index is None else index for index in masks)


movement("index _unsafe_index")(lambda out, x, indices: x[_key(indices)])
movement("take")(lambda out, x, index: x.ravel()[index])
movement("nonzero")(lambda out, x: np.argwhere(x))


@movement("masked_select")
def masked_select(out: Spec, x: Traced, mask: Traced) -> Traced:
    x, mask = np.broadcast_arrays(x, mask)
    return x[mask]


@rule("index_put _unsafe_index_put _index_put_impl")
def index_put(out: Spec, x: Traced, indices: Any, new: Traced, adds: bool, *_: bool) -> Traced:
    result = fresh(x).as_ndarray()
    if adds:
        np.add.at(result, _key(indices), traced(new, x.dtype))
    else:
        result[_key(indices)] = new
    return result


@rule("put")
def put(out: Spec, x: Traced, index: Traced, new: Traced, adds: bool) -> Traced:
    return index_put(out, x.ravel(), [index.ravel()], new.ravel(), adds)


@movement("masked_scatter")
def masked_scatter(out: Spec, x: Traced, mask: Traced, source: Traced) -> Traced:
    picked = np.broadcast_to(mask, out.shape).ravel()
    require(np.sum(picked) <= source.size, "masked_scatter has fewer elements than its mask picks")
    new = np.pad(source.ravel(), (1, 0))[np.cumsum(picked)]
    return np.where(mask, layout.reshape(new, out.shape), x)


def _positions(index: Traced, axis: int) -> list[Traced]:
    """Where each element of `index` points: to itself along `axis`, and else to its own place."""
    places = (spread(iota([size], 0), k, index.ndim) for k, size in enumerate(index.shape))
    return [index if k == axis else place for k, place in enumerate(places)]


def picked(x: Traced, axis: int, index: Traced) -> Traced:
    """`np.take_along_axis`, where a negative position is an error."""
    return layout.gather(x, _positions(index, axis), range(x.ndim))


@movement("gather")
def gather(out: Spec, x: Traced, dim: int, index: Traced, sparse_grad: bool) -> Traced:
    if sparse_grad:
        raise NotTraceable("its gradient is sparse")
    return picked(*along(x, dim), along(index, dim)[0])


@movement("index_select")
def index_select(out: Spec, x: Traced, dim: int, index: Traced) -> Traced:
    x, axis = along(x, dim)
    return np.moveaxis(traced(layout.gather(x, [index.ravel()], [axis])), 0, axis)


def _combined(x: Traced, at: list[Traced], new: Traced, reduce: str, include_self: bool) -> Traced:
    """`x` with `new` reduced into the positions `at` of its first axes."""

    def added(base: Traced, terms: Any) -> Traced:
        return layout.scatter(base, at, range(len(at)), traced(terms), add=True)

    def written(base: Traced, terms: Any) -> Traced:
        return layout.scatter(base, at, range(len(at)), traced(terms), add=False)

    if reduce in ("sum", "mean"):
        total = added(x if include_self else written(x, 0), new)
        if reduce == "sum":
            return total
        count = np.maximum(added(full(x.shape, x.dtype.type(include_self)), 1), 1)
        return total / count if kind_of(x.dtype) == "f" else total // count
    if reduce == "prod":
        result = fresh(x if include_self else written(x, 1))
        np.multiply.at(result, tuple(at), new)
        return result
    best = fresh(detached(x) if include_self else written(detached(x), detached(new)))
    _UFUNCS[reduce].at(best, tuple(at), detached(new))
    if kind_of(x.dtype) != "f":
        return best
    # The winners share the derivative. PyTorch counts an equal element of `x` even if it is out.
    own, theirs = x == best, new == layout.gather(best, at, range(len(at)))
    kept = np.where(own, x if include_self else written(x, 0), 0)
    count = added(traced(own, x.dtype), theirs)
    return with_value(added(kept, np.where(theirs, new, 0)) / np.maximum(count, 1), best)


def _scattered(x: Traced, dim: int, index: Traced, new: Any) -> tuple[Traced, list[Traced], Traced]:
    (x, axis), (index, _), new = along(x, dim), along(index, dim), traced(new, x.dtype)
    if new.ndim:
        new = layout.read_box(new, [Window(0, size) for size in index.shape])
    return x, _positions(index, axis), new


@rule("scatter")
def scatter(out: Spec, x: Traced, dim: int, index: Traced, new: Any, reduce: Any = None) -> Traced:
    x, at, new = _scattered(x, dim, index, new)
    if reduce is None:
        return layout.scatter(x, at, range(x.ndim), new, add=False)
    return _combined(x, at, new, "sum" if reduce == "add" else "prod", True)


rule("scatter_add")(lambda out, *args: _combined(*_scattered(*args), "sum", True))


@rule("scatter_reduce")
def scatter_reduce(out: Spec, *args: Any, include_self: bool) -> Traced:
    return _combined(*_scattered(*args[:4]), args[4], include_self)


@rule("index_reduce")
def index_reduce(
    out: Spec, x: Traced, dim: int, index: Traced, new: Traced, reduce: str, include_self: bool
) -> Traced:
    (x, axis), (new, _) = along(x, dim), along(new, dim)
    rows, new = np.moveaxis(x, axis, 0), np.moveaxis(new, axis, 0)
    return np.moveaxis(_combined(rows, [index.ravel()], new, reduce, include_self), 0, axis)


@rule("index_add")
def index_add(out: Spec, x: Traced, dim: int, index: Traced, new: Traced, alpha: Any) -> Traced:
    return index_reduce(out, x, dim, index, new * traced(alpha, new.dtype), "sum", True)


@movement("index_copy index_fill")
def index_copy(out: Spec, x: Traced, dim: int, index: Traced, new: Any) -> Traced:
    x, axis = along(x, dim)
    return index_put(out, x, [*[None] * axis, index.ravel()], traced(new, x.dtype), False)


@movement("embedding")
def look_up(
    out: Spec, table: Traced, index: Traced, padding: int, by_frequency: bool, sparse: bool
) -> Traced:
    return embedding(index, table, None if padding < 0 else padding, None, 2.0, by_frequency)


rule("embedding_renorm")(lambda out, table, index, *norm: embedding_renorm(index, table, *norm))


@rule("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    out: Spec,
    table: Traced,
    index: Traced,
    offsets: Traced,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Traced | None,
    has_last_offset: bool,
    padding: int,
) -> tuple[Traced, ...]:
    """Rows that belong to no bag go to a spare one."""
    if by_frequency:
        raise NotTraceable("scale_grad_by_freq has no rule for bags")
    count, width = out.shape
    rows = embedding(index, table) * (1 if weights is None else weights[:, None])
    bags = np.searchsorted(offsets, iota(index.shape, 0), "right") - 1
    bags = np.where(index == padding, count, bags)
    zeros = full([count + 1, width], out.dtype.type(0))
    if mode < 2:
        return _combined(zeros, [bags], rows, ("sum", "mean")[mode], False)[:-1], None, None, None
    # The first of equal maxima gets the derivative.
    best = _combined(zeros, [bags], detached(rows), "amax", False)
    places = np.where(rows == best[bags], iota(rows.shape, 0), index.size)
    first = _combined(full(zeros.shape, index.size), [bags], places, "amin", True)[:-1]
    return picked(np.pad(rows, [(0, 1), (0, 0)]), 0, first), None, None, None
