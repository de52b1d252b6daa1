"""Matrix and tensor products."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from pullback.dialect.errors import BadMatrix, BadValue
from pullback.numpy.arguments import Traced, fresh, promoted, traced
from pullback.numpy.contractions import Term, contract_all, contracted
from pullback.trace import layout
from pullback.trace.sizes import broadcast_shapes, common_size, describe, product
from pullback.trace.table import implements, member


def _mismatch(a: Traced, b: Traced) -> str:
    return f"shapes {describe(a.shape)} and {describe(b.shape)} are not aligned for this product"


def _batched(x1: Any, x2: Any, left: str, right: str, dtype: Any) -> Traced:
    """Sums over the axis `k`. The letters name the last axes, and those before them broadcast."""
    a, b = promoted(traced(x1, dtype), traced(x2, dtype))
    if a.ndim < len(left) or b.ndim < len(right):
        raise BadValue(_mismatch(a, b))
    ends = [(x, x.ndim - len(core), core) for x, core in ((a, left), (b, right))]
    (m, n) = (x.shape[start + core.index("k")] for x, start, core in ends)
    common_size(m, n, _mismatch(a, b))
    batch = broadcast_shapes(*(x.shape[:start] for x, start, _ in ends))
    first, second = (Term(x, [*range(-start, 0), *core]) for x, start, core in ends)
    kept = [*range(-len(batch), 0), *(left + right).replace("k", "")]
    return contracted(first, second, kept).array


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: Any, x2: Any, /, *, dtype: Any = None) -> Traced:
    a, b = traced(x1), traced(x2)
    return _batched(a, b, "ik" if a.ndim > 1 else "k", "kj" if b.ndim > 1 else "k", dtype)


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: Any = -1, dtype: Any = None) -> Traced:
    a, b = (np.moveaxis(traced(x), axis, -1) for x in (x1, x2))
    return _batched(a, b, "k", "k", dtype)


@implements("numpy.matvec")
def matvec(x1: Any, x2: Any, /, *, dtype: Any = None) -> Traced:
    return _batched(x1, x2, "ik", "k", dtype)


@implements("numpy.vecmat")
def vecmat(x1: Any, x2: Any, /, *, dtype: Any = None) -> Traced:
    return _batched(x1, x2, "k", "kj", dtype)


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Traced:
    a, b = promoted(a, b)
    mine, theirs = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    mine, theirs = normalize_axis_tuple(mine, a.ndim), normalize_axis_tuple(theirs, b.ndim)
    if len(mine) != len(theirs):
        raise BadValue(_mismatch(a, b))
    shared = dict(zip(theirs, mine, strict=True))
    for j, i in shared.items():
        common_size(a.shape[i], b.shape[j], _mismatch(a, b))
    right = [shared.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    kept = [label for label in (*range(a.ndim), *right) if label not in mine]
    return contracted(Term(a, range(a.ndim)), Term(b, right), kept).array


@implements(np.dot)
@member("dot")
def dot(a: Any, b: Any) -> Traced:
    a, b = traced(a), traced(b)
    return tensordot(a, b, (-1, max(b.ndim - 2, 0)) if a.ndim and b.ndim else 0)


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Traced:
    a, b = traced(a), traced(b)
    return tensordot(a, b, (-1, -1) if a.ndim and b.ndim else 0)


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Traced:
    return dot(traced(a).ravel(), traced(b).ravel())


@implements(np.outer)
def outer(a: Any, b: Any) -> Traced:
    return tensordot(traced(a).ravel(), traced(b).ravel(), 0)


@implements(np.linalg.outer)
def outer_of_vectors(x1: Any, x2: Any, /) -> Traced:
    if traced(x1).ndim != 1 or traced(x2).ndim != 1:
        raise BadValue("linalg.outer takes one-dimensional arrays")
    return outer(x1, x2)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Any]) -> Traced:
    factors, count = promoted(*arrays), len(arrays)
    if count < 2:
        raise BadValue("multi_dot needs at least two arrays")
    if count == 2:
        return dot(*factors)
    labels = [[k, k + 1] for k in range(count)]
    labels[0], labels[-1] = labels[0][-factors[0].ndim :], labels[-1][: factors[-1].ndim]
    if any(a.ndim != len(axes) for a, axes in zip(factors, labels, strict=True)):
        raise BadMatrix("multi_dot takes matrices, and vectors at either end")
    for a, b in itertools.pairwise(factors):
        common_size(a.shape[-1], b.shape[0], _mismatch(a, b))
    return contract_all([*map(Term, factors, labels)], [*labels[0][:-1], *labels[-1][1:]])


@implements(np.kron)
def kron(a: Any, b: Any) -> Traced:
    a, b = promoted(a, b)
    rank = max(a.ndim, b.ndim)
    a, b = (x[(None,) * (rank - x.ndim)] for x in (a, b))
    axes = range(2 * rank)
    blocks = contracted(Term(a, axes[::2]), Term(b, axes[1::2]), axes).array
    return layout.reshape(blocks, [*map(product, zip(a.shape, b.shape, strict=True))])


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Traced:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = promoted(np.moveaxis(traced(a), axisa, -1), np.moveaxis(traced(b), axisb, -1))
    u, v = ([*np.moveaxis(x, -1, 0)] for x in (a, b))
    if not {len(u), len(v)} <= {2, 3}:
        raise BadValue("incompatible dimensions for cross product (dimension must be 2 or 3)")
    if len(u) == len(v) == 2:
        return u[0] * v[1] - u[1] * v[0]
    u, v = ([*w, a.dtype.type(0)][:3] for w in (u, v))
    parts = [u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return fresh(np.stack(parts, axisc))


@implements(np.linalg.cross)
def cross_of_triples(x1: Any, x2: Any, /, *, axis: Any = -1) -> Traced:
    for x in (x1, x2):
        common_size(traced(x).shape[axis], 3, "linalg.cross takes 3-dimensional vectors")
    return cross(x1, x2, axis=axis)
