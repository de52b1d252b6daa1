"""Gradients that touch few rows of a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import optree

from pullback.dialect.errors import BadType, NeedsValue, NotTraceable
from pullback.trace import layout, trees
from pullback.trace.graph import Body, Node
from pullback.trace.primitives import asarray, full
from pullback.trace.state import REVERSE, state
from pullback.trace.tracer import Shape, Tracer


@dataclass(frozen=True, eq=False)
class SparseRows:
    """An array of `shape` that is zero, plus `values[k]` at row `indices[k]` for each `k`.

    Rows may repeat, and then add up: `np.add.at(table, g.indices, -rate * g.values)` is a step.
    """

    indices: Any
    values: Any
    shape: tuple[Any, ...]

    def to_dense(self) -> Any:
        """The whole array."""
        if isinstance(self.values, Tracer):
            zeros = full(self.shape, self.values.dtype.type(0))
            return layout.scatter(zeros, [asarray(self.indices)], [0], self.values, add=True)
        dense = np.zeros(self.shape, self.values.dtype)
        np.add.at(dense, self.indices, self.values)
        return dense

    def coalesce(self) -> "SparseRows":
        """The same array, with `indices` sorted and distinct."""
        if isinstance(self.values, Tracer):
            raise NeedsValue("coalesce's shape depends on data; call it outside the transform")
        order = np.argsort(self.indices, kind="stable")
        rows, starts = np.unique(self.indices[order], return_index=True)
        return SparseRows(rows, np.add.reduceat(self.values[order], starts), self.shape)

    def to_scipy(self) -> Any:
        """The same array as a `scipy.sparse.csr_array`."""
        from scipy.sparse import coo_array

        width = self.shape[1]
        at = np.repeat(self.indices, width), np.tile(np.arange(width), len(self.indices))
        return coo_array((self.values.reshape(-1), at), shape=self.shape).tocsr()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise BadType("a SparseRows is not an array; use its indices and values, or to_dense()")


def _split(rows: SparseRows) -> Any:
    """The static sizes belong to the structure, and a dynamic one is a leaf."""
    static = tuple(None if isinstance(size, Tracer) else size for size in rows.shape)
    return (rows.indices, rows.values, *(s for s in rows.shape if isinstance(s, Tracer))), static


def _join(static: Any, children: Any) -> SparseRows:
    indices, values, *dynamic = children
    rest = (size if isinstance(size, Tracer) else int(size) for size in dynamic)
    return SparseRows(indices, values, tuple(next(rest) if s is None else s for s in static))


optree.register_pytree_node(SparseRows, _split, _join, namespace=trees.NAMESPACE)  # type: ignore[arg-type]


def with_rows_of(primal: Any, tangent: Any) -> Any:
    """`tangent`, where a SparseRows has the `indices` of its primal, and not their zero tangent."""

    def is_sparse(branch: Any) -> bool:
        return isinstance(branch, SparseRows)

    primals, structure = trees.flatten(primal, is_sparse)
    pairs = zip(primals, structure.flatten_up_to(tangent), strict=True)
    return structure.unflatten(replace(x, values=t.values) if is_sparse(x) else t for x, t in pairs)


def gradients_from(
    flat: Sequence[Any], shapes: Sequence[Shape], sparse: Sequence[int]
) -> list[Any]:
    """A gradient per shape, from a list in which a sparse one is two arrays."""
    if sparse and state.scope and state.scope.is_batched:
        raise NotTraceable(
            "vmap cannot batch a sparse gradient, whose lanes differ in length; pass sparse=False"
        )
    rest = iter(flat)
    return [
        SparseRows(next(rest), next(rest), shape) if k in sparse else next(rest)
        for k, shape in enumerate(shapes)
    ]


def has_sparse_gradient(table: Node, body: Body, results: Sequence[Node]) -> bool:
    """Whether cotangents of `results` reach `table` through sparse lookups and nothing else."""
    return len(table.shape) == 2 and _uses(table, body, results) == {"sparse"}


def _uses(table: Node, body: Body, results: Sequence[Node]) -> set[str]:
    reached, found = set(results), {"dense"} if table in results else set()
    for equation in reversed(body.equations):
        if not any(node in reached and node.depends & REVERSE for node in equation.results):
            continue
        reached.update(equation.inputs)
        inside = [inner for inner in equation.bodies if table in inner.captures]
        if equation.sparse_table is table:
            found.add("sparse")
        elif equation.inputs.count(table) > len(inside):
            found.add("dense")
        for inner in inside:
            found |= _uses(table, inner, inner.results)
    return found
